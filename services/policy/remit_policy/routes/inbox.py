"""The API of an approver's inbox."""

from typing import Annotated

from fastapi import APIRouter, Query

from remit_contracts.approval_inbox import (
    ApprovalCounts,
    ApprovalInbox,
    ApprovalStatus,
    InboxQuery,
)
from remit_contracts.types import Id, Name
from remit_policy.dependencies import InboxServiceDep
from remit_runtime.api.parameters import TENANT_PATH
from remit_runtime.api.route import StrictRoute
from remit_runtime.auth.dependencies import CallerDep

router = APIRouter(route_class=StrictRoute)


@router.get(f"{TENANT_PATH}/inbox")
async def search_inbox(
    tenant: Name, query: Annotated[InboxQuery, Query()], caller: CallerDep, inbox: InboxServiceDep
) -> ApprovalInbox:
    """Search and sort the requests to which the caller may respond."""
    return await inbox.search_requests(tenant, caller.identity, query)


@router.get(f"{TENANT_PATH}/inbox/counts")
async def count_inbox(tenant: Name, caller: CallerDep, inbox: InboxServiceDep) -> ApprovalCounts:
    """Count the requests to which the caller may respond."""
    return await inbox.count_requests(tenant, caller.identity)


@router.get(f"{TENANT_PATH}/approvals/{{action}}/status")
async def get_approval_status(
    tenant: Name, action: Id, caller: CallerDep, inbox: InboxServiceDep
) -> ApprovalStatus:
    """Say whether the caller has approved a request, and which request replaced it."""
    return await inbox.load_status(tenant, action, caller.identity)
