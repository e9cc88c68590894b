"""Checks requests against Slack's published API description and Block Kit's documented limits."""

import json
import warnings
from functools import cache

import jsonschema

from tests.helpers.constants import ROOT

API_DESCRIPTION_PATH = ROOT.parent / "shared" / "data" / "openapi" / "slack-swagger2.json"
# The description is older than Socket Mode. The method has no parameter but its token.
UNDESCRIBED_METHODS = {"apps.connections.open": {}}
# It describes these as encoded JSON. In a JSON body, Slack takes the value itself.
JSON_PARAMETER_TYPES = {"blocks": "array", "view": "object"}


def build_object(required, **optional):
    return {
        "type": "object",
        "properties": required | optional,
        "required": list(required),
        "additionalProperties": False,
    }


def build_string(max_length):
    return {"type": "string", "minLength": 1, "maxLength": max_length}


def build_array(item, max_items=10_000):
    return {"type": "array", "items": item, "minItems": 1, "maxItems": max_items}


def build_plain_text(max_length):
    required = {"type": {"const": "plain_text"}, "text": build_string(max_length)}
    return build_object(required, emoji={"type": "boolean"})


BUTTON = build_object(
    {"type": {"const": "button"}, "text": build_plain_text(75), "action_id": build_string(255)},
    url=build_string(3000),
    value=build_string(2000),
    style={"enum": ["primary", "danger"]},
    confirm=build_object(
        {
            "title": build_plain_text(100),
            "text": build_plain_text(300),
            "confirm": build_plain_text(30),
            "deny": build_plain_text(30),
        }
    ),
)
# This accepts no link, mention or emoji element, and no block accepts `mrkdwn`.
RICH_TEXT_ELEMENT = {
    "oneOf": [
        build_object(
            {"type": {"const": "text"}, "text": build_string(3000)},
            style=build_object({}, **{key: {"const": True} for key in ("bold", "italic", "code")}),
        ),
        build_object(
            {"type": {"const": "date"}, "timestamp": {"type": "integer"}, "format": {}}, fallback={}
        ),
    ]
}
RICH_TEXT_SECTION = build_object(
    {"type": {"const": "rich_text_section"}, "elements": build_array(RICH_TEXT_ELEMENT)}
)
TEXT_INPUT = build_object(
    {"type": {"const": "plain_text_input"}, "action_id": build_string(255)},
    multiline={"type": "boolean"},
    max_length={"type": "integer", "minimum": 1, "maximum": 3000},
)
BLOCK = {
    "oneOf": [
        build_object({"type": {"const": "rich_text"}, "elements": build_array(RICH_TEXT_SECTION)}),
        build_object({"type": {"const": "actions"}, "elements": build_array(BUTTON, 25)}),
        build_object(
            {"type": {"const": "input"}, "label": build_plain_text(2000), "element": TEXT_INPUT},
            block_id=build_string(255),
            hint=build_plain_text(2000),
        ),
    ]
}
MODAL = build_object(
    {"type": {"const": "modal"}, "title": build_plain_text(24), "blocks": build_array(BLOCK, 100)},
    submit=build_plain_text(24),
    close=build_plain_text(24),
    private_metadata=build_string(3000),
)
CONTENT = {
    "properties": {"text": build_string(4000), "blocks": build_array(BLOCK, 50), "view": MODAL}
}


@cache
def load_api_description():
    """Return the description, or None with a warning if it is absent."""
    if not API_DESCRIPTION_PATH.exists():
        warnings.warn(
            "requests are not checked against Slack's API description, "
            "because openapi/slack-swagger2.json is not beside this checkout",
            stacklevel=1,
        )
        return None
    return json.loads(API_DESCRIPTION_PATH.read_text())


def build_method_schema(description, method):
    """Return the JSON Schema of a method's arguments, and the content types that it takes."""
    if method in UNDESCRIBED_METHODS:
        return build_object(UNDESCRIBED_METHODS[method]), ["application/x-www-form-urlencoded"]
    (operation,) = description["paths"][f"/{method}"].values()
    required = {}
    optional = {}
    for parameter in operation["parameters"]:
        name = parameter["name"]
        if name != "token":
            schemas = required if parameter.get("required") else optional
            schemas[name] = {"type": JSON_PARAMETER_TYPES.get(name, parameter["type"])}
    return build_object(required, **optional), operation["consumes"]


def list_schema_errors(schema, value):
    return [error.message for error in jsonschema.Draft202012Validator(schema).iter_errors(value)]


def list_content_errors(arguments):
    """Return how the `text`, `blocks` and `view` in `arguments` break Block Kit's rules."""
    return list_schema_errors(CONTENT, arguments)


def list_request_errors(method, content_type, arguments):
    """Return how a call breaks the API description or Block Kit's rules."""
    errors = list_content_errors(arguments)
    if description := load_api_description():
        schema, content_types = build_method_schema(description, method)
        errors += list_schema_errors(schema, arguments)
        if content_type not in content_types:
            errors.append(f"{method} does not take {content_type}")
    return errors
