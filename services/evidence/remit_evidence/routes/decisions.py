"""The approvers' API: their own decisions, and the actions that relate to an open request."""

from collections.abc import Awaitable, Callable

from fastapi import APIRouter

from remit_contracts.action_views import DecidedAction, DecisionPage, RelatedActions, TaskGoal
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.types import Id, Name
from remit_evidence.dependencies import DecisionReaderDep, MemberDep, ReadRecorderDep
from remit_runtime.api.parameters import TENANT_PATH, PageCursor, WaitSeconds
from remit_runtime.api.route import StrictRoute
from remit_runtime.background import poll_until

router = APIRouter(route_class=StrictRoute)

_DEFAULT_WAIT_S = 2
_POLL_INTERVAL_S = 0.1


async def _wait_for_open_request[T](read: Callable[[], Awaitable[T | None]], wait_s: float) -> T:
    """Return what `read` finds about a request within `wait_s`, since the evidence can lag."""
    result = await poll_until(read, bool, wait_s, 2 * _POLL_INTERVAL_S)
    if result is None:
        raise RefusalError(ErrorCode.NOT_FOUND, "no such request waits for your approval")
    return result


@router.get(f"{TENANT_PATH}/decisions")
async def list_decisions(
    tenant: Name,
    caller: MemberDep,
    read_recorder: ReadRecorderDep,
    decisions: DecisionReaderDep,
    after: PageCursor = "",
) -> DecisionPage:
    """List the actions that the caller approved, rejected or edited, latest answer first."""
    await read_recorder.record_read(caller.identity.subject)
    return await decisions.list_decisions(tenant, caller.identity.key, after)


@router.get(f"{TENANT_PATH}/decisions/{{action}}")
async def get_decision(
    tenant: Name,
    action: Id,
    caller: MemberDep,
    read_recorder: ReadRecorderDep,
    decisions: DecisionReaderDep,
    wait: WaitSeconds = _DEFAULT_WAIT_S,
) -> DecidedAction:
    """Return one of the caller's decisions with its outcome. Wait for it to reach the evidence."""
    decision = await poll_until(
        lambda: decisions.find_decision(tenant, caller.identity.key, action),
        bool,
        wait,
        _POLL_INTERVAL_S,
    )
    if decision is None:
        raise RefusalError(ErrorCode.NOT_FOUND, "no decision of yours on this action is recorded")
    await read_recorder.record_read(caller.identity.subject, action)
    return decision


@router.get(f"{TENANT_PATH}/actions/{{action}}/related")
async def list_related_actions(
    tenant: Name,
    action: Id,
    caller: MemberDep,
    read_recorder: ReadRecorderDep,
    decisions: DecisionReaderDep,
    wait: WaitSeconds = _DEFAULT_WAIT_S,
) -> RelatedActions:
    """List the other actions on the object of an open request that the caller may answer."""
    related = await _wait_for_open_request(
        lambda: decisions.find_related_actions(tenant, caller.identity, action), wait
    )
    await read_recorder.record_read(caller.identity.subject, action)
    return related


@router.get(f"{TENANT_PATH}/actions/{{action}}/goal")
async def get_request_goal(
    tenant: Name,
    action: Id,
    caller: MemberDep,
    read_recorder: ReadRecorderDep,
    decisions: DecisionReaderDep,
    wait: WaitSeconds = _DEFAULT_WAIT_S,
) -> TaskGoal:
    """Return the goal of the task of an open request that the caller may answer."""
    goal = await _wait_for_open_request(
        lambda: decisions.find_task_goal(tenant, caller.identity, action), wait
    )
    await read_recorder.record_read(caller.identity.subject, action)
    return goal
