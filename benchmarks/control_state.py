"""Measures start-up time, memory and an action's CPU time at two sizes of the control state.

Tenants and applies go through the API. People and tombstones are signed with the services' keys
and written to their tables, as if they had been published and purged long ago.
"""

import asyncio
import json
import statistics
import time
from collections.abc import Iterable
from contextlib import AsyncExitStack, ExitStack, suppress
from typing import NamedTuple

import httpx
import psycopg

from benchmarks.resource_usage import (
    LOAD_GENERATOR,
    get_cpu_seconds,
    get_cpu_seconds_since,
    get_memory_mb,
)
from benchmarks.targets import open_remit_targets
from benchmarks.workload import BenchmarkTenant, PaymentBackend, configure_payments, open_tasks
from remit import Person, SigningKey
from remit_contracts import topics
from remit_contracts.events import encode_event, parse_event
from remit_contracts.events.control import ControlEvent, PersonChanged, Scope, TombstoneRecorded
from remit_contracts.identity import Subject
from remit_contracts.keys import get_key_file_path
from remit_contracts.seal import seal_batch
from remit_contracts.types import SERVICES, generate_id, get_current_time
from remit_examples.example_tenant import ExampleTenant
from remit_examples.systems.base import run_in_background
from remit_revocation.containment import create_report
from remit_runtime.control.record_repository import get_record_key
from remit_stack import processes
from remit_stack.stack import Stack


class Size(NamedTuple):
    """How much control state a stack has. Each tenant's first apply counts as one."""

    people: int
    tombstones: int
    tenants: int
    applies: int


_USUAL = Size(people=2_000, tombstones=1_000, tenants=20, applies=50)
_LARGE = Size(*(10 * count for count in _USUAL))
_ADMIN = Subject(issuer="local", id="admin")
_RESTART_COUNT = 3
_ROUND_COUNT = 4
_ACTIONS_PER_ROUND = 1500
_TASK_COUNT = 100
_POLL_INTERVAL_S = 0.05


def _apply_configs(tenant: BenchmarkTenant, tenant_count: int, apply_count: int) -> None:
    """Apply `apply_count` different configurations, to `tenant_count` tenants in turn."""
    for index in range(apply_count):
        name = f"tenant-{index % tenant_count}"
        roles = tenant.config["roles"]
        owner = roles["owner"] | {"description": f"Change {time.time_ns()}."}
        config = tenant.config | {"tenant": name, "roles": roles | {"owner": owner}}
        with Person.local("admin", tenant=name, home=tenant.stack.home) as admin:
            admin.apply(config)


def _store_changes(
    connection: psycopg.Connection,
    tenant: BenchmarkTenant,
    topic: topics.Topic,
    changes: Iterable[ControlEvent],
) -> None:
    (service,) = topic.writers
    key = SigningKey.ensure(get_key_file_path(tenant.stack.home.path, service))
    query = f"SELECT topic_id FROM remit_{service}.positions WHERE topic = %s"
    ((topic_id,),) = connection.execute(query, [topic.name]).fetchall()
    columns = "version, key, event_id, arrived_at, value, seal, disclosures, topic_id"
    statement = f"COPY remit_{service}.control_records ({columns}) FROM STDIN"
    with connection.cursor().copy(statement) as copy:
        for change in changes:
            value = encode_event(
                change,
                id=generate_id(),
                service=service,
                time=get_current_time(),
                tenant=tenant.tenant,
                key=tenant.tenant,
                trace=generate_id(),
            )
            # A signature for each change is the most that a process can have to check.
            (seal,) = seal_batch([value], key)
            event = parse_event(value)
            identity = (change.version, get_record_key(event), event.id, event.time)
            copy.write_row((*identity, value.decode(), seal, "", topic_id))


def _seed_people_and_tombstones(tenant: BenchmarkTenant, size: Size) -> None:
    with psycopg.connect(tenant.stack.database_admin) as connection:
        query = "SELECT version FROM remit_authority.last_version"
        ((last_version,),) = connection.execute(query).fetchall()
        people = (
            PersonChanged(
                version=last_version + number,
                by=_ADMIN,
                person=Subject(issuer="local", id=f"person-{number}"),
                active=True,
                groups=["customers", f"team-{number % 100}"],
            )
            for number in range(1, size.people + 1)
        )
        tombstones = [
            TombstoneRecorded(
                version=version,
                by=_ADMIN,
                tombstone=generate_id(),
                scope=Scope(kind="task", id=generate_id()),
            )
            for version in range(1, size.tombstones + 1)
        ]
        _store_changes(connection, tenant, topics.DIRECTORY, people)
        _store_changes(connection, tenant, topics.REVOCATIONS, tombstones)

        columns = "id, tenant, version, last_version, stage, report, giver"
        statement = f"COPY remit_revocation.revocations ({columns}) FROM STDIN"
        with connection.cursor().copy(statement) as copy:
            for tombstone in tombstones:
                report = create_report(tombstone, get_current_time())
                report_json = report.model_copy(update={"stage": "contained"}).model_dump_json()
                identity = (tombstone.tombstone, tenant.tenant, *[tombstone.version] * 2)
                copy.write_row((*identity, "contained", report_json, _ADMIN.key))
        for service in topics.PURGING_SERVICES:
            statement = f"UPDATE remit_{service}.fence SET revocations = %s"
            connection.execute(statement, [size.tombstones])


def _restart_services(stack: Stack, service_names: Iterable[str]) -> float:
    """Stop services, and return the seconds from their exit until all are ready again."""
    old_processes = {name: stack.get_processes()[name] for name in service_names}
    processes.stop_processes(old_processes.values())
    start_time = time.perf_counter()
    with httpx.Client(timeout=60) as client:
        for name in old_processes:
            while not _is_ready(client, stack.addresses["services"][name]):
                time.sleep(_POLL_INTERVAL_S)
    return time.perf_counter() - start_time


def _is_ready(client: httpx.Client, url: str) -> bool:
    with suppress(httpx.TransportError):
        return client.get(f"{url}/readyz").is_success
    return False


def _measure_start_up_s(stack: Stack) -> float:
    durations_s = [_restart_services(stack, ["executor"]) for _ in range(_RESTART_COUNT)]
    return round(statistics.median(durations_s), 2)


async def _measure_cpu_us(tenants: dict[str, BenchmarkTenant]) -> dict[str, float]:
    """Return an action's CPU time in each stack. Both run at once, at the same machine speed."""
    async with AsyncExitStack() as exit_stack:
        targets = []
        for tenant in tenants.values():
            mandates = await open_tasks(tenant, _TASK_COUNT)
            opened = await exit_stack.enter_async_context(open_remit_targets(tenant, mandates))
            targets.append(opened["bus"])

        async def run_round() -> None:
            await asyncio.gather(
                *(target.measure_throughput(_ACTIONS_PER_ROUND) for target in targets)
            )

        await run_round()  # Warm-up.
        starts = {name: get_cpu_seconds(tenant.stack) for name, tenant in tenants.items()}
        for _ in range(_ROUND_COUNT):
            await run_round()
        cpu_us = {}
        for name, tenant in tenants.items():
            cpu_seconds = get_cpu_seconds_since(tenant.stack, starts[name])
            del cpu_seconds[LOAD_GENERATOR]
            cpu_us[name] = sum(cpu_seconds.values()) / (_ROUND_COUNT * _ACTIONS_PER_ROUND) * 1e6
    return cpu_us


def _get_largest_service_mb(stack: Stack) -> int:
    return max(size for name, size in get_memory_mb(stack).items() if name in SERVICES)


def _measure_key_bytes(stack: Stack) -> int:
    """Return what an action's idempotency key and its claim take for good, with their indexes."""
    query = """SELECT (pg_total_relation_size('remit_intent.actions')
                   + pg_total_relation_size('remit_intent.latest_steps')
                   + pg_total_relation_size('remit_executor.claims')) / count(*)
               FROM remit_intent.actions"""
    with psycopg.connect(stack.database_admin) as connection:
        ((size_bytes,),) = connection.execute(query).fetchall()
    return int(size_bytes)


def _print_comparison(label: str, results: dict[str, float]) -> None:
    first, second = results.values()
    rounded = {name: round(value, 2) for name, value in results.items()}
    print(f"{label}: {json.dumps(rounded)}, ratio {second / first:.2f}", flush=True)


def main() -> None:
    """Run the benchmark, and print each measure at both sizes with their ratio."""
    with ExitStack() as exit_stack:
        tenants = {}
        for name, size in (("usual", _USUAL), ("large", _LARGE)):
            stack = exit_stack.enter_context(Stack.temporary())
            tenant = ExampleTenant(stack, "shop", PaymentBackend(), configure_payments)
            tenants[name] = exit_stack.enter_context(tenant)
            _apply_configs(tenant, size.tenants, size.applies)
            _seed_people_and_tombstones(tenant, size)
            _restart_services(stack, SERVICES)

        stacks = {name: tenant.stack for name, tenant in tenants.items()}
        _print_comparison(
            "executor's start-up, s",
            {name: _measure_start_up_s(stack) for name, stack in stacks.items()},
        )
        _print_comparison(
            "CPU for an action, microseconds", run_in_background(_measure_cpu_us(tenants)).result()
        )
        _print_comparison(
            "largest service after the load, MB",
            {name: _get_largest_service_mb(stack) for name, stack in stacks.items()},
        )
        print(f"key and claim of an action, bytes: {_measure_key_bytes(stacks['usual'])}")

        start_up_s = {f"{_USUAL.applies} applies": _measure_start_up_s(stacks["usual"])}
        _apply_configs(tenants["usual"], _USUAL.tenants, _LARGE.applies - _USUAL.applies)
        start_up_s[f"{_LARGE.applies} applies"] = _measure_start_up_s(stacks["usual"])
        _print_comparison("executor's start-up at the usual size, s", start_up_s)


if __name__ == "__main__":
    main()
