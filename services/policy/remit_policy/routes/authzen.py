"""The metadata and evaluation endpoints of OpenID AuthZEN 1.0. They execute nothing."""

from fastapi import APIRouter, Request, Response

from remit_contracts.api_schemas import (
    Evaluation,
    EvaluationResponse,
    Evaluations,
    EvaluationsResponse,
)
from remit_contracts.types import Name
from remit_policy.dependencies import AccessEvaluatorDep, EvaluationCallerDep
from remit_runtime.api.parameters import TENANT_PATH
from remit_runtime.api.route import StrictRoute

router = APIRouter(route_class=StrictRoute)

_REQUEST_ID_HEADER = "X-Request-ID"
# The decision after which a batch ends, for each `evaluations_semantic`.
_STOP_DECISIONS = {"execute_all": None, "deny_on_first_deny": False, "permit_on_first_permit": True}


def _copy_request_id(request: Request, response: Response) -> None:
    if _REQUEST_ID_HEADER in request.headers:
        response.headers[_REQUEST_ID_HEADER] = request.headers[_REQUEST_ID_HEADER]


@router.get(f"/.well-known/authzen-configuration{TENANT_PATH}")
async def get_authzen_metadata(
    request: Request, response: Response, tenant: Name
) -> dict[str, str]:
    """Return the endpoints of a tenant's decision point. It does not reveal whether that exists."""
    # The URLs repeat the request's `Host`, so no cache may serve them to another client.
    response.headers["Cache-Control"] = "no-store"
    decision_point_url = request.base_url.replace(path=TENANT_PATH.format(tenant=tenant))
    return {
        "policy_decision_point": str(decision_point_url),
        "access_evaluation_endpoint": str(request.url_for("evaluate_access", tenant=tenant)),
        "access_evaluations_endpoint": str(request.url_for("evaluate_access_batch", tenant=tenant)),
    }


@router.post(f"{TENANT_PATH}/access/v1/evaluation", response_model_exclude_none=True)
async def evaluate_access(
    request: Request,
    response: Response,
    tenant: Name,
    body: Evaluation,
    caller: EvaluationCallerDep,
    evaluator: AccessEvaluatorDep,
) -> EvaluationResponse:
    """Return whether this action would be allowed now. One that needs approval is not."""
    (result,) = await evaluator.evaluate_batch(tenant, caller.identity.subject, [body])
    _copy_request_id(request, response)
    return result


@router.post(f"{TENANT_PATH}/access/v1/evaluations", response_model_exclude_none=True)
async def evaluate_access_batch(
    request: Request,
    response: Response,
    tenant: Name,
    body: Evaluations,
    caller: EvaluationCallerDep,
    evaluator: AccessEvaluatorDep,
) -> EvaluationsResponse | EvaluationResponse:
    """Evaluate several actions. The top-level fields are the defaults of each entry."""
    defaults = body.model_dump(include=set(Evaluation.model_fields))
    entries = body.evaluations or [Evaluation()]
    evaluations = [
        Evaluation(**(defaults | entry.model_dump(exclude_unset=True))) for entry in entries
    ]
    stop_decision = _STOP_DECISIONS[body.options.evaluations_semantic]
    results = await evaluator.evaluate_batch(
        tenant, caller.identity.subject, evaluations, stop_decision
    )
    _copy_request_id(request, response)
    return EvaluationsResponse(evaluations=results) if body.evaluations else results[0]
