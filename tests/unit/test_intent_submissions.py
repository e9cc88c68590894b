"""The fast paths of `POST /v1/intents` accept and refuse what the general ones do."""

import asyncio
from unittest.mock import AsyncMock

import httpx
import pytest
from fastapi import FastAPI

from remit_contracts import limits
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.intents import Outcome, Submission
from remit_intent import routes
from remit_intent.submissions import SubmissionHandler
from remit_intent.validation import parse_submission


@pytest.mark.parametrize(
    "body",
    [
        b'{"intent":"a","token":"b"}',
        b'{"token": "b", "intent": "\\u0061"}',
        b'\xef\xbb\xbf{"intent":"a","token":"b"}',
        b'{"intent":"a","token":"b"}' + b" " * 50,
    ],
)
def test_any_spelling_of_a_submission_is_parsed(body):
    assert parse_submission(body) == Submission(intent="a", token="b")


@pytest.mark.parametrize(
    "body",
    [
        b'{"token":0,"intent":"a","token":"b"}',
        b'{"intent":"","intent":"a","token":"b"}',
        b'{"intent":"","intent":"a"}',
        b'{"intent":"a","token":"b","":0}',
        b'{"intent":"a","token":1}',
        b'{"intent":"a","token":"\\ud800"}',
        b'{"intent":"a","token":"\xff"}',
    ],
)
def test_an_ambiguous_submission_is_refused(body):
    with pytest.raises(RefusalError) as raised:
        parse_submission(body)
    assert raised.value.code is ErrorCode.MALFORMED


def post_intent(query, body=b"body"):
    """Return the response's status, and the arguments of each call of the handler."""
    handler = AsyncMock()
    handler.submit_intent.return_value = Outcome(action="a" * 32, state="accepted", step=1)
    app = FastAPI()
    app.include_router(routes.router)
    app.state.components_by_type = {SubmissionHandler: handler}

    async def send_request():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            return await client.post(f"http://intent/v1/intents?{query}", content=body)

    status_code = asyncio.run(send_request()).status_code
    return status_code, [call.args for call in handler.submit_intent.call_args_list]


@pytest.mark.parametrize(
    ("query", "wait_s"),
    [("", 0), ("wait=30", 30), ("wait=0.5", 0.5), ("wait=1e1", 10), ("other=1&wait=2", 2)],
)
def test_the_wait_is_read_from_any_query(query, wait_s):
    assert post_intent(query) == (200, [(b"body", wait_s)])


@pytest.mark.parametrize("query", ["wait=30.1", "wait=-1", "wait=nan", "wait=" + "9" * 400])
def test_an_invalid_wait_is_refused(query):
    assert post_intent(query) == (422, [])


def test_an_oversized_body_is_refused():
    with pytest.raises(RefusalError, match="at most"):
        post_intent("wait=1", b"x" * (limits.REQUEST_BYTES + 1))
