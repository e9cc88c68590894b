"""Registers the demo scenarios, and runs each in a new tenant.

A scenario is a function that uses the public SDK and returns the outcome of its last action.
Its docstring is the description that `remit demo` prints.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from remit import Outcome
from remit_contracts.bundle import Bundle
from remit_contracts.error_codes import Reason
from remit_examples.example_tenant import ExampleTenant
from remit_examples.systems.base import Backend
from remit_stack.stack import Stack

# The timeout of each wait in a scenario.
WAIT_TIMEOUT_S = 60

type ScenarioFunction[B: Backend] = Callable[[ExampleTenant[B]], Outcome]


@dataclass(frozen=True)
class Scenario[B: Backend]:
    """A scenario function, with the example tenant and the business system that it needs."""

    example: str
    create_backend: Callable[[], B]
    function: ScenarioFunction[B]

    @property
    def description(self) -> str:
        """The function's docstring, as one line."""
        return " ".join((self.function.__doc__ or "").split())


@dataclass(frozen=True)
class ScenarioResult:
    """The transcript of one scenario, and the outcome and the bundle of its last action."""

    name: str
    # The scenario's description.
    story: str
    # The transcript.
    lines: list[str]
    tenant: str
    action: str
    outcome: str
    reason: Reason | None
    # The number of effects that the business system counted.
    effect_count: int
    bundle: Bundle


SCENARIOS: dict[str, Scenario[Any]] = {}


def register_scenario[B: Backend](
    name: str, example: str, create_backend: Callable[[], B]
) -> Callable[[ScenarioFunction[B]], ScenarioFunction[B]]:
    """Return a decorator that adds a function to `SCENARIOS` under `name`."""

    def register(function: ScenarioFunction[B]) -> ScenarioFunction[B]:
        SCENARIOS[name] = Scenario(example, create_backend, function)
        return function

    return register


def run_scenario(name: str, stack: Stack) -> ScenarioResult:
    """Run the scenario `name` in a new tenant on `stack`."""
    scenario = SCENARIOS[name]
    with ExampleTenant(stack, scenario.example, scenario.create_backend()) as tenant:
        last_outcome = scenario.function(tenant)
        bundle = tenant.admin.get_bundle(last_outcome)
        return ScenarioResult(
            name=name,
            story=scenario.description,
            lines=tenant.lines,
            tenant=tenant.tenant,
            action=last_outcome.action,
            outcome=last_outcome.state,
            reason=last_outcome.reason,
            effect_count=tenant.backend.effect_count,
            bundle=bundle,
        )
