"""Calls that the executor makes with the subject's own token."""

import json
from urllib.parse import parse_qsl

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from remit_contracts import limits
from remit_contracts.systems import compute_mcp_digest
from remit_contracts.types import generate_id
from tests.helpers.actions import get_state_and_code
from tests.helpers.certificates import encode_private_key
from tests.helpers.config_edits import add_custom_tool, combine_edits, set_config_value
from tests.helpers.mock_server import MockHttpServer, respond_in_sequence
from tests.helpers.polling import wait_until
from tests.helpers.processes import run_cli

PRIVATE_KEY = ec.generate_private_key(ec.SECP256R1())
GRANT = {"agent": "operations", "roles": "support", "expires_at": "2100-01-01T00:00:00Z"}


def issue_token(request):
    assertion = dict(parse_qsl(request.body.decode()))["assertion"]
    key = jwt.Key.load(PRIVATE_KEY.public_key(), "ES256")
    account = jwt.decode(assertion, key, ["ES256"], audience="provider")["sub"]
    if account == "unknown":
        return 400, {"error": "invalid_grant"}
    return {"access_token": f"token-of-{account}", "expires_in": 3600}


@pytest.fixture
def create_wiki(create_tenant, mock_server):
    """A function that creates a tenant whose tool `do` is called on behalf of the subject."""
    mock_server.responses["/token"] = issue_token
    on_behalf_of = {
        "people_of": "local",
        "oauth": {"token_url": f"{mock_server.url}/token", "client_id": "remit"},
        "assertion": {"key": "assertions", "audience": "provider"},
        "grants": {"nightly": "robot"},
    }

    def create(tool, responses, **system):
        edit = combine_edits(
            add_custom_tool(tool, {"on_behalf_of": on_behalf_of} | system),
            set_config_value("grants", {"nightly": GRANT, "weekly": GRANT}),
            set_config_value("tasks/do/roles", ["customer", "support"]),
        )
        tenant = create_tenant(edit, backend=MockHttpServer(responses))
        tenant.write_secret("executor", "assertions", encode_private_key(PRIVATE_KEY))
        return tenant

    return create


def open_task(tenant, person):
    return tenant.create_person(person, "customers").open_task("do", agent="operations")


def act(tenant, mandate, **options):
    return tenant.create_agent("operations").act(mandate, "do", {}, key=generate_id(), **options)


def list_tokens(tenant, path):
    requests = tenant.backend.get_requests(path)
    return [request.headers["Authorization"].removeprefix("Bearer ") for request in requests]


def test_each_subject_has_its_own_token_and_a_grant_needs_an_account(create_wiki, mock_server):
    tenant = create_wiki(
        {"call": {"path": "/do", "result": "."}},
        {"/do": lambda request: {"saw": request.headers["Authorization"]}},
    )
    agent = tenant.create_agent("operations")
    mandates = [open_task(tenant, name) for name in ("ann", "bob", "ann")]
    mandates.append(agent.open_task("do", grant="nightly"))
    outcomes = [act(tenant, mandate) for mandate in mandates]
    assert [outcome.result for outcome in outcomes] == [{"saw": "Bearer [secret]"}] * 4
    refused = act(tenant, agent.open_task("do", grant="weekly"))
    assert get_state_and_code(refused) == ("failed", "call_invalid")
    assert list_tokens(tenant, "/do") == [
        f"token-of-{name}" for name in ("ann", "bob", "ann", "robot")
    ]
    assert len(mock_server.requests) == 3
    logs = "".join(path.read_text() for path in (tenant.stack.home.path / "logs").iterdir())
    assert "token-of" not in logs + tenant.admin.get_bundle(outcomes[0]).model_dump_json()


def test_one_persons_refusals_and_rate_limit_do_not_stop_others(create_wiki):
    def limit_rate(request):
        is_limited = request.headers["Authorization"].endswith("busy")
        return (429, {}, {"Retry-After": "600"}) if is_limited else {}

    tenant = create_wiki({"attempts": 1}, {"/do": limit_rate})
    mandate = open_task(tenant, "unknown")
    for _ in range(limits.BREAKER_FAILURES + 1):
        outcome = act(tenant, mandate)
        assert get_state_and_code(outcome) == ("failed", "call_invalid")
    assert "invalid_grant" in outcome.reason.detail
    assert act(tenant, open_task(tenant, "busy")).state == "failed"
    assert act(tenant, open_task(tenant, "ann")).state == "succeeded"


def test_an_outage_of_the_token_endpoint_delays_the_action(create_wiki, mock_server):
    handlers = respond_in_sequence(lambda _: (503, {}), issue_token)
    mock_server.responses["/token"] = lambda request: handlers(request)(request)
    tenant = create_wiki({"attempts": 1}, {})
    assert act(tenant, open_task(tenant, "ann")).wait(30).state == "succeeded"
    assert list_tokens(tenant, "/do") == ["token-of-ann"]


def test_facts_lookups_and_undos_never_use_the_token_and_a_revocation_ends_its_use(create_wiki):
    tool = {
        "facts": {"path": "/facts", "fields": {"title": "string"}},
        "doubt": {
            "mode": "lookup",
            "lookup": {
                "path": "/find",
                "query": {"by": "$action"},
                "matches": "found",
                "closes": True,
            },
        },
        "undo": {"path": "/undo"},
    }
    responses = {
        "/facts": {"title": "a"},
        "/do": (500, {}),
        "/find": lambda request: {"found": [{"by": request.query["by"]}]},
    }
    tenant = create_wiki(tool, responses)
    mandate = open_task(tenant, "ann")
    outcome = act(tenant, mandate)
    wait_until(lambda: outcome.wait(1).state == "succeeded")
    tenant.admin.revoke("subject", "local#ann")
    assert act(tenant, mandate).state == "revoked"
    tenant.admin.compensate(tenant.admin.revoke("task", mandate.task).tombstone)
    wait_until(lambda: tenant.backend.get_requests("/undo"))

    backend = tenant.backend
    assert list_tokens(tenant, "/do") == ["token-of-ann"]
    assert list_tokens(tenant, "/facts") == [backend.read_token, backend.write_token]
    assert {*list_tokens(tenant, "/find"), *list_tokens(tenant, "/undo")} == {backend.write_token}


def test_the_command_line_stores_a_private_key(create_wiki):
    tenant = create_wiki({}, {})
    tenant.write_secret("executor", "assertions", "")
    arguments = ("secret", "assertions", "--for", "executor", "--tenant", tenant.tenant)
    run_cli(tenant.stack.home.path, *arguments, input=encode_private_key(PRIVATE_KEY))
    assert act(tenant, open_task(tenant, "ann")).state == "succeeded"


def test_each_subject_has_its_own_mcp_session(create_wiki):
    calls = []

    def serve_mcp(request):
        account = request.headers["Authorization"].rpartition("-")[2]
        if account == "barred":
            return 403, {}
        message = json.loads(request.body)
        if message["method"] == "tools/call":
            calls.append((account, request.headers["Mcp-Session-Id"]))
        results = {
            "initialize": {"protocolVersion": "2025-11-25"},
            "tools/list": {"tools": [{"name": "edit", "inputSchema": {}}]},
        }
        result = results.get(message["method"], {"content": []})
        headers = {"Mcp-Session-Id": account, "Content-Type": "application/json"}
        return 200, {"jsonrpc": "2.0", "id": message.get("id"), "result": result}, headers

    tool = {"call": {"mcp": "edit"}, "attempts": 1}
    tenant = create_wiki(tool, {"/": serve_mcp}, mcp={"edit": compute_mcp_digest(None, {})})
    states = [
        act(tenant, open_task(tenant, name)).state for name in ("ann", "unknown", "barred", "bob")
    ]
    assert states == ["succeeded", "failed", "failed", "succeeded"]
    assert calls == [("ann", "ann"), ("bob", "bob")]
