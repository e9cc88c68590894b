"""RFC 8693 token exchange: renews or binds a token, or delegates a narrower mandate."""

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from remit_authority.mandate_issuer import MandateIssuer
from remit_contracts.api_schemas import TokenResponse
from remit_contracts.canonical_json import derive_id, parse_json_floats_as_strings
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.mandates import (
    AuthorizationDetail,
    Confirmation,
    Hop,
    group_authorization_details,
)
from remit_contracts.permissions import Budgets
from remit_contracts.types import Name, format_first_error
from remit_rules.delegation import create_child_mandate, find_delegation_violation
from remit_runtime.auth.mandate_tokens import VerifiedToken
from remit_runtime.clock import Clock
from remit_runtime.control.follower import ControlStateFollower

_DETAILS_ADAPTER = TypeAdapter(list[AuthorizationDetail])
_BUDGETS_ADAPTER: TypeAdapter[Budgets] = TypeAdapter(Budgets)
_MAX_EXPIRES_IN_S = 10**9


class TokenExchangeRequest(BaseModel):
    """`audience` is the agent to delegate to. The fields after it narrow that agent's mandate."""

    grant_type: Literal["urn:ietf:params:oauth:grant-type:token-exchange"]
    subject_token: str
    subject_token_type: Literal["urn:ietf:params:oauth:token-type:jwt"]
    audience: Name | None = None
    authorization_details: str | None = None
    budgets: str | None = None
    expires_in: Annotated[int, Field(ge=1, le=_MAX_EXPIRES_IN_S)] | None = None
    final: bool = False


def _parse_json_field[T](adapter: TypeAdapter[T], field_name: str, text: str) -> T:
    try:
        return adapter.validate_python(parse_json_floats_as_strings(text.encode()))
    except ValidationError as error:
        detail = f"{field_name}: {format_first_error(error)}"
        raise RefusalError(ErrorCode.MALFORMED, detail) from None


def derive_mandate_id(key_id: str, proof_id: str) -> str:
    """Return the id of the mandate that a proof requests, so that a replay issues no second one."""
    return derive_id("mandate", key_id, proof_id)


class TokenExchangeService:
    """Exchanges the token of an authenticated holder."""

    def __init__(self, issuer: MandateIssuer, control: ControlStateFollower, clock: Clock) -> None:
        self._issuer = issuer
        self._control = control
        self._clock = clock

    async def exchange_token(
        self,
        request: TokenExchangeRequest,
        verified_token: VerifiedToken,
        holder: Confirmation,
        *,
        key_id: str,
        proof_id: str,
    ) -> TokenResponse:
        """Return a new token for the same mandate, or for a child if `request` has an `audience`.

        `key_id` signed the request's proof, whose `jti` is `proof_id`.
        """
        mandate = verified_token.mandate
        config = self._control.get_tenant_config(mandate.tenant).config
        control_versions = self._control.state.versions
        self._issuer.check_mandate(verified_token, key_id)
        violation = find_delegation_violation(config, mandate)
        if violation:
            raise RefusalError(*violation, check="hops")

        details_json = request.authorization_details
        if request.audience is None:
            if details_json or request.budgets or request.expires_in or request.final:
                raise RefusalError(
                    ErrorCode.MALFORMED, "only a delegation narrows; name its agent in `audience`"
                )
            return self._issuer.reissue_token(verified_token.token, holder)

        hop = Hop(
            mandate=derive_mandate_id(key_id, proof_id),
            agent=request.audience,
            delegator_key=key_id,
            revocations=control_versions.revocations,
            budgets=_parse_json_field(_BUDGETS_ADAPTER, "budgets", request.budgets or "{}"),
        )
        permissions = None
        if details_json:
            details = _parse_json_field(_DETAILS_ADAPTER, "authorization_details", details_json)
            permissions = group_authorization_details(details)
        expires_at = None
        if request.expires_in:
            expires_at = self._clock() + timedelta(seconds=request.expires_in)
        child = create_child_mandate(config, mandate, hop, permissions, expires_at, request.final)
        return await self._issuer.issue_mandate(child, control_versions)
