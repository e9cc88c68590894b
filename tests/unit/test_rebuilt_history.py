"""What-if rebuilds a task's history from its steps, at a bounded cost."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from remit_contracts import limits
from remit_contracts.disclosures import NO_DISCLOSURES, Disclosures
from remit_contracts.events.actions import EffectReported, EffectStarted, IntentAccepted
from remit_evidence.repository.task_actions import TaskAction, TaskSize
from remit_evidence.rollout import histories
from remit_evidence.rollout.task_timeline import TaskTimeline
from tests.unit.decision_inputs import NOW, Row, build_inputs

COUNT_PAYMENTS = Row({}, config={"tools/pay/history": {"payments": {"tools": "pay"}}})
SECOND = timedelta(seconds=1)


def build_timeline(later_steps, decided_at=None):
    """Return a payment, and the timeline of another one that takes one step each second."""
    action, state, _, _ = build_inputs(COUNT_PAYMENTS)
    steps = []
    for index, (event_class, step_state) in enumerate([(IntentAccepted, "accepted"), *later_steps]):
        data = SimpleNamespace(step=index + 1, state=step_state, hidden=None, object=None)
        event = SimpleNamespace(type=event_class.TYPE, time=NOW + index * SECOND, data=data)
        steps.append((event, NO_DISCLOSURES if index else Disclosures.bind({"salt": "s"})))
    row = TaskAction("e" * 32, action.request.task, "pay", [], is_complete=True)
    entries = list(histories._iterate_timeline_entries(row, steps, decided_at))
    return action, TaskTimeline(entries, state.tenants["acme"])


@pytest.mark.parametrize(
    ("last_state", "expected"), [("succeeded", (1, 1)), ("failed", (0, 0)), ("unknown", (1, 0))]
)
def test_an_action_counts_once_from_its_first_attempt_unless_it_has_no_effect(last_state, expected):
    attempt = (EffectStarted, "executing")
    action, timeline = build_timeline([attempt, attempt, (EffectReported, last_state)])

    counts = [
        timeline.build_history(action, NOW + seconds * SECOND).counts["payments"]
        for seconds in (0.5, 2.5, 3.5)
    ]

    assert [(count.started, count.succeeded) for count in counts] == [(0, 0), (1, 0), expected]


def test_a_slow_clock_cannot_make_an_action_precede_its_own_decision():
    decided_at = NOW + 5 * SECOND
    action, timeline = build_timeline([(EffectStarted, "executing")], decided_at)

    assert timeline.build_history(action, decided_at).counts["payments"].started == 0


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([(limits.REBUILT_HISTORY_ACTIONS + 1, 0), (1, 0)], ({1}, None)),
        ([(1, limits.REBUILT_HISTORY_BYTES + 1), (1, 0)], ({1}, None)),
        ([(1, limits.REBUILT_HISTORY_BYTES), (1, 1)], ({0}, 1)),
        ([(limits.REBUILT_HISTORY_ACTIONS, 0)] * 7, ({0, 1, 2, 3, 4}, 5)),
    ],
)
def test_a_task_that_is_too_large_is_skipped_and_a_full_page_ends(sizes, expected):
    readers = [SimpleNamespace(task=index, page_index=index) for index in range(len(sizes))]
    sizes_by_task = {index: TaskSize(index, *size) for index, size in enumerate(sizes)}

    assert histories._select_tasks(readers, sizes_by_task) == expected
