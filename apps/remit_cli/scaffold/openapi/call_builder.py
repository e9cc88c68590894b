"""Builds the parameters and the `call` of one operation."""

import re
from collections.abc import Collection, Iterable
from urllib.parse import quote

from remit_cli.scaffold.json_schema import (
    add_params,
    add_system_default,
    convert_schema_to_field,
    make_unique_name,
)
from remit_cli.scaffold.openapi.operation import Operation
from remit_cli.scaffold.openapi.security import SecuritySelector
from remit_cli.scaffold.openapi.styles import (
    STRUCTURED_TYPES,
    select_query_style,
    select_text_style,
)
from remit_cli.scaffold.references import UnsupportedOperationError, follow_references
from remit_cli.scaffold.schema_resolution import resolve_schema
from remit_contracts.tools import Style
from remit_contracts.types import Json
from remit_rules.connectors.requests import FORM_CONTENT_TYPE

_JSON_CONTENT_TYPE = "application/json"
_JSON_MEDIA_TYPE = re.compile(r"(?i)(application|text)/([\w.+-]+\+)?json\s*(;.*)?")
# These admit JSON without naming a type that could be sent.
_JSON_MEDIA_RANGES = ("*/*", "application/*", "application/*+json")
# An agent must not control these headers, so they never become tool parameters.
_AUTOMATIC_HEADERS = ("authorization", "accept", "content-type", "host", "content-length")
_FORBIDDEN_HEADER = re.compile(
    r"(?i)cookie|connection|expect|te|transfer-encoding|content-encoding|upgrade|proxy-.*|remit-.*"
    r"|forwarded|x-forwarded-.*|x-(http-)?method(-override)?|x-(original|rewrite)-url"
)
_TEMPLATE_DIRECTIVES = {"$each", "$number", "$minor_units", "$query"}
_UNESCAPED_PATH_CHARACTERS = "/{}%:@!$&'()*+,;="
_OPENAPI_PLACEHOLDER = re.compile(r"\{[^{}]*\}?")


def _escape_literal(text: str) -> str:
    return text.replace("$", "$$")


def _find_json_type(media_types: Iterable[str]) -> str | None:
    """Return the media type in which to exchange JSON. Plain JSON is preferred."""
    json_types = [
        _JSON_CONTENT_TYPE if media_type in _JSON_MEDIA_RANGES else media_type
        for media_type in media_types
        if media_type in _JSON_MEDIA_RANGES or _JSON_MEDIA_TYPE.fullmatch(media_type)
    ]
    return _JSON_CONTENT_TYPE if _JSON_CONTENT_TYPE in json_types else next(iter(json_types), None)


def _select_body_type(media_types: Collection[str]) -> str:
    """Return the declared type in which to send a body: JSON, a form, or else a range."""
    candidates = [
        *(name for name in media_types if name == _JSON_CONTENT_TYPE),
        *(name for name in media_types if _JSON_MEDIA_TYPE.fullmatch(name)),
        *(name for name in media_types if name.startswith(FORM_CONTENT_TYPE)),
        *(name for name in media_types if name in _JSON_MEDIA_RANGES),
    ]
    if not candidates:
        raise UnsupportedOperationError("its body is neither JSON nor a form")
    return candidates[0]


def _has_named_properties(schema: dict[str, Json]) -> bool:
    """Return whether each property of a resolved schema can be a key of the body's template."""
    names = schema.get("properties") or ()
    return bool(names) and _TEMPLATE_DIRECTIVES.isdisjoint(names)


def _is_structured(schema: dict[str, Json]) -> bool:
    """Return whether a resolved schema, or one of its alternatives, is an array or an object."""
    return any(
        option.get("type") in ("array", "object") for option in [schema, *schema.get("anyOf", ())]
    )


class CallBuilder:
    """Builds `params` and `call`, or raises `UnsupportedOperationError`.

    Attributes:
        omissions: The optional parameters that the tool lacks, apart from credentials.
    """

    def __init__(self, operation: Operation, document: Json, security: SecuritySelector) -> None:
        self._operation = operation
        self._document = document
        self._security = security
        if not set("?#").isdisjoint(operation.path):
            raise UnsupportedOperationError("its path has a query or a fragment")
        path = _escape_literal(quote(operation.path, safe=_UNESCAPED_PATH_CHARACTERS))
        self.params: dict[str, Json] = {}
        self.call: dict[str, Json] = {"method": operation.method.upper(), "path": path}
        self.omissions: list[str] = []
        self._path_templates: dict[str, str] = {}
        for parameter in operation.parameters:
            self._add_parameter(parameter)
        if not self._path_templates.keys() >= set(_OPENAPI_PLACEHOLDER.findall(path)):
            raise UnsupportedOperationError("a parameter of its path is not declared")
        self.call["path"] = _OPENAPI_PLACEHOLDER.sub(
            lambda match: self._path_templates[match[0]], path
        )
        self._add_body()
        self._add_accept_header()
        self.call["result"] = "."
        if operation.method == "patch":
            # PATCH leaves an omitted field unchanged, whatever default its schema declares.
            for field in self.params.values():
                field.pop("system_default", None)

    def _set_header(self, name: str, template: str) -> None:
        self.call.setdefault("headers", {})[name] = template

    def _set_style(self, param_name: str, style: Style) -> None:
        self.call.setdefault("styles", {})[param_name] = style

    def _add_parameter(self, parameter: dict[str, Json]) -> None:
        location = parameter["in"]
        name = parameter["name"]
        header_name = name.lower() if location == "header" else ""
        is_credential = self._security.is_credential(location, name, parameter.get("description"))
        if is_credential or header_name in _AUTOMATIC_HEADERS:
            return
        if header_name in ("idempotency-key", "x-idempotency-key"):
            self._set_header(name, "$action")
        elif location == "cookie" or _FORBIDDEN_HEADER.fullmatch(header_name):
            if parameter.get("required"):
                raise UnsupportedOperationError(f"an agent may not set its {location} {name}")
            self.omissions.append(f"the optional {location} {name}")
        elif location == "query":
            self.call.setdefault("query", {})[name] = f"$params.{self._add_param(parameter)}"
        elif location == "header":
            self._set_header(name, f"$params.{self._add_param(parameter)}")
        elif location == "path":
            prefixes = {"label": ".", "matrix": f";{quote(name)}="}
            template = prefixes.get(parameter.get("style", ""), "")
            template += "${params." + self._add_param(parameter) + "}"
            placeholder = _escape_literal("{" + quote(name, safe=_UNESCAPED_PATH_CHARACTERS) + "}")
            if placeholder not in self.call["path"]:
                raise UnsupportedOperationError(f"its parameter {name} is not in its path")
            self._path_templates[placeholder] = template
        else:
            raise UnsupportedOperationError(f"its parameter {name} is in `{location}`")

    def _add_param(self, parameter: dict[str, Json]) -> str:
        """Add the tool's parameter for a path, query or header parameter, and return its name."""
        name = parameter["name"]
        content = parameter.get("content") or {}
        is_json_text = _find_json_type(content) is not None
        declaration = next(iter(content.values()), parameter)
        schema = resolve_schema(declaration.get("schema"), self._document)
        schema["description"] = parameter.get("description") or schema.get("description")
        if not is_json_text and not _is_structured(schema) and schema.get("type") is None:
            schema = {"type": "string", "description": schema["description"]}
        is_required = parameter["in"] == "path" or bool(parameter.get("required"))
        field = convert_schema_to_field(schema, self._document, is_required=is_required)
        # A URL or a header cannot hold null.
        field.pop("nullable", None)
        add_system_default(field, schema)
        param_name = make_unique_name(name, self.params)
        self.params[param_name] = field

        if is_json_text:
            self._set_style(param_name, "json")
        elif field["type"] in STRUCTURED_TYPES:
            if content:
                raise UnsupportedOperationError(f"its parameter {name} is not JSON")
            select_style = select_query_style if parameter["in"] == "query" else select_text_style
            is_object = schema.get("type") == "object"
            self._set_style(param_name, select_style(name, parameter, field, is_object=is_object))
        return param_name

    def _add_body(self) -> None:
        declaration = self._operation.definition.get("requestBody") or {}
        request_body = follow_references(declaration, self._document)
        contents = request_body.get("content")
        if not contents:
            return
        media_type = _select_body_type(contents)
        content = contents[media_type] or {}
        schema = resolve_schema(content.get("schema"), self._document)
        if schema.get("format") == "binary":
            raise UnsupportedOperationError("it uploads a file")
        is_required = bool(request_body.get("required"))
        if media_type.startswith(FORM_CONTENT_TYPE):
            self._add_form(schema, content.get("encoding") or {}, is_required=is_required)
        elif media_type == "*/*" and schema.get("type") == "string":
            raise UnsupportedOperationError("its body could be plain text or a JSON string")
        else:
            self._add_json_body(schema, is_required=is_required)
            if media_type not in (_JSON_CONTENT_TYPE, *_JSON_MEDIA_RANGES):
                self._set_header("Content-Type", _escape_literal(media_type))

    def _add_json_body(self, schema: dict[str, Json], *, is_required: bool) -> None:
        # A body of separate parameters is always sent, and servers reject an unexpected `{}`.
        is_usually_absent = self._operation.method in ("get", "delete") and not (
            is_required or schema.get("required")
        )
        if _has_named_properties(schema) and not is_usually_absent:
            schema = self._complete_properties(schema)
            self.call["body"] = add_params(self.params, schema, self._document)
        else:
            param_name = make_unique_name("body", self.params)
            field = convert_schema_to_field(schema, self._document, is_required=is_required)
            self.params[param_name] = field
            self.call["body"] = f"$params.{param_name}"

    def _add_form(self, schema: dict[str, Json], encodings: Json, *, is_required: bool) -> None:
        if _has_named_properties(schema):
            self._add_form_fields(self._complete_properties(schema), encodings)
            self.call["encoding"] = "form"
        elif schema.get("additionalProperties") is not False or schema.get("properties"):
            # The agent could name any field, a credential included.
            if is_required or self._operation.method not in ("get", "delete"):
                raise UnsupportedOperationError("its form does not name its fields")
            self.omissions.append("the optional form")

    def _complete_properties(self, schema: dict[str, Json]) -> dict[str, Json]:
        """Declare each property that a body only requires, and record that it allows others."""
        if schema.get("additionalProperties") or schema.get("discriminator"):
            self.omissions.append("any undeclared property in the body")
        properties = schema["properties"]
        undeclared: Json = {
            name: {} for name in schema.get("required", ()) if name not in properties
        }
        return schema | {"properties": properties | undeclared}

    def _add_form_fields(self, schema: dict[str, Json], encodings: dict[str, Json]) -> None:
        properties = {}
        for name, declaration in schema["properties"].items():
            resolved = resolve_schema(declaration, self._document)
            if not self._security.is_credential("form", str(name), resolved.get("description")):
                properties[name] = resolved
            elif name in schema.get("required", ()):
                raise UnsupportedOperationError(f"it needs a credential in the form field {name}")
        body = add_params(self.params, schema | {"properties": properties}, self._document)
        self.call["body"] = body
        for name, template in body.items():
            param_name = template.removeprefix("$params.")
            field = self.params[param_name]
            if field["type"] not in STRUCTURED_TYPES:
                continue
            encoding = encodings.get(name) or {}
            is_object = properties[name].get("type") == "object"
            has_style = "style" in encoding or "explode" in encoding
            # Without a style, an object's default content type is JSON.
            default_type = _JSON_CONTENT_TYPE if is_object else ""
            if not has_style and _find_json_type([encoding.get("contentType", default_type)]):
                self._set_style(param_name, "json")
            else:
                style = select_query_style(name, encoding, field, is_object=is_object)
                self._set_style(param_name, style)

    def _add_accept_header(self) -> None:
        """Ask for what a successful response has, unless that is plain JSON."""
        media_types: list[str] = []
        for status, response in (self._operation.definition.get("responses") or {}).items():
            if str(status).startswith("2") and response:
                media_types += follow_references(response, self._document).get("content") or ()
        accepted_type = _find_json_type(media_types) or next(iter(media_types), _JSON_CONTENT_TYPE)
        if accepted_type != _JSON_CONTENT_TYPE:
            self._set_header("Accept", _escape_literal(accepted_type))
