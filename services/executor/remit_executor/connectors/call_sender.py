"""Sends the calls of attempts, undos and lookups, as a tool's configuration describes them."""

import time
from contextlib import closing, suppress
from dataclasses import replace
from http import HTTPStatus
from typing import NamedTuple

from remit_contracts.error_codes import ErrorCode, Reason
from remit_contracts.permits import PERMIT_HEADER
from remit_contracts.systems import System
from remit_contracts.tools import Call, HttpRequest, Lookup, Undo
from remit_contracts.types import Json, parse_duration
from remit_executor.attempts import Attempt, AttemptResult, build_unsent_result
from remit_executor.connectors.credentials import (
    concerns_one_subject,
    select_call_credential,
    select_health_credential,
    select_own_credential,
)
from remit_executor.connectors.lookups import parse_lookup_response
from remit_executor.connectors.progress import ProgressWriter
from remit_executor.connectors.selection import parse_attempt_response
from remit_executor.job_payloads import ExecutionJob
from remit_executor.permits import build_permit
from remit_rules.action import Action
from remit_rules.compiled_config import CompiledTool
from remit_rules.connectors.messages import OutboundRequest, OutboundResponse
from remit_rules.connectors.requests import (
    TemplateContext,
    build_request,
    build_template_context,
    validate_currency_factor,
)
from remit_rules.templates import TemplateRenderError, render_template
from remit_runtime.auth.keyring import Keyring
from remit_runtime.connectors.circuit_breaker import BreakerKey, CallFailure, CircuitOpenError
from remit_runtime.connectors.http_client import (
    NoResponseError,
    RequestNotSentError,
    ResponseTooLargeError,
)
from remit_runtime.connectors.mcp_client import ToolChangedError
from remit_runtime.connectors.oauth import SubjectRefusedError, TokenEndpointError
from remit_runtime.connectors.outage_responses import (
    classify_outage_error,
    classify_outage_response,
    get_retry_after_s,
)
from remit_runtime.connectors.request_credentials import AnyCredential, SubjectCredential
from remit_runtime.connectors.system_client import SystemClient
from remit_runtime.db.engine import Database
from remit_runtime.errors import DependencyUnavailableError
from remit_runtime.jobs.action_job import get_action

_SPAN_ID_CHARACTERS = 16
_MAX_HEALTH_CHECK_TIMEOUT_S = 5
# Any other status may be how a system always answers `HEAD`.
_UNHEALTHY_STATUSES = (
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)


class _PreflightRefusedError(DependencyUnavailableError):
    """The system is available, but did not return the ETag or the CSRF token."""


class _Preflight(NamedTuple):
    """A request whose `response_header` is copied to the call's `request_header`."""

    template: HttpRequest
    response_header: str
    request_header: str


def _list_preflights(tool: CompiledTool, call: Call) -> list[_Preflight]:
    preflights = []
    if call.etag_from:
        preflights.append(_Preflight(HttpRequest(path=call.etag_from), "ETag", "If-Match"))
    csrf = tool.system.csrf
    if csrf and call.method != "GET":
        template = HttpRequest(path=csrf.path, query=csrf.query, headers={csrf.header: "Fetch"})
        preflights.append(_Preflight(template, csrf.header, csrf.header))
    return preflights


def _build_job_context(job: ExecutionJob, action: Action) -> dict[str, Json]:
    """Return the values that the templates of a call can name."""
    payload = job.payload
    context = build_template_context(action) | {
        "facts": job.disclosures.get_by_prefix("facts."),
        "version": payload.fact_origins[0].version if payload.fact_origins else None,
        "deadline": payload.deadline.timestamp() if payload.deadline else None,
        "object": payload.object_id,
    }
    if payload.compensation:
        context |= {
            "original": payload.compensation.original,
            "object": payload.compensation.object,
            "result": job.disclosures.get("result"),
        }
    return context


def _compute_deadline(system: System) -> float:
    return time.monotonic() + parse_duration(system.timeout).total_seconds()


def _list_undo_contexts(undo: Undo, context: dict[str, Json]) -> list[dict[str, Json]]:
    """Return the context of each call of `undo`: one, or one for each item of `undo.each`."""
    items = render_template(undo.each, context) if undo.each else [None]
    return [context | {"item": item} for item in items] if isinstance(items, list) else []


def _build_call_failure(code: ErrorCode, detail: str) -> AttemptResult:
    return AttemptResult("failed", "system", Reason.from_code(code, "connector", detail))


def _build_missing_call_failure() -> AttemptResult:
    return _build_call_failure(ErrorCode.CALL_INVALID, "there is nothing to call")


def _build_unsent_call_result(
    credential: AnyCredential | None, error: RequestNotSentError
) -> AttemptResult:
    """Return an outage, unless the system refused one subject's preflight or MCP session."""
    response = None if isinstance(error, TokenEndpointError) else error.response
    if response and concerns_one_subject(credential, response):
        reason = Reason.from_code(ErrorCode.SYSTEM_UNAVAILABLE, "system", str(error))
        retry_after_s = get_retry_after_s(response)
        return AttemptResult("not_applied", "system", reason, retry_after_s=retry_after_s)
    return build_unsent_result(str(error), classify_outage_error(error))


class CallSender:
    """Sends every tool's lookups, and the attempts that no worker performs."""

    def __init__(self, systems: SystemClient, keyring: Keyring, database: Database) -> None:
        self._systems = systems
        self._keyring = keyring
        self._database = database

    async def perform_attempt(self, attempt: Attempt) -> AttemptResult:
        """Send the tool's call, or for a compensation its undo, and return the result."""
        job = attempt.job
        tool = attempt.tool.definition
        context = _build_job_context(job, attempt.action)
        if not job.payload.compensation and tool.call:
            return await self._perform_call(attempt, tool.call, context, job.id)
        if job.payload.compensation and tool.undo:
            return await self._perform_undo(attempt, tool.undo, context)
        return _build_missing_call_failure()

    async def _perform_undo(
        self, attempt: Attempt, undo: Undo, context: dict[str, Json]
    ) -> AttemptResult:
        """Send `undo` once, or once for each item of `undo.each` until a call does not succeed."""
        result = _build_missing_call_failure()
        for index, item_context in enumerate(_list_undo_contexts(undo, context)):
            idempotency_key = f"{attempt.job.id}-{index}"
            result = await self._perform_call(attempt, undo, item_context, idempotency_key)
            if result.status != "succeeded":
                # Once an earlier item is undone, the undo has neither succeeded nor had no effect.
                return replace(result, status="unknown", unsent_cause=None) if index > 0 else result
        return result

    async def perform_dry_run(self, job: ExecutionJob, tool: CompiledTool) -> CallFailure | None:
        """Prepare the job's call and connect, but send nothing. Return what prevents the call."""
        undo = tool.definition.undo
        call = undo if job.payload.compensation else tool.definition.call
        deadline = _compute_deadline(tool.system)
        # An attempt records these errors as its result.
        with suppress(TemplateRenderError, _PreflightRefusedError, SubjectRefusedError):
            credential = select_call_credential(job, tool.system)
            contexts = [_build_job_context(job, get_action(job))]
            if undo and job.payload.compensation:
                contexts = _list_undo_contexts(undo, contexts[0])
            if call is None or not contexts:
                return None
            try:
                if isinstance(credential, SubjectCredential):
                    # A subject's token is obtained only for an attempt that has passed the gate.
                    url = tool.system.url or ""
                    await self._systems.check_connections(job.tenant, credential, url, deadline)
                    return None
                request = await self._prepare_request(
                    job.tenant, credential, tool, call, contexts[0], deadline
                )
                request.is_dry_run = True
                await self._systems.send(job.tenant, credential, request, deadline)
            except RequestNotSentError as error:
                return classify_outage_error(error)
        return None

    async def check_health(self, tenant: str, system: System) -> CallFailure | None:
        """Send `HEAD` to the system's URL, with no secret. Return any outage that it shows."""
        deadline = min(_compute_deadline(system), time.monotonic() + _MAX_HEALTH_CHECK_TIMEOUT_S)
        request = OutboundRequest("HEAD", system.url or "")
        try:
            response = await self._systems.send(
                tenant, select_health_credential(system), request, deadline
            )
        except DependencyUnavailableError as error:
            return classify_outage_error(error)
        return (
            classify_outage_response(response) if response.status in _UNHEALTHY_STATUSES else None
        )

    async def perform_lookup(
        self, job: ExecutionJob, tool: CompiledTool, lookup: Lookup
    ) -> AttemptResult:
        """Ask the system whether the action has applied, or raise `CircuitOpenError`."""
        deadline = _compute_deadline(tool.system)
        context = _build_job_context(job, get_action(job))
        credential = select_own_credential(tool.system)

        async def send_lookup() -> OutboundResponse:
            request = await self._prepare_request(
                job.tenant, credential, tool, lookup, context, deadline
            )
            return await self._systems.send(job.tenant, credential, request, deadline)

        breaker_key = BreakerKey(job.tenant, tool.definition.system, "read")
        try:
            response = await self._systems.send_read(breaker_key, job.id, send_lookup)
            return parse_lookup_response(lookup, response, context)
        except CircuitOpenError:
            raise
        except DependencyUnavailableError, TemplateRenderError:
            return AttemptResult("unknown", "lookup")

    async def _prepare_request(
        self,
        tenant: str,
        credential: AnyCredential | None,
        tool: CompiledTool,
        call: Call,
        context: TemplateContext,
        deadline: float,
    ) -> OutboundRequest:
        """Build the request, and fetch any ETag and CSRF token for it. Neither has an effect."""
        validate_currency_factor(tool, call, context)
        constrained_placeholders = tool.constrained_placeholders
        request = build_request(tool.system, call, context, constrained_placeholders)
        for template, response_header, request_header in _list_preflights(tool, call):
            try:
                preflight = build_request(tool.system, template, context, constrained_placeholders)
                response = await self._systems.send(tenant, credential, preflight, deadline)
            except ResponseTooLargeError as error:
                raise _PreflightRefusedError(str(error)) from None
            except NoResponseError as error:
                raise RequestNotSentError(str(error)) from None
            is_success = response.status < HTTPStatus.MULTIPLE_CHOICES
            if not is_success or response_header not in response.headers:
                detail = f"the system answered {response.status} without {response_header}"
                if classify_outage_response(response):
                    raise RequestNotSentError(detail, response)
                raise _PreflightRefusedError(detail)
            request.headers[request_header] = response.headers[response_header]
            if response.cookies:
                request.headers["Cookie"] = response.cookies
        return request

    async def _perform_call(
        self, attempt: Attempt, call: Call, context: TemplateContext, idempotency_key: str
    ) -> AttemptResult:
        job = attempt.job
        tool = attempt.tool
        definition = tool.definition
        deadline = attempt.deadline_monotonic
        credential = None
        try:
            credential = select_call_credential(job, tool.system)
            request = await self._prepare_request(
                job.tenant, credential, tool, call, context, deadline
            )
            if definition.doubt.mode == "idempotent":
                request.headers[definition.doubt.key_header] = idempotency_key
            if tool.system.permit:
                request.headers[PERMIT_HEADER] = build_permit(attempt).sign(self._keyring.key)
            span_id = job.id[:_SPAN_ID_CHARACTERS]
            request.headers["traceparent"] = f"00-{job.payload.trace}-{span_id}-01"
            if call.mcp and not job.payload.compensation:
                with closing(ProgressWriter(self._database, job)) as progress_writer:
                    request.on_progress = progress_writer.record_progress
                    response = await self._systems.send(job.tenant, credential, request, deadline)
            else:
                response = await self._systems.send(job.tenant, credential, request, deadline)
            result = parse_attempt_response(definition, call, response)
            return (
                replace(result, failure=None)
                if concerns_one_subject(credential, response)
                else result
            )
        except ToolChangedError as error:
            return _build_call_failure(ErrorCode.TOOL_CHANGED, str(error))
        except (TemplateRenderError, SubjectRefusedError) as error:
            return _build_call_failure(ErrorCode.CALL_INVALID, str(error))
        except ResponseTooLargeError as error:
            has_no_effect = definition.is_read or (definition.idempotent and call.method == "GET")
            reason = Reason.from_code(ErrorCode.TOO_LARGE, "system", str(error))
            return AttemptResult("failed" if has_no_effect else "unknown", "system", reason)
        except RequestNotSentError as error:
            return _build_unsent_call_result(credential, error)
        except _PreflightRefusedError as error:
            reason = Reason.from_code(ErrorCode.SYSTEM_UNAVAILABLE, "system", str(error))
            return AttemptResult("not_applied", "system", reason)
        except NoResponseError as error:
            reason = Reason.from_code(ErrorCode.SYSTEM_UNAVAILABLE, "system", str(error))
            return AttemptResult("unknown", "system", reason, failure=classify_outage_error(error))
