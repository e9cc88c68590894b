"""Example arguments for a drafted tool, and independent validation of the request that it sends."""

import re
import warnings
from urllib.parse import parse_qsl

from jsonschema_path import SchemaPath
from openapi_core import Config, OpenAPI
from openapi_core.testing import MockRequest
from werkzeug.datastructures import MultiDict

from remit_cli.scaffold.json_schema import make_unique_name
from remit_cli.scaffold.schema_resolution import resolve_schema

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from bravado_core.operation import Operation
    from bravado_core.request import IncomingRequest, unmarshal_request
    from bravado_core.spec import Spec

_TEXTS_BY_FORMAT = {
    "date": "2027-01-02",
    "date-time": "2027-01-02T03:04:05Z",
    "uri": "https://example.com/a?b=c",
}
# A pattern such as `^(SM|MM)[0-9a-fA-F]{32}$`. The group is its first prefix.
_IDENTIFIER_PATTERN = re.compile(r"\^\(?([A-Z]{2}|\[a-zA-Z\]\{2\}).*\{32\}")


def _build_value(declaration, document):
    schema = resolve_schema(declaration, document)
    if schema.get("enum"):
        return schema["enum"][0]
    match schema.get("type"):
        case "array":
            return [_build_value(schema["items"], document)] * 2
        case "object":
            members = schema.get("properties", {})
            return {name: _build_value(member, document) for name, member in members.items()}
        case "integer" | "number":
            return schema.get("minimum", 1)
        case "boolean":
            return True
    if identifier := _IDENTIFIER_PATTERN.match(schema.get("pattern", "")):
        return identifier[1].replace("[a-zA-Z]{2}", "AA") + "0" * 32
    return _TEXTS_BY_FORMAT.get(schema.get("format"), "a&b=é")


def get_operation_path(tool):
    """Return the key of `paths` for a drafted tool."""
    return tool["call"]["path"].replace("${params.", "{")


def build_arguments(tool, document):
    """Return a valid value for every parameter of a drafted tool, the optional ones included."""
    operation = document["paths"][get_operation_path(tool)][tool["call"]["method"].lower()]
    declarations = [
        (parameter["name"], parameter.get("schema", parameter))
        for parameter in operation.get("parameters", ())
    ]
    for content in list(operation.get("requestBody", {}).get("content", {}).values())[:1]:
        schema = resolve_schema(content["schema"], document)
        declarations += schema.get("properties", {"body": schema}).items()
    values = {}
    for name, declaration in declarations:
        values[make_unique_name(name, values)] = _build_value(declaration, document)
    return {name: values[name] for name in tool["params"]}


class OpenApi3Validator:
    """Validates requests to `base_url` with openapi-core."""

    def __init__(self, document, base_url):
        self._base_url = base_url
        servers = {"servers": [{"url": base_url}]}
        paths = {path: item | servers for path, item in document["paths"].items()}
        self._api = OpenAPI(
            SchemaPath.from_dict(document | servers | {"paths": paths}),
            Config(spec_validator_cls=None),
        )

    def validate_request(self, tool, request):
        """Raise unless `request`, which the mock server recorded, is valid."""
        path, _, query = request.target.partition("?")
        mock_request = MockRequest(
            self._base_url,
            request.method.lower(),
            path,
            path_pattern=get_operation_path(tool),
            view_args=_parse_path(tool, request),
            args=MultiDict(parse_qsl(query)),
            headers=dict(request.headers),
            data=request.body or None,
            content_type=request.headers.get("Content-Type", ""),
        )
        self._api.validate_request(mock_request)


class Swagger2Validator:
    """Validates requests with bravado-core."""

    def __init__(self, document, _base_url):
        # `Spec.from_dict` would try to fetch the metaschemas that openapi-core has registered.
        self._spec = Spec(document, config={"use_models": False})

    def validate_request(self, tool, request):
        """Raise unless `request`, which the mock server recorded, is valid."""
        incoming = IncomingRequest()
        incoming.path = _parse_path(tool, request)
        incoming.query = request.query
        incoming.headers = request.headers
        incoming.form = dict(parse_qsl(request.body.decode()))
        path = get_operation_path(tool)
        method = request.method.lower()
        definition = self._spec.spec_dict["paths"][path][method]
        unmarshal_request(incoming, Operation.from_spec(self._spec, path, method, definition))


def _parse_path(tool, request):
    pattern = re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>[^/]+)", re.escape(get_operation_path(tool)))
    return re.fullmatch(pattern, request.path).groupdict()
