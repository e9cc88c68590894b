"""Authenticates an intent's sender, and checks that it may become an action. It does no I/O."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from hashlib import sha256

from pydantic import ValidationError

from remit_contracts import limits
from remit_contracts.canonical_json import derive_id, encode_base64url, parse_json
from remit_contracts.decisions import ActionRequest
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.identity import Actor
from remit_contracts.intents import Intent, Submission, derive_action_id
from remit_contracts.jws import verify_payload
from remit_contracts.types import Json, format_first_error
from remit_intent.operations import Operation, identify_operation
from remit_rules.constraints import ConstraintContext, find_field_violation
from remit_rules.control_state import ControlState
from remit_rules.normalization import FieldValidationError, normalize_fields
from remit_runtime.auth.mandate_tokens import MandateTokenVerifier, VerifiedToken

_ID_BYTES = 16
# What a submission with a repeated key takes at least, in addition to its intent and its token.
_MIN_REPEATED_KEY_OVERHEAD_BYTES = len('{"token":0,"intent":"","token":""}')


@dataclass
class SignedIntent:
    """An intent whose signature is valid, which no change of keys or configuration can alter.

    `submission_digest` is the same for every delivery of the intent with the same token, and
    `submission_id` is its first half. `arrived_at` is set if it was sent through Kafka.
    """

    submission_digest: bytes
    submission_id: str
    compact_jws: str
    compact_token: str | None
    payload: bytes
    signer_key_id: str
    arrived_at: datetime | None

    def parse_claims(self) -> Intent:
        """Return the claims without keeping them. Raise `RefusalError` if they are malformed."""
        return Intent.parse(parse_json(self.payload))

    @cached_property
    def intent(self) -> Intent:
        """The claims. Reading them raises `RefusalError` if they are malformed.

        They are parsed only in their batch, since parsed JSON can be twenty times its text's size.
        """
        return self.parse_claims()

    @property
    def is_from_kafka(self) -> bool:
        """Whether the intent was sent through Kafka."""
        return self.arrived_at is not None

    @property
    def size_bytes(self) -> int:
        """The size of the intent and its token."""
        return len(self.compact_jws) + len(self.compact_token or "")

    def holds_token(self, verified_token: VerifiedToken) -> bool:
        """Return whether `verified_token` is bound to the signer's key."""
        return verified_token.token.key == self.signer_key_id


@dataclass
class ValidatedIntent:
    """An intent from a known sender. `verified_token` is set only if the sender holds the token.

    `isolated_action_id` is set if the mandate can never allow the intent. The action then takes
    that id, which no other intent shares, so that an agent cannot use up the idempotency key of
    work that it has no permission for.
    """

    signed: SignedIntent
    tenant: str
    actor: Actor
    verified_token: VerifiedToken | None
    action_id: str = ""
    isolated_action_id: str = ""
    params: dict[str, Json] | None = None
    operation: Operation | None = None
    refusal: RefusalError | None = None

    @cached_property
    def refusal_id(self) -> str:
        """The id of the action that records this intent's refusal."""
        return derive_id("refused", encode_base64url(self.signed.submission_digest))

    @property
    def possible_action_ids(self) -> list[str]:
        """Every id under which this intent can have begun an action."""
        return list(filter(None, (self.action_id, self.isolated_action_id, self.refusal_id)))

    @property
    def kafka_intent_id(self) -> str | None:
        """The intent's `jti`, if it was sent through Kafka."""
        return self.signed.intent.jti if self.signed.is_from_kafka else None

    def build_request(
        self, verified_token: VerifiedToken, revocations_version: int
    ) -> ActionRequest:
        """Return the request that the policy service decides on."""
        intent = self.signed.intent
        mandate = verified_token.mandate
        return ActionRequest(
            task=mandate.task,
            mandate=mandate.id,
            subject=verified_token.subject,
            actor=self.actor,
            tool=intent.tool,
            signed_at=datetime.fromtimestamp(intent.iat, UTC),
            start_at=_parse_optional_timestamp(intent.start_at),
            start_by=_parse_optional_timestamp(intent.start_by),
            revocations=revocations_version,
            editors=[],
        )


def _parse_optional_timestamp(timestamp: float | None) -> datetime | None:
    return None if timestamp is None else datetime.fromtimestamp(timestamp, UTC)


def _verify_token(
    compact_token: str | None, mandate_tokens: MandateTokenVerifier
) -> VerifiedToken | RefusalError:
    if not compact_token:
        return RefusalError(ErrorCode.MANDATE_MISSING, check="token")
    try:
        return mandate_tokens.verify_token(compact_token)
    except RefusalError as refusal:
        return refusal


def parse_submission(body: bytes) -> Submission:
    """Return the unverified content of `body`. Refuse one that is too large or malformed."""
    if len(body) > limits.INTENT_BYTES:
        raise RefusalError(
            ErrorCode.TOO_LARGE,
            f"an intent and its token may take at most {limits.INTENT_BYTES} bytes",
        )
    # pydantic's parser is faster than `parse_json`, but would accept a repeated key.
    with suppress(ValidationError):
        submission = Submission.model_validate_json(body)
        overhead_bytes = len(body) - len(submission.intent) - len(submission.token or "")
        if submission.token and overhead_bytes < _MIN_REPEATED_KEY_OVERHEAD_BYTES:
            return submission
    try:
        return Submission.model_validate(parse_json(body))
    except ValidationError as error:
        raise RefusalError(ErrorCode.MALFORMED, format_first_error(error)) from None


def verify_submission(submission: Submission, arrived_at: datetime | None = None) -> SignedIntent:
    """Return the intent in `submission`. Refuse one that is wrongly signed."""
    signer_key_id, payload = verify_payload(submission.intent, Intent.TYP)
    # The id excludes the signature, since one message can have more than one valid signature.
    signing_input, _, _ = submission.intent.rpartition(".")
    submission_digest = sha256(f"{signing_input} {submission.token}".encode()).digest()
    return SignedIntent(
        submission_digest=submission_digest,
        submission_id=submission_digest[:_ID_BYTES].hex(),
        compact_jws=submission.intent,
        compact_token=submission.token,
        payload=payload,
        signer_key_id=signer_key_id,
        arrived_at=arrived_at,
    )


def _is_registered_signer(intent: Intent, signer_key_id: str, state: ControlState) -> bool:
    """Return whether the signer's key is registered for the agent and tenant that it names."""
    tenant_config = state.tenants.get(intent.tenant)
    agent = tenant_config.config.agents.get(intent.iss) if tenant_config else None
    return agent is not None and signer_key_id in agent.keys


def find_proven_tenant(
    signed: SignedIntent, mandate_tokens: MandateTokenVerifier, state: ControlState
) -> str | None:
    """Return the tenant that the signer has proved to belong to, or None if there is none."""
    token = _verify_token(signed.compact_token, mandate_tokens)
    if isinstance(token, VerifiedToken) and signed.holds_token(token):
        return token.mandate.tenant
    try:
        intent = signed.parse_claims()
    except RefusalError:
        return None
    return intent.tenant if _is_registered_signer(intent, signed.signer_key_id, state) else None


def validate_intent(
    signed: SignedIntent,
    mandate_tokens: MandateTokenVerifier,
    state: ControlState,
    current_time: datetime,
) -> ValidatedIntent:
    """Check an intent. Raise the refusal of an unknown sender, and return that of a known one.

    The validity periods of the intent and its token are judged at its arrival, so that a backlog
    does not expire them. Everything else is judged at `current_time`.
    """
    verified_token = _verify_token(signed.compact_token, mandate_tokens)
    if (
        isinstance(verified_token, RefusalError)
        or verified_token.token.cnf is None
        or not signed.holds_token(verified_token)
    ):
        return _refuse_non_holder(signed, verified_token, state)
    mandate = verified_token.mandate
    actor = Actor(
        agent=mandate.agent,
        key=signed.signer_key_id,
        workload=verified_token.token.cnf.workload,
        instance=signed.intent.instance,
        claimed=signed.intent.versions,
    )
    validated = ValidatedIntent(signed, mandate.tenant, actor, verified_token)
    arrived_at = min(signed.arrived_at or current_time, current_time)
    try:
        _identify_action(validated, verified_token, state)
    except RefusalError as refusal:
        validated.refusal = refusal
    # These refusals take precedence. The action's id is still needed, to recognize a redelivery.
    try:
        _check_token(signed, verified_token, state, arrived_at, current_time)
        _check_validity_period(signed.intent, arrived_at)
    except RefusalError as refusal:
        validated.refusal = refusal
    return validated


def _refuse_non_holder(
    signed: SignedIntent, token_or_refusal: VerifiedToken | RefusalError, state: ControlState
) -> ValidatedIntent:
    """Refuse an intent whose signer holds no valid token. Raise unless the signer is registered."""
    intent = signed.intent
    if not _is_registered_signer(intent, signed.signer_key_id, state):
        raise RefusalError(
            ErrorCode.KEY_UNKNOWN, "the signer neither holds the token nor is a registered agent"
        )
    if isinstance(token_or_refusal, RefusalError):
        refusal = token_or_refusal
    elif token_or_refusal.mandate.tenant == intent.tenant:
        refusal = RefusalError(ErrorCode.TOKEN_NOT_HELD, check="token")
    else:
        refusal = RefusalError(ErrorCode.WRONG_TENANT, check="token")
    actor = Actor(
        agent=intent.iss,
        key=signed.signer_key_id,
        instance=intent.instance,
        claimed=intent.versions,
    )
    return ValidatedIntent(signed, intent.tenant, actor, verified_token=None, refusal=refusal)


def _check_token(
    signed: SignedIntent,
    verified_token: VerifiedToken,
    state: ControlState,
    arrived_at: datetime,
    current_time: datetime,
) -> None:
    intent = signed.intent
    mandate = verified_token.mandate
    if intent.tenant != mandate.tenant:
        raise RefusalError(ErrorCode.WRONG_TENANT, check="token")
    if intent.iss != mandate.agent or intent.mandate != mandate.id:
        raise RefusalError(
            ErrorCode.TOKEN_INVALID,
            "the intent names another agent or mandate than its token",
            "token",
        )
    if current_time.timestamp() >= verified_token.token.exp:
        reason = verified_token.get_termination_reason(state, signed.signer_key_id, current_time)
        if reason:
            raise RefusalError(reason.code, reason.detail, reason.check)
    if arrived_at.timestamp() >= verified_token.token.exp:
        raise RefusalError(ErrorCode.TOKEN_EXPIRED, check="token")


def _check_validity_period(intent: Intent, arrived_at: datetime) -> None:
    valid_from = intent.iat - limits.CLOCK_SKEW_S
    expires_at = min(intent.exp, intent.iat + limits.INTENT_LIFE_S)
    if not valid_from <= arrived_at.timestamp() < expires_at:
        raise RefusalError(ErrorCode.INTENT_EXPIRED, check="intake")


def _identify_action(
    validated: ValidatedIntent, verified_token: VerifiedToken, state: ControlState
) -> None:
    """Set the normalized parameters, the operation and the action ids of `validated`."""
    intent = validated.signed.intent
    mandate = verified_token.mandate
    tool = state.tenants[mandate.tenant].config.tools.get(intent.tool)
    if tool is None:
        raise RefusalError(ErrorCode.TOOL_UNKNOWN, check="intake")
    try:
        params = normalize_fields(tool.params, intent.params)
    except FieldValidationError as error:
        raise RefusalError(ErrorCode.PARAMS_INVALID, f"params.{error}", "intake") from None
    validated.params = params

    # Every read is authorized separately, so the key that it supplies is ignored.
    key = derive_id(mandate.id, intent.jti) if tool.is_read else intent.key
    if key:
        validated.action_id = derive_action_id(mandate.tenant, mandate.subject, intent.tool, key)
    else:
        validated.operation = identify_operation(mandate, intent, tool, params)
        validated.action_id = validated.operation.call_id

    context = ConstraintContext()
    is_covered = any(
        not find_field_violation(permission.params, params, context)
        for permission in mandate.permissions.get(intent.tool, ())
    )
    # The decision knows the subject and the facts, so it may need fewer steps and still allow.
    is_covered |= context.pattern_matcher.is_exhausted
    key_id = validated.actor.key
    if not is_covered or verified_token.find_tombstone(state, key_id, is_read=tool.is_read):
        validated.isolated_action_id = derive_id(
            "doomed", validated.action_id, encode_base64url(validated.signed.submission_digest)
        )
