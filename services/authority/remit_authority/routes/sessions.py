"""The route through which a gateway gets a person's running task."""

from fastapi import APIRouter, Request

from remit_authority.dependencies import (
    AuthenticatorDep,
    GatewaySessionServiceDep,
    InstanceAuthenticatorDep,
    TaskServiceDep,
)
from remit_contracts.api_schemas import OpenSessionRequest, SessionResponse
from remit_contracts.mandates import Proof
from remit_contracts.types import Name
from remit_runtime.api.dependencies import ControlDep
from remit_runtime.api.parameters import TENANT_PATH
from remit_runtime.api.route import StrictRoute
from remit_runtime.auth.dependencies import (
    OptionalBearerTokenDep,
    OptionalProofDep,
    require_bearer_token,
    require_proof,
)

router = APIRouter(route_class=StrictRoute)


@router.post(f"{TENANT_PATH}/sessions")
async def open_session(
    request: Request,
    tenant: Name,
    body: OpenSessionRequest,
    optional_token: OptionalBearerTokenDep,
    optional_proof: OptionalProofDep,
    control: ControlDep,
    authenticator: AuthenticatorDep,
    instances: InstanceAuthenticatorDep,
    tasks: TaskServiceDep,
    sessions: GatewaySessionServiceDep,
) -> SessionResponse:
    """Return the token of the subject's running task, and open one if necessary.

    Without `grant`, the bearer token is a person's, issued for the agent's `audience`. The
    proof's `aud` is `session:<tenant>`.
    """
    token = "" if body.grant else await require_bearer_token(optional_token)
    compact_proof = await require_proof(optional_proof)
    key_id, _ = Proof.verify_for_request(compact_proof, f"session:{tenant}", token)
    holder = await instances.require_instance(request, tenant, body.agent, key_id)
    tenant_config = control.get_tenant_config(tenant)
    if body.grant:
        subject = tasks.create_grant_subject(body.grant)
    else:
        audience = tenant_config.config.agents[body.agent].audience
        subject = await authenticator.verify_gateway_token(token, tenant_config, audience)
    return await sessions.open_session(tenant, body, subject, holder)
