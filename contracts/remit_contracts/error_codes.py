"""Refusal codes. A code never changes its meaning and is never removed."""

from enum import StrEnum
from typing import Self

from remit_contracts.types import Model

_MAX_DETAIL_CHARACTERS = 1000


class ErrorCode(StrEnum):
    """A refusal code, with its HTTP status, whether a retry can help, and its meaning."""

    status: int
    retry: bool
    meaning: str

    def __new__(cls, value: str, status: int = 0, retry: bool = False, meaning: str = "") -> Self:
        code = str.__new__(cls, value)
        code._value_ = value
        code.status = status
        code.retry = retry
        code.meaning = meaning
        return code

    MALFORMED = "malformed", 400, False, "The input does not have the documented format."
    TOO_LARGE = "too_large", 413, False, "The input exceeds a documented limit."
    UNSIGNED = "unsigned", 401, False, "The input carries no signature or credential."
    SIGNATURE_INVALID = "signature_invalid", 401, False, "The signature does not match the content."
    KEY_UNKNOWN = "key_unknown", 401, False, "The signing key is not authorized to sign this input."
    VALUES_ALTERED = (
        "values_altered",
        400,
        False,
        "The values sent with an event do not match its digests.",
    )
    SIGN_IN_INVALID = "sign_in_invalid", 401, False, "The tenant does not accept this sign-in."
    SESSION_ENDED = "session_ended", 401, False, "The person has signed out of this session."
    FORBIDDEN = "forbidden", 403, False, "The caller's roles do not allow this request."
    NOT_FOUND = (
        "not_found",
        404,
        False,
        "The resource does not exist, or the caller may not see it.",
    )
    CONFLICT = "conflict", 409, False, "The resource has changed or ended since the caller read it."
    OVERLOADED = (
        "overloaded",
        429,
        True,
        "There are too many concurrent requests. Nothing was accepted; retry later.",
    )
    UNAVAILABLE = "unavailable", 503, True, "A dependency of Remit did not respond."
    INTERNAL_ERROR = (
        "internal_error",
        500,
        True,
        "Remit failed on this input; its log has the cause.",
    )
    INPUT_LOST = (
        "input_lost",
        500,
        False,
        "Records were deleted from a topic before a service had read them.",
    )
    CONFIG_INVALID = (
        "config_invalid",
        422,
        False,
        "The tenant's configuration is invalid. Nothing was applied.",
    )

    MANDATE_MISSING = (
        "mandate_missing",
        403,
        False,
        "The agent acted on its own identity, with no mandate.",
    )
    TOKEN_INVALID = (
        "token_invalid",
        401,
        False,
        "The token was not issued by Remit, or is for another mandate.",
    )
    TOKEN_NOT_HELD = "token_not_held", 403, False, "The token was issued to another agent or key."
    WRONG_TENANT = "wrong_tenant", 403, False, "The token is for another tenant."
    TOKEN_EXPIRED = (
        "token_expired",
        401,
        True,
        "The token has expired. Renew it and send the intent again.",
    )
    INTENT_EXPIRED = "intent_expired", 403, True, "The intent is outside its validity period."
    KEY_REUSED = (
        "key_reused",
        409,
        False,
        "The idempotency key was already used for another request.",
    )
    AMBIGUOUS_REPEAT = (
        "ambiguous_repeat",
        409,
        False,
        "The call may be a retry or a new request, so nothing was done.",
    )
    TOOL_UNKNOWN = "tool_unknown", 403, False, "The tenant has no such tool."
    PARAMS_INVALID = (
        "params_invalid",
        422,
        False,
        "A parameter is missing, unknown or of the wrong type.",
    )
    WIDER_THAN_PARENT = (
        "wider_than_parent",
        403,
        False,
        "The delegation requests more than the parent mandate allows.",
    )

    REVOKED = "revoked", 403, False, "A tombstone covers this work."
    QUARANTINED = "quarantined", 403, False, "A quarantine covers this work, and it is not a read."
    TENANT_SUSPENDED = "tenant_suspended", 403, False, "The tenant is suspended."
    MANDATE_EXPIRED = "mandate_expired", 403, False, "The mandate has expired."
    ACTION_EXPIRED = (
        "action_expired",
        403,
        False,
        "The action did not start by its `start_by` time.",
    )
    AGENT_INACTIVE = (
        "agent_inactive",
        403,
        False,
        "An agent in the chain is not registered and active.",
    )
    INSTANCE_UNKNOWN = (
        "instance_unknown",
        403,
        False,
        "The instance's key or workload is not registered.",
    )
    VERSION_UNAPPROVED = (
        "version_unapproved",
        403,
        False,
        "The model, prompt or workflow is not approved.",
    )
    OUTSIDE_AGENT_ROLE = (
        "outside_agent_role",
        403,
        False,
        "An agent in the chain has no role for this action.",
    )
    HOP_FORBIDDEN = (
        "hop_forbidden",
        403,
        False,
        "This agent may not receive the mandate from that delegator.",
    )
    CHAIN_TOO_DEEP = "chain_too_deep", 403, False, "The chain is longer than the task allows."
    OUTSIDE_SUBJECT_ROLE = (
        "outside_subject_role",
        403,
        False,
        "The subject has no role for this action now.",
    )
    ROLES_STALE = (
        "roles_stale",
        403,
        False,
        "The subject's sign-in is too old to rely on. Open a new task.",
    )
    OUTSIDE_MANDATE = "outside_mandate", 403, False, "The mandate does not cover this action."
    OUTSIDE_TOOL = "outside_tool", 403, False, "A parameter is outside what the tool accepts."
    DATA_NOT_ACCEPTED = (
        "data_not_accepted",
        403,
        False,
        "The task has read data of a classification that the system does not accept.",
    )
    FACTS_MISSING = (
        "facts_missing",
        403,
        False,
        "The system of record does not have the required facts.",
    )
    FACT_ERROR = "fact_error", 403, False, "A derived fact could not be computed."
    NOT_DESIGNATED = (
        "not_designated",
        403,
        False,
        "A designated value came from none of its trusted sources.",
    )
    POLICY_FORBIDS = (
        "policy_forbids",
        403,
        False,
        "One of the tenant's policies forbids this action.",
    )
    POLICY_SILENT = (
        "policy_silent",
        403,
        False,
        "None of the tenant's policies permits this action.",
    )
    POLICY_ERROR = "policy_error", 403, False, "A policy could not be evaluated."
    DUTIES_NOT_SEPARATE = (
        "duties_not_separate",
        403,
        False,
        "Whoever prepared this may not approve or release it.",
    )

    APPROVAL_REQUIRED = "approval_required", 403, False, "The action is waiting for approval."
    APPROVAL_EXPIRED = "approval_expired", 403, False, "The request was not approved in time."
    APPROVAL_UNSTABLE = (
        "approval_unstable",
        403,
        False,
        "The approved action changed too many times before it could run.",
    )
    REJECTED = "rejected", 403, False, "An approver rejected this request."
    SUPERSEDED = "superseded", 403, False, "An approver replaced this request with an edited one."

    BUDGET_EXCEEDED = (
        "budget_exceeded",
        403,
        False,
        "The action would exceed a mandate's budget.",
    )
    LIMIT_EXCEEDED = (
        "limit_exceeded",
        403,
        True,
        "A time window's limit is reached. Retry later, with a new key.",
    )
    AWAITING_AGENT = (
        "awaiting_agent",
        409,
        False,
        "The action waits for the agent's process to run its function.",
    )
    NOT_REDEEMED = "not_redeemed", 504, False, "No worker redeemed the effect command in time."
    NO_UNDO = "no_undo", 409, False, "The tool has no undo."
    CALL_INVALID = "call_invalid", 422, False, "The call cannot be built or may not be sent."
    TOOL_CHANGED = (
        "tool_changed",
        409,
        False,
        "The MCP server's tool differs from the one that the tenant pinned.",
    )
    ALREADY_DONE = "already_done", 409, False, "Another action holds this business key."
    RESULT_UNUSABLE = (
        "result_unusable",
        502,
        False,
        "The system responded, but its result cannot be returned to the agent.",
    )
    SYSTEM_REFUSED = (
        "system_refused",
        502,
        False,
        "The business system refused, and changed nothing.",
    )
    SYSTEM_UNAVAILABLE = (
        "system_unavailable",
        503,
        False,
        "Every attempt failed without being applied. Nothing was changed.",
    )
    OUTCOME_CONTRADICTED = (
        "outcome_contradicted",
        409,
        False,
        "An effect appeared after it was settled as not applied.",
    )
    OUTCOME_UNKNOWN = (
        "outcome_unknown",
        504,
        False,
        "The outcome of an attempt is not known yet. Do not send it again.",
    )


class Reason(Model):
    """Why a request or an action was stopped.

    `check` names the check that stopped it, and `retry` says whether a retry can help. `detail`
    names fields and rules, and never holds business values.
    """

    code: ErrorCode
    check: str
    detail: str
    retry: bool

    @classmethod
    def from_code(cls, code: ErrorCode, check: str, detail: str = "") -> Self:
        """Build a reason whose `detail` is truncated, or defaults to the meaning of `code`."""
        # A detail can quote a caller's field names, and PostgreSQL can store neither NUL nor
        # lone surrogates.
        text = detail[:_MAX_DETAIL_CHARACTERS].replace("\0", "\\0")
        text = text.encode(errors="backslashreplace").decode()
        return cls(code=code, check=check, detail=text or code.meaning, retry=code.retry)


class RefusalError(Exception):
    """A deliberate refusal with a stable code, as opposed to a bug."""

    def __init__(self, code: ErrorCode, detail: str = "", check: str = "request") -> None:
        self.code = code
        self.reason = Reason.from_code(code, check, detail)
        super().__init__(f"{code}: {self.reason.detail}")

    def __reduce__(self) -> tuple[type[Self], tuple[ErrorCode, str, str]]:
        return type(self), (self.code, self.reason.detail, self.reason.check)
