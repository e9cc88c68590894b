"""The pages of one approval request.

Each form carries the digest of the request that it displayed, so a stale page approves nothing.
Rejecting and editing have pages of their own, so no typed text is ever beside an Approve button.
"""

from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Response

from remit import Refused
from remit_console.approval_edits import EDIT_ERROR_TITLE, list_edit_fields, parse_edits
from remit_console.approval_state import INELIGIBLE_CODES, ClosedRequest, load_request, load_status
from remit_console.dependencies import PageError, RequestContext, RequestContextDep
from remit_console.forms import FormText, is_script_request
from remit_console.pages.approvals import InboxQueryDep, get_filters
from remit_console.pages.decisions import find_in_evidence
from remit_contracts.approval_inbox import InboxQuery, ShownRequest
from remit_contracts.approval_schemas import ApprovalRequest
from remit_contracts.error_codes import ErrorCode
from remit_contracts.outcome_wording import format_reason
from remit_contracts.types import Id

router = APIRouter()

_TypedAnswer = Literal["reject", "edit"]
# Why the person was sent to a request's page. `missed` follows an answer that came too late.
_Notice = Literal["", "stale", "missed", "replaced", "answered"]
_Digest = Annotated[str, Form(min_length=1, max_length=255)]


def _render_request(
    context: RequestContext,
    request: ApprovalRequest,
    answer: str,
    query: InboxQuery,
    *,
    notice: _Notice = "",
    approved_action: str | None = None,
    typed: Mapping[str, str] | None = None,
    error: PageError | None = None,
) -> Response:
    response = context.render_page(
        "approval",
        approval=request,
        answer=answer,
        query=query.dump_without_defaults(),
        filters=get_filters(query),
        edit_fields=list_edit_fields(request),
        notice=notice,
        approved_action=approved_action,
        typed=typed or {},
        error=error,
    )
    response.status_code = error.status if error else HTTPStatus.OK
    return response


@router.get("/approvals/{action}")
async def show_request(
    context: RequestContextDep,
    action: Id,
    query: InboxQueryDep,
    answer: Literal["approve", "reject", "edit"] = "approve",
    notice: _Notice = "",
    approved: Id | None = None,
) -> Response:
    """Show an open request with the form for `answer`, or else what has become of it."""
    request = await load_request(context.person, action)
    if isinstance(request, ApprovalRequest):
        return _render_request(
            context, request, answer, query, notice=notice, approved_action=approved
        )
    if replacement := request.status.replacement:
        return context.redirect_to("approvals", replacement, notice="replaced")
    return context.render_page("approval_closed", closed=request, notice=notice)


@router.get("/approvals/{action}/goal")
async def show_goal(context: RequestContextDep, action: Id) -> Response:
    """Show the goal of the request's task. It is a region, because another service holds it."""
    goal = await find_in_evidence(context.person.get_request_goal(action))
    if goal is None:
        # This refuses anybody who may not answer it. For the others, the evidence only lags.
        await context.person.get_approval(action)
    return context.render_page("approval_goal", goal=goal)


async def _redirect_to_next(context: RequestContext, action: str, query: InboxQuery) -> Response:
    """Open the request that now has the approved one's index, or else the list's first."""
    filters = get_filters(query)
    for offset in dict.fromkeys([query.offset, 0]):
        page_query = query.model_copy(update={"offset": offset, "limit": 1})
        for request in (await context.person.search_approvals(page_query)).requests:
            if not request.is_answered:
                return context.redirect_to(
                    "approvals", request.action, **filters, offset=offset, approved=action
                )
    return context.redirect_to("approvals", **filters, approved=action)


@router.post("/approvals/{action}/approve")
async def approve_request(
    context: RequestContextDep,
    action: Id,
    query: InboxQueryDep,
    digest: _Digest,
    opens_next: Annotated[bool, Form(alias="next")] = False,
) -> Response:
    """Approve the version of the request that has `digest`. Repeating it has the same result."""
    try:
        await context.person.approve(ShownRequest(action=action, digest=digest))
    except Refused as refusal:
        if refusal.code is ErrorCode.CONFLICT or refusal.code in INELIGIBLE_CODES:
            query_parameters = query.dump_without_defaults()
            return context.redirect_to("approvals", action, **query_parameters, notice="stale")
        if refusal.code is not ErrorCode.NOT_FOUND:
            raise
        if not (await load_status(context.person, action)).has_approved:
            return context.redirect_to("approvals", action, notice="missed")
    if opens_next:
        return await _redirect_to_next(context, action, query)
    return context.redirect_to("approvals", action, notice="answered")


async def _submit_typed_answer(
    context: RequestContext,
    action: str,
    answer: _TypedAnswer,
    digest: str,
    send_answer: Callable[[ApprovalRequest, Mapping[str, str]], Awaitable[object]],
) -> Response:
    """Call `send_answer` with the request and the form. If it fails, keep what was typed."""
    typed = {name: str(value) for name, value in (await context.request.form()).items()}
    request = await load_request(context.person, action)
    if isinstance(request, ClosedRequest):
        return context.redirect_to("approvals", action, notice="missed")
    if request.digest != digest:
        if is_script_request(context.request):
            return context.redirect_to("approvals", action, answer=answer, notice="stale")
        return _render_request(context, request, answer, InboxQuery(), notice="stale", typed=typed)
    try:
        await send_answer(request, typed)
    except PageError as error:
        if is_script_request(context.request):
            raise
        return _render_request(context, request, answer, InboxQuery(), typed=typed, error=error)
    except Refused as refusal:
        if refusal.code is ErrorCode.NOT_FOUND:
            return context.redirect_to("approvals", action, notice="missed")
        raise
    return context.redirect_to("approvals", action, notice="answered")


def _require_reason(note: str) -> None:
    if not note.strip():
        raise PageError(HTTPStatus.BAD_REQUEST, "A reason is needed", "The agent will see it.")


@router.post("/approvals/{action}/reject")
async def reject_request(
    context: RequestContextDep, action: Id, digest: _Digest, note: FormText = ""
) -> Response:
    """Reject the version of the request that has `digest`."""

    async def send_rejection(request: ApprovalRequest, _form: Mapping[str, str]) -> None:
        _require_reason(note)
        await context.person.reject(request, note)

    return await _submit_typed_answer(context, action, "reject", digest, send_rejection)


@router.post("/approvals/{action}/edit")
async def edit_request(
    context: RequestContextDep, action: Id, digest: _Digest, note: FormText = ""
) -> Response:
    """Replace the version of the request that has `digest` with an edited one."""

    async def send_edit(request: ApprovalRequest, form: Mapping[str, str]) -> None:
        try:
            await context.person.edit(request, parse_edits(request, form), note=note)
        except Refused as refusal:
            if refusal.code is ErrorCode.NOT_FOUND:
                raise
            advice = format_reason(refusal.reason.detail.removeprefix("params."))
            raise PageError(refusal.code.status, EDIT_ERROR_TITLE, advice) from None

    return await _submit_typed_answer(context, action, "edit", digest, send_edit)


@router.post("/approvals/{action}/withdraw")
async def withdraw_approval(
    context: RequestContextDep, action: Id, note: FormText = ""
) -> Response:
    """Withdraw the person's approval of the action. Repeating it has the same result."""
    _require_reason(note)
    try:
        await context.person.withdraw(action, note)
    except Refused as refusal:
        if refusal.code is ErrorCode.CONFLICT:
            raise PageError(
                HTTPStatus.CONFLICT,
                "It is too late to withdraw",
                "The action has started. An operator can stop its task and undo its effect.",
            ) from None
        if refusal.code is not ErrorCode.NOT_FOUND:
            raise
    return context.redirect_to("approvals", action, notice="answered")
