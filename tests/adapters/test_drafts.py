"""Drafting a tenant's tools from an OpenAPI document or an MCP server."""

import json

import mcp_types as types
import pytest

import remit
from remit_cli.scaffold.from_mcp import draft_tools_from_mcp
from remit_cli.scaffold.from_openapi import draft_tools_from_openapi
from remit_cli.scaffold.json_schema import convert_schema_to_field
from remit_contracts.field_types import Field
from remit_rules.normalization import FieldValidationError, normalize_value
from tests.adapters.upstream import MockMcpServer
from tests.helpers.polling import wait_until
from tests.helpers.processes import run_cli

PET_SCHEMA = {
    "type": "object",
    "required": ["name"],
    "properties": {
        "id": {"type": "integer", "readOnly": True},
        "name": {"type": "string"},
        "weight-kg": {"type": ["number", "null"]},
        "parent": {"$ref": "#/components/schemas/Pet"},
    },
}
OPENAPI_DOCUMENT = {
    "openapi": "3.1.0",
    "components": {"schemas": {"Pet": PET_SCHEMA}},
    "paths": {
        "/owners/{owner-id}/pets": {
            "parameters": [{"in": "path", "name": "owner-id", "schema": {"type": "string"}}],
            "get": {"parameters": [{"in": "query", "name": "$top", "schema": {"type": "integer"}}]},
            "post": {
                "operationId": "add pet",
                "requestBody": {
                    "content": {
                        "application/json": {"schema": {"$ref": "#/components/schemas/Pet"}}
                    }
                },
            },
            "put": {"requestBody": {"content": {"image/png": {}}}},
        }
    },
}


def test_an_api_is_drafted_closed_and_then_works(stack, mock_server, tmp_path):
    def run_command(*arguments):
        return run_cli(stack.home.path, *arguments, "--json", cwd=tmp_path, REMIT_TENANT="pets")

    (tmp_path / "api.json").write_text("\ufeff" + json.dumps(OPENAPI_DOCUMENT))
    skipped_operations = run_command(
        "init", "--from-openapi", "api.json", "--url", mock_server.url
    )["left_out"]
    assert skipped_operations == [
        "PUT /owners/{owner-id}/pets: its body is neither JSON nor a form"
    ]

    run_command("apply")
    calls = [
        ["get_owners_owner-id_pets", "owner_id=a/b", "top:=2"],
        ["add_pet", "owner_id=a", "name=Rex", "weight_kg:=4.5"],
    ]
    states = [run_command("call", *call)["state"] for call in calls]
    assert states == ["awaiting_approval"] * 2
    assert mock_server.requests == []

    with remit.Person.local("approver", tenant="pets", home=stack.home) as approver:
        for request in approver.list_approvals():
            approver.approve(request)
    wait_until(lambda: len(mock_server.requests) == 2)
    received = [(request.method, request.target, request.body) for request in mock_server.requests]
    assert sorted(received) == [
        ("GET", "/owners/a%2Fb/pets?$top=2", b""),
        ("POST", "/owners/a/pets", b'{"name":"Rex","weight-kg":4.5}'),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"swagger": "1.2", "paths": {}}', "not an OpenAPI 3"),
        (b"a: [", "valid YAML"),
        (b"\xff\xfe{", "UTF-8"),
        (json.dumps(OPENAPI_DOCUMENT).encode(), "--url"),
    ],
)
def test_a_document_that_cannot_be_used_says_why(tmp_path, content, cause):
    (tmp_path / "api").write_bytes(content)
    with pytest.raises(remit.RemitError, match=cause):
        draft_tools_from_openapi(str(tmp_path / "api"), None, None)


@pytest.mark.parametrize(
    ("schema", "valid_value", "invalid_value"),
    [
        ({"type": "number"}, 48.858370123, "1"),
        ({"type": "number"}, 3, float("nan")),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, 3, 3.5),
        ({"oneOf": [{"type": "integer"}, {"type": "string"}]}, "a", float("inf")),
        ({"type": "object"}, {"any-thing": [1.5, None]}, None),
        (
            {"type": "array", "items": {"allOf": [{"properties": {"a": {"type": "boolean"}}}]}},
            [{"a": True}],
            [{"b": 1}],
        ),
    ],
)
def test_a_drafted_type_accepts_what_its_schema_accepts(schema, valid_value, invalid_value):
    field = Field.model_validate(convert_schema_to_field(schema, {}))
    assert normalize_value(field, valid_value) == valid_value

    with pytest.raises(FieldValidationError):
        normalize_value(field, invalid_value)


def test_a_draft_carries_idempotence_nullability_and_defaults(tmp_path):
    properties = {
        "colour": {"type": "string", "default": "red"},
        "owner": {"type": "string", "nullable": True},
    }
    operation = {
        "requestBody": {"content": {"application/json": {"schema": {"properties": properties}}}}
    }
    path_item = {"get": {}, "put": operation, "post": operation, "patch": operation, "delete": {}}
    (tmp_path / "api.json").write_text(
        json.dumps({"openapi": "3.0.3", "paths": {"/pet": path_item}})
    )
    tools = draft_tools_from_openapi(str(tmp_path / "api.json"), None, "https://pets.example").tools
    idempotent_tools = [name for name, tool in tools.items() if tool.get("idempotent")]
    assert idempotent_tools == ["get_pet", "put_pet"]
    assert tools["post_pet"]["params"]["colour"]["system_default"] == "red"
    assert tools["patch_pet"]["params"] == {
        "colour": {"type": "string", "optional": True},
        "owner": {"type": "string", "optional": True, "nullable": True},
    }


def test_mcp_hints_make_a_drafted_tool_idempotent():
    with MockMcpServer() as upstream:
        upstream.tools["balance"].annotations = types.ToolAnnotations(read_only_hint=True)
        upstream.tools["wipe"].annotations = types.ToolAnnotations(idempotent_hint=True)
        tools = draft_tools_from_mcp(upstream.url, None).tools
    assert [name for name, tool in tools.items() if tool.get("idempotent")] == ["balance", "wipe"]
