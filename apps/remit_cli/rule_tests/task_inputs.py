"""Recovers a task's inputs from its root mandate, which records only what they rendered."""

import re
from collections.abc import Iterator

from remit_contracts.mandates import Mandate
from remit_contracts.tenant_config import TaskTemplate
from remit_contracts.types import Json
from remit_rules.json_values import coerce_to_list
from remit_rules.normalization import FieldValidationError, build_example_value, normalize_value
from remit_rules.templates import PLACEHOLDER, iterate_placeholders, match_whole_placeholder


def _match_text(template: str, text: str) -> Iterator[tuple[str, Json]]:
    """Match a text with one placeholder, such as `/files/$directory/`."""
    names = list(iterate_placeholders(template))
    if len(names) != 1:
        return
    marked = PLACEHOLDER.sub(lambda match: "$" if match.group() == "$$" else "\0", template)
    match = re.fullmatch("(.*)".join(map(re.escape, marked.split("\0"))), text, re.DOTALL)
    if match:
        yield names[0], match[1]


def _iterate_candidates(template: Json, rendered: Json) -> Iterator[tuple[str, Json]]:
    """Yield each input's name with a value that stands at the position of its placeholder."""
    if isinstance(template, str):
        name = match_whole_placeholder(template)
        if isinstance(rendered, dict):
            # A bare value is recorded as `one_of`.
            rendered = rendered.get("one_of", [])
        for value in [rendered, *coerce_to_list(rendered)]:
            if name:
                yield name, value
            elif isinstance(value, str):
                yield from _match_text(template, value)
    elif isinstance(template, dict) and isinstance(rendered, dict):
        for key in template:
            if key in rendered:
                yield from _iterate_candidates(template[key], rendered[key])
    elif isinstance(template, list) or isinstance(rendered, list):
        # Lists are recorded in another order, so a value can be any that is not a literal.
        parts = coerce_to_list(template)
        for part in parts:
            for value in coerce_to_list(rendered):
                if value not in parts:
                    yield from _iterate_candidates(part, value)


def recover_inputs(template: TaskTemplate, root: Mandate) -> dict[str, Json]:
    """Return inputs that render `root`. One that left no trace gets its default or an example."""
    rendered = {
        "tools": root.dump_without_defaults()["permissions"],
        "budgets": root.chain[0].budgets,
    }
    candidates = _iterate_candidates(
        {"tools": template.tools, "budgets": template.budgets}, rendered
    )
    inputs: dict[str, Json] = {}
    for name, value in candidates:
        if name in template.inputs and name not in inputs:
            try:
                inputs[name] = normalize_value(template.inputs[name], value, lenient=True)
            except FieldValidationError:
                continue
    for name, field in template.inputs.items():
        if name not in inputs and field.default is None:
            inputs[name] = build_example_value(field)
    return inputs
