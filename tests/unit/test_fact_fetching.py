"""Fetching the facts of many actions over HTTP: concurrency, outages and memory."""

import asyncio
from ipaddress import ip_network

import pytest

from remit_contracts import limits
from remit_runtime.connectors.circuit_breaker import CircuitBreakers
from remit_runtime.connectors.facts import fetch_facts
from remit_runtime.connectors.http_client import RestrictedHttpClient
from remit_runtime.connectors.response_budget import ResponseBudget, hold_responses
from remit_runtime.connectors.system_client import SystemClient
from remit_runtime.errors import DependencyUnavailableError
from tests.unit.decision_inputs import NOW, Row, build_inputs

IDS = [str(number) for number in range(3 * limits.CONCURRENT_FACT_REQUESTS)]
SOURCES = [
    {"path": "/invoice", "fields": {"ids": {"type": "list", "items": "string"}}},
    {"name": "lines", "each": "$facts.ids", "path": "/lines/$item", "fields": {"n": "integer"}},
]
LINES = {item: {"n": 1} for item in IDS}


def fetch_all(server, budget, action_count=1):
    """Fetch the facts of `action_count` actions at once, each within its own reservation."""
    config = {"systems/bank/url": server.url, "tools/pay/facts": SOURCES}
    action, state, _, _ = build_inputs(Row({}, config))

    async def fetch_one(systems):
        with hold_responses() as reservation:
            facts = await fetch_facts(systems, state, action, lambda: NOW)
            return facts, reservation.size_bytes

    async def run():
        client = RestrictedHttpClient([ip_network("127.0.0.0/8")])
        client._response_budget = budget
        systems = SystemClient(client, None, CircuitBreakers(lambda: NOW))
        try:
            async with asyncio.timeout(20):
                return await asyncio.gather(*(fetch_one(systems) for _ in range(action_count)))
        finally:
            await client.close()

    return asyncio.run(run())


def set_responses(server, line_response, **invoice):
    server.responses = {f"/lines/{item}": line_response for item in IDS}
    server.responses["/invoice"] = {"ids": IDS, **invoice}


def test_lookups_run_concurrently_up_to_the_limit(mock_server):
    barrier = asyncio.Barrier(limits.CONCURRENT_FACT_REQUESTS)
    active_requests = []
    active_counts = []

    async def wait_for_others(request):
        active_requests.append(request.path)
        active_counts.append(len(active_requests))
        await barrier.wait()
        active_requests.remove(request.path)
        return {"n": 1}

    set_responses(mock_server, wait_for_others)

    ((facts, _),) = fetch_all(mock_server, ResponseBudget())

    assert facts.values["lines"] == LINES
    assert max(active_counts) == limits.CONCURRENT_FACT_REQUESTS


def test_an_outage_in_one_lookup_is_an_outage_of_all(mock_server):
    budget = ResponseBudget()
    set_responses(mock_server, {"n": 1, "padding": "x" * 20_000})
    mock_server.responses["/lines/3"] = (503, {})

    with pytest.raises(DependencyUnavailableError, match="lines of pay answered 503"):
        fetch_all(mock_server, budget)

    assert budget.used_bytes == 0


def test_actions_that_hold_facts_do_not_deadlock_on_a_full_budget(mock_server):
    budget = ResponseBudget(capacity_bytes=100)
    set_responses(mock_server, {"n": 1, "padding": "x" * 20_000}, padding="x" * 20_000)

    results = fetch_all(mock_server, budget, action_count=4)

    for facts, held_bytes in results:
        assert facts.values["lines"] == LINES
        assert len(IDS) * len('{"n":1}') < held_bytes < 1000
    assert budget.used_bytes == 0
