"""Limits the concurrent calls to each business system."""

import asyncio
from weakref import WeakValueDictionary

from remit_rules.control_state import ControlState
from remit_runtime.background import wait_for_event
from remit_runtime.jobs.action_job import get_concurrency_limit
from remit_runtime.jobs.job import FairnessKey


class CallSlots:
    """A semaphore that tells how much of it is free. `free_count` is negative while calls wait."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.free_count = capacity
        self._semaphore = asyncio.Semaphore(capacity)
        self._awaited_count = 0
        self._has_room = asyncio.Event()

    async def acquire(self) -> None:
        """Wait for a slot, and take it."""
        self.free_count -= 1
        try:
            await self._semaphore.acquire()
        except BaseException:
            self.free_count += 1
            raise

    def release(self) -> None:
        """Return a slot."""
        self._semaphore.release()
        self.free_count += 1
        if self.free_count >= self._awaited_count:
            self._has_room.set()

    async def wait_until_free(self, slot_count: int, timeout_s: float) -> bool:
        """Return whether `slot_count` slots became free in time. Only one task may wait."""
        if self.free_count < slot_count:
            self._awaited_count = slot_count
            self._has_room.clear()
            await wait_for_event(self._has_room, timeout_s)
        return self.free_count >= slot_count

    async def __aenter__(self) -> None:
        await self.acquire()

    async def __aexit__(self, *_: object) -> None:
        self.release()


class SystemSlots:
    """The slots of every system. Each system's exist only while something uses them."""

    def __init__(self, state: ControlState) -> None:
        self._state = state
        self._slots = WeakValueDictionary[tuple[str, str, int], CallSlots]()

    def get_slots(self, fairness_key: FairnessKey) -> CallSlots:
        """Return the slots of the system of `fairness_key`."""
        capacity = get_concurrency_limit(self._state, fairness_key)
        key = (fairness_key.tenant, fairness_key.resource, capacity)
        slots = self._slots.get(key)
        if slots is None:
            slots = self._slots[key] = CallSlots(capacity)
        return slots
