"""The FastAPI dependencies of the revocation service."""

from typing import Annotated, NamedTuple

from fastapi import Depends, Request

from remit_contracts.mandates import Mandate
from remit_revocation.containment import ContainmentTracker
from remit_revocation.revocations import RevocationService
from remit_revocation.scope_verifier import ScopeVerifier
from remit_runtime.api.dependencies import MandateTokensDep, provide
from remit_runtime.auth.dependencies import BearerTokenDep, ProofDep, set_agent_sender

RevocationServiceDep = Annotated[RevocationService, provide(RevocationService)]
ContainmentTrackerDep = Annotated[ContainmentTracker, provide(ContainmentTracker)]
ScopeVerifierDep = Annotated[ScopeVerifier, provide(ScopeVerifier)]


class ChainMember(NamedTuple):
    """An agent that holds `mandate`, or delegated it."""

    mandate: Mandate
    agent: str


async def authenticate_chain_member(
    request: Request, token: BearerTokenDep, proof: ProofDep, mandate_tokens: MandateTokensDep
) -> ChainMember:
    """Return the agent whose proof has the audience `revoke`."""
    mandate, agent = mandate_tokens.authenticate_chain_member(token, proof, "revoke")
    set_agent_sender(request, mandate.tenant, agent)
    return ChainMember(mandate, agent)


ChainMemberDep = Annotated[ChainMember, Depends(authenticate_chain_member)]
