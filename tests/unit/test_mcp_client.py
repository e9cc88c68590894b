"""The executor's MCP client, against a server that uses the protocol's rarer options."""

import asyncio
import json
import time
from ipaddress import ip_network

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from remit_contracts import limits
from remit_contracts.api_schemas import Progress
from remit_contracts.systems import compute_mcp_digest
from remit_rules.connectors.messages import McpTool, OutboundRequest
from remit_runtime.connectors.http_client import RequestNotSentError, RestrictedHttpClient
from remit_runtime.connectors.mcp_client import McpClient
from remit_runtime.connectors.mcp_streams import AnswerDetector, parse_progress
from remit_runtime.connectors.response_budget import SMALL_RESPONSE_BYTES, hold_responses

SCHEMA = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
RESULT = {"content": [{"type": "text", "text": "paid"}]}
EVENT_STREAM = {"Content-Type": "text/event-stream"}


def encode_answer(request_id):
    return f"data: {json.dumps({'id': request_id, 'result': RESULT})}\r\n\r\n".encode()


def encode_progress(token, progress):
    params = {"progressToken": token, "progress": progress}
    message = {"method": "notifications/progress", "params": params}
    return f"id: e-{progress}\nretry: 1\ndata: {json.dumps(message)}\n\n".encode()


def call_tool(handle_call, handle_get=None, *, is_stateless=False, on_progress=None):
    """Call a tool once. `handle_call` gets the HTTP request and the JSON-RPC id of the call."""

    async def handle_request(request):
        if request.method == "GET":
            return await handle_get(request)
        message = await request.json()
        if message["method"] == "tools/call":
            return await handle_call(request, message["id"])
        results = {"tools/list": {"tools": [{"name": "pay", "inputSchema": SCHEMA}]}}
        if not is_stateless:
            results["initialize"] = {"protocolVersion": "2025-11-25"}
        answer = {"id": message.get("id"), "result": results.get(message["method"])}
        return web.json_response(answer, headers={"Mcp-Session-Id": "s-1"})

    async def call_once():
        app = web.Application()
        app.router.add_route("*", "/", handle_request)
        http_client = RestrictedHttpClient([ip_network("127.0.0.0/8")])
        async with TestServer(app) as server:
            client = McpClient(str(server.make_url("/")), http_client.send)
            tool = McpTool("pay", compute_mcp_digest(None, SCHEMA), {"region": "zürich"})
            try:
                return await client.call_tool(
                    tool, {}, time.monotonic() + 30, on_progress=on_progress
                )
            finally:
                await http_client.close()

    return asyncio.run(call_once())


def test_an_answer_counts_although_its_stream_stays_open():
    async def handle_call(request, request_id):
        response = web.StreamResponse(headers=EVENT_STREAM)
        await response.prepare(request)
        await response.write(encode_answer(request_id))
        await asyncio.Event().wait()

    assert call_tool(handle_call).json == RESULT


@pytest.mark.parametrize(("get_status", "expected_status"), [(200, 200), (404, 502), (429, 502)])
def test_a_closed_stream_is_resumed_and_a_failure_to_resume_proves_nothing(
    get_status, expected_status
):
    request_ids = []

    async def handle_call(request, request_id):
        request_ids.append(request_id)
        return web.Response(body=b"id: e-1\nretry: 1\ndata:\n\n", headers=EVENT_STREAM)

    async def handle_get(request):
        assert request.headers["Last-Event-ID"] == "e-1"
        assert request.headers["Mcp-Session-Id"] == "s-1"
        body = encode_answer(request_ids[0]) if get_status == 200 else b""
        return web.Response(status=get_status, body=body, headers=EVENT_STREAM)

    response = call_tool(handle_call, handle_get)
    assert (response.status, response.is_tool_error) == (expected_status, False)
    assert len(request_ids) == 1


def test_a_call_in_an_ended_session_can_be_retried():
    async def handle_call(request, request_id):
        return web.Response(status=404)

    with pytest.raises(RequestNotSentError, match="ended the session"):
        call_tool(handle_call)


def test_a_rate_limit_with_the_id_of_the_request_stays_a_rate_limit():
    async def handle_call(request, request_id):
        return web.json_response({"id": request_id, "error": {"code": -32000}}, status=429)

    assert call_tool(handle_call).status == 429


def test_a_marked_argument_is_mirrored_into_a_header():
    headers = {}

    async def handle_call(request, request_id):
        headers.update(request.headers)
        return web.json_response({"id": request_id, "result": RESULT})

    assert call_tool(handle_call, is_stateless=True).json == RESULT
    assert headers["Mcp-Param-Region"] == "=?base64?esO8cmljaA==?="


def test_the_answer_is_detected_at_its_last_byte():
    stream = encode_answer("other") + encode_answer("r-1")
    detector = AnswerDetector("r-1")
    detections = [detector.has_answer(bytearray(stream[:end])) for end in range(len(stream) + 1)]
    assert detections == [False] * len(stream) + [True]


@pytest.mark.parametrize("is_stateless", [False, True])
def test_progress_is_reported_across_a_resumed_stream(is_stateless):
    tokens = []
    reports = []

    async def handle_call(request, request_id):
        tokens.append((await request.json())["params"]["_meta"]["progressToken"])
        events = [("other", 9), (tokens[0], 1), (tokens[0], 2)]
        body = b"".join(encode_progress(*event) for event in events)
        return web.Response(body=body, headers=EVENT_STREAM)

    async def handle_get(request):
        assert request.headers["Last-Event-ID"] == "e-2"
        body = encode_progress(tokens[0], 3) + encode_answer(tokens[0])
        return web.Response(body=body, headers=EVENT_STREAM)

    response = call_tool(
        handle_call, handle_get, is_stateless=is_stateless, on_progress=reports.append
    )
    assert response.json == RESULT
    assert [report.progress for report in reports] == [1, 2, 3]


@pytest.mark.parametrize("chunk_bytes", [1, 77, 4096])
def test_superseded_progress_is_not_kept_in_memory(chunk_bytes):
    stream = b"".join(encode_progress("r-1", index) for index in range(200)) + encode_answer("r-1")
    assert len(stream) > SMALL_RESPONSE_BYTES
    reports = []
    detector = AnswerDetector("r-1", reports.append)
    body = bytearray()
    for offset in range(0, len(stream), chunk_bytes):
        body += stream[offset : offset + chunk_bytes]
        assert detector.has_answer(body) == (offset + chunk_bytes >= len(stream))
    assert body == encode_progress("r-1", 199) + encode_answer("r-1")
    assert [report["progress"] for report in reports] == list(range(200))


def test_endless_progress_grows_towards_the_size_limit(monkeypatch):
    event = encode_progress("r-1", 1)
    monkeypatch.setattr(limits, "MCP_REPLY_BYTES", 10 * len(event))
    body = bytearray(event * 30)
    assert not AnswerDetector("r-1", lambda _: None).has_answer(body)
    assert body == event * 20


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"progress": 1, "total": 2.5}, Progress(progress=1, total=2.5)),
        ({"progress": 1, "total": "2", "message": 3}, Progress(progress=1)),
        (
            {"progress": 1, "message": "a\0 s3/cret\ud800"},
            Progress(progress=1, message="a [secret]?"),
        ),
        ({"progress": 1, "message": "x" * 9999}, Progress(progress=1, message="x" * 1999 + "…")),
        *(({"progress": value}, None) for value in (None, "1", True, float("nan"), 10**400)),
    ],
)
def test_progress_is_validated_redacted_and_truncated(params, expected):
    assert parse_progress(params, ["s3/cret"]) == expected


def test_large_responses_that_grow_together_stay_within_the_budget(mock_server):
    mock_server.responses = {"/large": b"x" * (3 * limits.REPLY_BYTES)}
    held_sizes = []
    peak_sizes = []

    async def hold_response(client):
        url = f"{mock_server.url}/large"
        request = OutboundRequest("GET", url, max_response_bytes=limits.MCP_REPLY_BYTES)
        with hold_responses():
            held_sizes.append(len((await client.send(request, time.monotonic() + 60)).body))
            peak_sizes.append(sum(held_sizes))
            await asyncio.sleep(0.05)
            held_sizes.pop()

    async def hold_responses_concurrently():
        client = RestrictedHttpClient([ip_network("127.0.0.0/8")])
        await asyncio.wait_for(asyncio.gather(*(hold_response(client) for _ in range(12))), 50)
        await client.close()

    asyncio.run(hold_responses_concurrently())
    assert max(peak_sizes) <= limits.RUNNING_REPLIES_BYTES + limits.MCP_REPLY_BYTES
