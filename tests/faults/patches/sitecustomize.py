"""Disables one protection in a stack's services, to show that the checker detects it.

Python runs this at start-up when its directory is on PYTHONPATH. `WITHOUT` names the protection.
"""

import asyncio
import os
import sys
import time
import traceback


def replace_attribute(owner, name, replacement):
    """Replace an attribute and return the original. A target that no longer exists is an error."""
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    return original


def disable_barrier():
    from remit_runtime.control.follower import ControlStateFollower
    from remit_runtime.messaging import clients

    async def skip_barrier(self):
        return self.state.versions

    async def fetch_with_lag(consumer):
        """Act as a follower that is briefly behind, as any can be."""
        records = await fetch_records(consumer)
        has_revocations = any(partition.topic == "remit.revocations" for partition in records)
        if os.environ["REMIT_INSTANCE"] == "intent" and has_revocations:
            await asyncio.sleep(0.5)
        return records

    replace_attribute(ControlStateFollower, "wait_for_barrier", skip_barrier)
    replace_attribute(ControlStateFollower, "check_barrier", lambda *_: None)
    fetch_records = replace_attribute(clients, "fetch_records", fetch_with_lag)


def disable_fence():
    from remit_runtime.db import unit_of_work

    async def begin_slowly(self, control_versions, *arguments):
        """Act as a claim that is slow to commit, as any can be."""
        await begin(self, control_versions, *arguments)
        if control_versions and os.environ["REMIT_INSTANCE"] == "executor":
            await asyncio.sleep(0.4)

    replace_attribute(unit_of_work, "ENTER_FENCE_SQL", "SELECT 0, 0, clock_timestamp()")
    begin = replace_attribute(unit_of_work.UnitOfWork, "begin", begin_slowly)


def disable_deadline():
    from remit_runtime.connectors.http_client import RestrictedHttpClient

    def send_without_deadline(self, request, deadline):
        return send(self, request, time.monotonic() + 3600)

    send = replace_attribute(RestrictedHttpClient, "send", send_without_deadline)


def disable_deduplication():
    from remit_contracts.types import generate_id
    from remit_intent import validation
    from remit_rules import budgets
    from remit_runtime.messaging.inbox import InboxLookup

    async def treat_all_as_new(self, unit_of_work, query_row):
        return self._events

    replace_attribute(InboxLookup, "claim_new_events", treat_all_as_new)
    replace_attribute(validation, "derive_action_id", lambda *_: generate_id())
    replace_attribute(budgets, "derive_id", lambda *_: generate_id())


PATCHES = {
    "barrier": disable_barrier,
    "fence": disable_fence,
    "deadline": disable_deadline,
    "deduplication": disable_deduplication,
}

# The stack starts its services with `multiprocessing`, by one of these two methods.
if any(
    f"multiprocessing.{method}" in " ".join(sys.orig_argv) for method in ("forkserver", "spawn")
):
    try:
        PATCHES[os.environ["WITHOUT"]]()
    except Exception:
        # Python would only print the error, and start the service with its protection intact.
        traceback.print_exc()
        os._exit(1)
