"""Puts Remit and the baselines behind one interface for measuring throughput and latency.

For every target, requests are signed before the timer starts.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import NamedTuple

import aiohttp
import jwt
import psycopg
from aiokafka import AIOKafkaProducer
from psycopg.conninfo import conninfo_to_dict

from benchmarks.baselines.steps import CREATE_TABLES_SQL, SETTINGS_VARIABLE
from benchmarks.workload import (
    LEAF_AGENT,
    TASK_COUNT,
    BenchmarkTenant,
    PaymentBackend,
    build_payment_params,
    map_concurrently,
)
from remit import AsyncAgent, Mandate, SigningKey
from remit_contracts import topics
from remit_contracts.types import Json
from remit_stack.provision import add_bus_user

# Sends one prepared request.
type RequestSender = Callable[[], Awaitable[object]]

_EFFECTS_TIMEOUT_S = 900
_HTTP_CONCURRENCY = 2048
_TOKEN_REFRESH_CONCURRENCY = 16
_SIGNATURES_PER_YIELD = 1000
_BASELINE_TOKEN_TTL_S = 3600
# Flow control on the bus: a batch is published once the count of effects is at most
# `_MAX_BUS_LEAD_INTENTS` behind the batch's first intent.
_BUS_BATCH_INTENTS = 1000
_MAX_BUS_LEAD_INTENTS = 4000
_COUNT_STORED_ACTIONS_SQL = """
    SELECT count(*) FROM remit_evidence.actions
    WHERE tenant = %s AND at >= to_timestamp(%s) AND state = 'succeeded' AND steps = step
"""

# Makes the order and the idempotency key of each request unique.
_request_numbers = count()


class SignedIntent(NamedTuple):
    """An intent that is ready to send. `task_id` is its Kafka record key."""

    task_id: bytes
    body: bytes


class BaselineTuning(NamedTuple):
    """The settings that affect a baseline's throughput."""

    worker_count: int
    # The number of audit hash chains. Appends to one chain are serialized.
    chain_count: int
    # The size of each worker's database connection pool.
    connection_count: int
    # The number of concurrent requests that the load generator sends.
    max_concurrency: int


@dataclass
class Target:
    """A system under test."""

    backend: PaymentBackend
    # Returns the given number of requests, ready to send.
    prepare_requests: Callable[[int], Awaitable[list[RequestSender]]]
    max_concurrency: int
    # Given a Unix start time and a count, returns once that many actions are in the audit trail.
    # A baseline has none, because it writes its audit row before it responds.
    wait_until_stored: Callable[[float, int], Awaitable[None]] | None = None

    async def _time_load(
        self, action_count: int, send_load: Callable[[], Awaitable[object]]
    ) -> float:
        """Run `send_load`, and return the seconds until all its actions are applied and stored."""
        initial_effect_count = self.backend.effect_count
        start_time = time.time()
        await send_load()
        deadline = start_time + _EFFECTS_TIMEOUT_S
        while (
            self.backend.effect_count - initial_effect_count < action_count
            and time.time() < deadline
        ):
            await asyncio.sleep(0.02)
        if self.wait_until_stored:
            await self.wait_until_stored(start_time, action_count)
        effect_count = self.backend.effect_count - initial_effect_count
        if effect_count != action_count:
            raise RuntimeError(f"{action_count} actions had {effect_count} effects")
        return time.time() - start_time

    async def measure_throughput(self, action_count: int) -> float:
        """Send `action_count` actions as fast as possible, and return the actions per second."""
        senders = await self.prepare_requests(action_count)

        async def send_all() -> None:
            await map_concurrently(lambda send: send(), senders, self.max_concurrency)

        return action_count / await self._time_load(len(senders), send_all)

    async def measure_latencies(self, rate_per_s: float, duration_s: float) -> list[float]:
        """Send actions at a fixed rate, and return each latency in seconds.

        A latency is measured from the request's scheduled time, which avoids coordinated omission.
        """
        senders = await self.prepare_requests(int(rate_per_s * duration_s))
        latencies_s = []

        async def send_and_time(send: RequestSender, scheduled_time: float) -> None:
            await send()
            latencies_s.append(time.perf_counter() - scheduled_time)

        async def send_on_schedule() -> None:
            start_time = time.perf_counter()
            async with asyncio.TaskGroup() as task_group:
                for index, send in enumerate(senders):
                    scheduled_time = start_time + index / rate_per_s
                    while (remaining_s := scheduled_time - time.perf_counter()) > 0:
                        await asyncio.sleep(max(remaining_s, 0.001))
                    task_group.create_task(send_and_time(send, scheduled_time))

        await self._time_load(len(senders), send_on_schedule)
        return latencies_s


def _create_http_session() -> aiohttp.ClientSession:
    """Return a session with no limit on connections."""
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


async def _post_action(
    session: aiohttp.ClientSession, url: str, body: bytes, token: str = ""
) -> None:
    headers = {"Content-Type": "application/json"}
    if token:
        headers["Authorization"] = f"Bearer {token}"
    async with session.post(url, data=body, headers=headers) as response:
        response_body = await response.json()
        if response_body.get("state") != "succeeded":
            raise RuntimeError(f"an action did not succeed: {response_body}")


async def sign_intents(
    agent: AsyncAgent, mandates: list[Mandate], intent_count: int, tool: str = "pay"
) -> list[SignedIntent]:
    """Sign `intent_count` calls of `tool`, using `mandates` in round-robin order."""
    await map_concurrently(agent._intent_client.refresh_token, mandates, _TOKEN_REFRESH_CONCURRENCY)
    intents = []
    for index in range(intent_count):
        mandate = mandates[index % len(mandates)]
        number = next(_request_numbers)
        _, body = agent._intent_client.build_submission(
            agent.tenant, mandate, tool, build_payment_params(number), str(number)
        )
        intents.append(SignedIntent(mandate.task.encode(), body))
        # The backend shares this event loop, so do not block it for long.
        if len(intents) % _SIGNATURES_PER_YIELD == 0:
            await asyncio.sleep(0)
    return intents


@asynccontextmanager
async def open_producer(tenant: BenchmarkTenant) -> AsyncIterator[AIOKafkaProducer]:
    """Yield a Kafka producer that is authenticated as the leaf agent."""
    kafka = await add_bus_user(tenant.stack.kafka_admin, "agent", tenant.tenant, LEAF_AGENT)
    async with AIOKafkaProducer(
        **kafka.build_client_options(), acks="all", max_batch_size=512 * 1024, linger_ms=5
    ) as producer:
        yield producer


@asynccontextmanager
async def open_remit_targets(
    tenant: BenchmarkTenant, mandates: list[Mandate]
) -> AsyncIterator[dict[str, Target]]:
    """Yield the targets `bus` and `http`, which submit intents over Kafka and over HTTP."""
    backend = tenant.backend
    url = f"{tenant.stack.endpoints.get_url('intent')}/v1/intents?wait=30"
    async with (
        tenant.create_async_agent(LEAF_AGENT) as agent,
        open_producer(tenant) as producer,
        _create_http_session() as session,
        await psycopg.AsyncConnection.connect(
            tenant.stack.database_admin, autocommit=True
        ) as connection,
    ):

        async def wait_until_stored(start_time: float, action_count: int) -> None:
            query_params = (tenant.tenant, start_time)
            while True:
                cursor = await connection.execute(_COUNT_STORED_ACTIONS_SQL, query_params)
                [(stored_count,)] = await cursor.fetchall()
                if stored_count >= action_count:
                    return
                await asyncio.sleep(0.1)

        async def publish_intent(intent: SignedIntent, min_effect_count: int) -> None:
            while backend.effect_count < min_effect_count:
                await asyncio.sleep(0.05)
            await producer.send(topics.INTENTS.name, intent.body, intent.task_id)

        async def prepare_bus_requests(action_count: int) -> list[RequestSender]:
            senders: list[RequestSender] = []
            for index, intent in enumerate(await sign_intents(agent, mandates, action_count)):
                batch_start = index - index % _BUS_BATCH_INTENTS
                min_effect_count = backend.effect_count + batch_start - _MAX_BUS_LEAD_INTENTS
                senders.append(partial(publish_intent, intent, min_effect_count))
            return senders

        async def prepare_http_requests(action_count: int) -> list[RequestSender]:
            intents = await sign_intents(agent, mandates, action_count)
            return [partial(_post_action, session, url, intent.body) for intent in intents]

        yield {
            "bus": Target(backend, prepare_bus_requests, 1, wait_until_stored),
            "http": Target(backend, prepare_http_requests, _HTTP_CONCURRENCY, wait_until_stored),
        }


def provision_baselines(tenant: BenchmarkTenant, key: SigningKey) -> dict[str, Json]:
    """Create the baselines' database on Remit's server, and return the settings they share."""
    admin_conninfo = tenant.stack.database_admin
    database_url = "postgresql://{user}:{password}@{host}:{port}/baseline".format(
        **conninfo_to_dict(admin_conninfo)
    )
    with psycopg.connect(admin_conninfo, autocommit=True) as connection:
        connection.execute("CREATE DATABASE baseline")
    with psycopg.connect(database_url) as connection:
        connection.execute(CREATE_TABLES_SQL)
    return {
        "database_url": database_url,
        "public_key": key.id,
        "policies": tenant.config["policies"]["policies.cedar"],
        "backend_url": f"{tenant.backend.url}/payments",
        "backend_headers": {"Authorization": f"Bearer {tenant.backend.write_token}"},
    }


def _start_baseline_worker(
    name: str, listener: socket.socket, settings: dict[str, Json]
) -> subprocess.Popen[bytes]:
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        f"benchmarks.baselines.{name}:app",
        "--log-level=error",
        "--timeout-keep-alive=75",
        f"--fd={listener.fileno()}",
    ]
    environment = os.environ | {SETTINGS_VARIABLE: json.dumps(settings)}
    return subprocess.Popen(command, pass_fds=[listener.fileno()], env=environment)


@asynccontextmanager
async def open_baseline_target(
    name: str,
    backend: PaymentBackend,
    key: SigningKey,
    shared_settings: dict[str, Json],
    tuning: BaselineTuning,
) -> AsyncIterator[Target]:
    """Run the application in `benchmarks.baselines.<name>`, and yield a target for it.

    Each worker has its own port and gets an equal share of the requests. A shared socket would
    distribute them unevenly.
    """
    listeners = [
        socket.create_server(("127.0.0.1", 0), backlog=2048) for _ in range(tuning.worker_count)
    ]
    urls = [f"http://127.0.0.1:{listener.getsockname()[1]}/pay" for listener in listeners]
    settings = shared_settings | tuning._asdict()
    workers = [_start_baseline_worker(name, listener, settings) for listener in listeners]
    claims = {"sub": LEAF_AGENT, "aud": "gateway", "exp": int(time.time()) + _BASELINE_TOKEN_TTL_S}
    tokens = [jwt.encode(claims | {"task": str(task)}, key.for_jws) for task in range(TASK_COUNT)]
    try:
        async with _create_http_session() as session:

            async def prepare_requests(action_count: int) -> list[RequestSender]:
                senders: list[RequestSender] = []
                for _ in range(action_count):
                    number = next(_request_numbers)
                    body = json.dumps(build_payment_params(number) | {"key": str(number)}).encode()
                    url = urls[number % len(urls)]
                    token = tokens[number % len(tokens)]
                    senders.append(partial(_post_action, session, url, body, token))
                return senders

            yield Target(backend, prepare_requests, tuning.max_concurrency)
    finally:
        for worker, listener in zip(workers, listeners, strict=True):
            worker.kill()
            worker.wait()
            listener.close()
