"""Compares the actions of a task that holds 2,000 tools with those of a task that holds two."""

import asyncio
import json
import random
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from benchmarks.gateway import TENANT, run_mcp_server
from benchmarks.workload import PaymentBackend, convert_to_ms
from remit import AsyncAgent, Mandate, Person, SigningKey, TenantFiles
from remit_cli.scaffold.tenant_writer import AGENT_NAME, GATEWAY_URL, TASK_NAME, USER_NAME, Draft
from remit_contracts.types import Json, generate_id
from remit_stack.stack import Stack

_TOOL_COUNTS = (2, 2000)
_NAME_WORDS = (
    "account actions alert branch comment create delete deployment for get issue list member "
    "organization package pull release repository review runner secret team update user webhook"
)
_ROUND_COUNT = 3
_ACTION_SAMPLE_COUNT = 30
_SETUP_SAMPLE_COUNT = 3
_CONCURRENCY = 32
_LOAD_DURATION_S = 4
_TIMEOUT_S = 60


def _create_tenant(stack: Stack, backend_url: str) -> list[str]:
    """Apply a tenant with the template `tools-N` for each tool count, and return the tools."""
    generator = random.Random(1)
    draft = Draft(backend_url)
    params = {"text": {"type": "string"}}
    call = {"path": "/payments", "body": {"text": "$params.text"}}
    while len(draft.tools) < max(_TOOL_COUNTS):
        name = "_".join(generator.sample(_NAME_WORDS.split(), 6))
        draft.add_tool(name, "Creates a payment.", params, call, is_idempotent=False)
    key = SigningKey.ensure(stack.home.get_agent_key_path(TENANT, AGENT_NAME))
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "tenant.yaml").write_text(draft.render_yaml(TENANT, key.id))
        Path(directory, "policies.cedar").write_text("permit (principal, action, resource);")
        config = TenantFiles(directory).document
    names = list(draft.tools)
    template = config["tasks"].pop(TASK_NAME)
    for count in _TOOL_COUNTS:
        tools: Json = {name: {} for name in names[:count]}
        config["tasks"][f"tools-{count}"] = template | {"tools": tools}
    Person.local("admin", tenant=TENANT, home=stack.home).apply(config)
    return names


async def _measure_median_ms(operation: Callable[[], Awaitable[object]], count: int) -> float:
    durations_s = []
    for _ in range(count):
        start_time = time.perf_counter()
        await operation()
        durations_s.append(time.perf_counter() - start_time)
    return convert_to_ms(statistics.median(durations_s))


async def _measure_throughput(operation: Callable[[], Awaitable[object]]) -> float:
    """Return how often `operation` completes per second, with `_CONCURRENCY` callers."""
    start_time = time.perf_counter()

    async def repeat_operation() -> int:
        count = 0
        while time.perf_counter() - start_time < _LOAD_DURATION_S:
            await operation()
            count += 1
        return count

    counts = await asyncio.gather(*(repeat_operation() for _ in range(_CONCURRENCY)))
    return round(sum(counts) / (time.perf_counter() - start_time), 1)


async def _measure_actions(stack: Stack, template: str, tool: str) -> dict[str, float]:
    user = Person.local(USER_NAME, tenant=TENANT, home=stack.home)

    async def open_task() -> Mandate:
        return await asyncio.to_thread(user.open_task, template, agent=AGENT_NAME)

    key = SigningKey.ensure(stack.home.get_agent_key_path(TENANT, AGENT_NAME))
    async with AsyncAgent(AGENT_NAME, key, tenant=TENANT, endpoints=stack.endpoints) as agent:
        mandate = await open_task()

        async def run_action() -> None:
            outcome = await agent.act(mandate, tool, {"text": generate_id()}, wait=_TIMEOUT_S)
            if outcome.state != "succeeded":
                raise RuntimeError(f"an action is {outcome.state}: {outcome.reason}")

        await run_action()
        return {
            "token_bytes": len(mandate.token),
            "open_ms": await _measure_median_ms(open_task, _SETUP_SAMPLE_COUNT),
            "action_ms": await _measure_median_ms(run_action, _ACTION_SAMPLE_COUNT),
            "actions_per_s": await _measure_throughput(run_action),
        }


async def _measure_listing(url: str, token: str, expected_count: int) -> dict[str, float]:
    headers = {"Authorization": f"Bearer {token}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=_TIMEOUT_S) as http_client,
        Client(streamable_http_client(url, http_client=http_client), cache=None) as client,
    ):

        async def list_tools() -> None:
            if len((await client.list_tools()).tools) < expected_count:
                raise RuntimeError(f"the gateway lists fewer than {expected_count} tools")

        return {
            "first_ms": await _measure_median_ms(list_tools, 1),
            "later_ms": await _measure_median_ms(list_tools, _SETUP_SAMPLE_COUNT),
        }


def main() -> None:
    """Alternate between the two tasks on a temporary stack, and print each result as JSON."""
    backend = PaymentBackend(allow_anonymous=True)
    backend.start()
    with Stack.temporary() as stack:
        tool, *_ = _create_tenant(stack, backend.url)
        result: dict[str, Json]
        for count in _TOOL_COUNTS * _ROUND_COUNT:
            result = asyncio.run(_measure_actions(stack, f"tools-{count}", tool))
            print(json.dumps({"tools": count} | result), flush=True)
        for count in _TOOL_COUNTS:
            with run_mcp_server(stack, "mcp", "--http", f"--task=tools-{count}") as url:
                token = stack.home.sign_in(USER_NAME, audience=GATEWAY_URL)
                result = asyncio.run(_measure_listing(url, token, count))
            print(json.dumps({"tools": count, "listing": result}), flush=True)


if __name__ == "__main__":
    main()
