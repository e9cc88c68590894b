"""Fetches facts from simulated business systems, and sends calls to them."""

from dataclasses import replace
from datetime import datetime
from typing import Protocol

from remit_contracts.error_codes import ErrorCode, Reason
from remit_contracts.types import parse_duration
from remit_rules.action import Action, Facts
from remit_rules.compiled_config import CompiledTenantConfig, CompiledTool
from remit_rules.connectors.messages import OutboundRequest, OutboundResponse
from remit_rules.connectors.outcomes import CallOutcome, interpret_response
from remit_rules.connectors.requests import (
    build_request,
    build_template_context,
    validate_currency_factor,
)
from remit_rules.connectors.responses import parse_content
from remit_rules.fact_collection import FactCollector, FactResponse
from remit_rules.templates import TemplateRenderError


class BusinessSystems(Protocol):
    """Answers in place of a tenant's systems."""

    def send_request(self, system: str, request: OutboundRequest) -> OutboundResponse:
        """Return the response of the system named `system`."""

    def run_worker(self, system: str, action: Action) -> CallOutcome:
        """Return what a worker of `system` reports after it has performed `action`."""


def collect_facts(
    systems: BusinessSystems,
    tenant_config: CompiledTenantConfig,
    tool: CompiledTool,
    action: Action,
    now: datetime,
) -> Facts:
    """Return the facts of `action`, or raise `FactSourceUnavailableError`."""
    collector = FactCollector(tool, build_template_context(action), now)
    while requests := collector.start_round():
        for request in requests:
            try:
                outbound_request = build_request(
                    tenant_config.config.systems[request.system],
                    request.source,
                    request.template_values,
                    tool.constrained_placeholders,
                )
            except TemplateRenderError as error:
                collector.add_failure(request, str(error))
                continue
            response = systems.send_request(request.system, outbound_request)
            collector.add_response(request, FactResponse.from_response(response, now))
    return collector.build_facts()


def perform_call(
    systems: BusinessSystems, tool: CompiledTool, action: Action, facts: Facts | None, now: datetime
) -> tuple[CallOutcome, OutboundRequest | None]:
    """Return the outcome of one attempt of `action`, and its request if one was sent."""
    definition = tool.definition
    call = definition.call
    if call is None:
        outcome = systems.run_worker(definition.system, action)
        if not outcome.is_accepted:
            outcome = replace(outcome, reason=Reason.from_code(ErrorCode.SYSTEM_REFUSED, "system"))
        return outcome, None
    context = build_template_context(action) | {
        "facts": facts.values if facts else {},
        "version": facts.origins[0].version if facts and facts.origins else None,
        "deadline": (now + parse_duration(tool.system.timeout)).timestamp(),
    }
    try:
        validate_currency_factor(tool, call, context)
        request = build_request(tool.system, call, context, tool.constrained_placeholders)
    except TemplateRenderError as error:
        reason = Reason.from_code(ErrorCode.CALL_INVALID, "connector", str(error))
        return CallOutcome("failed", reason), None
    response = systems.send_request(definition.system, request)
    return interpret_response(definition, call, response, parse_content(response)), request
