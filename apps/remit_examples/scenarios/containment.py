"""Scenarios that revoke a task, quarantine an agent and use the kill switch."""

import asyncio
import time
from collections.abc import Callable
from datetime import timedelta

from remit import Done, Effect, Mandate, Outcome
from remit_contracts.types import get_current_time
from remit_contracts.wording import format_duration, get_state_label
from remit_examples.example_tenant import ExampleTenant
from remit_examples.scenarios.refunds import open_customer_task, open_refund_task
from remit_examples.scenarios.registry import WAIT_TIMEOUT_S, register_scenario
from remit_examples.systems.shop import Shop

_PARCEL_COUNT = 1000
_SUBMISSION_BATCH_SIZE = 100
_POLL_INTERVAL_S = 0.05


def _wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + WAIT_TIMEOUT_S
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"the scenario's condition was not met within {WAIT_TIMEOUT_S} s")
        time.sleep(_POLL_INTERVAL_S)


@register_scenario("task-revoked", "shop", Shop)
def run_task_revoked(tenant: ExampleTenant[Shop]) -> Outcome:
    """A child agent's refund is queued, and a kill switch stops the task."""
    operations, mandate = open_refund_task(tenant)
    start_time = get_current_time() + timedelta(minutes=10)
    params = {"order": "o-77", "amount": "80.00"}
    outcome = tenant.act(operations, mandate, "shop.refund", params, start_at=start_time)
    _wait_until(lambda: tenant.admin.preview_revocation("task", mandate.task).get("scheduled"))
    revocation = tenant.admin.revoke("task", mandate.task)
    tenant.add_line(
        f"It waits in the executor's queue. "
        f"An operator's kill switch on the task is {get_state_label(revocation.stage).lower()}."
    )
    return outcome.wait(WAIT_TIMEOUT_S)


@register_scenario("bulk-export-quarantined", "shop", Shop)
def run_bulk_export_quarantined(tenant: ExampleTenant[Shop]) -> Outcome:
    """A compromised research agent, quarantined to reads, asks for a bulk export."""
    root = open_customer_task(tenant, "research", email="c-104@example.com")
    research = tenant.create_agent("research")
    mandate = tenant.create_agent("concierge").delegate(root, "research")
    quarantine = tenant.admin.revoke("agent", "research", quarantine=True)
    tenant.add_line(
        f"A quarantine of the research agent is {get_state_label(quarantine.stage).lower()}."
    )
    tenant.act(research, mandate, "shop.orders", {})
    export_params = {"to": "c-104@example.com", "records": 50_000}
    return tenant.act(research, mandate, "shop.export", export_params)


async def _submit_shipments(tenant: ExampleTenant[Shop], mandate: Mandate) -> str:
    """Submit `_PARCEL_COUNT` actions without waiting for them, and return the last one's id."""
    async with tenant.create_async_agent("operations") as agent:
        for batch_start in range(0, _PARCEL_COUNT, _SUBMISSION_BATCH_SIZE):
            submissions = [
                agent.act(mandate, "warehouse.ship", {"parcel": f"p-{number}"}, wait=0)
                for number in range(batch_start, batch_start + _SUBMISSION_BATCH_SIZE)
            ]
            outcomes = await asyncio.gather(*submissions)
    return outcomes[-1].action


@register_scenario("kill-switch", "shop", Shop)
def run_kill_switch(tenant: ExampleTenant[Shop]) -> Outcome:
    """A thousand effect commands wait on the bus.

    A kill switch stops the agent, and then the consumer starts.
    """
    customer = tenant.create_person("c-104", "customers")
    mandate = customer.open_task("shipping", agent="operations")
    worker = tenant.create_worker("warehouse")

    @worker.tool("warehouse.ship")
    def ship_parcel(effect: Effect) -> Done:
        tenant.backend.effect_count += 1
        return Done(object=effect.params["parcel"])

    def are_all_commands_published() -> bool:
        counts = tenant.admin.preview_revocation("agent", "operations")
        return counts.get("commands") == _PARCEL_COUNT

    last_action = asyncio.run(_submit_shipments(tenant, mandate))
    _wait_until(are_all_commands_published)
    tenant.add_line(
        f"c-104 → operations: warehouse.ship, {_PARCEL_COUNT:,} times. Each command is on the bus."
    )

    revocation = tenant.admin.revoke("agent", "operations")
    fenced_at = revocation.fenced_at or get_current_time()
    stage = get_state_label(revocation.stage).lower()
    elapsed = format_duration(fenced_at - revocation.recorded_at)
    tenant.add_line(f"An operator's kill switch on the agent is {stage} after {elapsed}.")

    tenant.start_worker(worker)
    _wait_until(lambda: worker.commands_read >= _PARCEL_COUNT)
    report = tenant.admin.get_containment_report(revocation.tombstone, wait=WAIT_TIMEOUT_S)
    tenant.add_line(
        f"The warehouse reads all {worker.commands_read:,} commands, and can redeem none. "
        f"The kill switch is {get_state_label(report.stage).lower()}."
    )
    return tenant.create_agent("operations").resume(mandate, last_action).wait(WAIT_TIMEOUT_S)
