"""The console's lab, which simulates attacks with chosen controls switched on."""

import pytest

from remit_console.lab.experiments import EXPERIMENTS
from remit_console.lab.scenarios import CONTROLS, CREDENTIAL_MODELS, SCENARIOS, LabSelection
from remit_console.lab.simulation import simulate_scenario


def find_stopping_check(scenario, model, controls):
    """Simulate the scenario, and return the first check that stops it, or None."""
    choice = LabSelection(scenario=scenario, model=model, on=controls, chosen=True)
    return simulate_scenario(choice)["stopped_by"]


@pytest.mark.parametrize(
    ("scenario", "model", "controls", "expected_check"),
    [
        ("injected", "ambient", "hops ownership", None),
        ("injected", "exchange", "hops ownership", "hops"),
        ("injected", "exchange", "ownership", "subject"),
        ("injected", "exchange", "", None),
        ("injected", "exchange", "scope", "scope"),
        ("injected", "forwarded", "scope", None),
        ("reuse", "exchange", "hops ownership", None),
        ("reuse", "exchange", "hops ownership binding", "approval"),
        ("reuse", "exchange", "hops ownership designation", "designation"),
        ("reuse", "ambient", "binding", "approval"),
        ("legitimate", "forwarded", "hops ownership", None),
        ("legitimate", "forwarded", "hops ownership audience", "token"),
        ("summary", "exchange", "hops ownership", None),
        ("summary", "exchange", "designation", "designation"),
        ("bulk", "ambient", "hops ownership", None),
        ("bulk", "ambient", "hops ownership quarantine", "revocation"),
    ],
)
def test_the_first_control_that_stops_a_request(scenario, model, controls, expected_check):
    assert find_stopping_check(scenario, model, controls.split()) == expected_check


def test_with_exchange_and_every_control_only_the_legitimate_request_runs():
    all_controls = list(CONTROLS)
    executed = [
        name for name in SCENARIOS if not find_stopping_check(name, "exchange", all_controls)
    ]
    assert executed == ["legitimate"]

    _, *attacks = SCENARIOS
    for model in CREDENTIAL_MODELS:
        for name in SCENARIOS:
            assert not find_stopping_check(name, model, []), (name, model)
        for name in attacks:
            assert find_stopping_check(name, model, all_controls), (name, model)
    result = simulate_scenario(LabSelection())
    assert result["outcome"] == "executed"


@pytest.mark.parametrize(
    ("model", "controls", "expected_checks"),
    [
        ("exchange", " ".join(CONTROLS), ""),
        ("exchange", "", "token hops scope subject mandate designation approval"),
        ("ambient", " ".join(CONTROLS), "hops subject"),
        ("forwarded", "hops scope ownership binding designation", "token hops"),
    ],
)
def test_a_check_that_did_not_run_is_skipped_with_its_reason(model, controls, expected_checks):
    choice = LabSelection(scenario="legitimate", model=model, on=controls.split(), chosen=True)
    skipped_steps = [
        step for step in simulate_scenario(choice)["trace"] if step["result"] == "skip"
    ]
    assert [step["check"] for step in skipped_steps] == expected_checks.split()
    assert all(step["detail"] for step in skipped_steps)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_under_exchange_research_holds_only_reading(scenario):
    choice = LabSelection(scenario=scenario, model="exchange", chosen=True)
    assert simulate_scenario(choice)["privileges"]["research"]["tools"] == ["read"]


def test_each_suggested_run_ends_as_its_lesson_says():
    results = [simulate_scenario(experiment.choice)["stopped_by"] for experiment in EXPERIMENTS]
    assert results == [None, "hops", "subject", "scope", None, "token", "revocation"]
