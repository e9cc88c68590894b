"""Fetches a tool's facts from the systems of record, as `FactCollector` directs."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from pydantic_core import to_json

from remit_contracts import limits
from remit_contracts.disclosures import NO_DISCLOSURES, Disclosures
from remit_contracts.systems import System
from remit_contracts.types import Json, parse_duration
from remit_rules.action import Action, Facts
from remit_rules.compiled_config import CompiledTool
from remit_rules.connectors.requests import build_request, build_template_context
from remit_rules.control_state import ControlState
from remit_rules.decision import needs_facts
from remit_rules.fact_collection import (
    FactCollector,
    FactRequest,
    FactResponse,
    FactSourceUnavailableError,
)
from remit_rules.templates import TemplateRenderError
from remit_runtime.clock import Clock
from remit_runtime.connectors.circuit_breaker import BreakerKey
from remit_runtime.connectors.http_client import ResponseTooLargeError
from remit_runtime.connectors.response_budget import Reservation, hold_responses
from remit_runtime.connectors.system_client import SystemClient
from remit_runtime.errors import DependencyUnavailableError


def bind_facts(facts: Facts | None) -> Disclosures:
    """Return `facts` as the values that travel beside an event."""
    return Disclosures.bind(facts.values, "facts.") if facts else NO_DISCLOSURES


def are_facts_stale(
    facts: Facts | None, action: Action, state: ControlState, current_time: datetime
) -> bool:
    """Return whether the tool changed after `facts` were fetched, so that they must be again."""
    compiled_tool = state.tenants[action.tenant].get_tool(action.request.tool)
    if facts is None:
        return needs_facts(action, state, current_time)
    return compiled_tool is not None and facts.tool != compiled_tool.digest


@dataclass(frozen=True, slots=True, kw_only=True)
class _FactFetcher:
    """Sends the requests of one action's collector, and gives it their responses."""

    collector: FactCollector
    action: Action
    compiled_tool: CompiledTool
    systems_by_name: Mapping[str, System]
    client: SystemClient
    clock: Clock
    prefer_write_credential: bool

    async def _send_request(self, request: FactRequest) -> FactResponse:
        tenant = self.action.tenant
        system = self.systems_by_name[request.system]
        credential = system.read_credential
        if self.prefer_write_credential and system.credential:
            credential = system.credential
        outbound_request = build_request(
            system,
            request.source,
            request.template_values,
            self.compiled_tool.constrained_placeholders,
        )
        timeout = parse_duration(system.timeout)
        # A response that waits for memory to be read is no newer than its request's deadline.
        latest_time = self.clock() + timeout
        deadline = time.monotonic() + timeout.total_seconds()
        send = partial(self.client.send, tenant, credential, outbound_request, deadline)
        breaker_key = BreakerKey(tenant, request.system, "read")
        response = await self.client.send_read(breaker_key, self.action.id, send)
        if len(response.body) > limits.REPLY_BYTES:
            # An MCP server's response may be larger, but facts must fit into one command.
            raise ResponseTooLargeError(limits.REPLY_BYTES)
        return FactResponse.from_response(response, min(self.clock(), latest_time))

    async def _fetch_request(self, request: FactRequest) -> dict[str, Json]:
        """Return the values that the collector keeps of the response to `request`."""
        try:
            return self.collector.add_response(request, await self._send_request(request))
        except (TemplateRenderError, ResponseTooLargeError) as error:
            self.collector.add_failure(request, str(error))
            return {}
        except FactSourceUnavailableError as error:
            raise DependencyUnavailableError(str(error)) from None

    async def _fetch_requests(self, requests: Iterator[FactRequest], parent: Reservation) -> None:
        """Fetch `requests` one by one. Only the values that are kept stay in the budget."""
        for request in requests:
            with hold_responses(parent) as reservation:
                held_bytes = reservation.size_bytes
                values = await self._fetch_request(request)
                if reservation.size_bytes > held_bytes:
                    reservation.shrink_to(held_bytes + len(to_json(values)))
                    reservation.transfer_to_owner()

    async def fetch_round(self, requests: list[FactRequest], reservation: Reservation) -> None:
        """Fetch `requests` concurrently. The first error cancels the others, and is raised."""
        unsent_requests = iter(requests)
        if len(requests) == 1:
            await self._fetch_requests(unsent_requests, reservation)
            return
        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(min(len(requests), limits.CONCURRENT_FACT_REQUESTS)):
                    tasks.create_task(self._fetch_requests(unsent_requests, reservation))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None


async def fetch_facts(
    systems: SystemClient,
    state: ControlState,
    action: Action,
    clock: Clock,
    *,
    prefer_write_credential: bool = False,
) -> Facts | None:
    """Return the facts of `action`, or None if its decision needs none.

    They are absent if the system has no such record. A system that is down raises
    `DependencyUnavailableError`. With `prefer_write_credential`, a system's read credential is used
    only if it has no other.
    """
    tenant_config = state.tenants[action.tenant]
    compiled_tool = tenant_config.get_tool(action.request.tool)
    if compiled_tool is None or not needs_facts(action, state, clock()):
        return None
    collector = FactCollector(compiled_tool, build_template_context(action), clock())
    fetcher = _FactFetcher(
        collector=collector,
        action=action,
        compiled_tool=compiled_tool,
        systems_by_name=tenant_config.config.systems,
        client=systems,
        clock=clock,
        prefer_write_credential=prefer_write_credential,
    )
    with hold_responses() as reservation:
        while requests := collector.start_round():
            await fetcher.fetch_round(requests, reservation)
    return collector.build_facts()
