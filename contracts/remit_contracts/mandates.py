"""Mandates, the tokens that prove them, and the proof that an instance holds a key."""

import time
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, Field

from remit_contracts import limits
from remit_contracts.canonical_json import digest_bytes
from remit_contracts.disclosures import Disclosures
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.identity import AuthenticatedSubject, Subject
from remit_contracts.jws import Claims, get_signer_key_id
from remit_contracts.keys import Jwk, Trust
from remit_contracts.permissions import Budgets, Permission, Permissions
from remit_contracts.tool_sets import ToolSetDetail
from remit_contracts.types import Id, Json, Label, Model, Name, PublicKey, ToolName, generate_id

Timestamp = Annotated[float, Field(ge=0, lt=1e11, strict=True)]


class Hop(Model):
    """One mandate in a delegation chain.

    `revocations` is the version of the revocations topic when the mandate was issued.
    """

    mandate: Id
    agent: Label
    delegator_key: PublicKey | None = None
    revocations: int
    budgets: Budgets = {}


class Lineage(Model):
    """A mandate's origin.

    `pinned` holds the values that the subject fixed in the root mandate. `session` marks the task
    of a gateway session. `task_expires_at` is set if the task outlasts this mandate.
    """

    version: Literal[1]
    template: Name | None = None
    subject: AuthenticatedSubject
    chain: Annotated[list[Hop], Field(min_length=1, max_length=limits.CHAIN_HOPS)]
    max_depth: int
    pinned: dict[ToolName, dict[str, list[Json]]] = {}
    expires_at: AwareDatetime
    session: bool | None = None
    task_expires_at: AwareDatetime | None = None


class Mandate(Lineage):
    """The authority of one agent to act for a subject within one task."""

    tenant: Name
    task: Id
    purpose: Label
    permissions: Permissions

    @property
    def id(self) -> str:
        """The id of this mandate, which is the last in its chain."""
        return self.chain[-1].mandate

    @property
    def agent(self) -> str:
        """The agent that holds this mandate."""
        return self.chain[-1].agent

    def split_permissions(self) -> tuple[list[str], Permissions]:
        """Return the tools whose names a token compresses, and the other tools' permissions.

        Only a mandate that is larger than `MANDATE_BYTES` has any of the former.
        """
        if len(self.model_dump_json(exclude_defaults=True)) <= limits.MANDATE_BYTES:
            return [], self.permissions
        unconstrained = [Permission()]
        constrained_permissions = {
            tool: alternatives
            for tool, alternatives in self.permissions.items()
            if alternatives != unconstrained
        }
        return sorted(self.permissions.keys() - constrained_permissions), constrained_permissions

    def to_disclosures(self, salt: str) -> Disclosures:
        """Return the mandate as the disclosure `mandate`.

        A mandate keeps one salt for its lifetime, so every event binds it by the same digest.
        """
        return Disclosures.bind({"mandate": self.dump_without_defaults()}, salt=salt)


class AuthorizationDetail(Permission):
    """One permission for one tool, as an RFC 9396 authorization detail."""

    type: Literal["remit_tool"]
    tool: ToolName


TokenDetail = Annotated[AuthorizationDetail | ToolSetDetail, Field(discriminator="type")]


def _to_authorization_details(mandate: Mandate) -> list[TokenDetail]:
    compressed_tools, permissions = mandate.split_permissions()
    details: list[TokenDetail] = [
        AuthorizationDetail(type="remit_tool", tool=tool, **dict(permission))
        for tool, alternatives in permissions.items()
        for permission in alternatives
    ]
    if compressed_tools:
        details.append(ToolSetDetail.from_names(compressed_tools))
    return details


def group_authorization_details(details: Iterable[TokenDetail]) -> Permissions:
    """Group RFC 9396 authorization details into permissions by tool."""
    permissions: Permissions = {}
    for detail in details:
        if isinstance(detail, ToolSetDetail):
            unconstrained = Permission()
            for tool in detail.names:
                permissions.setdefault(tool, []).append(unconstrained)
            continue
        permission = Permission(**{name: getattr(detail, name) for name in Permission.model_fields})
        permissions.setdefault(detail.tool, []).append(permission)
    return permissions


class Act(Model):
    """The RFC 8693 `act` claim: the current actor outermost, and its delegators nested inside."""

    sub: Label
    act: Act | None = None

    @classmethod
    def from_chain(cls, chain: list[Hop]) -> Act:
        """Build the claim for a delegation chain, which is ordered from the root."""
        delegator = cls.from_chain(chain[:-1]) if len(chain) > 1 else None
        return cls(sub=chain[-1].agent, act=delegator)


class Confirmation(Model):
    """The RFC 7800 `cnf` claim: the holder's key, and any workload that attested it."""

    jwk: Jwk
    workload: Subject | None = None


class Token(Claims):
    """The claims of a mandate token.

    A token without `cnf` can only be exchanged, by its agent, for a token that is bound to a key.
    """

    TYP = "remit-token+jwt"

    iss: Literal["remit"]
    aud: Literal["remit"]
    sub: Label
    act: Act
    cnf: Confirmation | None = None
    iat: int
    exp: int
    tenant: Name
    task: Id
    purpose: Label
    authorization_details: list[TokenDetail]
    lineage: Lineage
    salt: str

    @classmethod
    def issue(
        cls, mandate: Mandate, salt: str, holder: Confirmation | None, issued_at: int
    ) -> Self:
        """Build the claims for `mandate`. `issued_at` is a Unix time in seconds."""
        mandate_expiry = int(mandate.expires_at.timestamp()) + 1
        return cls.model_validate(
            {
                "iss": "remit",
                "aud": "remit",
                "sub": mandate.subject.id,
                "act": Act.from_chain(mandate.chain),
                "cnf": holder,
                "iat": issued_at,
                "exp": min(issued_at + limits.TOKEN_LIFE_S, mandate_expiry),
                "tenant": mandate.tenant,
                "task": mandate.task,
                "purpose": mandate.purpose,
                "authorization_details": _to_authorization_details(mandate),
                "lineage": {name: getattr(mandate, name) for name in Lineage.model_fields},
                "salt": salt,
            }
        )

    @classmethod
    def verify_with_trust(cls, compact: str, trust: Trust) -> Self:
        """Verify that the authority service signed the token, or raise `RefusalError`.

        The caller must check the token's expiry and its holder.
        """
        try:
            return cls.verify(compact, trust.get_active_key_ids("authority"))
        except RefusalError as refusal:
            raise RefusalError(
                ErrorCode.TOKEN_INVALID, f"token: {refusal.reason.detail}", "token"
            ) from None

    @property
    def mandate(self) -> Mandate:
        """The mandate that the token represents."""
        permissions = group_authorization_details(self.authorization_details)
        return Mandate(
            **dict(self.lineage),
            tenant=self.tenant,
            task=self.task,
            purpose=self.purpose,
            permissions=permissions,
        )

    @property
    def key(self) -> str | None:
        """The id of the key that the token is bound to, or None if it is unbound."""
        return self.cnf.jwk.x if self.cnf else None


class Proof(Claims):
    """Proof that the sender of a request holds a key.

    `aud` identifies the request, and `ath` is the digest of its token.
    """

    TYP = "remit-proof+jwt"

    aud: Label
    ath: str
    iat: Timestamp
    jti: Label

    @classmethod
    def create(cls, audience: str, token: str) -> Self:
        """Build the claims of a new proof for the request `audience`, made with `token`."""
        return cls(
            aud=audience, ath=digest_bytes(token.encode()), iat=time.time(), jti=generate_id()
        )

    @classmethod
    def verify_for_request(cls, compact: str, audience: str, token: str) -> tuple[str, Self]:
        """Verify a proof, and return the sender's key id and the claims.

        Raise `RefusalError` if the proof is invalid, is not recent, or is for another `audience` or
        `token`.
        """
        key_id = get_signer_key_id(compact)
        proof = cls.verify(compact, [key_id])
        if (proof.aud, proof.ath) != (audience, digest_bytes(token.encode())):
            raise RefusalError(
                ErrorCode.SIGNATURE_INVALID, "the proof was made for another request"
            )
        if not -limits.CLOCK_SKEW_S <= time.time() - proof.iat <= limits.PROOF_LIFE_S:
            raise RefusalError(
                ErrorCode.SIGNATURE_INVALID, "the proof is not recent; check the sender's clock"
            )
        return key_id, proof
