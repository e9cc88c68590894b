"""Verifies mandate tokens, and the proofs that their senders hold the bound keys."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import pairwise

from remit_contracts.caching import cache_by_size
from remit_contracts.canonical_json import decode_base64url
from remit_contracts.disclosures import Disclosures
from remit_contracts.error_codes import ErrorCode, Reason, RefusalError
from remit_contracts.identity import Subject
from remit_contracts.mandates import Mandate, Proof, Token
from remit_rules.action import estimate_mandate_memory_bytes
from remit_rules.control_state import ControlState
from remit_rules.mandate_checks import find_termination_reason
from remit_rules.tombstones import (
    Scopes,
    Tombstone,
    build_mandate_scopes,
    build_scope_key,
    select_effective_tombstone,
)
from remit_runtime.auth.keyring import Keyring

_CACHED_TOKEN_BYTES = 64 * 1024 * 1024


@dataclass(frozen=True)
class VerifiedToken:
    """A token that the authority issued. `disclosures` holds its mandate, as events carry it."""

    token: Token
    mandate: Mandate
    disclosures: Disclosures
    scopes: Scopes

    @cached_property
    def subject(self) -> Subject:
        """The mandate's subject, without its groups and sign-in time."""
        return self.mandate.subject.subject

    def find_tombstone(
        self, state: ControlState, key_id: str | None, *, is_read: bool
    ) -> Tombstone | None:
        """Return the tombstone that covers the mandate or the sender's key, if there is one."""
        key_scope = build_scope_key(self.mandate.tenant, "key", str(key_id))
        scopes = {key_scope: state.versions.revocations} | self.scopes
        return select_effective_tombstone(state.tombstones.find_matching(scopes), is_read=is_read)

    def get_termination_reason(
        self, state: ControlState, key_id: str | None, current_time: datetime
    ) -> Reason | None:
        """Return why the mandate can no longer be used at all. A quarantine still allows reads."""
        tombstone = self.find_tombstone(state, key_id, is_read=True)
        if tombstone:
            return tombstone.reason
        config = state.tenants[self.mandate.tenant].config
        return find_termination_reason(config, self.mandate, current_time)


def _estimate_memory_bytes(compact_token: str) -> int:
    """Estimate the size of a `VerifiedToken`. It is called only for a token that has verified."""
    _header, encoded_claims, _signature = compact_token.split(".")
    claims = decode_base64url(encoded_claims)
    if b'"remit_tool_set"' in claims:
        # The size of compressed names says little about their number.
        claims = Token.model_validate_json(claims).mandate.to_disclosures("").serialize()
    return estimate_mandate_memory_bytes(claims)


class MandateTokenVerifier:
    """Verifies tokens against the trusted keys, and caches the results."""

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self.clear_cache()

    def _verify_uncached(self, compact_token: str) -> VerifiedToken:
        token = Token.verify_with_trust(compact_token, self._keyring.trust)
        mandate = token.mandate
        return VerifiedToken(
            token, mandate, mandate.to_disclosures(token.salt), build_mandate_scopes(mandate)
        )

    def verify_token(self, compact_token: str) -> VerifiedToken:
        """Return the token's content. Refuse one that the authority did not sign."""
        return self._verify_cached(compact_token)

    def clear_cache(self) -> None:
        """Forget every result, because the trusted keys have changed."""
        create_cache = cache_by_size(_CACHED_TOKEN_BYTES, get_size=_estimate_memory_bytes)
        self._verify_cached: Callable[[str], VerifiedToken] = create_cache(self._verify_uncached)

    def authenticate_holder(self, compact_token: str, proof: str, audience: str) -> VerifiedToken:
        """Return the token, if `proof` is for `audience` and is signed with the token's key."""
        verified_token = self.verify_token(compact_token)
        key_id, _ = Proof.verify_for_request(proof, audience, compact_token)
        if key_id != verified_token.token.key:
            raise RefusalError(ErrorCode.TOKEN_NOT_HELD, check="token")
        return verified_token

    def authenticate_chain_member(
        self, compact_token: str, proof: str, audience: str
    ) -> tuple[Mandate, str]:
        """Return the mandate, and the agent that signed `proof`: its holder or a delegator."""
        verified_token = self.verify_token(compact_token)
        chain = verified_token.mandate.chain
        key_id, _ = Proof.verify_for_request(proof, audience, compact_token)
        agents_by_key = {child.delegator_key: parent.agent for parent, child in pairwise(chain)}
        agents_by_key[verified_token.token.key] = chain[-1].agent
        if key_id not in agents_by_key:
            raise RefusalError(ErrorCode.TOKEN_NOT_HELD, check="token")
        return verified_token.mandate, agents_by_key[key_id]
