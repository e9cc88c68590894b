"""The default idempotency key.

Identifies the operation that an intent without a `key` names, and decides whether the intent is a
retry or a new request.
"""

import json
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from remit_contracts.canonical_json import compute_digest, derive_id, digest_bytes
from remit_contracts.error_codes import ErrorCode, Reason, RefusalError
from remit_contracts.intents import AGAIN_ARGUMENT, Intent, derive_action_id
from remit_contracts.mandates import Mandate
from remit_contracts.tools import Tool
from remit_contracts.types import Json
from remit_intent.action_status import ActionStatus
from remit_rules.normalization import normalize_value

# In format 1, a model's call that had no effect was sent again under a derived key, up to this
# many times.
_FORMAT_1_KEY_CHAIN_LENGTH = 16


@dataclass(frozen=True, slots=True)
class Operation:
    """One tool called with the same parameters for one subject in one task.

    Attributes:
        ids: The operation's id in each of `tasks`.
        tasks: The mandate's task and then, if the intent names one, the previous task.
        call_id: The id of the action that this particular call would begin.
        format_1_action_ids: The ids of its actions if they were stored in format 1, newest first.
    """

    ids: list[str]
    tasks: list[str]
    call_id: str
    format_1_action_ids: list[str]
    is_idempotent: bool

    @property
    def current_id(self) -> str:
        """The operation's id in the mandate's task."""
        return self.ids[0]


class Resolution(Enum):
    """What a call means, given the earlier actions of its operation."""

    REPEAT = auto()
    NEW_ACTION = auto()
    AMBIGUOUS = auto()


def _drop_system_defaults(tool: Tool, params: dict[str, Json]) -> dict[str, Json]:
    defaults = {
        name: normalize_value(param, param.system_default, lenient=True)
        for name, param in tool.params.items()
        if param.system_default is not None
    }
    return {
        name: value
        for name, value in params.items()
        if name not in defaults or value != defaults[name]
    }


def _list_format_1_keys(task: str, intent: Intent, params: dict[str, Json]) -> list[str]:
    """Return the keys that a format 1 client derives from unnormalized `params`, newest first."""
    request = {"call": [intent.again, params]} if intent.retry_failed else params
    keys = [digest_bytes(json.dumps([task, intent.tool, request], sort_keys=True).encode())]
    while intent.retry_failed and len(keys) < _FORMAT_1_KEY_CHAIN_LENGTH:
        keys.append(derive_id(keys[-1]))
    return keys[::-1]


def identify_operation(
    mandate: Mandate, intent: Intent, tool: Tool, params: dict[str, Json]
) -> Operation:
    """Return the operation that `intent` names. `params` are its normalized parameters."""
    tasks = [mandate.task]
    if intent.previous_task:
        tasks.append(intent.previous_task)
    request_digest = compute_digest(
        [intent.tool, intent.again or "", _drop_system_defaults(tool, params)]
    )
    operation_ids = [
        derive_id("operation", mandate.tenant, mandate.subject.key, task, request_digest)
        for task in tasks
    ]
    param_variants = [intent.params] if intent.params == params else [intent.params, params]
    format_1_action_ids = [
        derive_action_id(mandate.tenant, mandate.subject, intent.tool, key)
        for task in tasks
        for variant in param_variants
        for key in _list_format_1_keys(task, intent, variant)
    ]
    return Operation(
        ids=operation_ids,
        tasks=tasks,
        call_id=derive_id("call", operation_ids[0], intent.jti),
        format_1_action_ids=format_1_action_ids,
        is_idempotent=tool.idempotent,
    )


def resolve_repeat(
    operation: Operation,
    earlier_action: ActionStatus,
    last_write_at: datetime | None,
    *,
    retry_failed: bool,
) -> Resolution:
    """Decide what a call of `operation` means, given its last action and the task's last write."""
    reason = earlier_action.reason
    error_code = Reason.model_validate_json(reason).code if reason else None
    if not earlier_action.is_final or error_code in (ErrorCode.REJECTED, ErrorCode.SUPERSEDED):
        return Resolution.REPEAT
    if operation.is_idempotent and not earlier_action.awaits_delivery:
        return Resolution.NEW_ACTION
    if earlier_action.state != "succeeded":
        return Resolution.NEW_ACTION if retry_failed else Resolution.REPEAT
    succeeded_at = earlier_action.changed_at
    if last_write_at is None or (succeeded_at is not None and last_write_at <= succeeded_at):
        return Resolution.REPEAT
    # The later write may have replaced this action's effect, so its outcome may be out of date.
    return Resolution.NEW_ACTION if operation.is_idempotent else Resolution.AMBIGUOUS


def build_ambiguity_refusal(intent: Intent, earlier_action: ActionStatus) -> RefusalError:
    """Return the refusal of a call that may be either a retry or a new request."""
    remedy = "give the call a `key`"
    if intent.retry_failed:
        remedy = f"pass `{AGAIN_ARGUMENT}` with a new label"
    detail = (
        f"the same call already succeeded as action {earlier_action.id}, "
        "and the task has made another write since. "
        f"If this was a retry, nothing more is needed. To do it again on purpose, {remedy}"
    )
    return RefusalError(ErrorCode.AMBIGUOUS_REPEAT, detail, "idempotency")
