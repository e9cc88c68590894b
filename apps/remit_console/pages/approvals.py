"""The approval inbox, and the approval of several of its requests at once."""

import asyncio
from contextlib import suppress
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Depends, Form, Query, Response
from pydantic import StringConstraints

from remit import RemitError
from remit_console.approval_state import ClosedRequest, build_result, load_request
from remit_console.dependencies import PageError, RequestContext, RequestContextDep
from remit_contracts.approval_inbox import InboxFilter, InboxOrder, InboxQuery, ShownRequest
from remit_contracts.approval_schemas import ApprovalRequest
from remit_contracts.types import Id

router = APIRouter()

# This is also the largest number of requests that can be approved at once.
_PAGE_SIZE = 50
_MAX_CONCURRENT_APPROVALS = 4

# An action's id and the digest of the request that was shown, separated by a space.
_ShownText = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32} [!-~]{1,255}$")]
_SelectedIds = Annotated[
    list[Id], Query(alias="action", default_factory=list, max_length=_PAGE_SIZE)
]


def _parse_inbox_query(
    search: Annotated[str, Query(max_length=200)] = "",
    tool: Annotated[str, Query(max_length=128)] = "",
    show: InboxFilter = "all",
    sort: InboxOrder = "expiry",
    offset: Annotated[int, Query(ge=0)] = 0,
) -> InboxQuery:
    return InboxQuery(search=search, tool=tool, show=show, sort=sort, offset=offset)


# On a request's page, it is the list that the person came from, and the request's index in it.
InboxQueryDep = Annotated[InboxQuery, Depends(_parse_inbox_query)]


def get_filters(query: InboxQuery) -> dict[str, str]:
    """Return the query parameters that select the same list as `query`, from its start."""
    return query.model_dump(exclude_defaults=True, exclude={"offset", "limit"})


@router.get("/approvals")
async def show_inbox(
    context: RequestContextDep, query: InboxQueryDep, approved: Id | None = None
) -> Response:
    """Show a page of the inbox. `approved` is an action that the person has just approved."""
    inbox = await context.person.search_approvals(query.model_copy(update={"limit": _PAGE_SIZE}))
    return context.render_page(
        "approvals",
        inbox=inbox,
        query=query,
        filters=get_filters(query),
        tool_options=[(name, name) for name in dict.fromkeys([*inbox.tools, query.tool]) if name],
        previous_offset=max(min(query.offset, inbox.match_count) - _PAGE_SIZE, 0),
        approved_action=approved,
    )


async def _load_requests(
    context: RequestContext, action_ids: list[str]
) -> list[ApprovalRequest | ClosedRequest]:
    unique_ids = dict.fromkeys(action_ids)
    return await asyncio.gather(*(load_request(context.person, action) for action in unique_ids))


@router.get("/approvals/selected")
async def show_selected_requests(context: RequestContextDep, action_ids: _SelectedIds) -> Response:
    """Show every value of the selected requests, with a form that approves them all."""
    items = await _load_requests(context, action_ids)
    requests = [
        item for item in items if isinstance(item, ApprovalRequest) and not item.is_answered
    ]
    return context.render_page(
        "approvals_selected", requests=requests, omitted_count=len(items) - len(requests)
    )


@router.post("/approvals/selected")
async def approve_selected_requests(
    context: RequestContextDep,
    shown: Annotated[list[_ShownText], Form(default_factory=list, max_length=_PAGE_SIZE)],
) -> Response:
    """Approve each request in the version that was shown. One refusal does not stop the others."""
    if not shown:
        raise PageError(
            HTTPStatus.BAD_REQUEST, "Nothing was approved", "Select at least one request."
        )
    requests = [
        ShownRequest(action=action, digest=digest) for action, digest in map(str.split, shown)
    ]
    semaphore = asyncio.Semaphore(_MAX_CONCURRENT_APPROVALS)

    async def approve_request(request: ShownRequest) -> None:
        # The next page reads each result from the services, so it also reports this error.
        with suppress(RemitError):
            async with semaphore:
                await context.person.approve(request)

    await asyncio.gather(*map(approve_request, requests))
    return context.redirect_to("approvals", "results", action=[item.action for item in requests])


@router.get("/approvals/results")
async def show_results(context: RequestContextDep, action_ids: _SelectedIds) -> Response:
    """Show, for each request, whether the person's approval counts and what became of it."""
    items = await _load_requests(context, action_ids)
    results = [build_result(item, context.caller.subject.key) for item in items]
    return context.render_page("approvals_results", results=results)
