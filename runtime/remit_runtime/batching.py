"""Groups concurrent calls into batches, because a transaction costs more than a row does."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, override

from remit_contracts import limits
from remit_runtime.background import create_background_task, wait_for_event
from remit_runtime.errors import convert_spurious_cancellation, is_transient_error
from remit_runtime.retry import retry_on_conflict

# Under full load, wait up to this long to fill a batch. The later stages then receive whole
# batches, and need no linger of their own.
INTAKE_LINGER_S = 0.08
# For items that arrive singly whatever the intake does, such as jobs whose facts were fetched.
RESULT_LINGER_S = 0.02
# The load at which a linger has half of its full length.
_HALF_LINGER_RATE_PER_S = 45
_RATE_WINDOW_S = 0.5


class AdaptiveLinger:
    """Keeps the batches of a loop apart by an interval that grows smoothly with the load.

    The interval approaches `max_interval_s`. At a low rate it is shorter than the time between
    two items, which are then never delayed.
    """

    def __init__(self, max_interval_s: float) -> None:
        self._max_interval_s = max_interval_s
        self._last_batch_at = 0.0
        self._rate_per_s = 0.0

    @property
    def interval_s(self) -> float:
        """The interval at the present load."""
        load = self._rate_per_s**2 / (self._rate_per_s**2 + _HALF_LINGER_RATE_PER_S**2)
        return load * self._max_interval_s

    async def wait_for_linger(self) -> None:
        """Sleep until the interval since the start of the last batch has passed."""
        remaining_s = self._last_batch_at + self.interval_s - time.monotonic()
        if remaining_s > 0:
            await asyncio.sleep(remaining_s)

    def record_batch_size(self, item_count: int) -> None:
        """Record that a batch of `item_count` items begins."""
        elapsed_s = time.monotonic() - self._last_batch_at
        self._last_batch_at = time.monotonic()
        self._rate_per_s *= math.exp(-elapsed_s / _RATE_WINDOW_S)
        self._rate_per_s += item_count / _RATE_WINDOW_S


class CallLinger(AdaptiveLinger):
    """Delays a batch of results only while other calls are in flight, for at most the interval."""

    def __init__(self, max_interval_s: float) -> None:
        super().__init__(max_interval_s)
        self._call_count = 0
        self._have_calls_ended = asyncio.Event()

    @contextmanager
    def track_call(self) -> Iterator[None]:
        """Count the block as a call whose result will be submitted next."""
        self._call_count += 1
        self._have_calls_ended.clear()
        try:
            yield
        finally:
            self._call_count -= 1
            if not self._call_count:
                self._have_calls_ended.set()

    @override
    async def wait_for_linger(self) -> None:
        """Wait for the calls in flight."""
        if self._call_count:
            await wait_for_event(self._have_calls_ended, self.interval_s)


def split_by_size[Item](
    items: Iterable[Item],
    get_size_bytes: Callable[[Item], int],
    max_bytes: int = limits.BATCH_BYTES,
) -> Iterator[list[Item]]:
    """Yield `items` in order, in lists of at most `max_bytes`. A larger item is yielded alone."""
    batch: list[Item] = []
    batch_bytes = 0
    for item in items:
        size_bytes = get_size_bytes(item)
        if batch and batch_bytes + size_bytes > max_bytes:
            yield batch
            batch = []
            batch_bytes = 0
        batch.append(item)
        batch_bytes += size_bytes
    if batch:
        yield batch


class _Call[Item, Result](NamedTuple):
    item: Item
    size_bytes: int
    future: asyncio.Future[Result]


class Batcher[Item, Result]:
    """Passes to `handle_batch` all items that were submitted while the previous batch ran.

    `handle_batch` returns one result for each item. If it fails with an error that is not
    transient, each half is tried in turn, so that a bad item fails only its own caller. Without
    `retry_conflicts`, a lost race is raised to the callers. With `get_size_bytes`, a batch holds at
    most `BATCH_BYTES`; pass it whenever items carry business values.
    """

    def __init__(
        self,
        handle_batch: Callable[[list[Item]], Awaitable[Sequence[Result]]],
        max_batch_size: int = limits.BATCH_RECORDS,
        linger: AdaptiveLinger | None = None,
        *,
        retry_conflicts: bool = True,
        get_size_bytes: Callable[[Item], int] | None = None,
    ) -> None:
        self._handle_batch = handle_batch
        self._max_batch_size = max_batch_size
        self._linger = linger
        self._retry_conflicts = retry_conflicts
        self._get_size_bytes = get_size_bytes
        self._pending_calls: list[_Call[Item, Result]] = []
        self._is_running = False

    def submit(self, item: Item) -> asyncio.Future[Result]:
        """Add `item` to the next batch, and return the future of its result."""
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        size_bytes = self._get_size_bytes(item) if self._get_size_bytes else 0
        self._pending_calls.append(_Call(item, size_bytes, future))
        if not self._is_running:
            self._is_running = True
            create_background_task(self._run_pending_batches())
        return future

    def _is_half_full(self) -> bool:
        return (
            len(self._pending_calls) >= self._max_batch_size // 2
            or sum(call.size_bytes for call in self._pending_calls) >= limits.BATCH_BYTES // 2
        )

    async def _run_pending_batches(self) -> None:
        while self._pending_calls:
            if self._linger and not self._is_half_full():
                await self._linger.wait_for_linger()
            candidates = self._pending_calls[: self._max_batch_size]
            batch = next(split_by_size(candidates, lambda call: call.size_bytes))
            del self._pending_calls[: len(batch)]
            if self._linger:
                self._linger.record_batch_size(len(batch))
            await self._run_batch(batch)
        self._is_running = False

    async def _compute_results(self, items: list[Item]) -> Sequence[Result]:
        with convert_spurious_cancellation():
            if self._retry_conflicts:
                return await retry_on_conflict(lambda: self._handle_batch(items))
            return await self._handle_batch(items)

    async def _run_batch(self, batch: list[_Call[Item, Result]]) -> None:
        try:
            results = await self._compute_results([call.item for call in batch])
        except Exception as error:
            if len(batch) == 1 or is_transient_error(error):
                for call in batch:
                    if not call.future.done():
                        call.future.set_exception(error)
                return
        else:
            for call, result in zip(batch, results, strict=True):
                if not call.future.done():
                    call.future.set_result(result)
            return
        # Outside the `except` block, whose traceback keeps the failed batch's data alive.
        middle = len(batch) // 2
        await self._run_batch(batch[:middle])
        await self._run_batch(batch[middle:])
