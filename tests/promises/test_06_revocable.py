"""Once a revocation is fenced, no attempt under it starts.

Earlier ones are listed, settled and undone.
"""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import remit
from remit_contracts.types import get_current_time
from tests.helpers.actions import (
    create_agent_with_mandate,
    create_person_with_token,
    expect_refusal,
    fetch_verified_summary,
    get_state_and_code,
    submit_custom_action,
    submit_refund,
)
from tests.helpers.config_edits import add_custom_tool, add_machine, combine_edits, set_config_value
from tests.helpers.constants import BREAK_GLASS, LARGE_REFUND, SMALL_REFUND, WEBHOOK_SECRET
from tests.helpers.http import send_http_request
from tests.helpers.mock_server import MockHttpServer
from tests.helpers.polling import wait_until
from tests.helpers.processes import pause_process

SCOPE_ID_GETTERS = {
    "tenant": lambda shop, mandate: "",
    "subject": lambda shop, mandate: "c-104",
    "task": lambda shop, mandate: mandate.task,
    "mandate": lambda shop, mandate: mandate.claims.lineage.chain[0].mandate,
    "agent": lambda shop, mandate: "concierge",
    "key": lambda shop, mandate: shop.keys["concierge"].id,
    "tool": lambda shop, mandate: "shop.refund",
    "system": lambda shop, mandate: "shop",
    "approver": lambda shop, mandate: "local#supervisor-1",
}


def wait_until_contained(tenant, revocation):
    """Wait until the revocation is contained, and return its containment report."""
    report = tenant.admin.get_containment_report(revocation.tombstone, wait=30)
    assert report.stage == "contained"
    assert report.complete is True
    return report


@pytest.mark.parametrize("kind", SCOPE_ID_GETTERS)
def test_revocable_at_every_scope(shop, kind):
    agent, mandate = create_agent_with_mandate(shop)
    shop.backend.is_blocking_executor = True
    outcome = agent.act(mandate, "shop.refund", LARGE_REFUND)
    shop.approve("supervisor-1", outcome)
    assert shop.backend.executor_blocked.wait(30)
    revocation = shop.admin.revoke(kind, SCOPE_ID_GETTERS[kind](shop, mandate))
    assert revocation.stage == "fenced"

    shop.backend.is_blocking_executor = False
    outcome.wait(30)
    assert get_state_and_code(outcome) == ("revoked", "revoked")
    assert shop.backend.effect_count == 0

    report = wait_until_contained(shop, revocation)
    assert report.services["executor"].purged == {"queued": 1}

    summary = fetch_verified_summary(shop, outcome)
    assert summary["replayed"]
    assert summary["governance"]["revocations"][0]["scope"]["kind"] == kind


def test_revocable_everything_with_the_break_glass_secret_which_can_do_nothing_else(shop, stack):
    break_glass_user = remit.Person(BREAK_GLASS, tenant="_platform", endpoints=stack.endpoints)
    operator = remit.Person.local("admin", tenant="_platform", home=stack.home)
    pending = submit_refund(shop, LARGE_REFUND)
    revocation = break_glass_user.revoke("everything")
    try:
        pending.wait(30)
        assert pending.state == "revoked"
        assert fetch_verified_summary(shop, pending)["replayed"]
        for forbidden_call in (
            lambda: break_glass_user.lift(revocation.tombstone),
            lambda: create_person_with_token(shop, BREAK_GLASS).apply(shop.config),
            create_person_with_token(shop, BREAK_GLASS).search_actions,
        ):
            with expect_refusal("forbidden"):
                forbidden_call()
    finally:
        operator.lift(revocation.tombstone)
    outcome = submit_refund(shop)
    assert outcome.state == "succeeded"


def test_revocable_an_invalid_scope_is_refused_and_records_nothing(shop):
    for kind, scope_id, code in (
        ("agent", "operatons", "not_found"),
        ("task", "47", "malformed"),
        ("tool", "", "not_found"),
        ("everything", "", "forbidden"),
    ):
        with expect_refusal(code):
            shop.admin.revoke(kind, scope_id)
    assert shop.admin.list_revocations() == []


def test_revocable_the_report_lists_what_was_purged(create_tenant, mock_server):
    mock_server.responses["/hook"] = (500, {})
    shop = create_tenant(
        set_config_value(
            "agents/operations/callback", {"url": f"{mock_server.url}/hook", "secret": "hook"}
        )
    )
    shop.write_secret("intent", "hook", WEBHOOK_SECRET)
    agent, mandate = create_agent_with_mandate(shop, "returns")
    completed = agent.act(mandate, "shop.refund", SMALL_REFUND)
    shop.backend.faults.extend(["busy"] * 8)
    pending = [
        agent.act(mandate, "shop.refund", LARGE_REFUND | {"order": "o-78"}),
        agent.act(
            mandate,
            "shop.refund",
            SMALL_REFUND | {"order": "o-79"},
            start_at=get_current_time() + timedelta(hours=1),
        ),
        agent.act(mandate, "shop.refund", SMALL_REFUND | {"order": "o-80"}, wait=0.5),
    ]
    wait_until(
        lambda: (
            shop.admin.preview_revocation("task", mandate.task)
            == {"mandates": 2, "approvals": 1, "scheduled": 1, "queued": 1, "callbacks": 1}
        )
    )
    report = wait_until_contained(shop, shop.admin.revoke("task", mandate.task))
    states = {outcome.wait(30).state for outcome in pending}
    assert states == {"revoked"}

    purged = {name: service.purged for name, service in report.services.items()}
    purged_by_intent = purged.pop("intent")
    assert purged_by_intent["callbacks"] >= 1
    assert purged == {
        "authority": {"mandates": 2},
        "policy": {"approvals": 1},
        "executor": {"scheduled": 1, "retries": 1},
    }
    assert report.services["executor"].completed == [completed.action]
    assert report.recorded_at < report.fenced_at < report.contained_at
    assert shop.admin.preview_revocation("task", mandate.task) == {}
    assert all(completed.action.encode() in request.body for request in mock_server.requests)


def test_revocable_an_attempt_in_flight_is_listed_and_blocks_containment(create_tenant):
    release = threading.Event()
    slow_backend = MockHttpServer(
        {"/do": lambda _: asyncio.to_thread(lambda: release.wait(30) and {})}
    )
    tenant = create_tenant(add_custom_tool({}, {"timeout": "30s"}), backend=slow_backend)
    outcome = submit_custom_action(tenant, wait=0)
    wait_until(lambda: slow_backend.requests)
    revocation = tenant.admin.revoke("agent", "operations")

    def get_report_with_executor():
        report = tenant.admin.get_containment_report(revocation.tombstone)
        return report if report.services.get("executor") else None

    report = wait_until(get_report_with_executor)
    assert report.stage == "fenced"
    assert report.services["executor"].in_flight == {outcome.action: "executing"}

    release.set()
    executor = wait_until_contained(tenant, revocation).services["executor"]
    assert executor.in_flight == {outcome.action: "succeeded"}
    assert executor.irreversible == [outcome.action]


def test_revocable_nothing_is_resent_and_an_unknown_blocks_containment(create_tenant):
    failing_backend = MockHttpServer({"/do": (503, {}, {"Retry-After": "3600"})})
    tenant = create_tenant(
        add_custom_tool({"doubt": {"mode": "idempotent", "key_window": "9d"}}),
        backend=failing_backend,
    )
    outcome = submit_custom_action(tenant)
    revocation = tenant.admin.revoke("tool", "do")
    report = tenant.admin.get_containment_report(revocation.tombstone, wait=1.5)
    assert report.stage == "fenced"
    assert report.services["executor"].in_flight == {outcome.action: "unknown"}

    tenant.admin.settle(tenant.admin.list_unsettled()[0], applied=True, object="x-1")
    wait_until_contained(tenant, revocation)
    outcome.wait(30)
    assert outcome.object == "x-1"
    assert len(failing_backend.requests) == 1


def test_revocable_an_unresponsive_service_is_never_reported_as_contained(shop, stack):
    with pause_process(stack, "executor"):
        revocation = shop.admin.revoke("agent", "operations", wait=0.5)
        report = shop.admin.get_containment_report(revocation.tombstone, wait=0.5)
        assert revocation.stage == "recorded"
        assert report.stage == "recorded"
    with pause_process(stack, "policy"):
        second = shop.admin.revoke("agent", "payments")
        assert shop.admin.get_containment_report(second.tombstone, wait=1).stage == "fenced"
    wait_until_contained(shop, revocation)
    wait_until_contained(shop, second)


def test_revocable_children_spawned_during_and_agents_registered_after(shop):
    concierge, root = create_agent_with_mandate(shop, agent="concierge")
    children = []

    def delegate_until_revoked():
        with expect_refusal("revoked"):
            for _ in range(2000):
                children.append(concierge.delegate(root, "operations"))

    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(delegate_until_revoked) for _ in range(4)]
        wait_until(lambda: len(children) > 8)
        revocation = shop.admin.revoke("task", root.task)
        results = [future.result() for future in futures]
        assert results == [None] * 4
    operations = shop.create_agent("operations")
    states = {
        operations.act(child, "shop.refund", SMALL_REFUND, key=child.id).state for child in children
    }
    assert states == {"revoked"}

    report = wait_until_contained(shop, revocation)
    assert report.services["authority"].purged == {"mandates": len(children) + 1}

    shop.admin.revoke("tenant")
    shop.apply(
        combine_edits(
            set_config_value("agents/newcomer", {"owner": "x", "roles": "support"}),
            set_config_value("tasks/refund/agents", "newcomer"),
        )
    )
    with expect_refusal("revoked"):
        shop.create_person("c-104", "customers").open_task("refund", agent="newcomer", order="o-77")
    assert shop.backend.effect_count == 0


@pytest.mark.parametrize("kind", ["agent", "tool"])
def test_revocable_lifting_lets_new_work_in_and_revives_nothing(shop, kind):
    agent, old_mandate = create_agent_with_mandate(shop)
    _, delayed_body = agent._intent_client.build_submission(
        shop.tenant, old_mandate, "shop.refund", SMALL_REFUND, "held back"
    )
    revocation = shop.admin.revoke(kind, SCOPE_ID_GETTERS[kind](shop, old_mandate))
    shop.admin.lift(revocation.tombstone)
    response = send_http_request(
        shop.stack, "intent", "POST", "/v1/intents?wait=30", content=delayed_body
    )
    assert response.json()["state"] == "revoked"

    if kind == "agent":
        outcome = agent.act(old_mandate.token, "shop.refund", SMALL_REFUND)
        assert outcome.state == "revoked"
        with expect_refusal("revoked"):
            agent.accept(old_mandate)
    outcome = submit_refund(shop)
    assert outcome.state == "succeeded"
    assert shop.backend.effect_count == 1


def test_revocable_a_running_agent_is_notified_and_its_model_call_is_cancelled(shop):
    _, mandate = create_agent_with_mandate(shop)

    async def revoke_during_model_call():
        async with shop.create_async_agent("operations") as agent:
            result = await agent.unless_revoked(mandate, asyncio.sleep(0, "an answer"))
            assert result == "an answer"

            model_call = asyncio.ensure_future(asyncio.sleep(3600))
            revoke_task = asyncio.ensure_future(
                asyncio.to_thread(shop.admin.revoke, "task", mandate.task)
            )
            with expect_refusal("revoked"):
                await agent.unless_revoked(mandate, model_call)
            await asyncio.wait([model_call, revoke_task])
            return model_call.cancelled()

    is_model_call_cancelled = asyncio.run(revoke_during_model_call())
    assert is_model_call_cancelled


def test_revocable_compensation_undoes_a_task_in_reverse_order_and_once(shop):
    agent, mandate = create_agent_with_mandate(shop, "recall")
    completed = [
        agent.act(mandate, "shop.refund", SMALL_REFUND | {"order": order})
        for order in ("o-77", "o-78", "o-79")
    ]
    shop.admin.revoke("agent", "operations")
    revocation = shop.admin.revoke("task", mandate.task, compensate=True)
    compensations = wait_until_contained(shop, revocation).services["executor"].compensated
    assert [refund["cancelled_as"] for refund in shop.backend.refunds.values()] == [5, 4, 3]

    shop.admin.compensate(revocation.tombstone)
    wait_until_contained(shop, revocation)
    wait_until_contained(shop, shop.admin.revoke("mandate", mandate.id, compensate=True))
    assert shop.backend.effect_count == 6

    compensation_id = compensations[completed[0].action].action
    wait_until(
        lambda: (
            fetch_verified_summary(shop, completed[0])["governance"]["compensations"]
            == {compensation_id: "succeeded"}
        )
    )
    assert fetch_verified_summary(shop, completed[0])["outcome"]["state"] == "succeeded"

    summary = fetch_verified_summary(shop, compensation_id)
    assert summary["replayed"] is True
    assert summary["event"]["undoes"] == completed[0].action
    assert summary["actors"]["subject"] == "local#admin"


def test_revocable_compensation_of_all_that_an_agent_did_since_a_time(shop):
    agent, mandate = create_agent_with_mandate(shop, "recall")
    agent.act(mandate, "shop.refund", SMALL_REFUND)
    since = get_current_time()
    agent.act(mandate, "shop.refund", SMALL_REFUND | {"order": "o-78"})
    _, research_mandate = create_agent_with_mandate(shop, "research")
    export = agent.act(research_mandate, "shop.export", {"to": "c-104@example.com"})
    with expect_refusal("malformed"):
        shop.admin.revoke("agent", "operations", compensate=True)
    revocation = shop.admin.revoke("agent", "operations", compensate=since)
    executor = wait_until_contained(shop, revocation).services["executor"]
    assert [refund["status"] for refund in shop.backend.refunds.values()] == ["paid", "cancelled"]
    assert executor.irreversible == [export.action]


def test_revocable_a_compensation_is_exempt_from_its_own_tombstone_only(shop):
    agent, mandate = create_agent_with_mandate(shop)
    completed = agent.act(mandate, "shop.refund", SMALL_REFUND)
    system_revocation = shop.admin.revoke("system", "shop")
    revocation = shop.admin.revoke("task", mandate.task, compensate=True)
    executor = wait_until_contained(shop, revocation).services["executor"]
    assert executor.compensated[completed.action].state == "revoked"

    shop.admin.lift(system_revocation.tombstone)
    shop.admin.compensate(revocation.tombstone)
    executor = wait_until_contained(shop, revocation).services["executor"]
    assert executor.compensated[completed.action].state == "succeeded"
    assert shop.backend.effect_count == 2


def test_the_soc_machine_may_revoke_and_do_nothing_else(create_tenant):
    shop = create_tenant(add_machine("soc", "revoke"))
    soc = create_person_with_token(shop, "soc")
    pending = submit_refund(shop, LARGE_REFUND)
    revocation = soc.revoke("agent", "payments")
    assert revocation.stage == "fenced"
    assert revocation.by.id == "soc"

    for forbidden_call in (
        lambda: soc.lift(revocation.tombstone),
        lambda: soc.revoke("agent", "payments", compensate=get_current_time()),
        lambda: soc.apply(shop.config),
        soc.search_actions,
        soc.list_unsettled,
        lambda: soc.get_approval(pending.action),
    ):
        with expect_refusal("forbidden"):
            forbidden_call()
