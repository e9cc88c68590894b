"""Mutate valid input for each of Remit's parsers, which must accept it or refuse it cleanly."""

import json
import random
from contextlib import suppress
from copy import deepcopy

import pytest

from remit import RemitError, TenantFiles
from remit_authority.scim.resources import ScimResource
from remit_cli.object_id_reader import read_object_ids
from remit_cli.scaffold.from_openapi import draft_tools_from_openapi
from remit_contracts.canonical_json import (
    parse_json,
    parse_json_floats_as_strings,
    parse_json_lossless,
)
from remit_contracts.checkpoint import Checkpoint
from remit_contracts.error_codes import RefusalError
from remit_contracts.intents import Intent
from remit_contracts.keys import Trust
from remit_contracts.seal import check_seal
from remit_rules import cedar
from remit_rules.bundle_summary import verify_and_summarize_bundle
from remit_rules.bundle_verification import VerificationError, parse_bundle
from remit_rules.config_diff import diff_configs
from remit_rules.config_validation import parse_tenant_config
from remit_rules.connectors.messages import OutboundResponse
from remit_rules.export_verification import verify_export
from remit_rules.templates import TemplateRenderError, render_template
from remit_runtime.connectors.mcp_streams import parse_rpc_response
from tests.helpers.constants import EXAMPLES, ROOT

VECTORS = json.loads((ROOT / "contracts/vectors.json").read_text("utf-8"))
KEYS = [VECTORS["key"]["id"]]
SEALED_EVENT = VECTORS["batch"][1]
BUNDLE = (ROOT / "tests/fixtures/format-1/budget-split.bundle.json").read_text("utf-8")
TRUST = Trust.model_validate_json((ROOT / "tests/fixtures/format-1/trust.json").read_bytes())
REFUSAL_ERRORS = (
    RefusalError,
    RemitError,
    VerificationError,
    TemplateRenderError,
    cedar.PolicyError,
)
TEXT_FRAGMENTS = [
    *"\0\n\t\"'\\.,:;[]{}()$*&!?-=@#é²\u2028\ufeff",
    "9" * 5000,
    "\\ud800",
    "1e999",
    "-1",
    "null",
    "<<: ",
    "[" * 50,
]
REPLACEMENT_VALUES = [
    None,
    True,
    -1,
    0,
    2**70,
    1.5,
    "",
    "$",
    "$x",
    "\0",
    "é" * 300,
    [],
    {},
    [None],
    [[]],
    {"": {}},
    {"$ref": "#"},
]
REPLACEMENT_VALUES += [{"$each": 1}, {"$number": "x"}, {"one_of": []}, {"type": "list"}]
PARAMETER = {"name": "id", "in": "path", "schema": {"type": "string", "enum": ["a"]}}
BODY = {
    "content": {"application/json": {"schema": {"allOf": [{"$ref": "#/components/schemas/Pet"}]}}}
}
OPENAPI = {
    "openapi": "3.1.0",
    "servers": [{"url": "https://{host}/v1", "variables": {"host": {"default": "example.com"}}}],
    "paths": {
        "/pets/{id}": {
            "parameters": [PARAMETER],
            "put": {"operationId": "put", "requestBody": BODY},
        }
    },
    "components": {
        "schemas": {
            "Pet": {"required": ["tags"], "properties": {"tags": {"type": "array", "items": {}}}}
        }
    },
}


def mutate_text(text, rng):
    """Return `text` with one to three random insertions or deletions."""
    for _ in range(rng.randint(1, 3)):
        index = rng.randrange(len(text) + 1)
        inserted = rng.choice(["", *TEXT_FRAGMENTS, text[index - 9 : index]])
        deleted_count = rng.choice([0, 1, 1, 5, 50])
        text = text[:index] + inserted + text[index + deleted_count :]
    return text


def iter_locations(data):
    """Yield the container and the key of every value nested in `data`."""
    if isinstance(data, dict):
        keys = list(data)
    elif isinstance(data, list):
        keys = range(len(data))
    else:
        return
    for key in keys:
        yield data, key
        yield from iter_locations(data[key])


def mutate_data(data, rng):
    """Return a copy of `data` with one nested value replaced."""
    data = deepcopy(data)
    locations = list(iter_locations(data))
    parent, key = rng.choice(locations)
    source, source_key = rng.choice(locations)
    parent[key] = deepcopy(
        rng.choice([*REPLACEMENT_VALUES, source[source_key], source[source_key]])
    )
    return data


def write_input_file(directory, text):
    """Write `text` to a file beside an empty policy file, and return its path."""
    (directory / "policies.cedar").touch()
    (directory / "input").write_text(text, "utf-8")
    return directory / "input"


def plan_config(document):
    """Parse a tenant's configuration, and return what applying it would change."""
    return list(diff_configs(None, parse_tenant_config(parse_json(json.dumps(document).encode()))))


# Parser name: (a valid input, a function of the mutated input and a temporary directory).
CASES = {
    "json": (
        SEALED_EVENT["event"],
        lambda text, _: [
            parse(text.encode())
            for parse in (parse_json_lossless, parse_json_floats_as_strings, parse_json)
        ],
    ),
    "seal": (
        SEALED_EVENT["seal"],
        lambda text, _: check_seal(SEALED_EVENT["event"].encode(), text),
    ),
    "jws": (VECTORS["intent"], lambda text, _: Intent.verify(text, KEYS)),
    "checkpoint": (VECTORS["checkpoint"], lambda text, _: Checkpoint.verify(text, "acme", KEYS)),
    "bundle text": (
        BUNDLE,
        lambda text, _: verify_and_summarize_bundle(parse_bundle(text.encode()), TRUST),
    ),
    "bundle": (
        json.loads(BUNDLE),
        lambda data, _: verify_and_summarize_bundle(parse_bundle(json.dumps(data).encode()), TRUST),
    ),
    "export": (
        json.dumps({"header": VECTORS["intent"]}),
        lambda text, _: verify_export(iter(text.encode().splitlines()), TRUST),
    ),
    "yaml": (
        (EXAMPLES / "purchasing/tenant.yaml").read_text(),
        lambda text, directory: TenantFiles(write_input_file(directory, text)).tenant,
    ),
    "shop": (TenantFiles(EXAMPLES / "shop").document, lambda data, _: plan_config(data)),
    "sales": (TenantFiles(EXAMPLES / "sales").document, lambda data, _: plan_config(data)),
    "cedar": (
        (EXAMPLES / "shop/policies.cedar").read_text(),
        lambda text, _: cedar.parse_policies({"file": text}),
    ),
    "template": (
        {
            "a": {
                "$each": "$list",
                "as": {"b": "x-${item.n}", "c": {"$number": "$item.n", "times": 100}},
            }
        },
        lambda data, _: render_template(data, {"list": [{"n": "1.5"}], "x": 7}),
    ),
    "scim": (
        {
            "Operations": [
                {"op": "remove", "path": 'members[value eq "a"]'},
                {"op": "add", "value": {"members": [{"value": "b"}]}},
            ]
        },
        lambda data, _: ScimResource("Groups", "id").apply_patch(data),
    ),
    "events": (
        'event: message\r\ndata: {"id": "1",\r\ndata: "result": {}}\r\n\r\n',
        lambda text, _: parse_rpc_response(
            OutboundResponse(200, {"Content-Type": "text/event-stream"}, text.encode()), "1"
        ),
    ),
    "csv": (
        'note;id\n"a;b";r-1\nc;r-2\n',
        lambda text, directory: read_object_ids(write_input_file(directory, text), "id"),
    ),
    "openapi": (
        OPENAPI,
        lambda data, directory: draft_tools_from_openapi(
            str(write_input_file(directory, json.dumps(data))), None, None
        ),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_mutated_input_is_accepted_or_refused(name, tmp_path, pytestconfig):
    valid_input, parse = CASES[name]
    rng = random.Random(1)
    mutate = mutate_text if isinstance(valid_input, str) else mutate_data
    input_count = pytestconfig.getoption("--fuzz")
    accepted_count = 0
    for _ in range(input_count):
        # Any exception other than a refusal fails the test.
        with suppress(*REFUSAL_ERRORS):
            result = parse(mutate(valid_input, rng), tmp_path)
            if result is not None:
                accepted_count += 1
    assert accepted_count < input_count
