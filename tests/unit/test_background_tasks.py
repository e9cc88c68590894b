"""No loop ends on a cancellation that was not its own."""

import asyncio
import socket

import pytest
import uvloop

from remit_runtime.background import BackgroundLoop
from remit_runtime.batching import Batcher
from remit_runtime.errors import DependencyUnavailableError, is_transient_error
from remit_runtime.messaging.clients import close_quietly
from remit_runtime.retry import retry_until_available


class CancellingClient:
    """Its first call awaits a task that it has cancelled, as aiokafka does during an outage."""

    call_count = 0

    async def call(self, *items):
        self.call_count += 1
        if self.call_count == 1:
            task = asyncio.ensure_future(asyncio.sleep(60))
            task.cancel()
            await task
        return ["done"]


def test_closing_a_client_ignores_a_spurious_cancellation():
    client = CancellingClient()

    asyncio.run(close_quietly(client.call()))

    assert client.call_count == 1


def test_a_spurious_cancellation_is_retried():
    result = asyncio.run(retry_until_available("testing", CancellingClient().call))

    assert result == ["done"]


def test_a_batcher_fails_one_batch_and_runs_the_next():
    async def submit_twice():
        batcher = Batcher(CancellingClient().call)
        with pytest.raises(DependencyUnavailableError):
            await batcher.submit(1)
        return await batcher.submit(1)

    result = asyncio.run(submit_twice())

    assert result == "done"


def test_a_background_loop_ends_only_when_its_own_task_is_cancelled():
    async def run_and_cancel():
        client = CancellingClient()
        task = asyncio.create_task(BackgroundLoop("testing", client.call, 0.01).run_forever())
        while client.call_count < 2 and not task.done():
            await asyncio.sleep(0.01)
        assert not task.done()

        task.cancel()
        await asyncio.wait([task], timeout=5)
        assert task.cancelled()

    asyncio.run(run_and_cancel())


def test_a_write_to_a_closed_connection_is_an_outage_and_another_runtime_error_is_not():
    async def write_after_close():
        local_socket, peer_socket = socket.socketpair()
        with peer_socket:
            _, writer = await asyncio.open_connection(sock=local_socket)
            writer.close()
            await writer.wait_closed()
            writer.write(b"heartbeat")

    with pytest.raises(RuntimeError) as caught:
        uvloop.run(write_after_close())

    assert is_transient_error(caught.value)
    assert not is_transient_error(RuntimeError("a bug"))
