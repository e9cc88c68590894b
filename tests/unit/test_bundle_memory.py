"""The memory of bundles that are being sent, and of the patterns that readers choose."""

import asyncio
import fnmatch
from unittest.mock import AsyncMock, MagicMock, Mock

import httpx
import pytest
from fastapi import FastAPI

from remit_contracts import limits
from remit_evidence import bundle_builder, dependencies
from remit_evidence.disclosure import DisclosureRules
from remit_evidence.routes.bundles import router
from remit_runtime.api.chunked_response import ChunkedJsonResponse

PATH = f"/v1/tenants/acme/actions/{'0' * 32}/bundle"
BODY = "x" * 200_000


@pytest.fixture
def builder(monkeypatch):
    """A builder whose every bundle fills the budget."""
    monkeypatch.setattr(limits, "RUNNING_BUNDLES_BYTES", len(BODY))
    monkeypatch.setattr(bundle_builder, "get_indexed_action", AsyncMock())
    builder = bundle_builder.BundleBuilder(MagicMock(), Mock(), Mock(), Mock())
    builder._load_events = AsyncMock(return_value=Mock(size_bytes=len(BODY)))
    builder._assemble_bundle = AsyncMock(return_value=Mock(model_dump_json=lambda: BODY))
    return builder


def fetch_bundles(builder, queries):
    """Return the responses, and how many bundles had been assembled at each chunk of a body."""
    app = FastAPI()
    app.include_router(router)
    app.state.components_by_type = {bundle_builder.BundleBuilder: builder}
    reader = Mock()
    read_recorder = AsyncMock()
    app.dependency_overrides[dependencies.require_reader] = lambda: reader
    app.dependency_overrides[dependencies.create_read_recorder] = lambda: read_recorder
    assembled_counts = []

    async def serve_slow_client(scope, receive, send):
        async def send_slowly(message):
            await asyncio.sleep(0.005)
            if message.get("body"):
                assembled_counts.append(builder._assemble_bundle.await_count)
            await send(message)

        await app(scope, receive, send_slowly)

    async def fetch_all():
        transport = httpx.ASGITransport(serve_slow_client)
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            requests = [client.get(PATH, params={"wait": 0} | query) for query in queries]
            return await asyncio.wait_for(asyncio.gather(*requests), 30)

    return asyncio.run(fetch_all()), assembled_counts


def test_a_bundle_waits_until_those_that_fill_the_budget_are_sent(builder):
    responses, assembled_counts = fetch_bundles(builder, [{}] * 3)
    assert [response.text for response in responses] == [BODY] * 3
    assert assembled_counts == [1] * 4 + [2] * 4 + [3] * 4


def test_a_client_that_stops_reading_times_out():
    async def send(message):
        if message.get("body"):
            await asyncio.Event().wait()

    response = ChunkedJsonResponse(BODY.encode(), timeout_s=0.01)
    assert asyncio.run(asyncio.wait_for(response({}, Mock(), send), 30)) is None


def test_the_number_and_the_length_of_patterns_are_limited(builder):
    allowed = ["a" * 255] * limits.VALUE_PATTERNS
    pattern_lists = [allowed, [*allowed, "a"], ["a" * 256], ["[a-\uffff]"]]
    responses, _ = fetch_bundles(builder, [{"only": patterns} for patterns in pattern_lists])
    assert [response.status_code for response in responses] == [200, 422, 422, 422]


def test_patterns_do_not_enter_the_cache_of_fnmatch():
    cache_info = fnmatch._compile_pattern.cache_info()
    record = Mock(values=Mock(disclosures={"params.amount": b"1", "params.note": b"2"}))
    rules = DisclosureRules([["*"], ["params.a*", "note"]], is_full_config=False)
    assert rules.select_values([record]) == ["1"]
    assert fnmatch._compile_pattern.cache_info() == cache_info
