import asyncio
from itertools import pairwise
from types import SimpleNamespace

import pytest

from remit_runtime import batching


@pytest.fixture
def simulate_batches(monkeypatch):
    """Run a loop for ten simulated seconds, and return each batch's time, size and delay."""
    clock = SimpleNamespace(now=100.0)

    async def sleep(duration_s):
        clock.now += duration_s

    monkeypatch.setattr(batching, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(batching, "asyncio", SimpleNamespace(sleep=sleep))

    def simulate(rate_per_s, *, is_sequential=False):
        linger = batching.AdaptiveLinger(batching.INTAKE_LINGER_S)
        batches = []
        next_arrival = clock.now
        end_time = clock.now + 10
        while clock.now < end_time:
            clock.now = max(clock.now, next_arrival)
            woke_at = clock.now
            with pytest.raises(StopIteration):
                linger.wait_for_linger().send(None)
            size = 1 if is_sequential else 1 + int((clock.now - next_arrival) * rate_per_s)
            linger.record_batch_size(size)
            batches.append(SimpleNamespace(time=clock.now, size=size, delay_s=clock.now - woke_at))
            next_arrival = (clock.now if is_sequential else next_arrival) + size / rate_per_s
        return batches

    return simulate


def test_a_loop_under_low_load_is_never_delayed(simulate_batches):
    batches = simulate_batches(30)

    assert {batch.size for batch in batches} == {1}
    assert {batch.delay_s for batch in batches} == {0}


def test_the_interval_grows_with_the_load_and_has_no_cliff(simulate_batches):
    intervals = []
    for rate_per_s in (50, 60, 80, 120, 300, 5000):
        earlier_batch, last_batch = simulate_batches(rate_per_s)[-2:]
        intervals.append(last_batch.time - earlier_batch.time)

    assert all(shorter < longer < 1.5 * shorter for shorter, longer in pairwise(intervals))
    assert 0.9 * batching.INTAKE_LINGER_S < intervals[-1] < batching.INTAKE_LINGER_S


def test_a_sequential_caller_does_not_get_the_interval_of_a_full_load(simulate_batches):
    batches = simulate_batches(1000, is_sequential=True)

    assert max(batch.delay_s for batch in batches) < batching.INTAKE_LINGER_S / 2


def test_results_wait_for_the_calls_in_flight_and_for_nothing_else():
    async def run():
        linger = batching.CallLinger(max_interval_s=60)
        linger.record_batch_size(1000)
        await asyncio.wait_for(linger.wait_for_linger(), timeout=5)

        with linger.track_call():
            with linger.track_call():
                waiter = asyncio.create_task(linger.wait_for_linger())
                await asyncio.sleep(0)
            await asyncio.sleep(0.01)
            assert not waiter.done()
        await asyncio.wait_for(waiter, timeout=5)

    asyncio.run(run())
