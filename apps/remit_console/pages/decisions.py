"""A person's own decisions with their live outcomes, and the actions related to a request."""

import asyncio
from collections.abc import Awaitable
from http import HTTPStatus

from fastapi import APIRouter, Response

from remit import Refused, Unavailable
from remit_console.dependencies import PageError, RequestContextDep
from remit_contracts.error_codes import ErrorCode
from remit_contracts.types import Id

router = APIRouter()

# The evidence service itself waits 2 s for an event that has not reached it.
_EVIDENCE_TIMEOUT_S = 6


async def find_in_evidence[T](call: Awaitable[T]) -> T | None:
    """Return the result of `call`, or None if the evidence service has no such record yet."""
    try:
        async with asyncio.timeout(_EVIDENCE_TIMEOUT_S):
            return await call
    except TimeoutError, Unavailable:
        raise PageError(
            HTTPStatus.SERVICE_UNAVAILABLE,
            "The evidence service did not answer",
            "Approvals still work, and no decision is lost.",
        ) from None
    except Refused as refusal:
        if refusal.code is not ErrorCode.NOT_FOUND:
            raise
        return None


@router.get("/decisions")
async def list_decisions(context: RequestContextDep, after: Id | None = None) -> Response:
    """Show the page of the person's decisions that follows the cursor `after`."""
    decision_page = await find_in_evidence(context.person.list_decisions(after))
    return context.render_page("decisions", decision_page=decision_page)


@router.get("/decisions/{action}")
async def show_decision(context: RequestContextDep, action: Id) -> Response:
    """Show one decision. Until it has reached the evidence, say so and keep looking."""
    decision = await find_in_evidence(context.person.get_decision(action))
    return context.render_page("decision", action_id=action, decision=decision)


@router.get("/decisions/{action}/related")
async def show_related_actions(context: RequestContextDep, action: Id) -> Response:
    """Show the earlier actions on the object of a request that the person may answer."""
    related = await find_in_evidence(context.person.list_related_actions(action))
    if related is None:
        # This refuses anybody who may not answer it. For the others, the evidence only lags.
        await context.person.get_approval(action)
    return context.render_page("related_actions", action_id=action, related=related)
