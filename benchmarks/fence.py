"""Measures the time from a revocation to `fenced`, under load and with a backlog of actions.

The backlog belongs to one task, which has one descendant mandate for every ten actions. Its
commands wait in the executor's queue, behind a system that does not respond. Each sample revokes
one of the descendant mandates, and the last sample revokes the task itself.
"""

import asyncio
import itertools
import time

from aiokafka import AIOKafkaProducer

from benchmarks.resource_usage import get_memory_mb
from benchmarks.targets import open_producer, sign_intents
from benchmarks.workload import (
    LEAF_AGENT,
    ROOT_AGENT,
    SETUP_CONCURRENCY,
    BenchmarkTenant,
    build_payment_params,
    compute_percentiles,
    configure_payments,
    convert_to_ms,
    create_async_customer,
    map_concurrently,
)
from remit import AsyncAgent, AsyncPerson, Mandate
from remit_contracts import topics
from remit_contracts.scope_kinds import ScopeKind
from remit_contracts.types import Json

_LOAD_RATE_PER_S = 50
_LOAD_WARM_UP_S = 3
_MANDATE_SAMPLE_COUNT = 200
_SAMPLE_INTERVAL_S = 0.1
_ACTIONS_PER_MANDATE = 10
_MANDATES_PER_BATCH = 100


def configure_with_backlog(config: Json) -> None:
    """Configure the payment workload, plus the task `backlog` and its stalling tool `stall`."""
    configure_payments(config)
    config["systems"]["stalled"] = config["systems"]["shop"] | {"timeout": "1h", "concurrency": 1}
    config["tools"]["stall"] = config["tools"]["pay"] | {
        "system": "stalled",
        "call": {"path": "/stalled"},
    }
    config["tasks"]["backlog"] = config["tasks"]["pay"] | {"tools": {"stall": {}}}
    for role in ("customer", "support"):
        config["roles"][role] = {"tools": config["roles"][role]["tools"] | {"stall": {}}}


async def _send_steady_load(agent: AsyncAgent, mandates: list[Mandate]) -> None:
    """Submit payments at `_LOAD_RATE_PER_S` until cancelled."""
    start_time = time.monotonic()
    first_order_number = time.time_ns()
    async with asyncio.TaskGroup() as task_group:
        for index, mandate in enumerate(itertools.cycle(mandates)):
            await asyncio.sleep(start_time + index / _LOAD_RATE_PER_S - time.monotonic())
            params = build_payment_params(first_order_number + index)
            task_group.create_task(agent.act(mandate, "pay", params))


async def _publish_backlog(
    agent: AsyncAgent, producer: AIOKafkaProducer, mandates: list[Mandate]
) -> None:
    for start in range(0, len(mandates), _MANDATES_PER_BATCH):
        batch = mandates[start : start + _MANDATES_PER_BATCH]
        for intent in await sign_intents(agent, batch, _ACTIONS_PER_MANDATE * len(batch), "stall"):
            await producer.send(topics.INTENTS.name, intent.body, intent.task_id)


async def _wait_until_queued(admin: AsyncPerson, task_id: str, action_count: int) -> None:
    while True:
        counts = await admin.preview_revocation("task", task_id)
        if counts.get("queued", 0) >= action_count:
            return
        await asyncio.sleep(3)


async def _wait_until_indexed(admin: AsyncPerson, task_id: str) -> None:
    """Wait until the evidence service lists actions of the task, and none is only `accepted`."""
    while True:
        accepted_page = await admin.search_actions(task=task_id, state="accepted", limit=1)
        if not accepted_page.actions:
            unfiltered_page = await admin.search_actions(task=task_id, limit=1)
            if unfiltered_page.actions:
                return
        await asyncio.sleep(1)


async def _time_revocation(admin: AsyncPerson, kind: ScopeKind, scope_id: str) -> float:
    """Revoke a scope, and return the seconds that it took to reach `fenced`."""
    start_time = time.perf_counter()
    revocation = await admin.revoke(kind, scope_id)
    duration_s = time.perf_counter() - start_time
    if revocation.stage == "recorded":
        raise RuntimeError(f"tombstone {revocation.tombstone} was not fenced")
    await asyncio.sleep(_SAMPLE_INTERVAL_S)
    return duration_s


async def measure_fence_latency(
    tenant: BenchmarkTenant, load_mandates: list[Mandate], backlog_size: int
) -> dict[str, float]:
    """Measure revocations with `backlog_size` queued actions and a load on `load_mandates`."""
    async with (
        AsyncPerson.local("admin", tenant=tenant.tenant, home=tenant.stack.home) as admin,
        create_async_customer(tenant) as customer,
        tenant.create_async_agent(ROOT_AGENT) as root_agent,
        tenant.create_async_agent(LEAF_AGENT) as leaf_agent,
        open_producer(tenant) as producer,
    ):
        root = await customer.open_task("backlog", agent=ROOT_AGENT)
        children = await map_concurrently(
            lambda _: root_agent.delegate(root, LEAF_AGENT),
            range(backlog_size // _ACTIONS_PER_MANDATE),
            SETUP_CONCURRENCY,
        )
        await _publish_backlog(leaf_agent, producer, children)
        await _wait_until_queued(admin, root.task, backlog_size)
        await _wait_until_indexed(admin, root.task)

        load_task = asyncio.create_task(_send_steady_load(leaf_agent, load_mandates))
        await asyncio.sleep(_LOAD_WARM_UP_S)
        mandate_durations_s = []
        for index in range(_MANDATE_SAMPLE_COUNT):
            child = children[index % len(children)]
            mandate_durations_s.append(await _time_revocation(admin, "mandate", child.id))
        task_duration_s = await _time_revocation(admin, "task", root.task)
        load_task.cancel()

    memory_mb = get_memory_mb(tenant.stack)
    return compute_percentiles([*mandate_durations_s, task_duration_s]) | {
        "whole_task_ms": convert_to_ms(task_duration_s),
        "largest_service_mb": max(size for name, size in memory_mb.items() if name != "kafka"),
    }
