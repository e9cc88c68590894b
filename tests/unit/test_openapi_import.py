"""What `--from-openapi` drafts from each feature of OpenAPI 3 and Swagger 2."""

import json
from urllib.parse import unquote

import pytest

from remit_cli.scaffold.from_openapi import draft_tools_from_openapi
from remit_contracts.systems import System
from remit_contracts.tools import Tool
from remit_rules.connectors.requests import build_request
from remit_rules.normalization import normalize_fields

URL = "https://api.example"
OPENAPI = {"openapi": "3.1.0", "servers": [{"url": URL}]}
SWAGGER = {"swagger": "2.0", "host": "api.example", "schemes": ["http", "https"]}
FORM = "application/x-www-form-urlencoded"
STRING = {"type": "string"}
LIST = {"type": "array", "items": STRING}
RANGE = {"type": "object", "properties": {"min": STRING, "max": STRING}}
API_KEY = {"type": "apiKey", "in": "header", "name": "api_key"}
OAUTH = {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": f"{URL}/token"}}}


@pytest.fixture
def draft_api(tmp_path):
    def draft(operation, *, path="/a", head=OPENAPI, url=None, token=None, others=None, **more):
        paths = {path: {"post": {"operationId": "run"} | operation}} | (others or {})
        (tmp_path / "api.json").write_text(json.dumps(head | {"paths": paths} | more))
        return draft_tools_from_openapi(str(tmp_path / "api.json"), token, url)

    return draft


def render_call(draft, **params):
    tool = Tool.model_validate(draft.tools["run"])
    system = System.model_validate(draft.build_systems()[tool.system])
    context = {"params": normalize_fields(tool.params, params), "action": "action-1"}
    return build_request(system, tool.call, context)


def declare_parameter(location, schema, name="x", **settings):
    return {"parameters": [{"in": location, "name": name, "schema": schema} | settings]}


def declare_body(schema, media_type="application/json", **settings):
    return {"requestBody": {"content": {media_type: {"schema": schema} | settings}}}


@pytest.mark.parametrize(
    ("location", "schema", "settings", "value", "expected"),
    [
        ("query", LIST, {}, ["a", "b"], "/a?x=a&x=b"),
        ("query", LIST, {"explode": False}, ["a", "b"], "/a?x=a,b"),
        ("query", LIST, {"style": "spaceDelimited"}, ["a", "b"], "/a?x=a b"),
        ("query", LIST, {"style": "pipeDelimited"}, ["a", "b"], "/a?x=a|b"),
        ("query", RANGE, {}, {"min": "1"}, "/a?min=1"),
        ("query", RANGE, {"explode": False}, {"min": "1"}, "/a?x=min,1"),
        ("query", RANGE, {"style": "deepObject"}, {"min": "1"}, "/a?x[min]=1"),
        ("query", {"oneOf": [STRING, LIST]}, {}, ["a", "b"], "/a?x=a&x=b"),
        ("query", {"oneOf": [STRING, {"type": "integer"}]}, {}, "7", "/a?x=7"),
        ("query", None, {"content": {"application/json": {"schema": LIST}}}, ["a"], '/a?x=["a"]'),
        ("path", LIST, {}, ["a", "b"], "/a/a,b"),
        ("path", STRING, {"style": "label"}, "a", "/a/.a"),
        ("path", LIST, {"style": "matrix"}, ["a", "b"], "/a/;x=a,b"),
    ],
)
def test_a_parameter_is_sent_in_its_style(draft_api, location, schema, settings, value, expected):
    path = "/a/{x}" if location == "path" else "/a"
    draft = draft_api(declare_parameter(location, schema, **settings), path=path)
    assert unquote(render_call(draft, x=value).url) == URL + expected


@pytest.mark.parametrize(
    ("operation_id", "expected"),
    [("\uff52\uff55\uff4e", "run"), ("注文", "post_a"), (None, "post_a")],
)
def test_a_tool_has_a_meaningful_name_in_any_script(draft_api, operation_id, expected):
    assert list(draft_api({"operationId": operation_id}).tools) == [expected]


def test_a_default_that_is_written_as_text_has_its_parameters_type(draft_api):
    draft = draft_api(declare_parameter("query", {"type": "integer", "default": "10"}))
    assert draft.tools["run"]["params"]["x"]["system_default"] == 10


def test_headers_and_media_types_are_those_of_the_operation(draft_api):
    operation = declare_body(RANGE, "application/merge-patch+json") | {
        "parameters": [
            {"in": "header", "name": "request_tags", "schema": LIST},
            {"in": "header", "name": "Idempotency-Key", "required": True},
        ],
        "responses": {"200": {"content": {"application/vnd.api+json": {}}}},
    }
    assert render_call(draft_api(operation), request_tags=["a", "b"]).headers == {
        "request_tags": "a,b",
        "Idempotency-Key": "action-1",
        "Content-Type": "application/merge-patch+json",
        "Accept": "application/vnd.api+json",
    }


def test_form_fields_follow_their_encoding(draft_api):
    schema = {"properties": {"tags": LIST, "size": RANGE, "meta": RANGE}}
    encoding = {"size": {"style": "deepObject"}}
    draft = draft_api(declare_body(schema, "application/x-www-form-urlencoded", encoding=encoding))
    request = render_call(draft, tags=["a", "b"], size={"min": "1"}, meta={"max": "2"})
    assert unquote(request.body) == 'tags=a&tags=b&size[min]=1&meta={"max":"2"}'


def test_one_of_offers_the_properties_of_every_alternative(draft_api):
    card = {"properties": {"kind": {"const": "card"} | STRING, "number": STRING}}
    bank = {"properties": {"kind": {"enum": ["bank"]} | STRING, "iban": STRING}}
    alternatives = [card | {"required": ["kind", "number"]}, bank | {"required": ["kind"]}]
    draft = draft_api(declare_body({"properties": {"note": STRING}, "oneOf": alternatives}))
    optional_string = STRING | {"optional": True}
    assert draft.tools["run"]["params"] == {
        "kind": STRING | {"allow": {"one_of": ["card", "bank"]}},
        "number": optional_string,
        "iban": optional_string,
        "note": optional_string,
    }


@pytest.mark.parametrize(
    "schema",
    [
        {"oneOf": [RANGE, LIST]},
        {"oneOf": [RANGE, {"type": "object"}]},
        {"properties": {"$number": STRING, "any-name": STRING}},
    ],
)
def test_a_body_without_fixed_fields_is_one_parameter(draft_api, schema):
    body = {"$number": "1"}
    assert json.loads(render_call(draft_api(declare_body(schema)), body=body).body) == body


@pytest.mark.parametrize(
    ("method", "operation"),
    [
        ("get", declare_body(RANGE)),
        ("delete", declare_body(RANGE)),
        ("get", declare_body({"type": "object"}, FORM)),
        ("post", declare_body({"properties": {}, "additionalProperties": False}, FORM)),
    ],
)
def test_a_call_without_arguments_has_no_unexpected_body(draft_api, method, operation):
    draft = draft_api({}, others={"/a": {method: {"operationId": "run"} | operation}})
    request = render_call(draft)
    assert not request.body
    assert "Content-Type" not in request.headers


def test_a_declared_form_is_preferred_to_a_media_range(draft_api):
    content = {"*/*": {"schema": RANGE}, FORM: {"schema": RANGE}}
    assert render_call(draft_api({"requestBody": {"content": content}}), min="1").body == b"min=1"


@pytest.mark.parametrize(
    ("schema", "body"),
    [
        (RANGE | {"required": ["unit"]}, {"unit": "kg"}),
        ({"properties": {"pair": LIST | {"prefixItems": [{}]}}}, {"pair": [1, "a"]}),
    ],
)
def test_a_body_that_the_schema_accepts_can_be_sent(draft_api, schema, body):
    assert json.loads(render_call(draft_api(declare_body(schema)), **body).body) == body


def test_one_alternative_does_not_narrow_a_property_of_all(draft_api):
    alternatives = [{"properties": {"min": {"enum": ["0"]}}}, {"required": ["max"]}]
    draft = draft_api(declare_body(RANGE | {"oneOf": alternatives}))
    assert draft.tools["run"]["params"]["min"] == STRING | {"optional": True}


@pytest.mark.parametrize("keyword", ["additionalProperties", "discriminator"])
def test_properties_that_cannot_be_sent_are_named(draft_api, keyword):
    draft = draft_api(declare_body(RANGE | {keyword: {"propertyName": "min"}}))
    assert draft.skipped_operations == ["any undeclared property in the body of POST /a"]


def test_a_path_parameter_is_not_substituted_twice(draft_api):
    parameters = [{"in": "path", "name": name, "schema": STRING} for name in ("a", "params.a")]
    draft = draft_api({"parameters": parameters}, path="/{a}/{params.a}")
    assert render_call(draft, a="1", params_a="2").url == f"{URL}/1/2"


@pytest.mark.parametrize(
    ("head", "operation"),
    [
        (OPENAPI | {"servers": [{"url": "http://api.example"}, {"url": URL}]}, {}),
        (SWAGGER | {"schemes": ["http"]}, {"schemes": ["https"]}),
    ],
)
def test_https_is_used_where_it_is_declared(draft_api, head, operation):
    assert render_call(draft_api(operation, head=head)).url == f"{URL}/a"


def test_a_required_authorization_header_is_a_credential(draft_api):
    draft = draft_api(declare_parameter("header", STRING, "Authorization", required=True))
    assert draft.settings["credential"] == {"bearer": "upstream"}


@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        ({"security": [{"oauth": [], "raw": []}]}, "cannot send the credential"),
        (declare_parameter("query", STRING, "apiKey", required=True), "or a business value"),
    ],
)
def test_an_ambiguous_credential_is_not_sent(draft_api, operation, cause):
    schemes = {"oauth": OAUTH, "raw": API_KEY | {"name": "Authorization"}}
    draft = draft_api(operation, security=[{"oauth": []}], components={"securitySchemes": schemes})
    (reason,) = draft.skipped_operations
    assert cause in reason


def test_a_number_in_yaml_does_not_change_a_key_or_a_url(tmp_path):
    (tmp_path / "api.yaml").write_text("""
openapi: 3.0.0
servers: [{url: "https://api.example"}]
paths:
  /a: {get: {responses: {200: {}, 201: {$ref: "#/paths/~1a/get/responses/200"}}}}
  /b: {get: {servers: [{url: "https://api.example/{v}", variables: {v: {default: 1.10}}}]}}
""")
    assert list(draft_tools_from_openapi(str(tmp_path / "api.yaml"), None, None).tools) == ["get_a"]


def test_schemas_that_refer_to_each_other_do_not_multiply(draft_api):
    reference = {"$ref": "#/components/schemas/Node"}
    node = {"properties": {f"field{number}": reference for number in range(40)}}
    draft = draft_api(declare_body(reference), components={"schemas": {"Node": node}})
    assert draft.tools["run"]["params"]["field0"]["fields"]["field0"]["type"] == "json"


def test_references_to_other_files_are_followed(draft_api, tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "all parameters.yaml").write_text(
        "- {in: query, name: day, required: true, schema: {$ref: '../day.yaml#/Day'}}"
    )
    (tmp_path / "day.yaml").write_text(
        "Day: {$ref: '#/Date'}\nDate: {type: string, enum: [2027-01-01, no]}"
    )
    draft = draft_api({"parameters": [{"$ref": "parts/all%20parameters.yaml#/0"}]})
    assert draft.tools["run"]["params"] == {
        "day": STRING | {"allow": {"one_of": ["2027-01-01", "no"]}}
    }


@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        ({"parameters": [{"$ref": "https://files.invalid/a.yaml"}]}, "not fetched"),
        ({"parameters": [{"$ref": "../a.yaml"}]}, "outside the document's directory"),
        ({"parameters": [{"$ref": "missing.yaml"}]}, "No such file"),
        ({"parameters": [{"$ref": "#/paths/~1a/post/parameters/0"}]}, "refers to itself"),
        (declare_body({"properties": {"a": {"$ref": "#/missing"}}}), "no target"),
        (declare_body({}, "multipart/form-data"), "neither JSON nor a form"),
        (declare_body({"type": "string", "format": "binary"}, "*/*"), "uploads a file"),
        (declare_parameter("query", {"type": "object"}), "fields of any name"),
        (declare_parameter("query", {"type": "array", "items": RANGE}), "does not define"),
        (declare_parameter("header", RANGE, explode=True), "cannot be sent"),
        (declare_parameter("header", STRING, "a b"), "call.headers"),
        (declare_parameter("header", STRING, "X-HTTP-Method", required=True), "may not set"),
        (declare_parameter("cookie", STRING, required=True), "may not set"),
        (declare_parameter("path", STRING), "not in its path"),
        (declare_body({"type": "object"}, FORM), "does not name its fields"),
        (declare_body(STRING, FORM), "does not name its fields"),
        (declare_body(STRING, "*/*"), "plain text or a JSON string"),
        ({"parameters": [{"$ref": "#/paths/~1a/post/parameters/-"}]}, "no target"),
        ({"parameters": [{"$ref": "#anchor"}]}, "no target"),
        ({"parameters": [{"name": "x"}]}, "not valid OpenAPI"),
        ({"security": [{"digest": []}]}, "cannot send the credential digest"),
        ({"servers": [{"url": "https://{region}.example"}]}, "not an absolute"),
    ],
)
def test_what_cannot_be_drafted_is_left_out_and_named(draft_api, operation, cause):
    draft = draft_api(operation, others={"/b": {"get": {}}})
    assert list(draft.tools) == ["get_b"]
    (reason,) = draft.skipped_operations
    assert reason.startswith("POST /a: ")
    assert cause in reason


def test_an_operation_with_its_own_server_gets_its_own_system(draft_api):
    server = {"url": "https://{host}/v2", "variables": {"host": {"default": "files.example"}}}
    others = {"/b": {"servers": [{"url": f"{URL}/"}], "get": {}}}
    draft = draft_api({"servers": [server]}, others=others)
    assert render_call(draft).url == "https://files.example/v2/a"
    assert draft.tools["get_b"]["system"] == "upstream"

    draft = draft_api({"servers": [server]}, others=others, url="http://127.0.0.1:1")
    assert [system["url"] for system in draft.build_systems().values()] == ["http://127.0.0.1:1"]
    assert "--url does not replace" in draft.skipped_operations[0]


@pytest.mark.parametrize(
    ("scheme", "token", "expected"),
    [
        (API_KEY, None, {"api_key": {"header": "api_key", "secret": "upstream"}}),
        (API_KEY | {"in": "query"}, None, {"api_key": {"query": "api_key", "secret": "upstream"}}),
        (API_KEY | {"in": "cookie"}, None, {"api_key": {"header": "Cookie", "secret": "upstream"}}),
        ({"type": "http", "scheme": "Bearer"}, None, {"bearer": "upstream"}),
        (
            {"type": "http", "scheme": "basic"},
            None,
            {"basic": {"user_secret": "upstream-user", "password": "upstream"}},
        ),
        ({"type": "mutualTLS"}, None, {"client_certificate": "upstream"}),
        (OAUTH, "token", {"bearer": "upstream"}),
        (
            OAUTH,
            None,
            {"oauth": {"token_url": f"{URL}/token", "client_id": "remit", "secret": "upstream"}},
        ),
    ],
)
def test_a_security_scheme_is_a_credential(draft_api, scheme, token, expected):
    components = {"securitySchemes": {"key": scheme}}
    draft = draft_api({}, token=token, security=[{"key": []}], components=components)
    assert draft.build_systems()["upstream"]["credential"] == expected


def test_a_credential_is_never_a_parameter(draft_api):
    parameters = [
        {"in": "header", "name": "API_KEY", "required": True},
        {"in": "header", "name": "X-Auth-Token"},
        {"in": "query", "name": "access_token", "description": "Your access token."},
        {"in": "query", "name": "token", "description": "The invitation's token."},
        {"in": "query", "name": "page_token"},
    ]
    draft = draft_api({"parameters": parameters}, components={"securitySchemes": {"key": API_KEY}})
    assert list(draft.tools["run"]["params"]) == ["token", "page_token"]
    assert draft.settings["credential"] == {"api_key": {"header": "api_key", "secret": "upstream"}}


def test_swagger_2_is_read_as_openapi_3(draft_api):
    parameters = [
        {"in": "query", "name": "ids"} | LIST,
        {"in": "formData", "name": "tags", "collectionFormat": "multi"} | LIST,
        {"in": "formData", "name": "count", "type": "integer", "required": True},
    ]
    draft = draft_api(
        {"parameters": parameters},
        head=SWAGGER,
        basePath="/v1",
        security=[{"key": []}],
        securityDefinitions={"key": API_KEY},
    )
    request = render_call(draft, ids=["a", "b"], tags=["c", "d"], count=2)
    assert (request.url, request.body) == (f"{URL}/v1/a?ids=a%2Cb", b"tags=c&tags=d&count=2")
    assert "api_key" in draft.settings["credential"]

    body = {"in": "body", "name": "range", "schema": {"$ref": "#/definitions/Range"}}
    draft = draft_api({"parameters": [body]}, head=SWAGGER, definitions={"Range": RANGE})
    assert render_call(draft, min="1").body == b'{"min":"1"}'
