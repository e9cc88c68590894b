"""Serializes lists and objects for a URL, a header or a form, so that every value stays data."""

from collections.abc import Callable, Iterator

from pydantic_core import to_json

from remit_contracts.tools import Style
from remit_contracts.types import Json
from remit_rules.templates import TemplateRenderError, format_scalar

DELIMITERS_BY_STYLE = {"comma": ",", "space": " ", "pipe": "|", "tab": "\t"}


def iterate_bracketed_fields(value: Json, name: str = "") -> Iterator[tuple[str, str]]:
    """Flatten `value` into `a[b][0]` fields. A form has no null, so that is an empty value."""
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in items:
            if name and not set("[]").isdisjoint(str(key)):
                raise TemplateRenderError("a nested key has a bracket, so it would be another key")
            yield from iterate_bracketed_fields(item, f"{name}[{key}]" if name else str(key))
    elif value is not None:
        yield name, format_scalar(value)
    elif name:
        yield name, ""


def _format_items(name: str, value: Json) -> list[str]:
    items = value if isinstance(value, list) else [value]
    if any(item is None or isinstance(item, dict | list) for item in items):
        raise TemplateRenderError(f"the style of {name} cannot hold null or a nested value")
    return [format_scalar(item) for item in items]


def _build_empty_error(name: str) -> TemplateRenderError:
    # The system would see no filter where an empty one was decided.
    return TemplateRenderError(f"{name} is empty, which its style cannot express")


def join_items(name: str, value: Json, style: Style, encode: Callable[[str], str] = str) -> str:
    """Return `value` as one text, in `json` or a delimited style. `encode` escapes each part."""
    if style == "json":
        return encode(to_json(value).decode())
    if isinstance(value, dict):
        value = [part for entry in value.items() for part in entry]
    delimiter = DELIMITERS_BY_STYLE[style]
    items = _format_items(name, value)
    if not items:
        raise _build_empty_error(name)
    # Servers decode before they split, so percent-encoding would not keep such an item whole.
    if any(delimiter in item for item in items):
        raise TemplateRenderError(f"an item of {name} contains the delimiter of its style, {style}")
    return delimiter.join(map(encode, items))


def list_styled_fields(name: str, value: Json, style: Style) -> list[tuple[str, str]]:
    """Return the fields of a query or a form that send `value` under `name`."""
    if style == "repeat":
        fields = [(name, item) for item in _format_items(name, value)]
    elif style == "fields":
        fields = [(key, text) for key, item in value.items() for text in _format_items(name, item)]
    elif style == "deep_object":
        fields = list(iterate_bracketed_fields(value, name))
    else:
        fields = [(name, join_items(name, value, style))]
    if not fields:
        raise _build_empty_error(name)
    return fields
