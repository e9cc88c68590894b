from types import SimpleNamespace

import pytest

from remit_runtime.control import purge_throttle


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0)
    monkeypatch.setattr(purge_throttle, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_the_purges_of_a_single_kill_switch_never_pause(clock):
    throttle = purge_throttle.PurgeThrottle()
    throttle.record_kill_switch()
    throttle.record_purge(0.1)

    assert throttle.get_max_concurrency() == 4


def test_purges_slow_down_during_a_series_of_kill_switches_and_never_stop(clock):
    throttle = purge_throttle.PurgeThrottle()
    throttle.record_kill_switch()
    throttle.record_kill_switch()
    throttle.record_purge(0.1)

    concurrencies = []
    for clock.now in (100.5, 101, 103):
        concurrencies.append(throttle.get_max_concurrency())

    assert concurrencies == [0, 1, 4]
