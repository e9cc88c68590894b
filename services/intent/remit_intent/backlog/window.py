"""Limits how many of a tenant's actions queue between the intake and the executor. It does no I/O.

An action holds slots from its admission until it is seen to progress, which shows that it has left
the shared topics. Whatever holds slots can be ahead of another tenant's next action.
"""

import asyncio
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from remit_contracts import limits

# A tenant without a backlog can hold this many slots. Its further intents are parked.
UNPARKED_SLOTS = 200
# The slots that all backlogs share while another tenant is active, and while none is.
MIN_WINDOW_SLOTS = 32
MAX_WINDOW_SLOTS = 2 * limits.BATCH_RECORDS
# A tenant counts as active for this long after an intent that was not parked.
ACTIVITY_TIMEOUT_S = 5
# An action that is scheduled, or whose system is slow or down, waits in the executor's table, where
# it delays no other tenant. Its slots are released when none of the tenant's actions has progressed
# for the first timeout, and at the latest after the second.
STALL_TIMEOUT_S = 1
SLOT_TIMEOUT_S = 5
_SLOT_BYTES = limits.BATCH_BYTES // limits.BATCH_RECORDS


def count_slots(size_bytes: int) -> int:
    """Return the slots that an intent of `size_bytes` holds. A large one takes longer."""
    return math.ceil(size_bytes / _SLOT_BYTES)


class _PendingAction(NamedTuple):
    tenant: str
    slot_count: int
    admitted_at: float


@dataclass
class _TenantLoad:
    progressed_at: float
    slot_count: int = 0
    action_ids: set[str] = field(default_factory=set)


class AdmissionWindow:
    """The slots that each tenant holds through this replica. `size` is what backlogs may hold.

    `backlogged_tenants` includes every tenant that has a parked intent from this replica's
    partitions. `drain_requested` is set when one of those may be able to admit more.
    """

    def __init__(self, get_monotonic_time: Callable[[], float] = time.monotonic) -> None:
        self.size = MIN_WINDOW_SLOTS
        self.backlogged_tenants: set[str] = set()
        self.drain_requested = asyncio.Event()
        self._get_monotonic_time = get_monotonic_time
        # In the order of admission.
        self._actions: dict[str, _PendingAction] = {}
        self._loads: dict[str, _TenantLoad] = {}
        self._last_active_times: dict[str, float] = {}

    def record_activity(self, tenant: str) -> None:
        """Record that `tenant` sent an intent that was not parked."""
        self._last_active_times[tenant] = self._get_monotonic_time()

    def is_contended(self) -> bool:
        """Return whether an active tenant could be delayed by another tenant's backlog."""
        cutoff = self._get_monotonic_time() - ACTIVITY_TIMEOUT_S
        return any(
            active_at > cutoff and self.backlogged_tenants - {tenant}
            for tenant, active_at in self._last_active_times.items()
        )

    def has_uncontended_backlog(self) -> bool:
        """Return whether a backlog holds many slots, and no other tenant is active."""
        return (
            self.size == MAX_WINDOW_SLOTS
            and any(
                self.count_held_slots(tenant) > UNPARKED_SLOTS for tenant in self.backlogged_tenants
            )
            and not self.is_contended()
        )

    def resize(self, *, is_contended_elsewhere: bool) -> None:
        """Set `size` to its minimum if a backlog could delay a tenant, and else to its maximum."""
        is_contended = is_contended_elsewhere or self.is_contended()
        self.size = MIN_WINDOW_SLOTS if is_contended else MAX_WINDOW_SLOTS

    def add_action(self, tenant: str, action_id: str, slot_count: int) -> None:
        """Let an action that was just admitted hold `slot_count` slots, unless it holds some."""
        if action_id in self._actions:
            return
        current_time = self._get_monotonic_time()
        self._actions[action_id] = _PendingAction(tenant, slot_count, current_time)
        if tenant not in self._loads:
            self._loads[tenant] = _TenantLoad(progressed_at=current_time)
        load = self._loads[tenant]
        load.action_ids.add(action_id)
        load.slot_count += slot_count

    def count_held_slots(self, tenant: str) -> int:
        """Return the number of slots that the actions of `tenant` hold."""
        load = self._loads.get(tenant)
        return load.slot_count if load else 0

    def compute_quota(self, tenant: str) -> int:
        """Return the slots that the backlog of `tenant` may fill now.

        It is 0 until half of the tenant's share is free, so that batches do not become tiny.
        """
        share = max(1, self.size // max(1, len(self.backlogged_tenants)))
        free_count = share - self.count_held_slots(tenant)
        return min(free_count, limits.BATCH_RECORDS) if 2 * free_count >= share else 0

    def list_polled_actions(self) -> list[str]:
        """Return the pending action ids of the tenants that have a backlog or are close to one."""
        return [
            action_id
            for tenant, load in self._loads.items()
            if tenant in self.backlogged_tenants or self.is_nearly_full(tenant)
            for action_id in load.action_ids
        ]

    def is_nearly_full(self, tenant: str) -> bool:
        """Return whether `tenant` holds more than half of `UNPARKED_SLOTS`."""
        return self.count_held_slots(tenant) > UNPARKED_SLOTS // 2

    def record_progress(self, action_ids: Iterable[str]) -> None:
        """Release any slots that `action_ids` hold, because those actions have a later step."""
        tenants = self._release_actions(action_ids)
        for tenant in tenants & self._loads.keys():
            self._loads[tenant].progressed_at = self._get_monotonic_time()
        if any(map(self.compute_quota, tenants & self.backlogged_tenants)):
            self.drain_requested.set()

    def release_expired_slots(self) -> None:
        """Release the slots held for `SLOT_TIMEOUT_S`, and those of a backlog that has stalled."""
        current_time = self._get_monotonic_time()
        expired_ids = []
        for action_id, action in self._actions.items():
            if current_time < action.admitted_at + SLOT_TIMEOUT_S:
                break
            expired_ids.append(action_id)
        for tenant, load in self._loads.items():
            is_stalled = current_time >= load.progressed_at + STALL_TIMEOUT_S
            if is_stalled and tenant in self.backlogged_tenants:
                expired_ids += load.action_ids
        self._release_actions(expired_ids)

    def _release_actions(self, action_ids: Iterable[str]) -> set[str]:
        """Release the slots of `action_ids`, and return the tenants that held any."""
        tenants = set()
        for action_id in action_ids:
            action = self._actions.pop(action_id, None)
            if action is None:
                continue
            tenants.add(action.tenant)
            load = self._loads[action.tenant]
            load.action_ids.remove(action_id)
            load.slot_count -= action.slot_count
            if not load.action_ids:
                del self._loads[action.tenant]
        return tenants
