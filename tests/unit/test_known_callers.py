"""The console accepts a session's last known caller only for a kill switch, and in an outage."""

import asyncio
from types import SimpleNamespace

import pytest

from remit import Refused, Unavailable
from remit_console.known_callers import KnownCallers
from remit_contracts.error_codes import ErrorCode, Reason

OUTAGE = Unavailable("no answer")
SESSION_ENDED = Refused(Reason.from_code(ErrorCode.SESSION_ENDED, "session"))


def fetch_caller(callers, response, session_id="a", tenant="shop", accepts_last_known=True):
    """Fetch a caller from an authority service that returns or raises `response`."""

    async def get_caller(session):
        if isinstance(response, Exception):
            raise response
        return response

    person = SimpleNamespace(tenant=tenant, get_caller=get_caller)
    return asyncio.run(
        callers.fetch_caller(person, session_id, accepts_last_known=accepts_last_known)
    )


@pytest.fixture
def callers():
    known_callers = KnownCallers()
    fetch_caller(known_callers, "ann")
    return known_callers


def test_the_latest_answer_is_used_during_an_outage(callers):
    fetch_caller(callers, "ann with fewer powers")
    assert fetch_caller(callers, OUTAGE) == "ann with fewer powers"


@pytest.mark.parametrize(
    "options", [{"accepts_last_known": False}, {"session_id": "b"}, {"tenant": "other"}]
)
def test_another_page_session_or_tenant_has_no_fallback(callers, options):
    with pytest.raises(Unavailable):
        fetch_caller(callers, OUTAGE, **options)


def test_a_refused_session_has_no_fallback(callers):
    with pytest.raises(Refused):
        fetch_caller(callers, SESSION_ENDED)
    with pytest.raises(Unavailable):
        fetch_caller(callers, OUTAGE)


def test_a_signed_out_session_has_no_fallback(callers):
    callers.forget_session("a")
    with pytest.raises(Unavailable):
        fetch_caller(callers, OUTAGE)
