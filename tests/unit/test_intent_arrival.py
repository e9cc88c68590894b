"""Which time an intent and its token are judged at, and the bounds on waiting requests."""

from datetime import UTC, datetime, timedelta
from unittest.mock import Mock

import pytest

from remit_contracts.error_codes import ErrorCode, Reason, RefusalError
from remit_intent.admission import LOG_APPEND_TIME, _derive_record_id, get_arrival_time
from remit_intent.submissions import PendingRequestLimiter
from remit_intent.validation import _check_token

CREATE_TIME = 0
NOW = datetime(2027, 1, 1, tzinfo=UTC)
EARLIER = NOW - timedelta(hours=1)


def create_record(timestamp_ms, timestamp_type=LOG_APPEND_TIME):
    return Mock(
        timestamp=timestamp_ms, timestamp_type=timestamp_type, partition=0, offset=5, value=b"{}"
    )


@pytest.mark.parametrize(
    ("timestamp_type", "expected_time"), [(LOG_APPEND_TIME, EARLIER), (CREATE_TIME, NOW)]
)
def test_only_the_brokers_timestamp_is_an_arrival_time(timestamp_type, expected_time):
    record = create_record(int(EARLIER.timestamp() * 1000), timestamp_type)
    assert get_arrival_time(record, NOW) == expected_time


def test_a_record_id_starts_with_its_time_and_differs_in_a_recreated_topic():
    assert _derive_record_id(create_record(0xABC), NOW).startswith("000000000abc")
    timestamps = (-1, 1000, 1001, 2**62)
    record_ids = {_derive_record_id(create_record(time, CREATE_TIME), NOW) for time in timestamps}
    assert [len(record_id) for record_id in record_ids] == [32] * len(timestamps)


def check_expired_token(arrived_at, termination_code=None):
    """Check a token that expired a minute before `NOW`, and return the refusal's code."""
    token = Mock(mandate=Mock(tenant="shop", agent="operations", id="m-1"))
    token.token.exp = NOW.timestamp() - 60
    token.get_termination_reason.return_value = termination_code and Reason.from_code(
        termination_code, "validity"
    )
    signed = Mock(intent=Mock(tenant="shop", iss="operations", mandate="m-1"))
    try:
        _check_token(signed, token, Mock(), arrived_at, NOW)
    except RefusalError as refusal:
        return refusal.code
    return None


def test_a_token_is_judged_at_arrival_and_its_mandate_now():
    assert check_expired_token(EARLIER) is None
    assert check_expired_token(NOW) is ErrorCode.TOKEN_EXPIRED
    for code in (ErrorCode.MANDATE_EXPIRED, ErrorCode.REVOKED):
        assert check_expired_token(EARLIER, code) is code


def test_waiting_bytes_are_bounded_for_each_sender_and_in_total():
    limiter = PendingRequestLimiter(100, "bytes")
    with limiter.reserve_amount("first", 60), limiter.reserve_amount("second", 100):
        for sender, amount in (("first", 41), ("third", 41)):
            with (
                pytest.raises(RefusalError, match="at most 100 bytes"),
                limiter.reserve_amount(sender, amount),
            ):
                pass
    with limiter.reserve_amount("first", 100):
        pass
