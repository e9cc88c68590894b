"""Background tasks, and ways for one task to wait for another."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, NoReturn

from remit_runtime.errors import convert_spurious_cancellation, log_failure
from remit_runtime.retry import RETRY_DELAY_S

# The event loop keeps only weak references to tasks.
_running_tasks: set[asyncio.Task[Any]] = set()


@dataclass(frozen=True)
class BackgroundLoop:
    """Work that repeats while the service runs, `interval_s` after each run ends.

    `activity` names the work in the log.
    """

    activity: str
    run_once: Callable[[], Awaitable[object]]
    interval_s: float = 0

    async def run_forever(self) -> NoReturn:
        """Repeat the work until this task is cancelled. A failure is logged and retried."""
        while True:
            try:
                with convert_spurious_cancellation():
                    await self.run_once()
            except Exception as error:
                log_failure(self.activity, error)
                await asyncio.sleep(RETRY_DELAY_S)
            await asyncio.sleep(self.interval_s)


def create_background_task[T](coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start `coroutine` in a task that is not garbage-collected before it ends."""
    task = asyncio.create_task(coroutine)
    _running_tasks.add(task)
    task.add_done_callback(_running_tasks.discard)
    return task


async def wait_for_event(event: asyncio.Event, timeout_s: float) -> None:
    """Return when `event` is set, or after `timeout_s`."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()


class ChangeNotifier:
    """Wakes every task that is waiting at the moment of a change."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify_all(self) -> None:
        """Wake the waiting tasks."""
        self._event.set()
        self._event = asyncio.Event()

    async def wait(self, timeout_s: float) -> None:
        """Return at the next change, or after `timeout_s`."""
        await wait_for_event(self._event, timeout_s)

    async def wait_until(self, condition: Callable[[], object], timeout_s: float) -> bool:
        """Test `condition` after each change, and return whether it held within `timeout_s`."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while not condition():
                    await self._event.wait()
        return bool(condition())


async def poll_until[T](
    load_value: Callable[[], Awaitable[T]],
    is_final: Callable[[T], object],
    timeout_s: float,
    interval_s: float,
) -> T:
    """Load a value every `interval_s`. Return the first final one, or the last at the timeout."""
    deadline = time.monotonic() + timeout_s
    while True:
        value = await load_value()
        if is_final(value) or time.monotonic() >= deadline:
            return value
        await asyncio.sleep(interval_s)
