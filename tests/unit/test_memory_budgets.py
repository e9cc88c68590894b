"""The bounds on the bytes of running jobs and of responses."""

import asyncio
import time
from ipaddress import ip_network

from remit_contracts import limits
from remit_rules.connectors.messages import OutboundRequest
from remit_runtime.connectors.http_client import RestrictedHttpClient
from remit_runtime.connectors.response_budget import ResponseBudget, hold_responses
from remit_runtime.jobs.job import FairnessKey
from remit_runtime.jobs.memory_budget import JobMemoryBudget

LOOPBACK = [ip_network("127.0.0.0/8")]


def fill_share(budget, key):
    """Start the largest jobs for `key` while it may, and return how many started."""
    job_count = 0
    while budget.get_share(key):
        budget.add_bytes(key, limits.INTENT_BYTES)
        job_count += 1
    return job_count


def test_slow_systems_leave_room_for_others_within_the_limit():
    budget = JobMemoryBudget()
    job_counts = [fill_share(budget, FairnessKey("acme", str(index), "")) for index in range(1000)]

    assert job_counts[:3] == [32, 16, 8]
    assert sum(job_counts) * limits.INTENT_BYTES <= limits.RUNNING_JOBS_BYTES


def test_holders_that_need_more_of_a_full_budget_do_not_deadlock():
    budget = ResponseBudget(capacity_bytes=4)
    observed_bytes = []

    async def read_twice():
        with hold_responses() as reservation:
            for _ in range(2):
                await reservation.grow(budget, 1)
                observed_bytes.append(budget.used_bytes)
                await asyncio.sleep(0)

    async def read_all():
        await asyncio.wait_for(asyncio.gather(*(read_twice() for _ in range(50))), 30)

    asyncio.run(read_all())

    assert max(observed_bytes) == 5
    assert budget.used_bytes == 0


def test_large_responses_wait_for_each_other_and_small_ones_do_not(mock_server):
    large_body = b"x" * limits.REPLY_BYTES
    mock_server.responses = {"/large": large_body, "/small": b"ok"}
    max_held_count = limits.RUNNING_REPLIES_BYTES // limits.REPLY_BYTES
    held_bodies = []

    async def read_all():
        client = RestrictedHttpClient(LOOPBACK)
        release = asyncio.Event()

        async def read_body(path):
            request = OutboundRequest("GET", mock_server.url + path)
            return (await client.send(request, time.monotonic() + 60)).body

        async def hold_body():
            with hold_responses():
                held_bodies.append(await read_body("/large"))
                await release.wait()

        tasks = [asyncio.create_task(hold_body()) for _ in range(3 * max_held_count)]
        async with asyncio.timeout(60):
            while len(mock_server.requests) < len(tasks) or len(held_bodies) < max_held_count:
                await asyncio.sleep(0.01)
        assert await read_body("/small") == b"ok"
        assert len(held_bodies) == max_held_count
        release.set()
        await asyncio.gather(*tasks)
        await client.close()

    asyncio.run(read_all())

    assert held_bodies == [large_body] * 3 * max_held_count
