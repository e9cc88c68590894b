"""An issuer's keys are refreshed by one fetch, and outlast its outage for a limited time."""

import asyncio
from itertools import pairwise

import pytest

from remit_contracts import limits
from remit_runtime.auth.issuer_key_cache import REFRESH_INTERVAL_S, IssuerKeyCache
from remit_runtime.errors import DependencyUnavailableError

FIRST_KEY = {"kid": "first"}
SECOND_KEY = {"kid": "second"}


class FakeIssuer:
    """An issuer, a fake clock and a cache. The issuer is down while `keys` is None."""

    def __init__(self):
        self.keys = [FIRST_KEY]
        self.current_time = 0
        self.fetch_times = []
        self.may_respond = asyncio.Event()
        self.may_respond.set()
        self.cache = IssuerKeyCache(lambda: self.current_time)

    async def fetch_keys(self):
        self.fetch_times.append(self.current_time)
        await self.may_respond.wait()
        if self.keys is None:
            raise DependencyUnavailableError("the issuer is down")
        return self.keys

    async def find_keys(self, key_id, *, after_s=0):
        self.current_time += after_s
        keys = await self.cache.find_keys(key_id, self.fetch_keys)
        # Lets a fetch in the background run.
        await asyncio.sleep(0)
        return keys


@pytest.fixture
def run():
    with asyncio.Runner() as runner:
        yield lambda coroutine: runner.run(asyncio.wait_for(coroutine, 10))


@pytest.fixture
def issuer(run):
    """An issuer whose first key is cached."""
    fake_issuer = FakeIssuer()
    assert run(fake_issuer.find_keys("first")) == [FIRST_KEY]
    return fake_issuer


@pytest.mark.parametrize("keys", [[FIRST_KEY], None], ids=["up", "down"])
def test_one_fetch_serves_all_callers_even_if_the_first_is_cancelled(run, issuer, keys):
    async def find_concurrently():
        issuer.may_respond.clear()
        tasks = [asyncio.create_task(issuer.find_keys("first")) for _ in range(20)]
        await asyncio.sleep(0)
        tasks[0].cancel()
        issuer.may_respond.set()
        return await asyncio.gather(*tasks[1:])

    issuer.keys = keys
    issuer.current_time = REFRESH_INTERVAL_S + 1
    assert run(find_concurrently()) == [[FIRST_KEY]] * 19
    assert len(issuer.fetch_times) == 2


def test_keys_outlast_an_outage_until_the_limit_and_return_with_the_issuer(run, issuer):
    issuer.keys = None
    assert run(issuer.find_keys("first", after_s=limits.ISSUER_KEYS_LIFE_S)) == [FIRST_KEY]
    assert run(issuer.find_keys(None)) == [FIRST_KEY]
    with pytest.raises(DependencyUnavailableError):
        run(issuer.find_keys("first", after_s=1))

    issuer.keys = [FIRST_KEY]
    assert run(issuer.find_keys("first", after_s=2)) == [FIRST_KEY]


def test_fetches_back_off_during_an_outage(run, issuer):
    issuer.keys = None
    issuer.current_time = REFRESH_INTERVAL_S
    for _ in range(100):
        assert run(issuer.find_keys("first", after_s=1)) == [FIRST_KEY]
    intervals = [later - earlier for earlier, later in pairwise(issuer.fetch_times[1:])]
    assert intervals == [1, 2, 4, 8, 16, 30, 30]


def test_a_caller_does_not_wait_for_an_issuer_that_has_just_failed(run, issuer):
    issuer.keys = None
    run(issuer.find_keys("first", after_s=REFRESH_INTERVAL_S + 1))
    issuer.may_respond.clear()
    assert run(issuer.find_keys("first", after_s=5)) == [FIRST_KEY]
    assert len(issuer.fetch_times) == 3


def test_an_unknown_key_during_an_outage_is_unavailable_and_not_invalid(run, issuer):
    issuer.keys = None
    for delay_s in (5, 0):
        with pytest.raises(DependencyUnavailableError):
            run(issuer.find_keys("second", after_s=delay_s))
    assert len(issuer.fetch_times) == 2


@pytest.mark.parametrize("had_outage", [False, True])
def test_a_withdrawn_key_does_not_serve_the_first_caller_after_idle_time(run, issuer, had_outage):
    if had_outage:
        issuer.keys = None
        run(issuer.find_keys("first", after_s=REFRESH_INTERVAL_S + 1))
    issuer.keys = [SECOND_KEY]
    assert run(issuer.find_keys("first", after_s=REFRESH_INTERVAL_S + 1)) == []
    assert run(issuer.find_keys("second")) == [SECOND_KEY]
