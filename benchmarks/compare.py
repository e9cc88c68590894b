"""Compares Remit with a minimal gateway and a DBOS workflow.

The targets run in alternation, on one machine and against one business system.
"""

import argparse
import asyncio
import json
import statistics
from contextlib import AsyncExitStack
from typing import NamedTuple

from benchmarks import fence
from benchmarks.resource_usage import (
    LOAD_GENERATOR,
    get_cpu_seconds,
    get_cpu_seconds_since,
    get_database_usage,
    get_memory_mb,
)
from benchmarks.targets import (
    BaselineTuning,
    Target,
    open_baseline_target,
    open_remit_targets,
    provision_baselines,
)
from benchmarks.workload import (
    TASK_COUNT,
    BenchmarkTenant,
    PaymentBackend,
    compute_percentiles,
    open_tasks,
)
from remit import Mandate, SigningKey
from remit_contracts.types import Json
from remit_examples.example_tenant import ExampleTenant
from remit_examples.systems.base import run_in_background
from remit_stack.stack import Stack

_ACTIONS_PER_ROUND = {"bus": 6000, "http": 4000, "gateway": 3000, "workflow": 400}
_ROUND_COUNT = 3
# Until the acknowledgements and the offsets of a round have been stored.
_HOUSEKEEPING_S = 1.5
_IDLE_RATE_PER_S = 8
_IDLE_DURATION_S = 3
_HALF_PEAK_DURATION_S = 10
_IDLE_CPU_DELAY_S = 2
_IDLE_CPU_SAMPLE_S = 6
_SMALL_BACKLOG_ACTIONS = 100
_FENCE_LOAD_TASK_COUNT = 50
_CANDIDATE_TUNINGS = {
    "gateway": [
        BaselineTuning(worker_count=1, chain_count=64, connection_count=16, max_concurrency=128),
        BaselineTuning(worker_count=2, chain_count=16, connection_count=8, max_concurrency=128),
        BaselineTuning(worker_count=2, chain_count=256, connection_count=8, max_concurrency=128),
        BaselineTuning(worker_count=3, chain_count=256, connection_count=8, max_concurrency=192),
    ],
    "workflow": [
        BaselineTuning(worker_count=1, chain_count=256, connection_count=4, max_concurrency=16),
        BaselineTuning(worker_count=2, chain_count=256, connection_count=4, max_concurrency=32),
        BaselineTuning(worker_count=2, chain_count=256, connection_count=8, max_concurrency=64),
    ],
}


class _Medians(NamedTuple):
    """The results of all rounds, by target name."""

    actions_per_s: dict[str, float]
    idle_p50_ms: dict[str, float]
    # These two are for the target `bus`.
    wal_kb_per_action: float
    stored_kb_per_action: float


def _print_result(label: str, value: Json) -> None:
    print(f"{label}: {json.dumps(value)}", flush=True)


async def _find_best_tuning(
    name: str, backend: PaymentBackend, key: SigningKey, shared_settings: dict[str, Json]
) -> BaselineTuning:
    """Return the candidate tuning that gives the baseline `name` its highest throughput."""
    rates: dict[BaselineTuning, float] = {}
    for tuning in _CANDIDATE_TUNINGS[name]:
        async with open_baseline_target(name, backend, key, shared_settings, tuning) as target:
            await target.measure_throughput(_ACTIONS_PER_ROUND[name] // 8)  # Warm-up.
            rates[tuning] = await target.measure_throughput(_ACTIONS_PER_ROUND[name] // 2)
    rows = [
        {
            "workers": tuning.worker_count,
            "chains": tuning.chain_count,
            "connections": tuning.connection_count,
            "at_once": tuning.max_concurrency,
            "per_s": round(rate),
        }
        for tuning, rate in rates.items()
    ]
    _print_result(f"{name} settings", rows)
    return max(rates, key=lambda tuning: rates[tuning])


async def _run_rounds(stack: Stack, targets: dict[str, Target]) -> _Medians:
    """Measure each target's throughput and idle latency, in interleaved rounds."""
    rates: dict[str, list[float]] = {name: [] for name in targets}
    # Publishing on the bus does not wait for the outcome, so that target has no latency.
    idle_latencies_s: dict[str, list[float]] = {name: [] for name in targets if name != "bus"}
    wal_bytes = 0
    stored_bytes = 0
    for name, target in targets.items():
        await target.measure_throughput(_ACTIONS_PER_ROUND[name] // 2)  # Warm-up.

    for _ in range(_ROUND_COUNT):
        for name, target in targets.items():
            usage_start = get_database_usage(stack)
            cpu_start = get_cpu_seconds(stack)
            rates[name].append(await target.measure_throughput(_ACTIONS_PER_ROUND[name]))
            if name == "bus":
                # Only the last round's CPU time is reported.
                bus_cpu_seconds = get_cpu_seconds_since(stack, cpu_start)
                await asyncio.sleep(_HOUSEKEEPING_S)
                usage = get_database_usage(stack)
                wal_bytes += usage.wal_bytes - usage_start.wal_bytes
                stored_bytes += usage.stored_bytes - usage_start.stored_bytes
            else:
                await asyncio.sleep(1)
                idle_latencies_s[name] += await target.measure_latencies(
                    _IDLE_RATE_PER_S, _IDLE_DURATION_S
                )

    rounded_rates = {name: [round(rate) for rate in samples] for name, samples in rates.items()}
    cpu_us_per_action = {
        process_name: round(cpu_s / _ACTIONS_PER_ROUND["bus"] * 1e6)
        for process_name, cpu_s in bus_cpu_seconds.items()
    }
    idle_percentiles = {
        name: compute_percentiles(samples) for name, samples in idle_latencies_s.items()
    }
    _print_result("actions a second", rounded_rates)
    _print_result("CPU microseconds for an action on the bus", cpu_us_per_action)
    _print_result("idle", idle_percentiles)
    bus_action_count = _ROUND_COUNT * _ACTIONS_PER_ROUND["bus"]
    return _Medians(
        actions_per_s={name: statistics.median(samples) for name, samples in rates.items()},
        idle_p50_ms={name: latency["p50_ms"] for name, latency in idle_percentiles.items()},
        wal_kb_per_action=round(wal_bytes / bus_action_count / 1000, 1),
        stored_kb_per_action=round(stored_bytes / bus_action_count / 1000, 1),
    )


async def _measure_idle_cores(stack: Stack) -> float:
    """Return the average number of cores that the stack uses with no load."""
    await asyncio.sleep(_IDLE_CPU_DELAY_S)
    cpu_start = get_cpu_seconds(stack)
    await asyncio.sleep(_IDLE_CPU_SAMPLE_S)
    cpu_seconds = get_cpu_seconds_since(stack, cpu_start)
    del cpu_seconds[LOAD_GENERATOR]
    return round(sum(cpu_seconds.values()) / _IDLE_CPU_SAMPLE_S, 3)


async def _report_half_peak_latency(http_target: Target, medians: _Medians) -> None:
    half_peak_per_s = medians.actions_per_s["http"] / 2
    latencies_s = await http_target.measure_latencies(half_peak_per_s, _HALF_PEAK_DURATION_S)
    latency = compute_percentiles(latencies_s)
    ratio = round(latency["p99_ms"] / medians.idle_p50_ms["http"], 1)
    _print_result("at half of peak", latency | {"p99_vs_idle_p50": ratio})


async def _measure_fence_ratio(
    tenant: BenchmarkTenant, load_mandates: list[Mandate], backlog_size: int
) -> float:
    """Return the p99 time to `fenced` with `backlog_size`, relative to a small backlog."""
    small_result = await fence.measure_fence_latency(tenant, load_mandates, _SMALL_BACKLOG_ACTIONS)
    large_result = await fence.measure_fence_latency(tenant, load_mandates, backlog_size)
    _print_result(
        "to fenced",
        {f"{_SMALL_BACKLOG_ACTIONS} queued": small_result, f"{backlog_size} queued": large_result},
    )
    return large_result["p99_ms"] / small_result["p99_ms"]


async def _run_comparison(tenant: BenchmarkTenant, backlog_size: int) -> dict[str, float]:
    key = SigningKey()
    stack = tenant.stack
    shared_settings = provision_baselines(tenant, key)
    mandates = await open_tasks(tenant, TASK_COUNT)
    best_tunings = {
        name: await _find_best_tuning(name, tenant.backend, key, shared_settings)
        for name in _CANDIDATE_TUNINGS
    }
    idle_cores_before = await _measure_idle_cores(stack)

    async with AsyncExitStack() as exit_stack:
        targets = await exit_stack.enter_async_context(open_remit_targets(tenant, mandates))
        for name, tuning in best_tunings.items():
            targets[name] = await exit_stack.enter_async_context(
                open_baseline_target(name, tenant.backend, key, shared_settings, tuning)
            )
        medians = await _run_rounds(stack, targets)
        rates = medians.actions_per_s
        await _report_half_peak_latency(targets["http"], medians)

        # With one mandate, all actions contend for one budget.
        contended_targets = await exit_stack.enter_async_context(
            open_remit_targets(tenant, mandates[:1])
        )
        contended_rate = await contended_targets["bus"].measure_throughput(
            _ACTIONS_PER_ROUND["bus"]
        )
        _print_result("one budget against many", round(contended_rate / rates["bus"], 2))

    idle_cores_after = await _measure_idle_cores(stack)
    _print_result(
        "idle cores", {"before the load": idle_cores_before, "just after it": idle_cores_after}
    )
    load_mandates = mandates[:_FENCE_LOAD_TASK_COUNT]
    fence_ratio = await _measure_fence_ratio(tenant, load_mandates, backlog_size)
    _print_result("memory in MB", get_memory_mb(stack))
    return {
        "throughput_vs_gateway": round(rates["bus"] / rates["gateway"], 2),
        "throughput_vs_dbos": round(rates["bus"] / rates["workflow"], 2),
        "idle_p50_vs_dbos": round(medians.idle_p50_ms["http"] / medians.idle_p50_ms["workflow"], 2),
        "fence_p99_backlog_ratio": round(fence_ratio, 2),
        "wal_kb_per_action": medians.wal_kb_per_action,
        "stored_kb_per_action": medians.stored_kb_per_action,
    }


def main() -> None:
    """Run the comparison on a temporary stack, and print the ratios as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backlog", type=int, default=100_000)
    arguments = parser.parse_args()
    with (
        Stack.temporary() as stack,
        ExampleTenant(stack, "shop", PaymentBackend(), fence.configure_with_backlog) as tenant,
    ):
        ratios = run_in_background(_run_comparison(tenant, arguments.backlog)).result()
    print(json.dumps(ratios))


if __name__ == "__main__":
    main()
