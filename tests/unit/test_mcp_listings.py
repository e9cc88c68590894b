"""What the gateway lists of a pinned entry, once a tenant has edited the draft."""

import json

import pytest
from pydantic import ValidationError

from remit_contracts.api_schemas import ToolDescriptor
from remit_contracts.tools import Tool
from remit_gateway.catalog import Catalog
from remit_rules.mcp_listings import build_mcp_listing
from remit_rules.tool_descriptors import build_object_schema

AMOUNT = {"type": "number", "maximum": 2**63, "description": "From the server."}
ENTRY = {
    "inputSchema": {"type": "object", "properties": {"the-amount": AMOUNT, "debug": {}}},
    "outputSchema": {"type": "object"},
}
CALL = {"mcp": "pay", "arguments": {"the-amount": "$params.amount"}}


def describe_tool(name="pay", entry=ENTRY, call=CALL, *, is_result_filtered=False, **params):
    tool = Tool(kind="read", system="s", params=params, call=call, listing=json.dumps(entry))
    parameters = build_object_schema(tool.params)
    listing = build_mcp_listing(tool, parameters, "", is_result_filtered=is_result_filtered)
    return ToolDescriptor(
        name=name, kind="read", description="", parameters=parameters, listing=listing
    )


@pytest.mark.parametrize(
    ("param", "expected"),
    [
        ({"type": "number", "description": "From the server."}, AMOUNT),
        ({"type": "number", "description": "Edited."}, AMOUNT | {"description": "Edited."}),
        ({"type": "number"}, {"type": "number", "maximum": 2**63}),
        ({"type": "string"}, {"type": "string"}),
    ],
)
def test_the_tenants_params_take_precedence_over_the_pinned_schema(param, expected):
    schema = describe_tool(amount=param).listing.entry["inputSchema"]
    assert schema == {"type": "object", "properties": {"amount": expected}, "required": ["amount"]}


def test_a_result_that_may_be_incomplete_has_no_output_schema():
    assert "outputSchema" in describe_tool().listing.entry
    assert "outputSchema" not in describe_tool(is_result_filtered=True).listing.entry
    assert "outputSchema" not in describe_tool(call=CALL | {"result": "content"}).listing.entry


@pytest.mark.parametrize(
    "listing", ["", "[]", '{"titel": "x"}', '{"inputSchema": 1}', '{"annotations": {"a": NaN}}']
)
def test_an_invalid_listing_is_refused(listing):
    with pytest.raises(ValidationError, match="listing"):
        Tool(kind="read", system="s", call=CALL, listing=listing)


def test_a_descriptor_without_a_listing_has_no_such_field():
    descriptor = ToolDescriptor(name="a", kind="read", description="", parameters={})
    assert "listing" not in descriptor.model_dump()


def test_prompts_of_the_same_name_are_listed_under_the_tenants_names():
    entries = {"a.help": "help", "b.help": "help", "b.plan": "plan"}
    catalog = Catalog(
        [
            describe_tool(name, {"name": prompt}, {"mcp": f"prompts/{prompt}"})
            for name, prompt in entries.items()
        ]
    )
    assert [prompt.name for prompt in catalog.list_prompts()] == ["a.help", "b.help", "plan"]


@pytest.mark.parametrize(
    ("uri", "expected"),
    [("db://t/listed", "a"), ("db://t/1", "b"), ("log://x", "b"), ("db://x", None), ("z:", None)],
)
def test_a_resource_is_read_only_from_the_one_server_that_matches_best(uri, expected):
    templates = [{"name": "t", "uriTemplate": text} for text in ("db://t/{id}", "log://a/{id}")]
    entries = {
        "a": {"resources": [{"name": "r", "uri": "db://t/listed"}]},
        "b": {"resourceTemplates": templates},
    }
    readers = [
        describe_tool(name, entry, {"mcp": "resources/read"}) for name, entry in entries.items()
    ]
    reader = Catalog(readers).find_resource_reader(uri)
    assert (reader and reader.name) == expected
