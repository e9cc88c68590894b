"""The scenarios of `remit demo`. Importing a scenario module registers its scenarios."""

from remit_examples.scenarios import containment, documents, payments, quotations, refunds
from remit_examples.scenarios.registry import SCENARIOS, ScenarioResult, run_scenario

__all__ = [
    "SCENARIOS",
    "ScenarioResult",
    "containment",
    "documents",
    "payments",
    "quotations",
    "refunds",
    "run_scenario",
]
