"""How a system's replies reach the caller: error text, charsets, exact values and row filters."""

import json

import pytest

from remit_contracts import limits
from remit_rules.explanation import explain_action
from tests.helpers.actions import (
    call_as_model,
    expect_refusal,
    fetch_verified_summary,
    get_state_and_code,
    open_custom_task,
    submit_custom_action,
)
from tests.helpers.config_edits import add_custom_tool, combine_edits, set_config_value
from tests.helpers.database import execute_sql
from tests.helpers.mock_server import MockHttpServer, respond_in_sequence
from tests.helpers.polling import wait_until
from tests.helpers.processes import run_cli

READ_TOOL = {
    "kind": "read",
    "call": {"method": "GET", "path": "/do", "result": ".", "object": "id"},
}
OWN_ROWS = {"rows": {"customer": {"is_subject": True}}}


def test_the_error_text_reaches_the_model_why_and_settle_until_it_is_erased(create_tenant):
    def echo_credential(request):
        return 500, {"error": f"ledger closed for {request.headers['Authorization']}"}

    tenant = create_tenant(add_custom_tool({}), backend=MockHttpServer({"/do": echo_credential}))
    mandate = open_custom_task(tenant)
    result = call_as_model(tenant, mandate, "do", {})
    expected = '{"error": "ledger closed for Bearer [secret]"}'
    assert result.state == "unknown"
    assert result.system_message == expected
    assert "only a person can settle" in result.text
    assert "The system's own words" in result.text

    output = run_cli(tenant.stack.home.path, "settle", "--tenant", tenant.tenant)
    assert "ledger closed" in output

    tenant.admin.settle(tenant.admin.list_unsettled()[0], applied=True)
    outcome = tenant.create_agent("operations").resume(mandate, result.action).wait(20)
    assert "ledger closed" in str(explain_action(fetch_verified_summary(tenant, outcome)))

    erasure = tenant.admin.erase("action", result.action)
    assert erasure.actions == 1
    assert "ledger closed" not in tenant.admin.get_bundle(result.action).model_dump_json()

    wait_until(
        lambda: (
            not execute_sql(
                tenant.stack, "SELECT FROM remit_intent.results WHERE action = %s", result.action
            )
        )
    )


def test_a_409_keeps_resending_and_a_person_is_named_when_attempts_run_out(create_tenant):
    tool = {"doubt": {"mode": "idempotent", "key_window": "1h"}, "attempts": 3}
    tenant = create_tenant(
        add_custom_tool(tool),
        backend=MockHttpServer({"/do": respond_in_sequence((504, {}), (409, {}), {}, (409, {}))}),
    )
    outcome = submit_custom_action(tenant)
    assert "Remit is checking" in outcome.reason.detail

    outcome.wait(20)
    assert outcome.state == "succeeded"
    assert len({request.headers["Idempotency-Key"] for request in tenant.backend.requests}) == 1

    unresolved = submit_custom_action(tenant)
    wait_until(lambda: "only a person" in getattr(unresolved.wait(0.2).reason, "detail", ""))
    assert unresolved.state == "unknown"
    assert len(tenant.backend.requests) == 6


def test_an_oversize_reply_fails_a_read_without_a_retry(create_tenant):
    tenant = create_tenant(
        add_custom_tool(READ_TOOL), backend=MockHttpServer({"/do": b"x" * (limits.REPLY_BYTES + 1)})
    )
    outcome = submit_custom_action(tenant)
    assert get_state_and_code(outcome) == ("failed", "too_large")
    assert len(tenant.backend.requests) == 1
    assert "REPLY_BYTES" in outcome.reason.detail


@pytest.mark.parametrize("charset", ["windows-1252", "utf-16"])
def test_a_reply_in_a_declared_charset_is_decoded_without_loss(create_tenant, charset):
    text = "name;price\r\nCr\u00e8me;3,50 \u20ac\r\n"
    reply = (200, text.encode(charset), {"Content-Type": f"text/csv; charset={charset}"})
    outcome = submit_custom_action(
        create_tenant(add_custom_tool(READ_TOOL), backend=MockHttpServer({"/do": reply}))
    )
    assert outcome.result == text


def test_values_pass_unchanged_in_both_directions(create_tenant):
    params = {
        "channel": "integer",
        "topic": "string",
        "owner": {"type": "string", "nullable": True},
    }
    tool = {
        "params": params,
        "call": {"path": "/do", "body": "$params", "result": ".", "object": "id"},
    }
    reply = {"id": 2**63 - 25, "ratio": 0.1}
    tenant = create_tenant(add_custom_tool(tool), backend=MockHttpServer({"/do": reply}))
    values = {"channel": 2**62 + 1, "topic": "", "owner": None}
    outcome = submit_custom_action(tenant, values)
    assert json.loads(tenant.backend.requests[0].body) == values
    assert outcome.result == reply
    assert outcome.object == str(reply["id"])
    assert fetch_verified_summary(tenant, outcome)["replayed"]


def test_an_empty_task_input_is_refused(shop):
    with expect_refusal("params_invalid"):
        shop.create_person("c-104", "customers").open_task("refund", agent="operations", order="")


@pytest.mark.parametrize("location", [{"header": "X-Shop-Key"}, {"query": "key"}])
def test_an_api_key_comes_from_a_secret(create_tenant, location):
    system = {"credential": {"api_key": {"secret": "shop-write"} | location}}
    tenant = create_tenant(add_custom_tool({}, system), backend=MockHttpServer())
    outcome = submit_custom_action(tenant)
    assert outcome.state == "succeeded"

    (request,) = tenant.backend.requests
    assert request.headers.get("X-Shop-Key", request.query.get("key")) == tenant.backend.write_token
    assert "Authorization" not in request.headers


def test_a_business_key_and_a_limit_catch_every_spelling(create_tenant):
    limit = {"tools": "do", "per": "params.payee", "window": "1h", "max": {"actions": 1}}
    tool = {"params": {"invoice": "string", "payee": "string"}, "business_key": "invoice"}
    tenant = create_tenant(
        combine_edits(add_custom_tool(tool), set_config_value("limits/payees", limit)),
        backend=MockHttpServer(),
    )
    outcome = submit_custom_action(tenant, {"invoice": "Nr. 7-\u00c5", "payee": "a@x.example"})
    assert outcome.state == "succeeded"

    outcome = submit_custom_action(tenant, {"invoice": "nr.\u00a07\u2011A\u030a", "payee": "b"})
    assert outcome.reason.code == "already_done"

    outcome = submit_custom_action(tenant, {"invoice": "8", "payee": "A@x\u200d.example"})
    assert outcome.reason.code == "limit_exceeded"


def create_tenant_with_row_filter(create_tenant, reply, permission=OWN_ROWS):
    """Create a tenant whose read tool returns `reply`, restricted by `permission`."""
    return create_tenant(
        combine_edits(
            add_custom_tool(READ_TOOL), set_config_value("roles/customer/tools/do", permission)
        ),
        backend=MockHttpServer({"/do": reply}),
    )


def test_rows_hides_the_id_and_the_error_text_of_another_persons_record(create_tenant):
    replies = respond_in_sequence(
        {"id": "own", "customer": "c-104"},
        {"id": "theirs", "customer": "c-9"},
        (403, b"c-9 owns it"),
    )
    tenant = create_tenant_with_row_filter(create_tenant, replies)
    own_record, other_record, failed = (submit_custom_action(tenant) for _ in range(3))
    assert own_record.object == "own"
    assert other_record.object is None
    assert other_record.result is None
    assert failed.state == "failed"
    assert failed.system_message is None


@pytest.mark.parametrize(
    ("subject", "own_id", "other_ids"),
    [
        ("104", 104, [1040, "0104", None]),
        ("pat@x.example", "Pat@X.example", ["pam@x.example"]),
        ("007", "007", [7]),
    ],
)
def test_rows_keeps_a_persons_own_rows_however_the_id_is_written(
    create_tenant, subject, own_id, other_ids
):
    tenant = create_tenant_with_row_filter(
        create_tenant, [{"customer": customer} for customer in (own_id, *other_ids)] + [{}]
    )
    mandate = tenant.create_person(subject, "customers").open_task("do", agent="operations")
    outcome = tenant.create_agent("operations").act(mandate, "do", {})
    assert outcome.result == [{"customer": own_id}]


@pytest.mark.parametrize(
    "reply",
    [
        {"data": [{"customer": "c-104"}]},
        [{"customer_id": "c-104"}],
        [{"customer": {"id": "c-104"}}],
        b"a,b",
    ],
)
def test_rows_that_cannot_be_tested_fail_the_read_with_the_cause(create_tenant, reply):
    outcome = submit_custom_action(create_tenant_with_row_filter(create_tenant, reply))
    assert get_state_and_code(outcome) == ("failed", "result_unusable")
    assert outcome.result is None
    assert "`rows`" in outcome.reason.detail
