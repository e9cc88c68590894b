"""Python functions that run in the agent's process."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

import remit
from remit_contracts.api_schemas import PROOF_HEADER
from remit_contracts.mandates import Proof
from remit_contracts.permits import Report
from remit_rules.explanation import explain_action
from tests.helpers.actions import fetch_verified_summary, open_custom_task
from tests.helpers.config_edits import combine_edits, set_config_value
from tests.helpers.functions import add_functions, approve_action
from tests.helpers.http import send_http_request
from tests.helpers.polling import wait_until

calls = []


@remit.govern("notes.add")
def add_notes(title: str, /, count: int = 1, *, price: Decimal | None = None) -> tuple[str, int]:
    """Adds notes."""
    calls.append((title, count, price))
    if title == "declined":
        raise remit.Failed("The board is full")
    if title == "crash":
        raise KeyError(title)
    if title == "later" and len(calls) == 1:
        raise remit.NotApplied
    return title, count


@remit.govern("notes.find", kind="read")
async def find_note(title: str) -> str:
    calls.append(title)
    return {"a": "found"}[title]


@pytest.fixture
def tenant(create_tenant):
    """A tenant with the functions, and with its `agent` and that agent's `mandate`."""
    calls.clear()
    worker_key = remit.SigningKey()
    tenant = create_tenant(
        combine_edits(
            add_functions(add_notes, find_note),
            set_config_value("systems/local/keys", worker_key.id),
        )
    )
    tenant.keys["local"] = worker_key
    tenant.agent = tenant.create_agent("operations")
    tenant.mandate = open_custom_task(tenant)
    return tenant


def get_failure(tenant, *args, **kwargs):
    """Call `add_notes`, and return the result that its exception holds."""
    with remit.use_mandate(tenant.agent, tenant.mandate), pytest.raises(remit.NoResult) as caught:
        add_notes(*args, **kwargs)
    return caught.value.result


def offer_action(tenant):
    """Request `notes.add` without its function, and return the id of the waiting action."""
    result = remit.Toolbox(tenant.agent, tenant.mandate).call("notes.add", {"title": "a"})
    assert (result.state, result.reason.code) == ("executing", "awaiting_agent")
    assert result.suspended
    return result.action


def redeem_action(tenant, action, token, key, tools=("notes.add",)):
    """Redeem `action` as an agent, and return the response."""
    headers = {PROOF_HEADER: Proof.create(f"redeem:{action}", token).sign(key)}
    path = f"/v1/actions/{action}/redeem"
    body = {"tools": tools}
    return send_http_request(
        tenant.stack, "executor", "POST", path, token, json=body, headers=headers
    )


def test_only_the_key_that_redeemed_an_action_reports_on_it(tenant):
    action = offer_action(tenant)
    mandate = tenant.agent.accept(tenant.mandate)
    redemption = redeem_action(tenant, action, mandate.token, tenant.keys["operations"])
    permit = redemption.json()["permit"]

    def send_report(key_name):
        report = Report(permit=permit, outcome="succeeded").sign(tenant.keys[key_name])
        path = f"/v1/tenants/{tenant.tenant}/effects/{action}/report"
        return send_http_request(tenant.stack, "executor", "POST", path, json={"report": report})

    for key_name in ("payments", "local"):
        assert send_report(key_name).json()["error"] == "key_unknown"
    assert send_report("operations").json()["state"] == "succeeded"


def test_a_call_is_bound_decided_run_once_and_recorded(tenant):
    with remit.use_mandate(tenant.agent, tenant.mandate):
        assert add_notes("a") == ("a", 1)
        assert add_notes("a", count=1, price=None) == ("a", 1)
    toolbox = remit.Toolbox(tenant.agent, tenant.mandate, functions=[add_notes])
    repeat = toolbox.call("notes.add", {"title": "a"})
    assert (repeat.state, repeat.repeat) == ("succeeded", True)
    assert calls == [("a", 1, None)]

    with remit.use_mandate(tenant.agent, tenant.mandate, again="second"):
        add_notes("a")
    assert len(calls) == 2

    summary = fetch_verified_summary(tenant, repeat.action)
    assert summary["replayed"]
    assert summary["event"]["params"] == {"title": "a", "count": 1}
    assert [attempt["runs_in"] for attempt in summary["outcome"]["attempts"]] == ["agent"]
    explanation = str(explain_action(summary))
    assert "succeeded (by the agent)" in explanation
    assert "its credentials were in that process" in explanation


def test_an_edited_call_runs_once_with_the_approvers_values(tenant):
    held = get_failure(tenant, "a", 9, price=Decimal("1.5"))
    assert held.state == "awaiting_approval"
    editor = tenant.create_person("supervisor-2")
    edited_id = editor.edit(editor.get_approval(held.action), {"count": 6}).related
    tenant.agent.resume(tenant.mandate, held.action).wait(30)
    wait_until(lambda: tenant.agent.resume(tenant.mandate, edited_id).state != "accepted")
    if tenant.agent.resume(tenant.mandate, edited_id).state == "awaiting_approval":
        approve_action(tenant, tenant.agent, tenant.mandate, edited_id)
    assert calls == []

    def call_again(agent):
        with remit.use_mandate(agent, tenant.mandate.token):
            return add_notes("a", 9, price=Decimal("1.50"))

    agents = [tenant.create_agent("operations") for _ in range(4)]
    with ThreadPoolExecutor(len(agents)) as pool:
        assert list(pool.map(call_again, agents)) == [("a", 6)] * len(agents)
    assert calls == [("a", 6, Decimal("1.50"))]


def test_a_functions_exceptions_become_outcomes(tenant):
    with remit.use_mandate(tenant.agent, tenant.mandate):
        assert add_notes("later") == ("later", 1)
    declined = get_failure(tenant, "declined")
    assert (declined.state, declined.system_message) == ("failed", "The board is full")
    assert [get_failure(tenant, "crash").state for _ in range(2)] == ["unknown"] * 2
    assert [title for title, *_ in calls] == ["later", "later", "declined", "crash"]


def test_an_async_agent_runs_both_kinds_of_function(tenant):
    async def call_functions():
        async with tenant.create_async_agent("operations") as agent:
            toolbox = remit.Toolbox(agent, tenant.mandate, functions=[add_notes])
            assert (await toolbox.call("notes.add", {"title": "b", "count": "2"})).value == ["b", 2]
            with remit.use_mandate(agent, tenant.mandate):
                assert await find_note("a") == "found"
                with pytest.raises(remit.NoResult) as caught:
                    await find_note("missing")
            assert caught.value.result.state == "failed"

    asyncio.run(call_functions())
    assert calls == [("b", 2, None), "a", "missing"]


def test_a_function_that_outlasts_its_deadline_still_returns_its_result(create_tenant):
    @remit.govern("notes.add")
    def add_slowly(count: int) -> int:
        calls.append(count)
        wait_until(shop.admin.list_unsettled)
        return count

    calls.clear()
    shop = create_tenant(
        combine_edits(add_functions(add_slowly), set_config_value("systems/local/timeout", "3s"))
    )
    with remit.use_mandate(shop.create_agent("operations"), open_custom_task(shop)):
        assert add_slowly(1) == 1
    assert calls == [1]


def test_a_revoked_action_never_runs(tenant):
    action = offer_action(tenant)
    tenant.admin.revoke("task", tenant.mandate.task)

    toolbox = remit.Toolbox(tenant.agent, tenant.mandate, functions=[add_notes])
    assert toolbox.get_status(action, wait=30).state == "revoked"
    assert calls == []


def test_only_a_valid_instance_with_the_actions_mandate_redeems_it_and_only_once(tenant):
    second_key = remit.SigningKey()
    tenant.apply(lambda config: config["agents"]["operations"]["keys"].append(second_key.id))
    action = offer_action(tenant)
    key = tenant.keys["operations"]
    token = tenant.agent.accept(tenant.mandate).token
    other_token = tenant.agent.accept(open_custom_task(tenant)).token
    options = {"tenant": tenant.tenant, "endpoints": tenant.stack.endpoints}
    with remit.Agent("operations", second_key, **options) as second_instance:
        second_token = second_instance.accept(tenant.mandate.token).token
    worker_response = send_http_request(
        tenant.stack,
        "executor",
        "POST",
        f"/v1/tenants/{tenant.tenant}/effects/{action}/redeem",
        headers={PROOF_HEADER: Proof.create(f"redeem:{action}", "").sign(tenant.keys["local"])},
    )
    tenant.admin.revoke("key", second_key.id)

    responses = [
        worker_response,
        redeem_action(tenant, action, other_token, key),
        redeem_action(tenant, action, token, key, tools=["notes.find"]),
        redeem_action(tenant, action, token, tenant.keys["payments"]),
        redeem_action(tenant, action, second_token, second_key),
    ]
    codes = [response.json()["reason"]["code"] for response in responses]
    assert codes == ["not_found", "not_found", "not_found", "token_not_held", "revoked"]
    assert redeem_action(tenant, action, token, key).json()["params"] == {"title": "a", "count": 1}
    assert redeem_action(tenant, action, token, key).status_code == 404


def test_an_agent_cannot_redeem_a_workers_command(shop):
    agent = shop.create_agent("operations")
    mandate = shop.create_person("c-104", "customers").open_task("shipping", agent="operations")
    outcome = agent.act(mandate, "warehouse.ship", {"parcel": "p-1"}, wait=0)
    wait_until(lambda: shop.admin.preview_revocation("tool", "warehouse.ship").get("commands"))

    key = shop.keys["operations"]
    response = redeem_action(shop, outcome.action, mandate.token, key, ["warehouse.ship"])
    assert response.status_code == 404
