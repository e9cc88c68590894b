"""FastAPI dependencies that authenticate a request. They appear in OpenAPI as its security."""

from contextlib import suppress
from enum import Enum, auto
from typing import Annotated, Any

from fastapi import Depends, Request, Security
from fastapi.security import APIKeyHeader, HTTPAuthorizationCredentials, HTTPBearer

from remit_contracts.api_schemas import PROOF_HEADER
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.types import PLATFORM, TenantName
from remit_runtime.api.dependencies import MandateTokensDep, get_resources
from remit_runtime.auth.authenticator import Caller
from remit_runtime.auth.mandate_tokens import VerifiedToken
from remit_runtime.errors import DependencyUnavailableError
from remit_runtime.refusal_recorder import AuthenticatedSender

_bearer_scheme = HTTPBearer(
    scheme_name="bearer",
    description="A person's token, a machine's secret or a mandate token. "
    "Where an operation lists powers, the caller needs any one of them.",
    auto_error=False,
)
_proof_scheme = APIKeyHeader(
    name=PROOF_HEADER,
    scheme_name="proof",
    description="A JWS for this request, signed with the agent's or the worker's key.",
    auto_error=False,
)


class RoleFreshness(Enum):
    """How current the caller's roles must be. Only calls that stop work may accept old ones."""

    CURRENT = auto()
    # Wait for the barrier, but use the last known roles while Kafka is down.
    CURRENT_IF_AVAILABLE = auto()
    LAST_KNOWN = auto()


async def get_optional_bearer_token(
    credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer_scheme)],
) -> str:
    """Return the request's bearer token, or an empty string if it has none."""
    return credentials.credentials.strip() if credentials else ""


OptionalBearerTokenDep = Annotated[str, Depends(get_optional_bearer_token)]


async def require_bearer_token(token: OptionalBearerTokenDep) -> str:
    """Return the request's bearer token. Refuse a request that has none."""
    if not token:
        raise RefusalError(ErrorCode.UNSIGNED, "send `Authorization: Bearer <token>`")
    return token


OptionalProofDep = Annotated[str | None, Depends(_proof_scheme)]


async def require_proof(proof: OptionalProofDep) -> str:
    """Return the request's unverified proof. Refuse a request that has none."""
    if proof is None:
        raise RefusalError(
            ErrorCode.UNSIGNED, f"send `{PROOF_HEADER}`, signed with the caller's key"
        )
    return proof


BearerTokenDep = Annotated[str, Depends(require_bearer_token)]
ProofDep = Annotated[str, Depends(require_proof)]


def set_sender(request: Request, sender: AuthenticatedSender | None) -> None:
    """Attribute any later refusal of `request` to `sender`."""
    request.state.sender = sender


def set_agent_sender(request: Request, tenant: str, agent: str) -> None:
    """Attribute any later refusal of `request` to an agent that has proved its key."""
    set_sender(request, AuthenticatedSender(tenant, f"agent#{agent}", agent))


def get_sender(request: Request) -> AuthenticatedSender | None:
    """Return who sent `request`, if they have been authenticated."""
    return getattr(request.state, "sender", None)


def require_power(*powers: str, freshness: RoleFreshness = RoleFreshness.CURRENT) -> Any:
    """Return a dependency that gives the `Caller`, who has one of `powers` in the path's tenant.

    With no `powers`, any authenticated person or machine passes.
    """

    async def authenticate_caller(
        request: Request, tenant: TenantName, token: BearerTokenDep
    ) -> Caller:
        resources = get_resources(request)
        # A process that has just started may not know the tenant yet. Its refusal would be final.
        is_tenant_known = tenant == PLATFORM or tenant in resources.control.state.tenants
        if freshness is RoleFreshness.CURRENT or not is_tenant_known:
            await resources.control.wait_for_barrier()
        elif freshness is RoleFreshness.CURRENT_IF_AVAILABLE:
            with suppress(DependencyUnavailableError):
                await resources.control.wait_for_barrier()
        caller = await resources.authenticator.identify_caller(token, tenant)
        log_tenant = tenant if tenant in resources.control.state.tenants else PLATFORM
        set_sender(request, AuthenticatedSender(log_tenant, caller.identity.key))
        caller.require_any_power(*powers)
        return caller

    return Security(authenticate_caller, scopes=powers)


CallerDep = Annotated[Caller, require_power()]


async def require_valid_token(token: BearerTokenDep, mandate_tokens: MandateTokensDep) -> str:
    """Return the bearer token, so that an invalid one is refused before a missing proof is."""
    mandate_tokens.verify_token(token)
    return token


async def authenticate_holder(
    request: Request,
    token: Annotated[str, Depends(require_valid_token)],
    proof: ProofDep,
    mandate_tokens: MandateTokensDep,
) -> VerifiedToken:
    """Return the token of a sender whose proof has the audience `status`."""
    verified_token = mandate_tokens.authenticate_holder(token, proof, "status")
    set_agent_sender(request, verified_token.mandate.tenant, verified_token.mandate.agent)
    return verified_token


HolderTokenDep = Annotated[VerifiedToken, Depends(authenticate_holder)]
