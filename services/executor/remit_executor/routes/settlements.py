"""The API through which people settle actions that are in doubt."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter

from remit_contracts.api_schemas import (
    ActionStateResponse,
    SettleRequest,
    UnsettledAction,
    UnsettledPage,
)
from remit_contracts.disclosures import Disclosures
from remit_contracts.error_codes import ErrorCode, Reason, RefusalError
from remit_contracts.operations_schemas import DoubtStatus, UnsettledCount
from remit_contracts.types import Id, Name
from remit_contracts.wording import format_duration
from remit_executor import effect_repository
from remit_executor.attempts import AttemptResult
from remit_executor.compensation_snapshots import needs_object
from remit_executor.dependencies import ClockDep, JobsDep, RecorderDep, find_job
from remit_executor.job_payloads import IN_DOUBT_TAG, ExecutionJob, get_compiled_tool
from remit_rules.action import list_edits
from remit_rules.control_state import ControlState
from remit_rules.titles import render_title
from remit_rules.tombstones import build_scope_key
from remit_runtime.api.dependencies import ControlDep, DatabaseDep
from remit_runtime.api.parameters import TENANT_PATH, PageCursor
from remit_runtime.api.route import StrictRoute
from remit_runtime.auth.authenticator import Caller
from remit_runtime.auth.dependencies import require_power
from remit_runtime.jobs.action_job import get_action

router = APIRouter(route_class=StrictRoute)

_SETTLER = require_power("settle")


def _describe_action(
    job: ExecutionJob, state: ControlState, current_time: datetime
) -> UnsettledAction:
    payload = job.payload
    params = get_action(job).params
    tool = state.tenants[job.tenant].config.tools.get(payload.request.tool)
    return UnsettledAction(
        action=job.id,
        attempt=payload.attempt,
        tool=payload.request.tool,
        params=params,
        deadline=payload.deadline or current_time,
        undoes=payload.compensation.original if payload.compensation else None,
        system_message=payload.system_message,
        needs_object=needs_object(job, get_compiled_tool(job, state)),
        edits=list_edits(payload.request, job.disclosures, params),
        system=job.fairness_key.resource,
        first_attempt_at=payload.first_attempt_at,
        is_acknowledged=payload.is_acknowledged,
        is_reconciling=payload.is_reconciling,
        lookup_count=payload.lookup_count,
        cause=payload.doubt_cause,
        # The power `settle` shows an action's parameters, but not its facts.
        title=render_title(payload.request.tool, tool, params, facts={}),
        agent=payload.request.actor.agent,
        subject=payload.request.subject,
    )


@router.get(f"{TENANT_PATH}/unsettled", dependencies=[_SETTLER])
async def list_unsettled_actions(
    tenant: Name,
    database: DatabaseDep,
    jobs: JobsDep,
    control: ControlDep,
    clock: ClockDep,
    after: PageCursor = "",
) -> UnsettledPage:
    """List the actions that may or may not have had their effect."""
    async with database.connect() as connection:
        page = await jobs.list_by_tag(connection, tenant, IN_DOUBT_TAG, after)
    actions = [_describe_action(job, control.state, clock()) for job in page.jobs]
    return UnsettledPage(actions=actions, next=page.next_cursor)


@router.get(f"{TENANT_PATH}/unsettled-count", dependencies=[_SETTLER])
async def count_unsettled_actions(tenant: Name, database: DatabaseDep) -> UnsettledCount:
    """Count the actions that may or may not have had their effect."""
    async with database.connect() as connection:
        count = await effect_repository.count_actions_in_doubt(connection, tenant)
    return UnsettledCount(count=count)


@router.get(f"{TENANT_PATH}/unsettled/{{action}}", dependencies=[_SETTLER])
async def get_doubt_status(
    tenant: Name,
    action: Id,
    database: DatabaseDep,
    jobs: JobsDep,
    control: ControlDep,
    clock: ClockDep,
) -> DoubtStatus:
    """Return an action that is in doubt. Of any other that has started, return only the state."""
    job = await find_job(database, jobs, tenant, action)
    if job and job.payload.in_doubt_attempts:
        return DoubtStatus(state="unknown", unsettled=_describe_action(job, control.state, clock()))
    tenant_key = build_scope_key(tenant, "tenant")
    async with database.connect() as connection:
        state = await effect_repository.find_claim_state(connection, action, tenant_key)
    if state is None:
        raise RefusalError(ErrorCode.NOT_FOUND, "no such action is in doubt")
    return DoubtStatus(state=state)


def _validate_settlement(job: ExecutionJob, body: SettleRequest, state: ControlState) -> None:
    deadline = job.payload.deadline
    if not body.applied and job.database_time and deadline and job.database_time < deadline:
        remaining = format_duration(deadline - job.database_time)
        raise RefusalError(
            ErrorCode.CONFLICT, f"the attempt may still apply for {remaining}; look again then"
        )
    if body.applied and not body.object and needs_object(job, get_compiled_tool(job, state)):
        raise RefusalError(
            ErrorCode.MALFORMED,
            "give the `object`, the system's id of what it made: the tool's undo needs it",
        )


@router.post(f"{TENANT_PATH}/effects/{{action}}/settle")
async def settle_action(
    tenant: Name,
    action: Id,
    body: SettleRequest,
    caller: Annotated[Caller, _SETTLER],
    database: DatabaseDep,
    jobs: JobsDep,
    recorder: RecorderDep,
    control: ControlDep,
) -> ActionStateResponse:
    """End an action in doubt. If it did not apply, its budget and business key are released."""
    job = await find_job(database, jobs, tenant, action)
    if job is None or not job.payload.in_doubt_attempts:
        raise RefusalError(ErrorCode.NOT_FOUND, "no such action is in doubt")
    _validate_settlement(job, body, control.state)
    result = AttemptResult(
        "succeeded" if body.applied else "failed",
        "person",
        object=body.object,
        disclosures=Disclosures.bind({"note": body.note}),
        settled_by=caller.identity.subject,
    )
    if not body.applied:
        detail = "a person found that it had not applied"
        result.reason = Reason.from_code(ErrorCode.SYSTEM_UNAVAILABLE, "doubt", detail)
    state = await recorder.record_result(job, body.attempt, result)
    if state is None:
        raise RefusalError(
            ErrorCode.CONFLICT,
            "there has been another attempt, or the action has been settled; look again",
        )
    return ActionStateResponse(action=action, state=state)
