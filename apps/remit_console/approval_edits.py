"""Converts a request's parameters to the fields of the edit form, and those back to an edit."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import NamedTuple

from remit_console.dependencies import PageError
from remit_console.forms import normalize_line_breaks
from remit_console.templating import make_visible
from remit_contracts.approval_schemas import ApprovalRequest
from remit_contracts.types import Json
from remit_rules.approval_wording import format_label

EDIT_ERROR_TITLE = "The edit was not made"
_JSON_TYPES = ("list", "object", "map", "json")
_MAX_SINGLE_LINE_CHARACTERS = 60


class EditField(NamedTuple):
    """The form field of the parameter `name`. `text` is its present value, or empty."""

    name: str
    text: str
    is_json: bool

    @property
    def input_name(self) -> str:
        """The field's name in the form, where no parameter can collide with another field."""
        return f"new.{self.name}"

    @property
    def is_multiline(self) -> bool:
        """Whether the value needs a `textarea`. An `input` would drop its line breaks."""
        return self.is_json or "\n" in self.text or len(self.text) > _MAX_SINGLE_LINE_CHARACTERS


def list_edit_fields(request: ApprovalRequest) -> list[EditField]:
    """Return a field for each of the tool's parameters, including those that were left out."""
    fields = []
    for name, type_name in request.param_types.items():
        value = request.params.get(name)
        is_json = type_name in _JSON_TYPES
        if value is None:
            text = ""
        elif isinstance(value, str) and not is_json:
            text = value
        else:
            text = json.dumps(value, ensure_ascii=False, indent=2)
        fields.append(EditField(name, text, is_json))
    return fields


def _restore_invisible_characters(text: str, original_text: str) -> str:
    """Undo `make_visible` for the characters of `original_text`, such as its tabs."""
    for character in set(original_text):
        text = text.replace(make_visible(character), character)
    return text


def parse_edits(request: ApprovalRequest, form: Mapping[str, str]) -> dict[str, Json]:
    """Return the parameters whose fields in `form` no longer hold what the page showed."""
    edits: dict[str, Json] = {}
    for field in list_edit_fields(request):
        shown_text = make_visible(field.text)
        text = normalize_line_breaks(form.get(field.input_name, shown_text))
        if text == shown_text:
            continue
        text = _restore_invisible_characters(text, field.text)
        try:
            edits[field.name] = json.loads(text) if field.is_json else text
        except ValueError, RecursionError:
            advice = f"{format_label(field.name)} must be valid JSON."
            raise PageError(HTTPStatus.BAD_REQUEST, EDIT_ERROR_TITLE, advice) from None
    return edits
