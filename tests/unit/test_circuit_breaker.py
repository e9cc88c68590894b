"""Circuit breakers on a fake clock, and the responses that count as failures."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from remit_contracts import limits
from remit_runtime.connectors.circuit_breaker import (
    BreakerKey,
    CallFailure,
    CircuitBreakers,
    CircuitOpenError,
)
from tests.unit.test_replies import interpret_reply, make_reply

WRITES = BreakerKey("acme", "bank", "write")
READS = BreakerKey("acme", "bank", "read")
REFUSED_CONNECTION = CallFailure("refused", is_sent=False)
SERVER_ERROR = CallFailure("the system answered 503", is_in_doubt=True)
HOUR_S = 3600


class FakeClock:
    def __init__(self):
        self.time = datetime(2027, 1, 1, tzinfo=UTC)

    def __call__(self):
        return self.time

    def advance(self, duration_s):
        self.time += timedelta(seconds=duration_s)


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def breakers(clock):
    return CircuitBreakers(clock)


def try_call(breakers, failure, key=WRITES, action_id="a", *, is_healthy=True):
    """Make a call that ends with `failure` if it is admitted, and return whether it was."""
    breaker = breakers.select_breaker(key)
    with suppress(CircuitOpenError), breaker.admit_call(action_id) as is_probe:
        breaker.admit_write_probe(is_healthy=is_healthy)
        breaker.record_result(action_id, failure, is_probe=is_probe)
        return True
    return False


def open_breaker(breakers, failure, key=WRITES):
    for index in range(limits.BREAKER_FAILURES):
        assert try_call(breakers, failure, key, f"action-{index}")


def count_calls(breakers, clock, duration_s, failure, get_health=lambda _second: True):
    """Try a call each second, and return how many were admitted."""
    call_count = 0
    for second in range(duration_s):
        clock.advance(1)
        call_count += try_call(breakers, failure, is_healthy=get_health(second))
    return call_count


def test_a_run_of_failures_opens_only_its_own_breaker(breakers):
    open_breaker(breakers, SERVER_ERROR)

    assert not try_call(breakers, None)
    assert try_call(breakers, None, READS)
    assert try_call(breakers, None, WRITES._replace(tenant="other"))
    assert try_call(breakers, None, WRITES._replace(system="other"))


def test_an_answer_ends_the_run(breakers):
    for index in range(100):
        failure = SERVER_ERROR if index % limits.BREAKER_FAILURES else None
        assert try_call(breakers, failure, action_id=str(index))


def test_errors_for_one_action_open_the_breaker_only_if_nothing_was_sent(breakers):
    assert all(try_call(breakers, SERVER_ERROR) for _ in range(100))
    assert not all(try_call(breakers, REFUSED_CONNECTION) for _ in range(limits.BREAKER_FAILURES))


def test_only_one_probe_runs_and_only_a_probe_closes_the_breaker(breakers, clock):
    open_breaker(breakers, REFUSED_CONNECTION)
    breaker = breakers.get_breaker(WRITES)
    breaker.record_result("in flight", None, is_probe=False)
    assert breaker.outage

    clock.advance(1)
    with breaker.admit_call("probe"):
        clock.advance(60)
        assert not try_call(breakers, None, action_id="other")
        assert try_call(breakers, None, action_id="probe")
    assert breaker.outage is None


def test_recovery_from_hours_without_a_connection_takes_five_seconds(breakers, clock):
    open_breaker(breakers, REFUSED_CONNECTION)
    count_calls(breakers, clock, 3 * HOUR_S, REFUSED_CONNECTION)

    clock.advance(5)
    assert try_call(breakers, None)


@pytest.mark.parametrize(
    ("get_health", "max_doubt_count"),
    [(lambda _: True, 30), (lambda _: False, 12), (lambda second: second // 20 % 2 == 0, 60)],
    ids=["healthy", "unhealthy", "flapping"],
)
def test_three_hours_of_errors_leave_few_probes_in_doubt(
    breakers, clock, get_health, max_doubt_count
):
    open_breaker(breakers, SERVER_ERROR)

    assert 0 < count_calls(breakers, clock, 3 * HOUR_S, SERVER_ERROR, get_health) <= max_doubt_count


def test_a_health_check_that_recovers_admits_a_write_at_once(breakers, clock):
    open_breaker(breakers, SERVER_ERROR)
    count_calls(breakers, clock, HOUR_S, SERVER_ERROR, lambda _: False)

    clock.advance(10)
    assert try_call(breakers, None)


def test_reads_that_recover_admit_a_write_at_once(breakers, clock):
    open_breaker(breakers, SERVER_ERROR)
    open_breaker(breakers, CallFailure("the system answered 503"), READS)
    count_calls(breakers, clock, 700, SERVER_ERROR)

    clock.advance(10)
    assert try_call(breakers, None, READS)
    assert try_call(breakers, None)


def test_retry_after_stops_reads_and_writes_at_once(breakers, clock):
    try_call(breakers, SERVER_ERROR._replace(retry_after_s=30))

    clock.advance(29)
    assert not try_call(breakers, None)
    assert not try_call(breakers, None, READS)
    clock.advance(1)
    assert try_call(breakers, None, READS)
    assert try_call(breakers, None)


def test_a_long_retry_after_needs_a_second_response_and_is_bounded(breakers, clock):
    failure = SERVER_ERROR._replace(retry_after_s=1e300)
    try_call(breakers, failure)
    clock.advance(60)
    assert try_call(breakers, failure)

    clock.advance(limits.RETRY_AFTER_S - 1)
    assert not try_call(breakers, None)
    clock.advance(1)
    assert try_call(breakers, None)


def test_a_breaker_without_waiting_calls_is_not_reported(breakers, clock):
    open_breaker(breakers, SERVER_ERROR)
    outage = breakers.get_breaker(WRITES).outage
    assert outage.is_active(clock())

    clock.advance(HOUR_S)
    assert not outage.is_active(clock())


@pytest.mark.parametrize(
    ("reply", "call", "is_failure"),
    [
        *((make_reply(status, None), {}, True) for status in (302, 408, 429, 500, 503)),
        *((make_reply(status, None), {}, False) for status in (200, 400, 403, 404, 409, 422)),
        (make_reply(403, None, {"Retry-After": "3"}), {}, True),
        (make_reply(200, b"<html>Maintenance</html>"), {}, True),
        (make_reply(500, None), {"answers": {"status": 500, "means": "failed"}}, False),
        (make_reply(502, b"No such board", is_tool_error=True), {"mcp": "do"}, False),
    ],
)
def test_a_refusal_is_not_an_outage(reply, call, is_failure):
    assert (interpret_reply(reply, call).failure is not None) is is_failure


def test_retry_after_is_read_as_seconds_or_as_any_http_date():
    retry_at = datetime.now(UTC) + timedelta(seconds=600)
    for value in ("600", format_datetime(retry_at, usegmt=True), retry_at.ctime()):
        failure = interpret_reply(make_reply(503, None, {"Retry-After": value})).failure
        assert 500 < failure.retry_after_s <= 600
