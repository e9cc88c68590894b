"""Maps OpenAPI's `style` and `explode` to the style of a tool's parameter."""

from remit_cli.scaffold.references import UnsupportedOperationError
from remit_contracts.tools import Style
from remit_contracts.types import Json

STRUCTURED_TYPES = ("list", "object", "json")
_DELIMITED_STYLES: dict[str, Style] = {
    "form": "comma",
    "spaceDelimited": "space",
    "pipeDelimited": "pipe",
    "tabDelimited": "tab",
}


def _is_nested(field: dict[str, Json]) -> bool:
    members = [field["items"]] if "items" in field else field.get("fields", {}).values()
    return any(member["type"] in ("list", "object") for member in members)


def select_query_style(
    name: str, serialization: Json, field: dict[str, Json], *, is_object: bool
) -> Style:
    """Return the style of a structured query parameter or form field.

    `serialization` has its `style` and `explode`. `is_object` is whether its schema is an object.
    """
    style = serialization.get("style", "form")
    if style == "deepObject":
        return "deep_object"
    if style not in _DELIMITED_STYLES or _is_nested(field):
        raise UnsupportedOperationError(f"the style {style} does not define how to send {name}")
    if not serialization.get("explode", style == "form"):
        return _DELIMITED_STYLES[style]
    if field["type"] == "object":
        return "fields"
    if is_object:
        raise UnsupportedOperationError(f"{name} would let an agent send fields of any name")
    return "repeat"


def select_text_style(
    name: str, parameter: Json, field: dict[str, Json], *, is_object: bool
) -> Style:
    """Return the style of a structured parameter in a path or a header."""
    style = parameter.get("style", "simple")
    is_comma_separated = not parameter.get("explode") or (style == "simple" and not is_object)
    if style not in ("simple", "label", "matrix") or not is_comma_separated or _is_nested(field):
        raise UnsupportedOperationError(f"{name} cannot be sent in the style {style} as declared")
    return "comma"
