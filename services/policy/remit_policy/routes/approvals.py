"""The approvers' API."""

from fastapi import APIRouter

from remit_contracts.api_schemas import ActionStateResponse
from remit_contracts.approval_schemas import (
    ApprovalPage,
    ApprovalRequest,
    ApproveRequest,
    EditRequest,
    RejectRequest,
    WithdrawRequest,
)
from remit_contracts.types import Id, Name
from remit_policy.dependencies import ApprovalServiceDep
from remit_runtime.api.parameters import TENANT_PATH, PageCursor
from remit_runtime.api.route import StrictRoute
from remit_runtime.auth.dependencies import CallerDep

router = APIRouter(route_class=StrictRoute)

_APPROVALS_PATH = f"{TENANT_PATH}/approvals"
_APPROVAL_PATH = f"{_APPROVALS_PATH}/{{action}}"


@router.get(_APPROVALS_PATH)
async def list_approval_requests(
    tenant: Name, caller: CallerDep, approvals: ApprovalServiceDep, after: PageCursor = ""
) -> ApprovalPage:
    """List the requests to which the caller may respond. An empty page can still have a `next`."""
    return await approvals.list_requests(tenant, caller.identity, after)


@router.get(_APPROVAL_PATH)
async def get_approval_request(
    tenant: Name, action: Id, caller: CallerDep, approvals: ApprovalServiceDep
) -> ApprovalRequest:
    """Return the exact action, built from validated data."""
    context = await approvals.load_request(tenant, action, caller.identity)
    return context.to_response()


@router.post(f"{_APPROVAL_PATH}/approve")
async def approve_request(
    tenant: Name, action: Id, body: ApproveRequest, caller: CallerDep, approvals: ApprovalServiceDep
) -> ActionStateResponse:
    """Add the caller's vote. The state is `accepted` once there are enough votes."""
    context = await approvals.load_request(tenant, action, caller.identity, body.digest)
    return await approvals.approve_request(context)


@router.post(f"{_APPROVAL_PATH}/reject")
async def reject_request(
    tenant: Name, action: Id, body: RejectRequest, caller: CallerDep, approvals: ApprovalServiceDep
) -> ActionStateResponse:
    """End the action, and refuse the same request for the rest of its task.

    If the caller has already voted, this withdraws that vote.
    """
    return await approvals.reject_request(tenant, action, caller.identity, body.digest, body.note)


@router.post(f"{_APPROVAL_PATH}/withdraw")
async def withdraw_approval(
    tenant: Name,
    action: Id,
    body: WithdrawRequest,
    caller: CallerDep,
    approvals: ApprovalServiceDep,
) -> ActionStateResponse:
    """Turn the caller's approval into a rejection. It is refused once the attempt has started."""
    return await approvals.withdraw_approval(tenant, action, caller.identity, body.note)


@router.post(f"{_APPROVAL_PATH}/edit")
async def edit_request(
    tenant: Name, action: Id, body: EditRequest, caller: CallerDep, approvals: ApprovalServiceDep
) -> ActionStateResponse:
    """Supersede the action with the `related` one, which needs its own approval."""
    context = await approvals.load_request(tenant, action, caller.identity, body.digest)
    return await approvals.edit_request(context, body.params, body.note)
