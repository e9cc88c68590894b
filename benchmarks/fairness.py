"""Measures how much one tenant's backlog on the bus slows another tenant's actions.

The quiet tenant acts on an idle stack first. It then stays inactive while the other tenant's
backlog is published, so that it arrives as a newcomer, and acts again while the backlog drains.
"""

import argparse
import asyncio
import itertools
import json
import time
from collections.abc import Awaitable, Callable

from benchmarks.targets import open_producer, sign_intents
from benchmarks.workload import (
    LEAF_AGENT,
    BenchmarkTenant,
    PaymentBackend,
    build_payment_params,
    compute_percentiles,
    configure_payments,
    open_tasks,
)
from remit import AsyncAgent, Bus, Mandate
from remit_contracts import topics
from remit_contracts.types import Json
from remit_examples.example_tenant import ExampleTenant
from remit_examples.systems.base import run_in_background
from remit_stack.provision import add_bus_user
from remit_stack.stack import Stack

_FLOOD_TASK_COUNT = 100
_WARM_UP_SAMPLE_COUNT = 10
_SAMPLE_COUNT = 60
_SAMPLE_INTERVAL_S = 0.05
_INACTIVE_DURATION_S = 6
_DRAIN_TIMEOUT_S = 900

_order_numbers = itertools.count()


async def _measure_latencies(
    agent: AsyncAgent, bus: Bus, mandate: Mandate, sample_count: int
) -> dict[str, dict[str, float]]:
    """Act over HTTP and on the bus in turn, and return the percentiles of each."""
    senders: dict[str, AsyncAgent | Bus] = {"http": agent, "bus": bus}
    durations_s: dict[str, list[float]] = {name: [] for name in senders}
    for _ in range(sample_count):
        for name, sender in senders.items():
            start_time = time.perf_counter()
            outcome = await sender.act(mandate, "pay", build_payment_params(next(_order_numbers)))
            durations_s[name].append(time.perf_counter() - start_time)
            if outcome.state != "succeeded":
                raise RuntimeError(f"an action over {name} is {outcome.state}")
            await asyncio.sleep(_SAMPLE_INTERVAL_S)
    return {name: compute_percentiles(samples) for name, samples in durations_s.items()}


async def _publish_backlog(tenant: BenchmarkTenant, intent_count: int) -> None:
    mandates = await open_tasks(tenant, _FLOOD_TASK_COUNT)
    async with tenant.create_async_agent(LEAF_AGENT) as agent, open_producer(tenant) as producer:
        for intent in await sign_intents(agent, mandates, intent_count):
            await producer.send(topics.INTENTS.name, intent.body, intent.task_id)


async def _measure_effect_rate[T](
    tenant: BenchmarkTenant, operation: Callable[[], Awaitable[T]]
) -> tuple[T, int]:
    """Return the result of `operation`, and the tenant's effects per second while it ran."""
    start_time = time.monotonic()
    initial_count = tenant.backend.effect_count
    result = await operation()
    effect_count = tenant.backend.effect_count - initial_count
    return result, round(effect_count / (time.monotonic() - start_time))


async def _wait_for_effects(tenant: BenchmarkTenant, effect_count: int) -> None:
    async with asyncio.timeout(_DRAIN_TIMEOUT_S):
        while tenant.backend.effect_count < effect_count:
            await asyncio.sleep(0.1)


async def measure_fairness(
    flooding_tenant: BenchmarkTenant, quiet_tenant: BenchmarkTenant, backlog_size: int
) -> Json:
    """Return the quiet tenant's latencies without and with the backlog, and their ratios."""
    (mandate,) = await open_tasks(quiet_tenant, 1)
    kafka_admin = quiet_tenant.stack.kafka_admin
    kafka = await add_bus_user(kafka_admin, "agent", quiet_tenant.tenant, LEAF_AGENT)
    async with quiet_tenant.create_async_agent(LEAF_AGENT) as agent, Bus(agent, kafka) as bus:
        await _measure_latencies(agent, bus, mandate, _WARM_UP_SAMPLE_COUNT)
        idle = await _measure_latencies(agent, bus, mandate, _SAMPLE_COUNT)
        await asyncio.sleep(_INACTIVE_DURATION_S)
        await _publish_backlog(flooding_tenant, backlog_size)
        loaded, shared_rate = await _measure_effect_rate(
            flooding_tenant, lambda: _measure_latencies(agent, bus, mandate, _SAMPLE_COUNT)
        )
    remaining_count = backlog_size - flooding_tenant.backend.effect_count
    if remaining_count <= 0:
        raise RuntimeError(f"a backlog of {backlog_size} ended before the measurement did")
    _, lone_rate = await _measure_effect_rate(
        flooding_tenant, lambda: _wait_for_effects(flooding_tenant, backlog_size)
    )
    return {
        "p50_ratio": {
            name: round(loaded[name]["p50_ms"] / idle[name]["p50_ms"], 2) for name in idle
        },
        "idle": idle,
        "with_backlog": loaded,
        "backlog_after_measurement": remaining_count,
        "backlog_actions_per_s": {"shared": shared_rate, "alone": lone_rate},
    }


def main() -> None:
    """Run the measurement on a temporary stack, and print the results as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backlog", type=int, default=20_000)
    arguments = parser.parse_args()
    with (
        Stack.temporary() as stack,
        ExampleTenant(stack, "shop", PaymentBackend(), configure_payments) as flooding_tenant,
        ExampleTenant(stack, "shop", PaymentBackend(), configure_payments) as quiet_tenant,
    ):
        measurement = measure_fairness(flooding_tenant, quiet_tenant, arguments.backlog)
        print(json.dumps(run_in_background(measurement).result()))


if __name__ == "__main__":
    main()
