"""An attempt, its result, and the delay before the next one."""

import asyncio
import random
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from remit_contracts.disclosures import NO_DISCLOSURES, Disclosures
from remit_contracts.error_codes import ErrorCode, Reason
from remit_contracts.identity import Subject
from remit_contracts.tools import AttemptStatus
from remit_contracts.types import Json
from remit_executor.job_payloads import ExecutionJob, UnsentCause
from remit_rules.action import Action
from remit_rules.compiled_config import CompiledTool
from remit_runtime.connectors.circuit_breaker import CallFailure

ResultSource = Literal["system", "worker", "deadline", "lookup", "person"]

_FIRST_BACKOFF_S = 0.25
_MAX_BACKOFF_S = 300
_BACKOFF_FACTOR = 3
_MAX_BACKOFF_EXPONENT = 9
_JITTER_RANGE = (0.8, 1.2)


@dataclass(slots=True)
class Attempt:
    """A claimed attempt. `publish_task` tells whether Kafka acknowledged its `EffectStarted`."""

    job: ExecutionJob
    action: Action
    tool: CompiledTool
    deadline_monotonic: float
    publish_task: asyncio.Task[bool] | None = None


@dataclass(slots=True)
class AttemptResult:
    """What `source` reports about an attempt.

    Attributes:
        status: Whether the attempt applied, as far as `source` knows.
        reason: Why it did not succeed. A success has one if its `result` is unusable.
        object: The id of the business object that the attempt created or changed.
        result: The returned data, not yet filtered by the mandate's permissions.
        settled_by: The person who reported the result, if `source` is `person`.
        document: The response body that holds `result` and `object`.
        unsent_cause: Set if an outage prevented the attempt from being sent.
        failure: Set if the attempt counts towards opening its system's circuit breaker.
    """

    status: AttemptStatus
    source: ResultSource
    reason: Reason | None = None
    object: str | None = None
    result: Json = None
    retry_after_s: float = 0
    disclosures: Disclosures = NO_DISCLOSURES
    settled_by: Subject | None = None
    document: Json = None
    system_message: str | None = None
    response_bytes: int = 0
    unsent_cause: UnsentCause | None = None
    failure: CallFailure | None = None


def build_unsent_result(detail: str, failure: CallFailure | None = None) -> AttemptResult:
    """Return the result of an attempt that was not sent because its system is unavailable."""
    reason = Reason.from_code(ErrorCode.SYSTEM_UNAVAILABLE, "system", detail)
    result = AttemptResult("not_applied", "system", reason, unsent_cause="system", failure=failure)
    result.retry_after_s = failure.retry_after_s if failure else 0
    return result


def describe_doubt(cause: str | None, *, is_reconciling: bool) -> str:
    """Return the detail of a reason: why an attempt's result is unknown, and who resolves it."""
    cause = (cause or "the attempt got no answer").rstrip(".")
    if is_reconciling:
        return f"{cause}; Remit is checking with the system"
    return f"{cause}; only a person can settle this, with `remit settle`"


def compute_backoff(try_count: int) -> timedelta:
    """Return the delay after `try_count` tries, which grows exponentially and has jitter."""
    exponent = min(try_count - 1, _MAX_BACKOFF_EXPONENT)
    delay_s = min(_FIRST_BACKOFF_S * _BACKOFF_FACTOR**exponent, _MAX_BACKOFF_S)
    return timedelta(seconds=delay_s * random.uniform(*_JITTER_RANGE))
