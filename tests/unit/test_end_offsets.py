import asyncio
from types import SimpleNamespace

import pytest

from remit_runtime.control import end_offsets
from remit_runtime.errors import DependencyUnavailableError


class FakeKafka:
    """Answers each request with the number of requests so far."""

    request_count = 0
    is_down = False

    async def fetch_end_offsets(self, partitions):
        if self.is_down:
            raise DependencyUnavailableError("down")
        self.request_count += 1
        return self.request_count


@pytest.fixture
def read_offsets(monkeypatch):
    """Return a function that reads the cache at a given time, and lets any refresh finish."""
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(end_offsets, "time", SimpleNamespace(monotonic=lambda: clock.now))
    kafka = FakeKafka()
    cache = end_offsets.EndOffsetCache(kafka, [])

    def read(time_s, identity="first", *, is_down=False):
        async def get_and_refresh():
            offsets = await cache.get_end_offsets(identity)
            await asyncio.sleep(0)
            return offsets

        clock.now = time_s
        kafka.is_down = is_down
        return asyncio.run(get_and_refresh())

    return read


def test_offsets_in_use_are_refreshed_before_they_expire(read_offsets):
    assert [read_offsets(time_s) for time_s in (0, 0.5, 1.5, 1.6, 10)] == [1, 1, 1, 2, 3]


def test_offsets_from_before_a_restore_are_never_used(read_offsets):
    assert [read_offsets(0), read_offsets(0, "restored")] == [1, 2]


def test_after_a_failed_refresh_every_read_needs_kafka(read_offsets):
    read_offsets(0)
    read_offsets(1.1, is_down=True)

    with pytest.raises(DependencyUnavailableError):
        read_offsets(1.2, is_down=True)
