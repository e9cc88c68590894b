"""Opens tasks: for a person through an agent, for a person directly, or under a grant."""

from typing import Annotated

from fastapi import APIRouter, Request

from remit_authority.dependencies import InstanceAuthenticatorDep, TaskServiceDep
from remit_authority.token_exchange import derive_mandate_id
from remit_contracts.api_schemas import OpenDirectTaskRequest, OpenTaskRequest, TokenResponse
from remit_contracts.mandates import Proof
from remit_contracts.types import Name, generate_id
from remit_runtime.api.parameters import TENANT_PATH
from remit_runtime.api.route import StrictRoute
from remit_runtime.auth.authenticator import Caller
from remit_runtime.auth.dependencies import CallerDep, ProofDep, require_power

router = APIRouter(route_class=StrictRoute)


@router.post(f"{TENANT_PATH}/tasks")
async def open_task(
    tenant: Name, body: OpenTaskRequest, caller: CallerDep, tasks: TaskServiceDep
) -> TokenResponse:
    """Exchange a person's token for a root mandate, which is made from a task template."""
    return await tasks.open_task(tenant, body, caller.identity, generate_id(), holder=None)


@router.post(f"{TENANT_PATH}/direct-tasks")
async def open_direct_task(
    tenant: Name,
    body: OpenDirectTaskRequest,
    caller: Annotated[Caller, require_power("act")],
    tasks: TaskServiceDep,
) -> TokenResponse:
    """Issue a mandate for one action that the person performs without an agent."""
    return await tasks.open_direct_task(tenant, body, caller.identity)


@router.post(f"{TENANT_PATH}/grants/{{grant}}/tasks")
async def open_granted_task(
    request: Request,
    tenant: Name,
    grant: Name,
    body: OpenTaskRequest,
    compact_proof: ProofDep,
    instances: InstanceAuthenticatorDep,
    tasks: TaskServiceDep,
) -> TokenResponse:
    """Open a task for an unattended agent, under an application grant.

    The proof's `aud` is `grant:<tenant>/<grant>`, and its token is empty.
    """
    key_id, proof = Proof.verify_for_request(compact_proof, f"grant:{tenant}/{grant}", "")
    holder = await instances.require_instance(request, tenant, body.agent, key_id)
    subject = tasks.create_grant_subject(grant)
    mandate_id = derive_mandate_id(key_id, proof.jti)
    return await tasks.open_task(tenant, body, subject, mandate_id, holder)
