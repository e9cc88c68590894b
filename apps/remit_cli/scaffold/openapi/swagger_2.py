"""Converts the parts of a Swagger 2 document that a draft needs to OpenAPI 3."""

from urllib.parse import urlsplit

from remit_cli.scaffold.openapi.operation import Operation
from remit_cli.scaffold.references import UnsupportedOperationError
from remit_cli.scaffold.upstream import is_http_url
from remit_contracts.types import Json
from remit_rules.connectors.requests import FORM_CONTENT_TYPE

# The keys of a parameter that are not part of its schema.
_PARAMETER_KEYS = ("name", "in", "required", "collectionFormat")
# OpenAPI 3 has no equivalent of `tsv`, so `tabDelimited` exists only between these modules.
_SERIALIZATIONS_BY_FORMAT: dict[str, dict[str, Json]] = {
    "csv": {"explode": False},
    "ssv": {"style": "spaceDelimited", "explode": False},
    "tsv": {"style": "tabDelimited", "explode": False},
    "pipes": {"style": "pipeDelimited", "explode": False},
    "multi": {"explode": True},
}


def convert_servers(document: Json, source: str) -> list[Json]:
    """Return `servers` for `schemes`, `host` and `basePath`. HTTPS is preferred."""
    base_path = document.get("basePath") or "/"
    if not document.get("host"):
        return [{"url": base_path}]
    default_scheme = urlsplit(source).scheme if is_http_url(source) else "https"
    schemes = document.get("schemes") or [default_scheme]
    scheme = "https" if "https" in schemes else schemes[0]
    return [{"url": f"{scheme}://{document['host']}{base_path}"}]


def convert_security_schemes(document: Json) -> dict[str, Json]:
    """Return `securitySchemes` for `securityDefinitions`."""
    schemes = dict(document.get("securityDefinitions") or {})
    for name, scheme in schemes.items():
        if scheme.get("type") == "basic":
            schemes[name] = {"type": "http", "scheme": "basic"}
        elif scheme.get("flow") == "application":
            schemes[name] = {"type": "oauth2", "flows": {"clientCredentials": scheme}}
    return schemes


def _convert_parameter(parameter: dict[str, Json]) -> dict[str, Json]:
    if parameter.get("type") == "file":
        raise UnsupportedOperationError("it uploads a file")
    schema = {key: value for key, value in parameter.items() if key not in _PARAMETER_KEYS}
    serialization = _SERIALIZATIONS_BY_FORMAT[parameter.get("collectionFormat", "csv")]
    return parameter | serialization | {"schema": parameter.get("schema", schema)}


def _convert_form(fields: list[dict[str, Json]], media_types: list[str]) -> dict[str, Json]:
    schema = {
        "properties": {field["name"]: field["schema"] for field in fields},
        "required": [field["name"] for field in fields if field.get("required")],
    }
    content = {"schema": schema, "encoding": {field["name"]: field for field in fields}}
    is_multipart = any(media_type.startswith("multipart/") for media_type in media_types)
    has_form = any(media_type.startswith(FORM_CONTENT_TYPE) for media_type in media_types)
    media_type = "multipart/form-data" if is_multipart and not has_form else FORM_CONTENT_TYPE
    return {"content": {media_type: content}}


def convert_operation(operation: Operation, document: Json, source: str) -> Operation:
    """Move the body and the form fields to `requestBody`, and each parameter's type to `schema`."""
    definition = dict(operation.definition)
    if definition.get("schemes"):
        definition["servers"] = convert_servers(
            document | {"schemes": definition["schemes"]}, source
        )
    consumed_types = definition.get("consumes", document.get("consumes")) or ["application/json"]
    produced_types = definition.get("produces", document.get("produces")) or []
    definition["responses"] = {
        "200": {"content": {media_type: {} for media_type in produced_types}}
    }
    parameters = []
    form_fields = []
    for parameter in operation.parameters:
        if parameter["in"] == "body":
            content = dict.fromkeys(consumed_types, parameter)
            definition["requestBody"] = parameter | {"content": content}
        elif parameter["in"] == "formData":
            form_fields.append(_convert_parameter(parameter))
        else:
            parameters.append(_convert_parameter(parameter))
    if form_fields:
        definition["requestBody"] = _convert_form(form_fields, consumed_types)
    return Operation(operation.method, operation.path, definition, parameters)
