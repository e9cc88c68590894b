"""The actions in doubt, and the form that settles one."""

from http import HTTPStatus
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Response

from remit import Refused
from remit_console.dependencies import PageError, RequestContextDep
from remit_console.forms import FormText
from remit_console.service_calls import call_service
from remit_contracts.api_schemas import UnsettledAction
from remit_contracts.error_codes import ErrorCode
from remit_contracts.types import Id, get_current_time
from remit_contracts.wording import get_state_label

router = APIRouter()


@router.get("/operations/doubts")
async def list_doubts(context: RequestContextDep, after: Id | None = None) -> Response:
    """List one page of the actions in doubt."""
    with call_service(context, "executor") as client:
        page = await client.get_unsettled_page(after)
    return context.render_page("doubts", page=page)


@router.get("/operations/doubts/{action}")
async def show_doubt(context: RequestContextDep, action: Id) -> Response:
    """Show what is known about an action in doubt, or its state once it is settled."""
    with call_service(context, "executor") as client:
        status = await client.get_doubt_status(action)
    return context.render_page("doubt", action_id=action, status=status)


@router.post("/operations/doubts/{action}")
async def settle_action(
    context: RequestContextDep,
    action: Id,
    attempt: Annotated[int, Form()],
    applied: Annotated[Literal["yes", "no"], Form()],
    object: FormText = "",
    note: FormText = "",
) -> Response:
    """Record the operator's finding. Repeating one that is already recorded changes nothing."""
    is_applied = applied == "yes"
    object_id = object.strip() or None
    if object_id and not is_applied:
        raise PageError(
            HTTPStatus.BAD_REQUEST,
            "An action that did not apply made no object",
            "Correct the finding, or clear the object.",
        )
    # `settle` reads only `action` and `attempt`. The other fields are placeholders.
    displayed_action = UnsettledAction(
        action=action, attempt=attempt, tool="", params={}, deadline=get_current_time()
    )
    try:
        await context.person.settle(
            displayed_action, applied=is_applied, object=object_id, note=note
        )
    except Refused as refusal:
        if refusal.code not in (ErrorCode.NOT_FOUND, ErrorCode.CONFLICT):
            raise
        status = await context.person.get_doubt_status(action)
        if status.unsettled:
            raise
        if status.state != ("succeeded" if is_applied else "failed"):
            raise PageError(
                HTTPStatus.CONFLICT,
                "This action is no longer in doubt",
                f"Its state is now “{get_state_label(status.state)}”, so your finding was not "
                "recorded. If that state is wrong, tell an auditor.",
            ) from None
    return context.redirect_to("operations", settled=action)
