"""What a system's reply to a call or a lookup proves about the effect."""

import json
import time

import pytest
from multidict import CIMultiDict

from remit_contracts import limits
from remit_contracts.tools import Lookup, Tool
from remit_executor.connectors.lookups import parse_lookup_response
from remit_executor.connectors.selection import parse_attempt_response
from remit_rules.connectors.messages import OutboundResponse
from remit_runtime.connectors.redaction import redact_secrets, sanitize_system_message

PENDING = {"answers": [{"when": {"status": "pending"}, "means": "pending"}]}
ONLY_PAID = {"answers": [{"when": {"status": "paid"}, "means": "succeeded"}]}
HTML = {"Content-Type": "text/html; charset=utf-8"}
IDEMPOTENT_MODE = {"doubt": {"mode": "idempotent", "key_window": "1h"}}
ACTION = "ab" * 16
SCOPE = {"action": ACTION, "params": {"invoice": "INV-7", "amount": "12.50"}}


def make_reply(status, body, headers=None, **options):
    """Return a response. A `body` that is neither None nor bytes is encoded as JSON."""
    if body is None:
        data = b""
    elif isinstance(body, bytes):
        data = body
    else:
        data = json.dumps(body).encode()
    return OutboundResponse(status, CIMultiDict(headers or {}), data, **options)


def interpret_reply(reply, call=None, **tool_settings):
    """Return the finding for `reply` to a write tool with the given settings."""
    call = call or {}
    target = {} if "mcp" in call else {"path": "/"}
    tool = Tool.model_validate(
        {"kind": "write", "system": "a", "call": target | call} | tool_settings
    )
    return parse_attempt_response(tool, tool.call, reply)


@pytest.mark.parametrize(
    ("call", "status", "body", "expected"),
    [
        *[
            ({}, status, None, attempt_status)
            for attempt_status, statuses in {
                "succeeded": (200, 201, 204),
                "pending": (202,),
                "failed": (400, 403, 404, 409, 422),
                "not_applied": (401, 412, 429),
                "unknown": (207, 302, 408, 500, 502, 503),
            }.items()
            for status in statuses
        ],
        (PENDING, 200, {"status": "pending"}, "pending"),
        (PENDING, 200, {"status": "paid"}, "succeeded"),
        (PENDING, 200, None, "unknown"),
        (PENDING, 200, {"error": "x"}, "unknown"),
        (ONLY_PAID, 200, {"status": "new-to-us"}, "unknown"),
        ({"answers": {"when": {"ok": False}, "means": "failed"}}, 200, {"ok": False}, "failed"),
        (
            {"answers": {"when": {"version": "1.50"}, "means": "failed"}},
            200,
            b'{"version": 1.50}',
            "failed",
        ),
        ({"answers": {"status": 503, "means": "not_applied"}}, 503, None, "not_applied"),
        ({"object": "result.sys_id"}, 201, {"result": {"sys_id": "a"}}, "succeeded"),
        ({"object": "result.sys_id"}, 200, {"error": "session expired"}, "unknown"),
        ({"object": "id"}, 200, {"id": ""}, "unknown"),
        ({"object": "id"}, 200, {"id": False}, "unknown"),
        ({"object": "id"}, 204, None, "unknown"),
        (
            {"object": "id", "answers": {"status": 204, "means": "succeeded"}},
            204,
            None,
            "succeeded",
        ),
        ({"object": "id"}, 202, None, "pending"),
        ({}, 200, b"\n<!DOCTYPE html><title>Sign in</title>", "unknown"),
        (
            {"answers": {"status": 200, "means": "succeeded"}},
            200,
            b"<html>Sleeping</html>",
            "unknown",
        ),
        ({}, 200, b"OK", "succeeded"),
    ],
)
def test_the_status_and_the_body_determine_the_meaning(call, status, body, expected):
    assert interpret_reply(make_reply(status, body), call).status == expected


@pytest.mark.parametrize(
    ("reply", "call", "tool", "expected"),
    [
        (make_reply(200, b"Back soon", HTML), {}, {}, "unknown"),
        (make_reply(200, {"ok": True}, HTML), {}, {}, "succeeded"),
        (
            make_reply(200, b"<p>A page</p>", HTML),
            {"headers": {"Accept": "text/html"}},
            {"kind": "read"},
            "succeeded",
        ),
        (make_reply(409, None), {}, IDEMPOTENT_MODE, "unknown"),
        (
            make_reply(409, None),
            {"answers": {"status": 409, "means": "failed"}},
            IDEMPOTENT_MODE,
            "failed",
        ),
        (make_reply(403, None, {"Retry-After": "3"}), {}, {}, "not_applied"),
        (make_reply(403, None, {"x-ratelimit-remaining": "0"}), {}, {}, "not_applied"),
        (make_reply(403, None, {"x-ratelimit-remaining": "4999"}), {}, {}, "failed"),
    ],
)
def test_headers_and_the_doubt_mode_change_the_meaning(reply, call, tool, expected):
    assert interpret_reply(reply, call, **tool).status == expected


def test_an_exhausted_quota_is_retried_when_it_resets():
    for reset in (str(int(time.time()) + 600), "600"):
        reply = make_reply(403, None, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": reset})
        assert 500 < interpret_reply(reply).retry_after_s <= 600


TOOL_ERROR = make_reply(
    200, {"content": [{"text": "No such board"}], "isError": True}, is_tool_error=True
)
INVALID_PARAMS = make_reply(502, b"No such board", is_tool_error=True)
ERRORS_FAIL = {"answers": {"when": {"isError": True}, "means": "failed"}}


@pytest.mark.parametrize(
    ("reply", "call", "tool", "expected"),
    [
        (TOOL_ERROR, {}, {}, "unknown"),
        (TOOL_ERROR, {}, {"idempotent": True}, "failed"),
        (TOOL_ERROR, {}, {"kind": "read"}, "failed"),
        (TOOL_ERROR, ERRORS_FAIL, {}, "failed"),
        (INVALID_PARAMS, {}, {}, "unknown"),
        (INVALID_PARAMS, ERRORS_FAIL, {}, "unknown"),
        (INVALID_PARAMS, {}, {"idempotent": True}, "failed"),
    ],
)
def test_an_mcp_error_fails_only_a_call_that_can_be_repeated(reply, call, tool, expected):
    finding = interpret_reply(reply, {"mcp": "post"} | call, **tool)
    assert finding.status == expected
    assert finding.system_message == "No such board"


@pytest.mark.parametrize(
    ("body", "content_type", "expected"),
    [
        (
            b'{"id": 9007199254740993, "rate": 0.125}',
            "application/json",
            {"id": 9007199254740993, "rate": 0.125},
        ),
        (
            b'{"exact": 0.12345678901234567890}',
            "application/json",
            {"exact": "0.12345678901234567890"},
        ),
        (b"sku,count\r\nA-1,007\r\n", "text/csv", "sku,count\r\nA-1,007\r\n"),
        (b"12.50", "text/plain", "12.50"),
        (b"<a>1</a>", "application/xml", "<a>1</a>"),
    ],
)
def test_a_result_is_passed_on_without_loss(body, content_type, expected):
    reply = make_reply(200, body, {"Content-Type": content_type})
    assert interpret_reply(reply, {"result": "."}).result == expected


@pytest.mark.parametrize(("body", "path"), [(b"%PDF\xff\xfe", "."), (b"a,b", "rows")])
def test_a_result_that_cannot_be_read_is_reported(body, path):
    assert interpret_reply(make_reply(200, body), {"result": path}).reason.code == "result_unusable"


def interpret_lookup(body, status=200, headers=None, **lookup):
    """Return the finding for a reply to a lookup with the given settings."""
    settings = {"path": "/", "matches": "found", "query": {"reference": "$action"}} | lookup
    return parse_lookup_response(
        Lookup.model_validate(settings), make_reply(status, body, headers), SCOPE
    )


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (200, {"found": []}, "not_applied"),
        (200, {"found": [], "has_more": False, "next": None, "done": True}, "not_applied"),
        (200, {"found": [{"memo": f"Paid by {ACTION.upper()}"}]}, "succeeded"),
        (200, {"found": [{"reference": "other"}]}, "unknown"),
        (
            200,
            {"found": [{"reference": "other"}, {"metadata": {"reference": ACTION}}]},
            "succeeded",
        ),
        (200, {"found": [{"reference": ACTION}] * 2}, "unknown"),
        (200, {}, "unknown"),
        (200, b"<html>", "unknown"),
        (404, b"", "unknown"),
        (500, {"found": []}, "unknown"),
    ],
)
def test_a_lookup_needs_a_complete_empty_page_or_the_record_asked_for(status, body, expected):
    finding = interpret_lookup(body, status)
    assert finding.status == expected


@pytest.mark.parametrize(
    "marker",
    [
        {"nextPageToken": "a"},
        {"has_more": True},
        {"incomplete_results": True},
        {"response_metadata": {"next_cursor": "a"}},
        {"links": [{"rel": "next", "href": "/2"}]},
        {"done": False},
    ],
)
def test_an_empty_page_with_a_continuation_proves_nothing(marker):
    finding = interpret_lookup({"found": []} | marker)
    assert finding.status == "unknown"


def test_a_continuation_can_be_a_link_header_or_a_declared_path():
    finding = interpret_lookup({"found": []}, headers={"link": '</2>; rel="next"'})
    assert finding.status == "unknown"

    finding = interpret_lookup({"found": []}, headers={"link": '</1>; rel="prev"'})
    assert finding.status == "not_applied"

    finding = interpret_lookup({"found": [], "bookmark": "a"}, next_page="bookmark")
    assert finding.status == "unknown"


def test_a_lookup_by_business_fields_needs_all_of_them():
    query = {"invoice": "$params.invoice", "amount": "$params.amount"}
    finding = interpret_lookup({"found": [{"number": "INV-7", "total": 12.5}]}, query=query)
    assert finding.status == "succeeded"

    finding = interpret_lookup({"found": [{"number": "INV-7", "total": 99}]}, query=query)
    assert finding.status == "unknown"


@pytest.mark.parametrize(
    "echo", ["k3y/with+signs=", r"k3y\/with\u002Bsigns=", "k3y%2Fwith%2bsigns%3D"]
)
def test_a_credential_is_removed_however_it_is_escaped(echo):
    assert redact_secrets(f"bad {echo}.".encode(), ["k3y/with+signs="]) == b"bad [secret]."


def test_a_system_message_is_bounded_and_holds_no_credential():
    text = (
        "postgres://app:hunter22@db failed\x00; "
        '{"api_key": "sk_live_123456"}; Bearer abcdef0123456789'
    )
    expected = 'postgres://app:[secret]@db failed; {"api_key": "[secret]"}; Bearer [secret]'
    assert sanitize_system_message(text) == expected
    assert sanitize_system_message("Basic authentication failed") == "Basic authentication failed"
    assert len(sanitize_system_message("x" * 10**6)) == limits.SYSTEM_MESSAGE_CHARACTERS
