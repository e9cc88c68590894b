"""The executor's state machine, as a table of states, inputs and expected transitions."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from remit_contracts.error_codes import ErrorCode, Reason
from remit_contracts.events.actions import (
    EffectOffered,
    EffectReported,
    EffectStarted,
    EffectStopped,
)
from remit_executor.job_payloads import ExecutionJobPayload
from remit_executor.state_machine import (
    AttemptClaimed,
    AttemptRefused,
    AttemptSucceeded,
    AttemptUnconfirmed,
    CommandOffered,
    LookupInconclusive,
    OfferWithdrawn,
    ProgressRecovered,
    ReconciliationExhausted,
    ResendRuledOut,
    Transition,
    compute_transition,
    is_stoppable,
    may_start_attempt,
    should_apply_result,
)

START = datetime(2027, 1, 1, tzinfo=UTC)
DEADLINE = START + timedelta(seconds=10)
LATER = START + timedelta(minutes=1)
AFTER_KEY_WINDOW = START + timedelta(hours=2)
REFUSAL = Reason.from_code(ErrorCode.BUDGET_EXCEEDED, "budget")


def make_tool(*, mode="manual", key_window=None, lookup=None, attempts=3, digest="v1"):
    """Return the parts of a compiled tool that the state machine reads."""
    doubt = SimpleNamespace(mode=mode, key_window=key_window, lookup=lookup)
    return SimpleNamespace(
        digest=digest, definition=SimpleNamespace(doubt=doubt, attempts=attempts)
    )


MANUAL_TOOL = make_tool()
IDEMPOTENT_TOOL = make_tool(mode="idempotent", key_window="1h")
LOOKUP_TOOL = make_tool(mode="lookup", lookup="a lookup")

QUEUED = ExecutionJobPayload(request=None, trace="trace", step=1)
OFFERED = replace(QUEUED, phase="offered", offered_until=LATER)
ATTEMPTING = replace(
    QUEUED,
    phase="attempting",
    attempt=1,
    tool_digest="v1",
    first_attempt_at=START,
    deadline=DEADLINE,
)
DOUBTING = replace(ATTEMPTING, phase="doubting", in_doubt_attempts=(1,))
RECONCILING = replace(DOUBTING, is_reconciling=True)
RESENDING = replace(RECONCILING, phase="attempting", attempt=2)
IN_DOUBT = {"phase": "doubting", "in_doubt_attempts": (1,)}


def make_result(status, tool=MANUAL_TOOL, *, attempt=1, source="system", retry_at=LATER):
    return AttemptUnconfirmed(attempt, status, source, tool, retry_at)


# Each case: the payload, the input, the changed fields, the event type and the action's state.
TRANSITIONS = {
    "a command is offered": (
        QUEUED,
        CommandOffered(LATER),
        {"phase": "offered", "offered_until": LATER},
        EffectOffered,
        "executing",
    ),
    "a command is offered only once": (OFFERED, CommandOffered(LATER), {}, None, "executing"),
    "an offered resend stays unknown": (
        DOUBTING,
        CommandOffered(LATER),
        {"phase": "offered", "offered_until": LATER},
        EffectOffered,
        "unknown",
    ),
    "a claim closes the offer": (
        OFFERED,
        AttemptClaimed("v1", START, DEADLINE),
        vars(ATTEMPTING),
        EffectStarted,
        "executing",
    ),
    "a resend keeps the doubt and the first attempt's time": (
        DOUBTING,
        AttemptClaimed("v1", DEADLINE, LATER),
        {"phase": "attempting", "attempt": 2, "deadline": LATER},
        EffectStarted,
        "unknown",
    ),
    "an acknowledged resend is executing": (
        replace(DOUBTING, is_acknowledged=True),
        AttemptClaimed("v1", DEADLINE, LATER),
        {"phase": "attempting", "attempt": 2, "deadline": LATER},
        EffectStarted,
        "executing",
    ),
    "a refusal ends the action": (
        QUEUED,
        AttemptRefused(REFUSAL, MANUAL_TOOL),
        {},
        EffectStopped,
        "refused",
    ),
    "a refused resend resolves no doubt": (
        DOUBTING,
        AttemptRefused(REFUSAL, LOOKUP_TOOL),
        {"may_resend": False, "is_reconciling": True},
        EffectStopped,
        "unknown",
    ),
    "an unsafe resend withdraws its offer": (
        replace(DOUBTING, phase="offered", offered_until=LATER),
        ResendRuledOut(),
        {"phase": "doubting", "may_resend": False, "offered_until": None},
        None,
        "executing",
    ),
    "a success ends a doubt": (DOUBTING, AttemptSucceeded(), {}, EffectReported, "succeeded"),
    "a failure is final": (ATTEMPTING, make_result("failed"), {}, EffectReported, "failed"),
    "an attempt that did not apply is retried": (
        ATTEMPTING,
        make_result("not_applied"),
        {"phase": "queued"},
        EffectReported,
        "executing",
    ),
    "the last attempt is not retried": (
        ATTEMPTING,
        make_result("not_applied", make_tool(attempts=1)),
        {},
        EffectReported,
        "failed",
    ),
    "a manual tool's doubt waits for a person": (
        ATTEMPTING,
        make_result("unknown"),
        IN_DOUBT,
        EffectReported,
        "unknown",
    ),
    "an idempotent tool's doubt is reconciled": (
        ATTEMPTING,
        make_result("unknown", IDEMPOTENT_TOOL),
        IN_DOUBT | {"is_reconciling": True},
        EffectReported,
        "unknown",
    ),
    "an expired idempotency key allows no resend": (
        ATTEMPTING,
        make_result("unknown", IDEMPOTENT_TOOL, retry_at=AFTER_KEY_WINDOW),
        IN_DOUBT,
        EffectReported,
        "unknown",
    ),
    "a changed tool allows no resend and no lookup": (
        ATTEMPTING,
        make_result(
            "unknown", make_tool(mode="idempotent", key_window="1h", lookup="a lookup", digest="v2")
        ),
        IN_DOUBT,
        EffectReported,
        "unknown",
    ),
    "a pending request is polled and never resent": (
        ATTEMPTING,
        make_result("pending", LOOKUP_TOOL),
        IN_DOUBT | {"is_acknowledged": True, "may_resend": False, "is_reconciling": True},
        EffectReported,
        "executing",
    ),
    "a failed resend leaves the first attempt in doubt": (
        RESENDING,
        make_result("failed", IDEMPOTENT_TOOL, attempt=2),
        {"phase": "doubting", "may_resend": False, "is_reconciling": False},
        EffectReported,
        "unknown",
    ),
    "doubts accumulate": (
        RESENDING,
        make_result("unknown", IDEMPOTENT_TOOL, attempt=2),
        {"phase": "doubting", "in_doubt_attempts": (1, 2)},
        EffectReported,
        "unknown",
    ),
    "a lookup resolves every doubt": (
        replace(RECONCILING, attempt=2, in_doubt_attempts=(1, 2), may_resend=False),
        make_result("not_applied", LOOKUP_TOOL, attempt=2, source="lookup"),
        {"phase": "queued", "in_doubt_attempts": (), "may_resend": True, "is_reconciling": False},
        EffectReported,
        "executing",
    ),
    "a person ends a doubt": (
        DOUBTING,
        make_result("failed", source="person"),
        {},
        EffectReported,
        "failed",
    ),
    "a pending lookup acknowledges the request": (
        DOUBTING,
        LookupInconclusive(is_pending=True),
        {"lookup_count": 1, "is_acknowledged": True},
        None,
        "executing",
    ),
    "the end of reconciliation is announced": (
        RECONCILING,
        ReconciliationExhausted(),
        {"may_resend": False, "is_reconciling": False},
        EffectStopped,
        "unknown",
    ),
    "it is announced only once": (
        DOUBTING,
        ReconciliationExhausted(),
        {"may_resend": False},
        None,
        "executing",
    ),
    "an unsent attempt uses up no attempts, and does not start the key window": (
        ATTEMPTING,
        replace(make_result("not_applied", make_tool(attempts=1)), unsent_cause="bus"),
        {"phase": "queued", "unsent_count": 1, "unsent_cause": "bus", "first_attempt_at": None},
        EffectReported,
        "executing",
    ),
    "only the attempts that were sent count": (
        replace(ATTEMPTING, attempt=7, unsent_count=5),
        make_result("not_applied", attempt=7),
        {"phase": "queued"},
        EffectReported,
        "executing",
    ),
    "an unsent resend keeps the doubt, the key window and its right to resend": (
        replace(RESENDING, attempt=3, in_doubt_attempts=(1, 2)),
        replace(make_result("not_applied", IDEMPOTENT_TOOL, attempt=3), unsent_cause="system"),
        {"phase": "doubting", "unsent_count": 1, "unsent_cause": "system"},
        EffectReported,
        "unknown",
    ),
    "a withdrawn offer is queued": (
        OFFERED,
        OfferWithdrawn(),
        {"phase": "queued", "offered_until": None},
        None,
        "executing",
    ),
    "a withdrawn resend stays in doubt": (
        replace(DOUBTING, phase="offered", offered_until=LATER),
        OfferWithdrawn(),
        {"phase": "doubting", "offered_until": None},
        None,
        "executing",
    ),
    "a recovered attempt is never resent": (
        OFFERED,
        ProgressRecovered(1, DEADLINE, "v1"),
        vars(ATTEMPTING) | {"first_attempt_at": None, "may_resend": False},
        None,
        "executing",
    ),
    "a recovered offer is queued again": (
        OFFERED,
        ProgressRecovered(0, DEADLINE, "v1"),
        {"phase": "queued", "offered_until": None},
        None,
        "executing",
    ),
}


@pytest.mark.parametrize(
    ("payload", "trigger", "changes", "event_type", "action_state"),
    TRANSITIONS.values(),
    ids=TRANSITIONS.keys(),
)
def test_transition(payload, trigger, changes, event_type, action_state):
    expected = Transition(replace(payload, **changes), event_type, action_state)

    assert compute_transition(payload, trigger) == expected


@pytest.mark.parametrize(
    ("payload", "attempt", "status", "source", "expected"),
    [
        (ATTEMPTING, 1, "failed", "system", True),
        (ATTEMPTING, 1, "succeeded", "person", False),
        (ATTEMPTING, 1, "not_applied", "lookup", False),
        (DOUBTING, 1, "failed", "worker", True),
        (DOUBTING, 1, "unknown", "deadline", False),
        (DOUBTING, 1, "not_applied", "lookup", True),
        (DOUBTING, 1, "failed", "person", True),
        (DOUBTING, 2, "failed", "person", False),
        (RESENDING, 1, "succeeded", "worker", True),
        (RESENDING, 1, "failed", "worker", False),
        (RESENDING, 2, "failed", "person", False),
    ],
)
def test_outdated_and_duplicate_results_are_ignored(payload, attempt, status, source, expected):
    assert should_apply_result(payload, attempt, status, source) is expected


@pytest.mark.parametrize(
    ("payload", "expected_stoppable", "expected_may_start"),
    [
        (QUEUED, True, True),
        (OFFERED, True, True),
        (ATTEMPTING, False, False),
        (DOUBTING, False, True),
        (replace(DOUBTING, phase="offered"), False, True),
        (replace(DOUBTING, may_resend=False), False, False),
    ],
)
def test_only_a_waiting_action_can_be_stopped(payload, expected_stoppable, expected_may_start):
    assert is_stoppable(payload) is expected_stoppable
    assert may_start_attempt(payload) is expected_may_start
