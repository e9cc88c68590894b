"""A soak test at full load: memory over time, then bundles, lists and throughput on large tables.

If the soak stores fewer than a million actions, its rows are copied under new ids up to that
count, for the last measurement only. The machine's speed can drift, so each throughput is reported
relative to that of the gateway baseline, measured at the same time.
"""

import argparse
import asyncio
import json
import random
import time
from functools import partial
from typing import NamedTuple

import psycopg

from benchmarks.resource_usage import QUEUE_TABLES, get_memory_mb
from benchmarks.targets import (
    BaselineTuning,
    Target,
    open_baseline_target,
    open_remit_targets,
    provision_baselines,
)
from benchmarks.workload import (
    LEAF_AGENT,
    TASK_COUNT,
    BenchmarkTenant,
    PaymentBackend,
    configure_payments,
    map_concurrently,
    measure_median_ms,
    open_tasks,
    sign_in_to_console,
)
from remit import Mandate, SigningKey
from remit_contracts.types import SERVICES, Json
from remit_examples.example_tenant import ExampleTenant
from remit_examples.systems.base import run_in_background
from remit_stack.stack import Stack

_FINAL_ACTION_COUNT = 1_000_000
_INITIAL_ACTION_COUNT = 1750
_GATEWAY_WARM_UP_ACTIONS = 500
_ACTIONS_PER_ROUND = 6000
_ROUND_COUNT = 2
_MEMORY_SAMPLE_COUNT = 4
_BUNDLE_SAMPLE_COUNT = 200
_PAGE_SAMPLE_COUNT = 5
_APPROVAL_SETUP_CONCURRENCY = 100
_GATEWAY_TUNING = BaselineTuning(
    worker_count=2, chain_count=256, connection_count=8, max_concurrency=128
)
_CONSOLE_PATHS = (
    "approvals",
    "tasks",
    "actions",
    "actions?object=p-77",
    "actions?state=refused",
    "monitoring",
    "agents?agent=payments",
)
_SAMPLE_ACTION_IDS_SQL = "SELECT id FROM remit_evidence.actions ORDER BY id LIMIT 2500"
_SCHEMA_BYTES_SQL = """
    SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
    WHERE relkind = 'r' AND relnamespace = %s::regnamespace
      AND relname <> ALL(%s)
"""


class _TableCopy(NamedTuple):
    """The parts of an `INSERT ... SELECT` that copies a table's rows under new ids."""

    table: str
    select_list: str
    column_list: str = ""


# The parameter `copy` differs in each pass, so that each pass derives different ids.
_NEW_ID_SQL = "md5(id::text || %(copy)s)"
_EVIDENCE_COLUMNS = (
    "tenant, at, changed_at, step, steps, state, task, subject, agent, reading, object, positions"
)
_TABLE_COPIES = [
    _TableCopy(
        "remit_intent.actions",
        f"{_NEW_ID_SQL}::uuid, tenant, {_NEW_ID_SQL}::uuid",
        "(id, tenant, submission)",
    ),
    _TableCopy("remit_intent.latest_steps", f"{_NEW_ID_SQL}::uuid, changed_at, step, false, state"),
    _TableCopy(
        "remit_executor.claims",
        f"{_NEW_ID_SQL}, task, scope_set, reading, state, started_at, ended_at",
        "(id, task, scope_set, reading, state, started_at, ended_at)",
    ),
    _TableCopy(
        "remit_evidence.actions",
        f"{_NEW_ID_SQL}, {_EVIDENCE_COLUMNS}",
        f"(id, {_EVIDENCE_COLUMNS})",
    ),
    _TableCopy(
        "remit_evidence.objects",
        "tenant, left(md5(object_id || %(copy)s), 12), position, action_id",
    ),
    _TableCopy("remit_evidence.blocks", "tenant || %(copy)s, position, events, disclosures"),
    *(
        _TableCopy(f"remit_{service}.inbox_batches", f"{_NEW_ID_SQL}::uuid, event_id, handled")
        for service in ("intent", "policy", "executor", "evidence")
    ),
]


def _configure_tenant(config: Json) -> None:
    """Configure the payment workload, with an approval for each order that matches `o-held*`."""
    configure_payments(config)
    config["roles"]["owner"]["approves"] = {"pay": {}}
    config["approvals"] = {"held": {"needs": {"owner": 1}}}
    config["policies"]["held.cedar"] = (
        '@approval("held") forbid (principal, action, resource) '
        'when { context.params.order like "o-held*" };'
    )


def _count_actions(connection: psycopg.Connection) -> int:
    [(row_count,)] = connection.execute("SELECT count(*) FROM remit_evidence.actions").fetchall()
    return int(row_count)


def _get_schema_bytes(connection: psycopg.Connection, service: str) -> int:
    [(size_bytes,)] = connection.execute(
        _SCHEMA_BYTES_SQL, [f"remit_{service}", QUEUE_TABLES]
    ).fetchall()
    return int(size_bytes)


def _measure_evidence(tenant: BenchmarkTenant) -> dict[str, Json]:
    """Return the log's size, the time to fetch a bundle, and the storage for each action."""
    with psycopg.connect(tenant.stack.database_admin) as connection:
        action_ids = [action_id for (action_id,) in connection.execute(_SAMPLE_ACTION_IDS_SQL)]
        action_count = _count_actions(connection)
        bytes_per_action = {
            service: _get_schema_bytes(connection, service) // action_count for service in SERVICES
        }
    _origin, tree_size, *_ = tenant.admin.get_log_head().checkpoint.split("\n")
    bundle_ms = measure_median_ms(
        lambda: tenant.admin.get_bundle(random.choice(action_ids)), _BUNDLE_SAMPLE_COUNT
    )
    return {
        "events": int(tree_size),
        "actions": action_count,
        "bundle_ms": bundle_ms,
        "bytes_per_action": bytes_per_action,
    }


def _measure_console_pages(tenant: BenchmarkTenant) -> dict[str, float]:
    with sign_in_to_console(tenant) as load_page:
        return {
            path: measure_median_ms(partial(load_page, path), _PAGE_SAMPLE_COUNT)
            for path in _CONSOLE_PATHS
        }


def _fill_tables(tenant: BenchmarkTenant) -> None:
    """Copy rows, at most doubling them in each pass, up to about `_FINAL_ACTION_COUNT` actions."""
    with psycopg.connect(tenant.stack.database_admin, autocommit=True) as connection:
        action_count = _count_actions(connection)
        while action_count < _FINAL_ACTION_COUNT:
            fraction = min((_FINAL_ACTION_COUNT - action_count) / action_count, 1)
            for table, select_list, column_list in _TABLE_COPIES:
                connection.execute(
                    f"INSERT INTO {table} {column_list} SELECT {select_list} FROM {table} "
                    f"WHERE random() < {fraction} ON CONFLICT DO NOTHING",
                    {"copy": str(action_count)},
                )
            action_count = round(action_count * (1 + fraction))
        connection.execute("VACUUM ANALYZE")
        connection.execute("CHECKPOINT")


async def _compare_throughput(bus: Target, gateway: Target) -> dict[str, float]:
    """Return Remit's mean throughput, and its ratio to the gateway's, over alternating rounds."""
    bus_rates = []
    gateway_rates = []
    for _ in range(_ROUND_COUNT):
        bus_rates.append(await bus.measure_throughput(_ACTIONS_PER_ROUND))
        gateway_rates.append(await gateway.measure_throughput(_ACTIONS_PER_ROUND // 2))
    bus_rate = sum(bus_rates) / _ROUND_COUNT
    gateway_rate = sum(gateway_rates) / _ROUND_COUNT
    return {"per_s": round(bus_rate), "vs_gateway": round(bus_rate / gateway_rate, 3)}


def _print_result(label: str, value: Json) -> None:
    print(label, json.dumps(value), flush=True)


async def _run_soak(stack: Stack, bus: Target, duration_minutes: float) -> None:
    """Keep `bus` at full load, and print the memory use at equal intervals."""
    start_time = time.monotonic()
    for sample_number in range(1, _MEMORY_SAMPLE_COUNT + 1):
        elapsed_minutes = sample_number * duration_minutes / _MEMORY_SAMPLE_COUNT
        while time.monotonic() < start_time + elapsed_minutes * 60:
            await bus.measure_throughput(2 * _ACTIONS_PER_ROUND)
        _print_result(f"memory_mb_after_{elapsed_minutes:g}_min", get_memory_mb(stack))


async def _create_pending_approvals(tenant: BenchmarkTenant, mandates: list[Mandate]) -> None:
    """Submit one action that needs an approval under each of `mandates`."""
    async with tenant.create_async_agent(LEAF_AGENT) as agent:

        async def submit_action(index: int) -> None:
            await agent.act(mandates[index], "pay", {"order": f"o-held-{index}", "amount": "1"})

        await map_concurrently(submit_action, range(len(mandates)), _APPROVAL_SETUP_CONCURRENCY)


async def _measure_growth(tenant: BenchmarkTenant, duration_minutes: float) -> dict[str, float]:
    key = SigningKey()
    mandates = await open_tasks(tenant, TASK_COUNT)
    async with (
        open_remit_targets(tenant, mandates) as remit_targets,
        open_baseline_target(
            "gateway", tenant.backend, key, provision_baselines(tenant, key), _GATEWAY_TUNING
        ) as gateway,
    ):
        bus = remit_targets["bus"]
        await bus.measure_throughput(_INITIAL_ACTION_COUNT)
        initial_evidence = await asyncio.to_thread(_measure_evidence, tenant)
        _print_result("small", initial_evidence)
        await gateway.measure_throughput(_GATEWAY_WARM_UP_ACTIONS)
        initial_throughput = await _compare_throughput(bus, gateway)
        _print_result("plain", initial_throughput)

        await _run_soak(tenant.stack, bus, duration_minutes)
        final_evidence = await asyncio.to_thread(_measure_evidence, tenant)
        _print_result("large", final_evidence)
        await _create_pending_approvals(tenant, mandates)
        _print_result("console_ms", await asyncio.to_thread(_measure_console_pages, tenant))

        await asyncio.to_thread(_fill_tables, tenant)
        final_throughput = await _compare_throughput(bus, gateway)
        _print_result("million", final_throughput)

    bundle_ratio = final_evidence["bundle_ms"] / initial_evidence["bundle_ms"]
    throughput_ratio = final_throughput["vs_gateway"] / initial_throughput["vs_gateway"]
    return {"bundle_ratio": round(bundle_ratio, 2), "throughput_ratio": round(throughput_ratio, 2)}


def main() -> None:
    """Run the soak test on a temporary stack, and print the ratios as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    arguments = parser.parse_args()
    with (
        Stack.temporary(console=True) as stack,
        ExampleTenant(stack, "shop", PaymentBackend(), _configure_tenant) as tenant,
    ):
        ratios = run_in_background(_measure_growth(tenant, arguments.minutes)).result()
    print(json.dumps(ratios))


if __name__ == "__main__":
    main()
