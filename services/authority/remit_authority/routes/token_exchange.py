"""The token endpoint of RFC 8693."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from remit_authority.dependencies import InstanceAuthenticatorDep, TokenExchangeServiceDep
from remit_authority.token_exchange import TokenExchangeRequest
from remit_contracts.api_schemas import TokenResponse
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.mandates import Proof
from remit_contracts.types import PERSON
from remit_runtime.api.dependencies import ControlDep, MandateTokensDep
from remit_runtime.api.route import StrictRoute
from remit_runtime.auth.dependencies import OptionalProofDep, require_proof, set_sender
from remit_runtime.refusal_recorder import AuthenticatedSender

router = APIRouter(route_class=StrictRoute)


@router.post("/v1/token")
async def exchange_token(
    request: Request,
    response: Response,
    form: Annotated[TokenExchangeRequest, Form()],
    optional_proof: OptionalProofDep,
    mandate_tokens: MandateTokensDep,
    control: ControlDep,
    instances: InstanceAuthenticatorDep,
    exchanges: TokenExchangeServiceDep,
) -> TokenResponse:
    """Renew a token, bind it to an instance, or delegate a narrower mandate.

    The proof's `aud` is `token`. An expired token is accepted while its mandate is valid.
    """
    # An invalid form or token is refused before a missing proof, so `ProofDep` is not used.
    verified_token = mandate_tokens.verify_token(form.subject_token)
    compact_proof = await require_proof(optional_proof)
    key_id, proof = Proof.verify_for_request(compact_proof, "token", form.subject_token)
    await control.wait_for_barrier()

    mandate = verified_token.mandate
    holder = None
    if mandate.agent != PERSON:
        holder = await instances.authenticate_instance(
            request, mandate.tenant, mandate.agent, key_id
        )
    elif key_id == verified_token.token.key:
        holder = verified_token.token.cnf
        set_sender(request, AuthenticatedSender(mandate.tenant, mandate.subject.key))
    if holder is None:
        detail = f"the caller is not an instance of {mandate.agent}"
        raise RefusalError(ErrorCode.TOKEN_NOT_HELD, detail, "token")
    # RFC 6749, section 5.1, forbids caching a token response.
    response.headers["Cache-Control"] = "no-store"
    return await exchanges.exchange_token(
        form, verified_token, holder, key_id=key_id, proof_id=proof.jti
    )
