"""The agents' HTTP API."""

import re
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response

from remit_contracts import limits
from remit_contracts.api_schemas import MandateStatusResponse, ToolListResponse
from remit_contracts.intents import Outcome, Submission
from remit_contracts.types import Id
from remit_intent.dependencies import (
    MandateStatusReaderDep,
    OutcomeReaderDep,
    SubmissionHandlerDep,
)
from remit_intent.submissions import SubmissionHandler
from remit_runtime.api.parameters import WaitSeconds
from remit_runtime.api.route import StrictRoute, read_body
from remit_runtime.auth.dependencies import HolderTokenDep

router = APIRouter(route_class=StrictRoute)

_SUBMISSION_REQUEST_BODY = {
    "required": True,
    "content": {"application/json": {"schema": Submission.model_json_schema()}},
}
_PLAIN_QUERY = re.compile(rb"(?:wait=(\d+(?:\.\d+)?))?")


class _SubmissionRoute(StrictRoute):
    """Calls `submit_intent` directly if the query is plain and valid.

    FastAPI's resolution of the parameters costs as much as verifying the intent's signature.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """Wrap the ordinary handler, which gets every other request."""
        handle_any_request = super().get_route_handler()

        async def handle_request(request: Request) -> Response:
            match = _PLAIN_QUERY.fullmatch(request.scope["query_string"])
            if match is None or (wait_s := float(match[1] or 0)) > limits.WAIT_S:
                return await handle_any_request(request)
            submissions = request.app.state.components_by_type[SubmissionHandler]
            return await submit_intent(request, submissions, wait_s)

        return handle_request


async def submit_intent(
    request: Request, submissions: SubmissionHandlerDep, wait: WaitSeconds = 0
) -> Response:
    """Submit a signed intent. A known sender always gets an outcome, which may be a refusal."""
    outcome = await submissions.submit_intent(await read_body(request, limits.REQUEST_BYTES), wait)
    return Response(outcome.model_dump_json(), media_type="application/json")


router.add_api_route(
    "/v1/intents",
    submit_intent,
    methods=["POST"],
    response_model=Outcome,
    openapi_extra={"requestBody": _SUBMISSION_REQUEST_BODY},
    route_class_override=_SubmissionRoute,
)


@router.get("/v1/actions/{action}")
async def get_outcome(
    action: Id,
    verified_token: HolderTokenDep,
    outcomes: OutcomeReaderDep,
    after: int = 0,
    wait: WaitSeconds = 0,
) -> Outcome:
    """Return an action's outcome to its mandate, that mandate's ancestors, or one that repeated it.

    The proof's `aud` is `status`.
    """
    return await outcomes.read_outcome(action, verified_token, after, wait)


@router.get("/v1/standing")
async def get_mandate_status(
    verified_token: HolderTokenDep, mandates: MandateStatusReaderDep, wait: WaitSeconds = 0
) -> MandateStatusResponse:
    """Respond as soon as the caller's mandate has ended or is quarantined.

    The proof's `aud` is `status`.
    """
    return MandateStatusResponse(reason=await mandates.wait_for_restriction(verified_token, wait))


@router.get("/v1/tools")
async def list_tools(
    verified_token: HolderTokenDep, mandates: MandateStatusReaderDep
) -> ToolListResponse:
    """List the tools that the caller's mandate covers now, each with a JSON Schema.

    The proof's `aud` is `status`.
    """
    return await mandates.list_tools(verified_token.mandate)
