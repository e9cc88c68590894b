"""Renders placeholders such as `$params.order` in JSON data.

A value is substituted once, and is never itself interpreted as a template.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from functools import partial
from urllib.parse import quote

from remit_contracts.tools import FactSource
from remit_contracts.types import Json
from remit_rules.currencies import get_minor_unit_factor
from remit_rules.json_values import get_children
from remit_rules.paths import list_key_placeholders, select_path
from remit_rules.query_escaping import (
    DEFAULT_ESCAPING,
    Escaping,
    find_enclosing_quote,
    is_single_term,
)

_NAME = r"[A-Za-z][A-Za-z0-9_]*(?:\.[A-Za-z][A-Za-z0-9_]*)*"
# `$$` for a literal dollar sign, `$name` or `${name}`.
PLACEHOLDER = re.compile(rf"\$\$|\$({_NAME})|\$\{{({_NAME})\}}")
_MAX_NUMBER_DIGITS = 40


class TemplateRenderError(ValueError):
    """A value is absent, or is not valid at the position of its placeholder."""


def get_by_path(data: Json, path: str) -> Json:
    """Return the value at `path`, or None. `paths` describes the syntax; `.` is the root."""
    return select_path(data, path, {})


def _get_placeholder_name(match: re.Match[str]) -> str:
    bare_name, braced_name = match.groups()
    return bare_name or braced_name


def iterate_placeholders(template: Json) -> Iterator[str]:
    """Yield the name of each placeholder in `template`, such as `params.order`."""
    if isinstance(template, str):
        for match in PLACEHOLDER.finditer(template):
            if match.group() != "$$":
                yield _get_placeholder_name(match)
    for child in get_children(template):
        yield from iterate_placeholders(child)


def iterate_source_placeholders(source: FactSource) -> Iterator[str]:
    """Yield the name of each value that `source` reads: in its request, `each` and its paths."""
    yield from iterate_placeholders([source.path, source.query, source.headers, source.arguments])
    if source.each:
        yield source.each.removeprefix("$")
    for fact in source.fields.values():
        yield from list_key_placeholders(fact.path or ".")


def find_mappings(key: str, template: Json) -> Iterator[dict[str, Json]]:
    """Yield every mapping within `template` that has `key`."""
    if isinstance(template, dict) and key in template:
        yield template
    for child in get_children(template):
        yield from find_mappings(key, child)


def format_scalar(value: Json) -> str:
    """Return a string, number or boolean as text."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _substitute_placeholders(
    template: str,
    values: Mapping[str, Json],
    escape: Callable[[str, re.Match[str]], str],
    escaped_texts: Mapping[str, str] | None = None,
) -> str:
    def replace(placeholder: re.Match[str]) -> str:
        if placeholder.group() == "$$":
            return "$"
        name = _get_placeholder_name(placeholder)
        if escaped_texts and name in escaped_texts:
            return escaped_texts[name]
        value = get_by_path(values, name)
        if value is None or isinstance(value, dict | list):
            raise TemplateRenderError(f"${name} has no single value to put in a text")
        return escape(format_scalar(value), placeholder)

    return PLACEHOLDER.sub(replace, template)


def render_string(template: str, values: Mapping[str, Json]) -> str:
    """Substitute `values` into `template` without escaping."""
    return _substitute_placeholders(template, values, lambda text, _: text)


def _escape_operand(
    text: str, placeholder: re.Match[str], escaping: Escaping, *, is_expression: bool
) -> str:
    name = _get_placeholder_name(placeholder)
    before = placeholder.string[: placeholder.start()]
    after = placeholder.string[placeholder.end() :]
    enclosing_quote = find_enclosing_quote(before, after)
    if enclosing_quote:
        escaped = escaping.escape_quoted(text, enclosing_quote)
        if escaped is None:
            raise TemplateRenderError(
                f"${name} has a quote or backslash that could end its string; see `quote_escape`"
            )
        return escaped
    if is_expression and escaping.is_unconstrained(name) and not is_single_term(text):
        raise TemplateRenderError(
            f"${name} is unquoted in a query expression, "
            "so it must be one term or have `allow.pattern`"
        )
    return text


def render_query(template: str, values: Mapping[str, Json], escaping: Escaping) -> str:
    """Render the value of a query parameter, so that no value can alter its expression."""
    is_expression = match_whole_placeholder(template) is None
    escape = partial(_escape_operand, escaping=escaping, is_expression=is_expression)
    return _substitute_placeholders(template, values, escape)


def render_path(
    template: str,
    values: Mapping[str, Json],
    escaping: Escaping,
    encoded_texts: Mapping[str, str] | None = None,
) -> str:
    """Render a URL path, and percent-encode the values.

    Text between parentheses, as in an OData key, is escaped as a query expression. A placeholder
    that is in `encoded_texts` is replaced by that text instead.
    """

    def escape(text: str, placeholder: re.Match[str]) -> str:
        before = template[: placeholder.start()]
        is_expression = before.count("(") > before.count(")")
        escaped = _escape_operand(text, placeholder, escaping, is_expression=is_expression)
        return quote(escaped, safe="")

    return _substitute_placeholders(template, values, escape, encoded_texts)


def match_whole_placeholder(template: str) -> str | None:
    """Return the placeholder's name if `template` is exactly one placeholder, and else None."""
    match = PLACEHOLDER.fullmatch(template)
    return _get_placeholder_name(match) if match else None


def _convert_to_number(value: Json, factor: Json) -> int | float | None:
    """Return `value` times `factor` as a JSON number. Raise if that would lose precision."""
    if value is None:
        return None
    try:
        exact = Decimal(str(value)) * Decimal(str(factor))
        if exact.adjusted() >= _MAX_NUMBER_DIGITS:
            raise OverflowError
        json_number: int | float = int(exact) if exact == int(exact) else float(exact)
    except ArithmeticError, ValueError:
        raise TemplateRenderError("$number needs a number") from None
    if Decimal(repr(json_number)) != exact:
        raise TemplateRenderError("$number has too many digits to be written exactly")
    return json_number


def _convert_to_minor_units(amount: Json, currency: Json) -> int | None:
    if amount is None:
        return None
    factor = get_minor_unit_factor(currency)
    if factor is None:
        raise TemplateRenderError(
            "$minor_units needs `currency`: an ISO 4217 code that has minor units"
        )
    minor_units = _convert_to_number(amount, factor)
    if not isinstance(minor_units, int):
        raise TemplateRenderError(
            "the amount of $minor_units has more decimal places than its currency"
        )
    return minor_units


def is_explicit_null(template: Json, values: Mapping[str, Json]) -> bool:
    """Return whether `template` is a null, or a placeholder for a parameter that is set to null."""
    source = template
    if isinstance(template, dict):
        source = template.get("$number", template.get("$minor_units", ""))
    name = match_whole_placeholder(source) if isinstance(source, str) else None
    if name is None or not name.startswith(("params.", "item.")):
        return template is None
    parent_path, _, key = name.rpartition(".")
    parent = get_by_path(values, parent_path)
    return isinstance(parent, dict) and key in parent and parent[key] is None


def render_template(
    template: Json, values: Mapping[str, Json], escaping: Escaping = DEFAULT_ESCAPING
) -> Json:
    """Render every placeholder and directive in `template`.

    A string that is exactly one placeholder keeps the type of its value. If that value is absent,
    its key is omitted from the enclosing object. The directives are:

    - `{$each: $list, as: template}`: a list with one element for each `$item` of `$list`.
    - `{$number: $amount}`: a JSON number, multiplied by `times` if that key is present.
    - `{$minor_units: $amount, currency: $code}`: an integer number of minor units.
    - `{$query: text}`: a query expression with escaped values.
    """
    if isinstance(template, str):
        name = match_whole_placeholder(template)
        return get_by_path(values, name) if name else render_string(template, values)
    if isinstance(template, list):
        return [render_template(item, values, escaping) for item in template]
    if not isinstance(template, dict):
        return template
    if "$each" in template:
        return _render_each(template, values, escaping)
    if "$number" in template:
        number = render_template(template["$number"], values)
        return _convert_to_number(number, template.get("times", 1))
    if "$minor_units" in template:
        amount = render_template(template["$minor_units"], values)
        currency = render_template(template.get("currency"), values)
        return _convert_to_minor_units(amount, currency)
    if template.keys() == {"$query"} and isinstance(template["$query"], str):
        return render_query(template["$query"], values, escaping)
    rendered = {}
    for key, value_template in template.items():
        value = render_template(value_template, values, escaping)
        if value is not None or is_explicit_null(value_template, values):
            rendered[key] = value
    return rendered


def _render_each(
    directive: dict[str, Json], values: Mapping[str, Json], escaping: Escaping
) -> list[Json]:
    items = render_template(directive["$each"], values)
    if items is None:
        return []
    if not isinstance(items, list):
        raise TemplateRenderError("$each needs a list")
    item_template = directive.get("as")
    return [render_template(item_template, {**values, "item": item}, escaping) for item in items]
