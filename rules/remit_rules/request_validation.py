"""Finds errors in a tool's request definitions that would go unnoticed at run time.

These are paths and placeholders that can never match, literal credentials and wrong minor units.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from remit_contracts.field_types import Field
from remit_contracts.http_types import CREDENTIAL_NAME
from remit_contracts.suggestions import describe_choices
from remit_contracts.tools import Call, FactSource, HttpRequest, Lookup, Tool
from remit_rules.currencies import get_minor_unit_factor
from remit_rules.json_values import JsonPath
from remit_rules.multipliers import find_currency_placeholder, has_wrong_factor
from remit_rules.paths import KeyPlaceholder, Segment, Wildcard, format_segment, split_path
from remit_rules.style_validation import find_style_problems
from remit_rules.templates import PLACEHOLDER, find_mappings, get_by_path, iterate_placeholders

# Authentication schemes, and the fixed words with which some systems fetch or waive a CSRF token.
_NON_SECRET_TEXT = re.compile(r"(?i)\s*(bearer|basic|token|fetch|no-?check)?\s*")
_MCP_RESULT_FIELDS = ("content", "structuredContent", "isError")
# A path cannot hold a control character.
_SEGMENT_MASK = "\0"
# No single minor-unit factor is correct for both of these.
_CURRENCIES_WITH_DIFFERENT_FACTORS = ("EUR", "JPY")


class RequestProblem(NamedTuple):
    """An error in a request definition. `location` is relative to the request."""

    location: JsonPath
    message: str


def _mask_segment(segment: Segment) -> str:
    return segment if isinstance(segment, str) else _SEGMENT_MASK


def _unmask_segments(masked_path: str, segments: Iterable[Segment]) -> str:
    for segment in segments:
        if not isinstance(segment, str):
            masked_path = masked_path.replace(_SEGMENT_MASK, format_segment(segment), 1)
    return masked_path


def find_path_problem(path: str, *, is_mcp_result: bool = False) -> str | None:
    """Return why a response path can never match, or None.

    A path is split at dots, so JSONPath or JSON Pointer syntax would be looked up as a key.
    """
    segments = split_path(path)
    if not segments:
        return None
    # Quoted keys and placeholders may hold any character, so they are hidden from these tests.
    masked_path = ".".join(map(_mask_segment, segments))
    if "${" in masked_path:
        return "can never match: a placeholder must be a whole key, as in `prices.${params.sku}`"
    unrooted_path = re.sub(r"^\$(?=[.\[])", "", masked_path)
    keys = [key.strip(" '\"") for key in re.split(r"[.\[\]]", unrooted_path)]
    intended_keys = masked_path.split("/") if path.startswith("/") else keys
    dotted_path = ".".join(filter(None, intended_keys))
    if dotted_path != masked_path:
        return (
            "can never match: a path is keys and indexes between dots; "
            f"did you mean `{_unmask_segments(dotted_path, segments)}`?"
        )
    if "@odata" in keys[:-1]:
        return 'can never match: write a key that has a dot in quotes, as in `"@odata.etag"`'
    if is_mcp_result and keys[0] not in _MCP_RESULT_FIELDS:
        return f"can never match an MCP result; did you mean `structuredContent.{path}`?"
    return None


def _find_fact_only_syntax(path: str) -> str | None:
    if any(isinstance(segment, Wildcard | KeyPlaceholder) for segment in split_path(path)):
        return (
            "has a wildcard or a placeholder, which only a fact's `from` may have; "
            "name a list whole, or one item by its index"
        )
    return None


def _iterate_response_paths(request: HttpRequest) -> Iterator[tuple[JsonPath, str | None]]:
    """Yield the location and the value of each setting that is a path into the response."""
    if isinstance(request, FactSource):
        yield ("version",), request.version
        for name, fact in request.fields.items():
            yield ("fields", name, "from"), fact.path or name
        for path in request.optional.when if request.optional else ():
            yield ("optional", "when", path), path
    if isinstance(request, Lookup):
        yield ("matches",), request.matches
        yield ("next_page",), request.next_page
    if isinstance(request, Call):
        yield ("object",), request.object
        yield ("result",), request.result
        yield ("resulting_state",), request.resulting_state
        for index, answer in enumerate(request.answers):
            for path in answer.when:
                yield ("answers", index, "when", path), path


def _find_unmatchable_paths(request: HttpRequest) -> Iterator[RequestProblem]:
    for location, path in _iterate_response_paths(request):
        if not path:
            continue
        # In a lookup with `matches`, the other paths are relative to one matching record.
        is_within_record = (
            isinstance(request, Lookup)
            and request.matches
            and location not in (("matches",), ("next_page",))
        )
        is_mcp_result = bool(request.mcp) and not is_within_record
        message = find_path_problem(path, is_mcp_result=is_mcp_result)
        if location[0] != "fields":
            message = message or _find_fact_only_syntax(path)
        if message:
            yield RequestProblem(location, message)


def _find_undeclared_placeholders(tool: Tool, request: HttpRequest) -> Iterator[RequestProblem]:
    """Find placeholders for undeclared fields, which are always absent and so are never sent."""
    fields_by_root: dict[str, Mapping[str, Field]] = {
        "params": tool.params,
        "facts": tool.fact_fields,
    }
    placeholders = iterate_placeholders(request.model_dump(exclude={"fields", "each", "optional"}))
    for placeholder in dict.fromkeys(placeholders):
        root, _, path = placeholder.partition(".")
        name, *segments = path.split(".")
        field = fields_by_root.get(root, {}).get(name)
        for segment in segments:
            if field is None:
                break
            if field.type not in ("json", "map") and segment not in field.fields:
                choices = describe_choices(segment, field.fields)
                yield RequestProblem(
                    (),
                    f"`{segment}` is not among the fields that `${placeholder}` can name: "
                    f"{choices}",
                )
            field = field.values or field.fields.get(segment)


def _find_literal_credentials(request: HttpRequest) -> Iterator[RequestProblem]:
    for setting, api_key_setting, templates in (
        ("headers", "header", request.headers),
        ("query", "query", request.query),
    ):
        for name, template in templates.items():
            literal_text = PLACEHOLDER.sub("", template)
            if not CREDENTIAL_NAME.fullmatch(name) or _NON_SECRET_TEXT.fullmatch(literal_text):
                continue
            if name.lower() == "authorization":
                credential = "bearer: NAME"
            else:
                credential = f"api_key: {{{api_key_setting}: {name}, secret: NAME}}"
            yield RequestProblem(
                (setting, name),
                "holds a literal credential, which would be kept for ever; store it with "
                f"`remit secret NAME`, and give the system `credential: {{{credential}}}`",
            )


def _find_minor_unit_problems(tool: Tool, call: Call) -> Iterator[RequestProblem]:
    placeholder = find_currency_placeholder(tool)
    if placeholder:
        param = get_by_path({"params": tool.params}, placeholder)
        allowed_currencies = param.allow.one_of if param and param.allow else None
        # Without a list of allowed currencies, any currency can occur.
        if has_wrong_factor(call, allowed_currencies or _CURRENCIES_WITH_DIFFERENT_FACTORS):
            yield RequestProblem(
                (),
                "has a fixed `times` although its currency varies, and minor units differ by "
                f"currency; write `{{$minor_units: AMOUNT, currency: ${placeholder}}}`",
            )
    for directive in find_mappings("$minor_units", [call.body, call.arguments]):
        currency = directive.get("currency")
        if not any(iterate_placeholders(currency)) and get_minor_unit_factor(currency) is None:
            yield RequestProblem(
                (), "`$minor_units` needs `currency`: an ISO 4217 code, or a placeholder for one"
            )


def validate_request(tool: Tool, request: HttpRequest) -> Iterator[RequestProblem]:
    """Yield the problems in one request of `tool`: a fact source, or its call, undo or lookup."""
    yield from _find_unmatchable_paths(request)
    yield from _find_undeclared_placeholders(tool, request)
    yield from _find_literal_credentials(request)
    for name, message in find_style_problems(tool, request):
        yield RequestProblem(("styles", name), message)
    if isinstance(request, Call):
        yield from _find_minor_unit_problems(tool, request)
