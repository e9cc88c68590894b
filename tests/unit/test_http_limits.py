"""The limits of every HTTP server, against a server in this process."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager, suppress
from functools import wraps

import pytest
import uvicorn
import uvloop
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect
from starlette.responses import PlainTextResponse, StreamingResponse
from starlette.routing import Route

from remit_runtime.api.http_protocol import HttpLimits, create_server_config

SHORT_TIMEOUT_S = 0.1
GET = b"GET /early HTTP/1.1\r\nHost: x\r\n"
CHUNKED_POST = b"POST /size HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n"


def build_post(size_bytes, path="/size"):
    return f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {size_bytes}\r\n\r\n".encode()


async def get_body_size(request):
    with suppress(ClientDisconnect):
        return PlainTextResponse(str(len(await request.body())))
    return PlainTextResponse("disconnected")


async def stream_slowly(request):
    async def generate_parts():
        for part in ("first", "last"):
            await asyncio.sleep(2 * SHORT_TIMEOUT_S)
            yield part

    await asyncio.sleep(2 * SHORT_TIMEOUT_S)
    return StreamingResponse(generate_parts())


APP = Starlette(
    routes=[
        Route("/size", get_body_size, methods=["POST"]),
        Route("/early", PlainTextResponse("early"), methods=["GET", "POST"]),
        Route("/stream", stream_slowly),
    ]
)


def run_in_event_loop(test):
    @wraps(test)
    def run_test(**arguments):
        uvloop.run(asyncio.wait_for(test(**arguments), 30))

    return run_test


@asynccontextmanager
async def run_server(**limit_values):
    """Yield a function that opens a connection and sends it some bytes."""
    writers = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host, port = listener.getsockname()
        config = create_server_config(
            APP, host, port, HttpLimits(**limit_values), log_config=None, lifespan="off"
        )
        server = uvicorn.Server(config)
        server_task = asyncio.create_task(server.serve([listener]))

        async def connect(data):
            reader, writer = await asyncio.open_connection(host, port)
            writers.append(writer)
            writer.write(data)
            await writer.drain()
            return reader, writer

        try:
            yield connect
        finally:
            for writer in writers:
                writer.close()
            server.should_exit = True
            await server_task


async def read_refusal(reader):
    """Return the status, code and description of a refusal."""
    header = await reader.readuntil(b"\r\n\r\n")
    body = json.loads(await reader.readuntil(b'"mistakes":[]}'))
    return int(header.split()[1]), body["error"], body["error_description"]


@pytest.mark.parametrize(
    "request_bytes",
    [
        GET + b"X-Long: " + b"a" * 2000 + b"\r\n\r\n",
        GET + b"Connection: upgrade\r\nUpgrade: h2c\r\nX-Long: " + b"a" * 2000 + b"\r\n\r\n",
        GET + b"X-Endless: " + b"a" * 2**20,
        GET + b"X: y\r\n" * 20 + b"\r\n",
        b"GET /" + b"a" * 2000,
        CHUNKED_POST + b"1\r\na\r\n0\r\nX-Trailer: " + b"a" * 2**20,
    ],
    ids=["complete", "upgrade", "endless", "many fields", "url", "trailer"],
)
@run_in_event_loop
async def test_a_large_header_is_refused(request_bytes):
    async with run_server(header_bytes=1000, header_fields=10) as connect:
        reader, _ = await connect(request_bytes)
        refusal = await read_refusal(reader)
    assert refusal == (431, "too_large", "the header may be at most 1000 bytes and 10 fields")


@pytest.mark.parametrize("start", [GET + b"X-Slow: ", build_post(10_000)], ids=["header", "body"])
@run_in_event_loop
async def test_a_request_that_keeps_arriving_slowly_times_out(start):
    async with run_server(read_timeout_s=SHORT_TIMEOUT_S) as connect:
        reader, writer = await connect(start)
        refusal = asyncio.create_task(read_refusal(reader))
        while not refusal.done():
            writer.write(b"a")
            await asyncio.sleep(0.01)
    assert refusal.result() == (408, "unavailable", "the whole request must arrive within 0.1 s")


@pytest.mark.parametrize(
    ("start", "rest"),
    [(b"", b""), (GET + b"\r\n", b"\r\n"), (build_post(2, "/early"), b"ab")],
    ids=["no request", "blank line", "body after the response"],
)
@run_in_event_loop
async def test_an_idle_connection_is_closed(start, rest):
    async with run_server(keep_alive_timeout_s=SHORT_TIMEOUT_S) as connect:
        reader, writer = await connect(start)
        if start:
            await reader.readuntil(b"early")
        writer.write(rest)
        with suppress(ConnectionResetError):
            assert await reader.read() == b""


@run_in_event_loop
async def test_a_long_poll_and_a_stream_outlast_both_timeouts():
    timeouts = {"read_timeout_s": SHORT_TIMEOUT_S, "keep_alive_timeout_s": SHORT_TIMEOUT_S}
    async with run_server(**timeouts) as connect:
        reader, _ = await connect(b"GET /stream HTTP/1.1\r\nHost: x\r\n\r\n" + GET + b"\r\n")
        responses = await reader.readuntil(b"early")
    assert b"first" in responses
    assert b"last\r\n0\r\n\r\n" in responses


@run_in_event_loop
async def test_the_oldest_unfinished_request_makes_room_for_new_ones():
    async with run_server(buffer_bytes=300_000) as connect:
        oldest_reader, oldest_writer = await connect(
            build_post(200_001).replace(b"Host", b"Expect: 100-continue\r\nHost")
        )
        await oldest_reader.readuntil(b"100 Continue\r\n\r\n")
        oldest_writer.write(b"a" * 200_000)
        reader, writer = await connect(build_post(200_001) + b"a" * 200_000)

        status, code, description = await read_refusal(oldest_reader)
        assert (status, code) == (429, "overloaded")
        assert "300000 bytes" in description

        writer.write(b"a")
        assert (await reader.readuntil(b"200001")).startswith(b"HTTP/1.1 200")


@run_in_event_loop
async def test_finished_and_discarded_bodies_do_not_count_against_the_buffer():
    async with run_server(buffer_bytes=500_000) as connect:
        reader, writer = await connect(build_post(2**21, "/early"))
        await reader.readuntil(b"early")
        writer.write(b"a" * 2**21)
        for _ in range(5):
            writer.write(build_post(200_000) + b"a" * 200_000)
            assert (await reader.readuntil(b"200000")).startswith(b"HTTP/1.1 200")


@run_in_event_loop
async def test_too_many_pipelined_requests_end_the_connection():
    async with run_server(pipelined_requests=2) as connect:
        reader, _ = await connect((GET + b"\r\n") * 50)
        assert (await reader.read()).count(b"early") < 50
