"""A business system that is down delays its actions, and leaves few of them in doubt."""

import asyncio
from datetime import timedelta

import httpx
from psycopg.conninfo import make_conninfo

from remit_cli.breaker_report import find_open_breakers
from remit_contracts import limits
from remit_contracts.types import get_current_time
from remit_executor.breaker_store import DatabaseBreakerStore
from remit_runtime.connectors.circuit_breaker import BreakerKey, CircuitBreakers
from remit_runtime.db.engine import Database
from remit_stack.diagnostics import find_stored_open_breakers
from tests.helpers.actions import fetch_verified_summary, get_state_and_code, open_custom_task
from tests.helpers.config_edits import add_custom_tool, set_config_value
from tests.helpers.database import execute_sql
from tests.helpers.mock_server import MockHttpServer
from tests.helpers.polling import wait_until
from tests.helpers.processes import find_free_port, run_cli
from tests.integration.test_workers import redeem_command, send_report, submit_shipment

TOOL = {
    "params": {"ref": "string"},
    "call": {"path": "/do", "body": {"ref": "$params.ref"}},
    "attempts": 1,
}


def submit_actions(tenant, count, **options):
    """Submit `count` actions under one new task, and return their outcomes without waiting."""
    mandate = open_custom_task(tenant)
    agent = tenant.create_agent("operations")
    return [
        agent.act(mandate, "do", {"ref": f"ref-{index}"}, wait=0, **options)
        for index in range(count)
    ]


def list_postponed_ids(tenant):
    query = "SELECT id FROM remit_executor.work WHERE tenant = %s AND failures > 0"
    return [row.id for row in execute_sql(tenant.stack, query, tenant.tenant)]


def load_stored_breaker(tenant):
    """Return the breaker for writes that a new replica would load, and the doctor's findings."""

    async def load():
        url = make_conninfo(tenant.stack.database_admin, options="-csearch_path=remit_executor")
        database = Database(url)
        breakers = CircuitBreakers(get_current_time)
        try:
            await DatabaseBreakerStore(database, breakers).synchronize([])
            async with database.connect() as connection:
                problems = await find_stored_open_breakers(connection)
        finally:
            await database.close()
        return breakers.get_breaker(BreakerKey(tenant.tenant, "shop", "write")), problems

    return asyncio.run(load())


def test_refused_connections_use_no_attempts_and_every_wait_ends(create_tenant, stack):
    port = find_free_port()
    tenant = create_tenant(add_custom_tool(TOOL), backend=MockHttpServer())
    tenant.apply(set_config_value("systems/shop/url", f"http://127.0.0.1:{port}"))
    outcomes = submit_actions(tenant, 6)
    wait_until(lambda: load_stored_breaker(tenant)[0].outage)
    assert any(f"{tenant.tenant}/shop" in problem for problem in load_stored_breaker(tenant)[1])
    with httpx.Client() as client:
        url = stack.endpoints.get_url("executor")
        (problem,) = find_open_breakers(client, "executor", url)
    assert tenant.tenant not in problem

    (expiring,) = submit_actions(tenant, 1, start_by=get_current_time() + timedelta(seconds=1))
    mandate = open_custom_task(tenant, "payments")
    revoked = tenant.create_agent("payments").act(mandate, "do", {"ref": "revoked"}, wait=0)
    wait_until(lambda: revoked.action in list_postponed_ids(tenant))
    tenant.admin.revoke("agent", "payments")
    assert get_state_and_code(revoked.wait(60)) == ("revoked", "revoked")
    assert get_state_and_code(expiring.wait(60)) == ("expired", "action_expired")

    system = MockHttpServer()
    system.start(port)
    try:
        assert [outcome.wait(60).state for outcome in outcomes] == ["succeeded"] * 6
    finally:
        system.stop()
    assert len(system.requests) == 6
    attempts = fetch_verified_summary(tenant, outcomes[0])["outcome"]["attempts"]
    assert len(attempts) <= 3
    wait_until(lambda: load_stored_breaker(tenant)[0].outage is None)


def test_errors_leave_few_actions_in_doubt_and_the_systems_list_settles_them(
    create_tenant, tmp_path
):
    system = MockHttpServer({"/do": (503, {}), "/": (503, {})})
    tenant = create_tenant(add_custom_tool(TOOL, {"concurrency": 1}), backend=system)
    outcomes = submit_actions(tenant, limits.BREAKER_FAILURES + 3)
    wait_until(lambda: system.get_requests("/") and len(list_postponed_ids(tenant)) == 3)
    unsettled = tenant.admin.list_unsettled()
    assert len(unsettled) == len(system.get_requests("/do")) == limits.BREAKER_FAILURES

    system.responses = {}
    doubtful_ids = {each.action for each in unsettled}
    delayed_outcomes = [outcome for outcome in outcomes if outcome.action not in doubtful_ids]
    assert [outcome.wait(60).state for outcome in delayed_outcomes] == ["succeeded"] * 3

    applied, duplicated, *_ = unsettled
    rows = [("p-1", applied), ("p-2", duplicated), ("p-3", duplicated)]
    file = tmp_path / "payments.csv"
    file.write_text("Id;Ref\n" + "".join(f"{id};{each.params['ref']}\n" for id, each in rows))
    command = ["settle", "--tenant", tenant.tenant, "--from", file, "--tool", "do"]
    command += ["--column", "id", "--match", "ref"]
    output = run_cli(tenant.stack.home.path, *command, status=1)
    assert "1 applied, 0 not applied, 4 left in doubt" in output
    assert len(tenant.admin.list_unsettled()) == limits.BREAKER_FAILURES

    run_cli(tenant.stack.home.path, *command, "--yes", status=1)
    (outcome,) = [outcome for outcome in outcomes if outcome.action == applied.action]
    assert (outcome.wait(60).state, outcome.object) == ("succeeded", "p-1")
    assert len(tenant.admin.list_unsettled()) == limits.BREAKER_FAILURES - 1


def test_commands_are_withdrawn_while_workers_fail_and_then_offered_again(shop):
    outcomes = [
        submit_shipment(shop, f"parcel-{index}", wait=0)
        for index in range(limits.BREAKER_FAILURES + 1)
    ]
    wait_until(
        lambda: (
            shop.admin.preview_revocation("tool", "warehouse.ship").get("commands") == len(outcomes)
        )
    )
    *failing_outcomes, delayed = outcomes
    for outcome in failing_outcomes:
        send_report(shop, redeem_command(shop, outcome).json(), outcome="unknown")
    assert "circuit breaker" in redeem_command(shop, delayed).text

    permit = wait_until(lambda: redeem_command(shop, delayed).json().get("permit"))
    send_report(shop, {"action": delayed.action, "permit": permit})
    assert delayed.wait(60).state == "succeeded"
