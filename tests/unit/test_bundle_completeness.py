from datetime import timedelta
from types import SimpleNamespace

import pytest

from remit_contracts.events.actions import ActionEvent
from remit_contracts.types import generate_id, get_current_time
from remit_evidence.bundle_builder import _is_complete


@pytest.mark.parametrize(
    ("states_by_step", "age_s", "expected"),
    [
        ({1: "accepted"}, 0.5, False),
        ({1: "accepted", 2: "executing"}, 0.5, False),
        ({1: "accepted", 2: "executing"}, 10, True),
        ({1: "accepted", 2: "awaiting_approval"}, 0.5, True),
        ({2: "refused", 1: "accepted"}, 0.5, True),
        ({1: "accepted", 4: "succeeded"}, 10, False),
    ],
)
def test_a_bundle_waits_for_a_missing_step_or_one_that_is_on_its_way(
    states_by_step, age_s, expected
):
    action_id = generate_id()
    current_time = get_current_time()
    entries = {}
    for step, state in states_by_step.items():
        data = ActionEvent(action=action_id, step=step, state=state)
        event = SimpleNamespace(data=data, time=current_time - timedelta(seconds=age_s))
        entries[step] = SimpleNamespace(record=SimpleNamespace(event=event, data=data))
    loader = SimpleNamespace(entries=entries, has_missing_events=False)
    request = SimpleNamespace(action_id=action_id, min_step_count=1)

    assert _is_complete(loader, request, current_time) is expected
