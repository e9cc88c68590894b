"""Bounds the bytes of large responses that one process holds at once."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from remit_contracts import limits
from remit_runtime.background import ChangeNotifier

# A response up to this size is covered by the bytes that the scheduler counts for its job.
SMALL_RESPONSE_BYTES = 8 * 1024
_RECHECK_INTERVAL_S = 60


class Reservation:
    """The bytes of responses that one task holds. `parent` is that of a task that waits for it."""

    def __init__(self, parent: Reservation | None = None) -> None:
        self.task = asyncio.current_task()
        self.owner: Reservation = parent or self
        self.size_bytes = 0
        self._budget: ResponseBudget | None = None

    async def grow(self, budget: ResponseBudget, size_bytes: int) -> None:
        """Wait until `budget` has room, and take `size_bytes` more of it."""
        self._budget = budget
        await budget.acquire(self, size_bytes)
        self.size_bytes += size_bytes

    def shrink_to(self, size_bytes: int) -> None:
        """Release what exceeds `size_bytes`."""
        released_bytes = self.size_bytes - size_bytes
        if self._budget and released_bytes > 0:
            self.size_bytes = size_bytes
            self._budget.release(self, released_bytes)

    def transfer_to_owner(self) -> None:
        """Make the parent hold these bytes, so that they stay counted after this task ends."""
        if self._budget and self.owner is not self:
            self.owner._budget = self._budget
            self.owner.size_bytes += self.size_bytes
            self.size_bytes = 0
            # The parent's other tasks may now be exempt.
            self._budget.release(self, 0)


class ResponseBudget:
    """Admits reservations while less than `capacity_bytes` is in use."""

    def __init__(self, capacity_bytes: int = limits.RUNNING_REPLIES_BYTES) -> None:
        self.used_bytes = 0
        self._capacity_bytes = capacity_bytes
        self._released = ChangeNotifier()
        # One holder at a time may exceed the capacity, so that holders cannot deadlock.
        self._exempt_reservation: Reservation | None = None

    async def acquire(self, reservation: Reservation, size_bytes: int) -> None:
        """Wait for room, and count `size_bytes` as used."""
        owner = reservation.owner
        while self.used_bytes >= self._capacity_bytes:
            is_holder = reservation.size_bytes or owner.size_bytes
            if is_holder and self._exempt_reservation in (None, owner):
                self._exempt_reservation = owner
                break
            await self._released.wait(_RECHECK_INTERVAL_S)
        self.used_bytes += size_bytes

    def release(self, reservation: Reservation, size_bytes: int) -> None:
        """Count `size_bytes` as free. `reservation` has already shrunk."""
        self.used_bytes -= size_bytes
        owner = reservation.owner
        if owner is self._exempt_reservation and not (owner.size_bytes or reservation.size_bytes):
            self._exempt_reservation = None
        self._released.notify_all()


_current_reservation: ContextVar[Reservation | None] = ContextVar("reservation", default=None)


@contextmanager
def hold_responses(parent: Reservation | None = None) -> Iterator[Reservation]:
    """Count the responses that this task reads as in use, until its outermost such block ends.

    A task that holds bytes while it waits for this one must be given as `parent`.
    """
    reservation = _current_reservation.get()
    # A new task inherits the context of the task that created it.
    if reservation and reservation.task is asyncio.current_task():
        yield reservation
        return
    reservation = Reservation(parent)
    token = _current_reservation.set(reservation)
    try:
        yield reservation
    finally:
        _current_reservation.reset(token)
        reservation.shrink_to(0)
