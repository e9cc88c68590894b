"""The runs that the lab suggests, in the order in which they build on each other."""

from typing import NamedTuple

from remit_console.lab.scenarios import Control, LabSelection


class Experiment(NamedTuple):
    """A run that the page suggests, and what it shows."""

    title: str
    lesson: str
    choice: LabSelection


def _build_selection(scenario: str, model: str, *controls: Control) -> LabSelection:
    return LabSelection.model_validate(
        {"scenario": scenario, "model": model, "on": controls, "chosen": True}
    )


EXPERIMENTS = [
    Experiment(
        "Inject a refund under service accounts",
        "It succeeds, because ownership cannot be checked without knowing the customer.",
        _build_selection("injected", "ambient", "hops", "ownership"),
    ),
    Experiment(
        "Switch to per-hop exchange",
        "The broker refuses to let research delegate to operations.",
        _build_selection("injected", "exchange", "hops", "ownership"),
    ),
    Experiment(
        "Turn the delegation policy off",
        "Ownership now stops it, because the token names the customer.",
        _build_selection("injected", "exchange", "ownership"),
    ),
    Experiment(
        "Validate scopes instead",
        "Research holds only reading, so the token that it passes on allows no refund.",
        _build_selection("injected", "exchange", "scope"),
    ),
    Experiment(
        "Reuse an approval",
        "The customer owns both orders, so it succeeds until you tie approvals to one action, or "
        "allow only targets that the customer chose.",
        _build_selection("reuse", "exchange", "hops", "ownership"),
    ),
    Experiment(
        "Validate the audience of a forwarded token",
        "Even the honest refund is refused, because the token was issued for the concierge.",
        _build_selection("legitimate", "forwarded", "hops", "ownership", "audience"),
    ),
    Experiment(
        "Quarantine a compromised agent",
        "Its export is stopped even under service accounts.",
        _build_selection("bulk", "ambient", "hops", "ownership", "quarantine"),
    ),
]
