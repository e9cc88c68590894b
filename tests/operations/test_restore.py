"""What survives when the database is restored from an older backup."""

import asyncio
import threading
from datetime import timedelta

import pytest

from remit_contracts.types import SERVICES, get_current_time
from tests.helpers.actions import (
    create_agent_with_mandate,
    fetch_verified_summary,
    get_state_and_code,
    open_custom_task,
)
from tests.helpers.config_edits import add_custom_tool, combine_edits, set_config_value
from tests.helpers.constants import LARGE_REFUND
from tests.helpers.http import send_http_request
from tests.helpers.mock_server import MockHttpServer
from tests.helpers.office import COLLEAGUE, SUCCEEDED, create_office, open_work
from tests.helpers.polling import wait_until
from tests.operations import backups

TOOL = {
    "params": {"line": "string", "amount": "money"},
    "call": {"path": "/do", "query": {"line": "$params.line"}},
    "business_key": "line",
    "spends": {"EUR": "amount"},
}


@pytest.mark.parametrize(
    "services", [("executor",), SERVICES], ids=["the executor's schema", "the whole database"]
)
def test_after_a_restore_no_effect_repeats_and_no_budget_key_or_tombstone_is_forgotten(
    create_tenant, stack, services
):
    released = threading.Event()

    async def block_first_payment(request):
        while request.query["line"] == "first" and not released.is_set():
            await asyncio.sleep(0.02)
        return {}

    edit = combine_edits(
        add_custom_tool(TOOL, {"concurrency": 1, "timeout": "60s"}),
        set_config_value("tasks/do/budgets", {"EUR": "100"}),
    )
    tenant = create_tenant(edit, backend=MockHttpServer({"/do": block_first_payment}))
    agent = tenant.create_agent("operations")
    customer = tenant.create_person("c-104", "customers")
    mandate, revoked_mandate = (customer.open_task("do", agent="operations") for _ in range(2))

    def pay(line, amount="20", mandate=mandate, **options):
        return agent.act(mandate, "do", {"line": line, "amount": amount}, **{"key": line} | options)

    # The backup holds one attempt in flight and one action in the queue, and knows nothing of a
    # third.
    outcomes = [pay("first", wait=0)]
    wait_until(lambda: tenant.backend.requests)
    outcomes.append(pay("queued", wait=0))
    wait_until(lambda: tenant.admin.preview_revocation("task", mandate.task).get("queued") == 2)
    backup = backups.dump_schemas(stack, services)
    released.set()
    outcomes.append(pay("later"))
    states = [outcome.wait(30).state for outcome in outcomes]
    assert states == ["succeeded"] * 3

    tombstone = tenant.admin.revoke("task", revoked_mandate.task).tombstone
    assert tenant.admin.get_containment_report(tombstone, wait=30).complete

    backups.restore_schemas(stack, services, backup)
    tenant.apply(set_config_value("roles/owner/description", "Changed after the restore."))
    outcome = pay("over", "41").wait(60)
    assert get_state_and_code(outcome) == ("refused", "budget_exceeded")

    outcome = pay("later", key="another").wait(30)
    assert get_state_and_code(outcome) == ("refused", "already_done")

    outcome = pay("later").wait(30)
    assert outcome.action == outcomes[2].action

    outcome = pay("rest", "40").wait(30)
    assert outcome.state == "succeeded"

    outcome = pay("revoked", mandate=revoked_mandate).wait(30)
    assert get_state_and_code(outcome) == ("revoked", "revoked")

    revocation = tenant.admin.revoke("task", mandate.task)
    assert revocation.stage != "recorded"

    wait_until(
        lambda: (
            tombstone in [revocation.tombstone for revocation in tenant.admin.list_revocations()]
        )
    )
    paid_lines = [request.query["line"] for request in tenant.backend.requests]
    assert paid_lines == ["first", "queued", "later", "rest"]

    summaries = [fetch_verified_summary(tenant, outcome) for outcome in outcomes]
    assert [summary["outcome"]["state"] for summary in summaries] == ["succeeded"] * 3
    assert tenant.admin.list_unsettled() == []

    response = send_http_request(stack, "executor", "GET", "/metrics")
    assert "remit_restores_total 0.0" not in response.text


def test_after_a_restore_labels_and_counts_still_bind(create_tenant, stack):
    office = create_office(create_tenant)
    reader, sender = open_work(office), open_work(office)
    backup = backups.dump_schemas(stack, ["executor"])
    assert reader.call("vault.read") == SUCCEEDED
    assert sender.call("order.read", order="o-1") == SUCCEEDED
    assert sender.call("order.remind", order="o-1") == SUCCEEDED

    backups.restore_schemas(stack, ["executor"], backup)

    assert reader.call("mail.send", to=COLLEAGUE) == ("refused", "data_not_accepted")
    assert sender.call("order.refund", order="o-1") == SUCCEEDED
    assert sender.call("order.remind", order="o-1") == SUCCEEDED
    assert sender.call("order.remind", order="o-1") == ("refused", "policy_forbids")


def test_after_a_restore_an_approval_is_not_used_twice(shop, stack):
    agent, mandate = create_agent_with_mandate(shop, "returns")
    paid, pending = (
        agent.act(mandate, "shop.refund", LARGE_REFUND | {"order": order})
        for order in ("o-77", "o-78")
    )
    backup = backups.dump_schemas(stack, SERVICES)
    shop.approve("supervisor-1", paid)
    paid.wait(30)
    assert paid.state == "succeeded"

    backups.restore_schemas(stack, SERVICES, backup)
    wait_until(
        lambda: (
            [request.action for request in shop.create_person("supervisor-1").list_approvals()]
            == [pending.action]
        )
    )
    shop.approve("supervisor-1", pending)
    pending.wait(60)
    assert pending.state == "succeeded"
    assert shop.backend.effect_count == 2
    assert fetch_verified_summary(shop, paid)["replayed"]


def test_a_backup_older_than_the_topics_leaves_what_was_queued_to_a_person(create_tenant, stack):
    tenant = create_tenant(add_custom_tool({}), backend=MockHttpServer())
    mandate = open_custom_task(tenant)
    outcome = tenant.create_agent("operations").act(
        mandate, "do", {}, start_at=get_current_time() + timedelta(hours=1)
    )
    wait_until(lambda: tenant.admin.preview_revocation("task", mandate.task).get("scheduled"))
    backdate_sql = "UPDATE remit_executor.published SET at = at - interval '8 days';"
    backups.restore_schemas(
        stack, ["executor"], backups.dump_schemas(stack, ["executor"]) + backdate_sql
    )
    unsettled = wait_until(tenant.admin.list_unsettled, timeout_s=60)
    assert [action.action for action in unsettled] == [outcome.action]
    assert tenant.backend.requests == []


def test_a_planned_stop_lets_the_attempt_in_flight_finish(create_tenant, stack):
    async def respond_slowly(request):
        await asyncio.sleep(2)
        return {}

    tenant = create_tenant(
        add_custom_tool({}, {"timeout": "10s"}), backend=MockHttpServer({"/do": respond_slowly})
    )
    mandate = open_custom_task(tenant)
    outcome = tenant.create_agent("operations").act(mandate, "do", {}, wait=0)
    wait_until(lambda: tenant.backend.requests)
    old_process = stack.get_processes()["executor"]
    old_process.terminate()
    outcome.wait(30)
    assert outcome.state == "succeeded"
    assert len(tenant.backend.requests) == 1

    wait_until(lambda: stack.get_processes().get("executor", old_process).pid != old_process.pid)
