"""Finds `styles` of a request that would have no effect, or could not be sent."""

from collections.abc import Iterator

from remit_contracts.suggestions import describe_choices
from remit_contracts.tools import Call, HttpRequest, Tool
from remit_contracts.types import Json
from remit_rules.templates import iterate_placeholders, match_whole_placeholder

_SINGLE_TEXT_STYLES = ("comma", "json")


def _is_whole_value(placeholder: str, templates: dict[str, Json]) -> bool:
    return any(
        isinstance(template, str) and match_whole_placeholder(template) == placeholder
        for template in templates.values()
    )


def _find_problem(tool: Tool, request: HttpRequest, name: str) -> str | None:
    if name not in tool.params:
        return f"is not among the parameters: {describe_choices(name, tool.params)}"
    style = request.styles[name]
    placeholder = f"params.{name}"
    form = request.body if isinstance(request, Call) and request.encoding == "form" else None
    field_sections = [
        section
        for section in (request.query, form)
        if isinstance(section, dict) and _is_whole_value(placeholder, section)
    ]
    is_in_path = placeholder in iterate_placeholders(request.path)
    if is_in_path and not set("('\"").isdisjoint(request.path or ""):
        return "cannot have a style in a path that has parentheses or quotes"
    if is_in_path or _is_whole_value(placeholder, request.headers):
        if style not in _SINGLE_TEXT_STYLES:
            return "is in the path or a header, where the style is `comma` or `json`"
    elif not field_sections:
        return (
            f"does nothing: `${placeholder}` must be in the path, or be the whole value of a query "
            "parameter, a header or a form field"
        )
    if style == "fields":
        # Otherwise the agent could choose the names of the request's fields.
        field_names = tool.params[name].fields.keys()
        if not field_names:
            return "has the style `fields`, which needs the type `object`"
        other_names = [key for section in field_sections for key in section]
        other_names += [
            key
            for other, other_style in request.styles.items()
            if other != name and other_style == "fields" and other in tool.params
            for key in tool.params[other].fields
        ]
        if repeated_names := field_names & other_names:
            return f"has the field `{min(repeated_names)}`, which the request already sends"
    return None


def find_style_problems(tool: Tool, request: HttpRequest) -> Iterator[tuple[str, str]]:
    """Yield the name of each parameter whose style is wrong, with the reason."""
    for name in request.styles:
        if problem := _find_problem(tool, request, name):
            yield name, problem
