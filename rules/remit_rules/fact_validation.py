"""Checks what a fact source takes from other values, and how it recognizes an absent record."""

from collections.abc import Iterator, Mapping

from remit_contracts.field_types import Field
from remit_contracts.tools import FactSource, Tool
from remit_rules.paths import (
    KeyPlaceholder,
    QuotedKey,
    Segment,
    Wildcard,
    list_key_placeholders,
    split_path,
)
from remit_rules.request_validation import RequestProblem
from remit_rules.templates import iterate_placeholders, iterate_source_placeholders

_ACTION_PLACEHOLDERS = ("action", "tenant", "task", "subject", "agent", "purpose")
_KEY_TYPES = ("string", "integer", "email", "url", "date", "datetime", "json")


def _get_child_field(field: Field, segment: Segment) -> Field | None:
    if isinstance(segment, KeyPlaceholder):
        return None
    if field.type == "json":
        return field
    if isinstance(segment, Wildcard):
        return field.element
    key = segment.key if isinstance(segment, QuotedKey) else segment
    if field.items and not key.isdecimal():
        return None
    return field.element or field.fields.get(key)


def _find_field(tool: Tool, path: str) -> Field | None:
    """Return the type of the value at `path`, or of each such value if it has a wildcard."""
    fields_by_root: dict[str, Mapping[str, Field]] = {
        "params": tool.params,
        "facts": tool.fact_fields,
    }
    root, _, rest = path.partition(".")
    name, *segments = split_path(rest) or [""]
    field = fields_by_root.get(root, {}).get(name) if isinstance(name, str) else None
    for segment in segments:
        field = field and _get_child_field(field, segment)
    return field


def _find_each_problems(tool: Tool, source: FactSource) -> Iterator[RequestProblem]:
    if not source.each:
        return
    if not any(map(source.is_item, iterate_source_placeholders(source))):
        yield RequestProblem(("each",), "has no effect, because the source does not use `$item`")
    path = source.each.removeprefix("$")
    field = _find_field(tool, path)
    if field and field.type != "json" and Wildcard.ALL not in split_path(path):
        field = field.items
    if field is None or field.type not in _KEY_TYPES:
        yield RequestProblem(
            ("each",),
            "must name a list of strings or integers, such as `$params.ids` or `$facts.lines.*.id`",
        )


def _can_be_key(tool: Tool, source: FactSource, placeholder: str) -> bool:
    if placeholder in _ACTION_PLACEHOLDERS or source.is_item(placeholder):
        return True
    field = _find_field(tool, placeholder)
    return field is not None and field.type in _KEY_TYPES and "*" not in placeholder


def _find_key_problems(tool: Tool, source: FactSource) -> Iterator[RequestProblem]:
    """Find the keys that can never have a value, whose records would always seem absent."""
    for placeholder in iterate_placeholders(source.path):
        is_value = placeholder.startswith(("params.", "facts."))
        if not is_value and not _can_be_key(tool, source, placeholder):
            remedy = "; `$item` needs `each`" if placeholder == "item" else ""
            yield RequestProblem(("path",), f"`${placeholder}` has no value here{remedy}")
    for name, fact in source.fields.items():
        location = ("fields", name, "from")
        path = fact.path or name
        if Wildcard.ALL in split_path(path) and fact.type not in ("list", "json"):
            yield RequestProblem(location, "has a wildcard, so the fact's type must be `list`")
        for placeholder in list_key_placeholders(path):
            if not _can_be_key(tool, source, placeholder):
                message = f"`${{{placeholder}}}` must name one string or integer"
                yield RequestProblem(location, message)


def _find_absence_problems(source: FactSource) -> Iterator[RequestProblem]:
    if source.optional is None:
        return
    if all(fact.optional or fact.default is not None for fact in source.fields.values()):
        yield RequestProblem(
            ("optional",),
            "needs a field without `optional` or `default` that every record has, such as its id; "
            "otherwise an error with the status 200 would pass for a record",
        )
    if source.mcp and not source.optional.when:
        yield RequestProblem(
            ("optional",), "needs `status: 200` and `when`, because an MCP tool has no status 404"
        )


def validate_fact_source(tool: Tool, source: FactSource) -> Iterator[RequestProblem]:
    """Yield the problems of `source` that other kinds of request cannot have."""
    yield from _find_each_problems(tool, source)
    yield from _find_key_problems(tool, source)
    yield from _find_absence_problems(source)
