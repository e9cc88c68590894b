"""Suspends HTTP requests until their actions have an outcome to report."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from remit_intent.action_status import ActionStatus, ActionStep
from remit_intent.repository import actions as action_repository
from remit_runtime.batching import split_by_size
from remit_runtime.db.engine import Database

_MIN_POLL_INTERVAL_S = 0.02
_MAX_POLL_INTERVAL_S = 1
# The poll interval grows by its minimum for each this many awaited actions.
_ACTIONS_PER_INTERVAL_INCREMENT = 50


class _Waiter(NamedTuple):
    after_step: int
    future: asyncio.Future[ActionStep]


class OutcomeWaiters:
    """The requests that wait in this replica, by action."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiters: dict[str, list[_Waiter]] = defaultdict(list)
        self._waiter_added = asyncio.Event()

    async def wait_for_outcome(
        self, status: ActionStatus, after_step: int, timeout_s: float
    ) -> ActionStatus:
        """Return the action once it is reportable past `after_step`, or as it is at the timeout."""
        if not timeout_s or status.is_final or (status.is_reportable and status.step > after_step):
            return status
        waiter = _Waiter(after_step, asyncio.get_running_loop().create_future())
        self._waiters[status.id].append(waiter)
        self._waiter_added.set()
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    return status.with_step(await waiter.future)
        finally:
            self._waiters[status.id].remove(waiter)
            if not self._waiters[status.id]:
                del self._waiters[status.id]
        async with self._database.connect() as connection:
            (current_status,) = await action_repository.load_statuses(connection, [status.id])
        return current_status

    def notify_waiters(self, reportable_steps: Iterable[ActionStep]) -> None:
        """Resume the requests that wait for `reportable_steps`."""
        for step in reportable_steps:
            for waiter in self._waiters.get(step.id, ()):
                if step.step > waiter.after_step and not waiter.future.done():
                    waiter.future.set_result(step)

    async def poll_outcomes(self, owns_all_partitions: Callable[[], bool]) -> None:
        """Wait for a waiter and one interval, then look for steps that another replica has stored.

        A replica that `owns_all_partitions` still polls slowly, since that may have just changed.
        """
        if not self._waiters:
            self._waiter_added.clear()
            await self._waiter_added.wait()
        if owns_all_partitions():
            await asyncio.sleep(_MAX_POLL_INTERVAL_S)
        else:
            load_factor = 1 + len(self._waiters) / _ACTIONS_PER_INTERVAL_INCREMENT
            await asyncio.sleep(min(_MIN_POLL_INTERVAL_S * load_factor, _MAX_POLL_INTERVAL_S))
        if not self._waiters:
            return
        async with self._database.connect() as connection:
            steps = await action_repository.load_reportable_steps(connection, list(self._waiters))
            awaited_steps = [step for step in steps if self._is_awaited(step.id, step.step)]
            for batch in split_by_size(awaited_steps, lambda step: step.result_bytes):
                statuses = await action_repository.load_statuses(
                    connection, [step.id for step in batch]
                )
                self.notify_waiters(status for status in statuses if status.is_reportable)

    def _is_awaited(self, action_id: str, step: int) -> bool:
        return any(step > waiter.after_step for waiter in self._waiters.get(action_id, ()))
