"""Renders a tool's `title` template, such as "Refund 120.00 EUR for o-77".

A value is untrusted. Unless it is a number or a short identifier, it is shown between quotation
marks that it cannot contain. It is shortened on its own, so it cannot displace the rest.
"""

import re
from collections.abc import Mapping

from remit_contracts.titles import TitlePart, join_title_parts
from remit_contracts.tools import Tool
from remit_contracts.types import Json, escape_invisible_characters
from remit_contracts.wording import format_count, humanize_name
from remit_rules.currencies import get_minor_unit_factor
from remit_rules.templates import PLACEHOLDER, format_scalar, get_by_path

MAX_VALUE_CHARACTERS = 48
_MAX_LISTED_ITEMS = 2
_MAX_DEFAULT_PARAMS = 3
# A number, a time, or an identifier that has a digit and at most two runs of letters.
_UNQUOTED_VALUE = re.compile(
    r"(?=.*[0-9])[0-9.:+/_-]*(?:[A-Za-z]{1,8}(?![A-Za-z])[0-9.:+/_-]*){0,2}"
)
# Quotation marks, and the characters that resemble them alone or in pairs.
_QUOTATION_MARKS = re.compile(
    "[\"'`\u00b4\u02b9-\u02bd\u02ca\u02cb\u02dd\u02ee\u02f5\u02f6\u05f3\u05f4\u1cd3\u2018-\u201f"
    "\u2032-\u2037\u2057\u275b-\u2760\u2e42\u3003\u301d-\u301f\ua78b\ua78c\uff02\uff07"
    "\U0001f676-\U0001f678]+"
)


def _escape_character(character: str) -> str:
    return " " if character in "\r\n\t" else "\N{REPLACEMENT CHARACTER}"


def _format_scalar(value: Json, source: str) -> str:
    text = format_scalar(value)
    if len(text) > MAX_VALUE_CHARACTERS:
        # The end is kept, because it holds an address's domain and a file's extension.
        half_length = MAX_VALUE_CHARACTERS // 2
        text = f"{text[: half_length - 1]}…{text[-half_length:]}"
    is_currency = "currency" in source.lower() and get_minor_unit_factor(text) is not None
    if isinstance(value, bool) or (is_currency and text.isascii()):
        return text
    if _UNQUOTED_VALUE.fullmatch(text):
        return text
    text = escape_invisible_characters(text, _escape_character)
    return "“" + _QUOTATION_MARKS.sub("'", text) + "”"


def _build_value_parts(source: str, value: Json) -> list[TitlePart]:
    if value is None:
        return [TitlePart(text=f"[{humanize_name(source.rpartition('.')[2])}]")]
    if isinstance(value, dict):
        return [TitlePart(text=format_count(len(value), "field"))]
    items = value if isinstance(value, list) else [value]
    listed_items = items[:_MAX_LISTED_ITEMS]
    if not items or any(item is None or isinstance(item, dict | list) for item in listed_items):
        return [TitlePart(text=format_count(len(items), "item"))]
    parts = []
    for item in listed_items:
        parts += [TitlePart(text=", "), TitlePart(text=_format_scalar(item, source), source=source)]
    if len(items) > len(listed_items):
        parts.append(TitlePart(text=f" and {len(items) - len(listed_items):,} more"))
    return parts[1:]


def _build_default_parts(
    tool_name: str, tool: Tool | None, params: Mapping[str, Json]
) -> list[TitlePart]:
    """Return the tool's name with its first few parameters, starting with its business key."""
    ordered_names = dict.fromkeys([*tool.business_key, *tool.params] if tool else [])
    names = [name for name in ordered_names if params.get(name) is not None]
    parts = [TitlePart(text=tool_name)]
    for index, name in enumerate(names[:_MAX_DEFAULT_PARAMS]):
        parts.append(TitlePart(text=f"{';' if index else ':'} {humanize_name(name)} "))
        parts += _build_value_parts(f"params.{name}", params[name])
    return parts


def build_title_parts(
    tool_name: str, tool: Tool | None, params: Mapping[str, Json], facts: Mapping[str, Json]
) -> list[TitlePart]:
    """Return the title of an action in parts. `tool` is None if its definition is unknown.

    A value that is absent, withheld or erased is shown as its name in brackets.
    """
    if tool is None or tool.title is None:
        return _build_default_parts(tool_name, tool, params)
    values = {"params": params, "facts": facts}
    parts = []
    position = 0
    for match in PLACEHOLDER.finditer(tool.title):
        parts.append(TitlePart(text=tool.title[position : match.start()]))
        position = match.end()
        if source := match[1] or match[2]:
            parts += _build_value_parts(source, get_by_path(values, source))
        else:
            parts.append(TitlePart(text="$"))
    parts.append(TitlePart(text=tool.title[position:]))
    return [part for part in parts if part.text]


def render_title(
    tool_name: str, tool: Tool | None, params: Mapping[str, Json], facts: Mapping[str, Json]
) -> str:
    """Return the result of `build_title_parts` as one line of plain text."""
    return join_title_parts(build_title_parts(tool_name, tool, params, facts))
