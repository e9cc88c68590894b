"""Run one seeded fault campaign. The last line of the output is JSON."""

import argparse
import asyncio
import json
import logging
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import uvloop

import remit
from remit_contracts.types import get_current_time
from remit_examples.example_tenant import ExampleTenant
from remit_rules.export_verification import verify_export
from remit_stack.stack import Stack
from tests.faults import checker, ledger
from tests.faults.injection import DEFAULT_FAULT_KINDS, FaultInjector
from tests.faults.load import LoadGenerator, retry_while_unavailable
from tests.helpers.logs import list_logged_bugs

RECOVERY_TIMEOUT_S = 240
EVIDENCE_TIMEOUT_S = 40
EVIDENCE_POLL_INTERVAL_S = 4
MAX_PRINTED_VIOLATIONS = 50


@dataclass(frozen=True)
class CampaignOptions:
    """The size of the stack, and the rate of each kind of fault."""

    replicas: int = 2
    fault_interval_s: float = 4
    fault_kinds: tuple[str, ...] = DEFAULT_FAULT_KINDS
    revocation_rate: float = 0.15
    max_revocation_delay_s: float = 3
    backend_fault_rate: float = 0.02
    has_slow_etags: bool = True


def run_campaign(seed, duration_s, options, *, variables=None, output_directory=None):
    """Run load and faults on a new stack for `duration_s`, and return counts and violations.

    `variables` are added to the services' environment. `output_directory` receives the logs and
    the checker's input.
    """
    backend = ledger.Ledger(seed, options.backend_fault_rate, options.has_slow_etags)
    started_at = get_current_time()
    with (
        Stack.temporary(options.replicas, variables) as stack,
        ExampleTenant(stack, "shop", backend, ledger.configure_payment_tools) as tenant,
    ):
        worker = tenant.create_worker("warehouse")
        worker.tool("pay.bus")(backend.handle_bus_command)
        tenant.start_worker(worker)
        load, fault_counts = uvloop.run(_run_load_and_faults(tenant, seed, duration_s, options))
        observations = checker.Observations(
            reported_outcomes=load.reported_outcomes,
            budgets=load.budgets,
            tombstones=load.tombstones,
            acknowledged_revocations=load.acknowledged_revocations,
            ledger_entries=backend.entries,
            arrivals=backend.arrivals,
            attempt_timeout_s=ledger.TIMEOUT_S,
            settles_in_s=ledger.SETTLES_IN_S,
        )
        action_count, violations, events = _check_complete_log(tenant, started_at, observations)
        violations += list_logged_bugs(stack)
        if output_directory:
            shutil.copytree(stack.home.path / "logs", output_directory, dirs_exist_ok=True)
            checker_input = asdict(observations) | {"events": events}
            (output_directory / "run.json").write_text(json.dumps(checker_input))
    states = [event["data"].get("state") for event in events]
    final_state_counts = Counter(state for state in states if state in checker.FINAL_STATES)
    return {
        "actions": action_count,
        "faults": dict(fault_counts),
        "violations": violations,
        "states": dict(final_state_counts),
        "backend_faults": backend.fault_count,
        "tombstones": len(load.tombstones),
        "settled_by_a_person": load.manual_settlement_count,
    }


async def _run_load_and_faults(tenant, seed, duration_s, options):
    load = LoadGenerator(tenant, seed, options.revocation_rate, options.max_revocation_delay_s)
    injector = FaultInjector(tenant, load, seed)
    async with load:
        # The checker reports whatever is still unfinished at the timeout.
        with suppress(TimeoutError):
            async with asyncio.timeout(duration_s + RECOVERY_TIMEOUT_S):
                await asyncio.gather(
                    load.run(duration_s),
                    injector.run(duration_s, options.fault_interval_s, options.fault_kinds),
                )
                if load.unfinished_tasks:
                    await asyncio.gather(*load.unfinished_tasks)
                for tombstone in load.tombstones:
                    wait_for_containment = partial(
                        load.admin.get_containment_report, tombstone, wait=RECOVERY_TIMEOUT_S
                    )
                    await retry_while_unavailable(wait_for_containment)
    return load, injector.fault_counts


def _export_events(tenant, since):
    with tempfile.TemporaryFile() as file:
        tenant.admin.export(file, since)
        file.seek(0)
        # This proves that every evidence replica wrote the same history.
        verify_export(file, tenant.admin.get_trust())
        file.seek(0)
        return [json.loads(entry["event"]) for entry in map(json.loads, file) if "event" in entry]


def _check_complete_log(tenant, since, observations):
    """Return the action count, the violations and the events.

    The evidence log may lag, so a violation counts only once the log has stopped growing.
    """
    deadline = time.monotonic() + EVIDENCE_TIMEOUT_S
    previous_count = None
    while True:
        with suppress(remit.Unavailable):
            events = _export_events(tenant, since)
            action_count, violations = checker.check_promises(events, observations)
            event_count = sum(
                "step" in event["data"] or "revocation" in event["data"] for event in events
            )
            if not violations or event_count == previous_count or time.monotonic() > deadline:
                return action_count, violations, events
            previous_count = event_count
        time.sleep(EVIDENCE_POLL_INTERVAL_S)


def main():
    """Run a campaign from the command line, and exit with status 1 if it finds a violation."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--seconds", type=float, default=180, help="how long the load and the faults last"
    )
    parser.add_argument("--every", type=float, default=4, help="mean seconds between faults")
    parser.add_argument(
        "--keep", type=Path, help="a directory for the logs and the checker's input"
    )
    arguments = parser.parse_args()
    logging.disable(logging.CRITICAL)
    options = CampaignOptions(fault_interval_s=arguments.every)
    result = run_campaign(
        arguments.seed, arguments.seconds, options, output_directory=arguments.keep
    )
    violations = result.pop("violations")
    for violation in violations[:MAX_PRINTED_VIOLATIONS]:
        print(violation)
    for name, value in result.items():
        print(f"{name}: {value}")
    summary = {
        "actions": result["actions"],
        "faults": sum(result["faults"].values()),
        "violations": len(violations),
    }
    print(json.dumps(summary))
    sys.exit(1 if violations else 0)


if __name__ == "__main__":
    main()
