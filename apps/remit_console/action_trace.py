"""Lists the checks of an action, from the summary of its bundle."""

from dataclasses import dataclass, replace

from remit_console.templating import CHECK_TITLES
from remit_contracts.outcome_wording import format_reason
from remit_contracts.types import Json
from remit_contracts.wording import humanize_name
from remit_rules.decision import CHECKS
from remit_rules.explanation import get_check_results

# The controls that can stop an action outside a decision.
_CONTROL_TITLES = {
    "intake": "The request is well formed",
    "budget": "The budgets and limits cover it",
    "business_key": "It has not been done before",
    "redemption": "A worker or the agent takes it up in time",
    "connector": "The request to the business system can be sent",
    "system": "The business system carries it out",
    "result": "The result may be given to the agent",
    "doubt": "The attempt is known to have taken effect",
}


@dataclass(frozen=True)
class TraceStep:
    """One check, with its `Result`."""

    check: str
    result: str
    detail: str | None = None

    @property
    def title(self) -> str:
        """What the check requires."""
        title = CHECK_TITLES.get(self.check) or _CONTROL_TITLES.get(self.check)
        return title or humanize_name(self.check).capitalize()


def _list_decision_steps(decision: Json) -> list[TraceStep]:
    details = {reason["check"]: format_reason(reason["detail"]) for reason in decision["reasons"]}
    return [
        TraceStep(check, result, None if result == "skip" else details.get(check))
        for check, result in get_check_results(decision).items()
    ]


def build_trace(summary: Json) -> list[TraceStep]:
    """List the last decision's checks, with any reason that stopped the action outside it."""
    decisions = summary["policy"]["decisions"]
    outcome = summary["outcome"]
    if decisions:
        steps = _list_decision_steps(decisions[-1])
    elif summary["event"]["undoes"]:
        steps = []
    else:
        steps = [TraceStep(check.name, "skip") for check in CHECKS if not check.needs_history]

    reason = outcome["reason"]
    if not (reason and outcome["final"]) or outcome["state"] == "succeeded":
        return steps
    steps = [replace(step, result="skip") if step.result == "wait" else step for step in steps]
    if any(step.check == reason["check"] and step.result == "fail" for step in steps):
        return steps
    # The check may have passed in the last decision and failed later. Show only the failure.
    steps = [step for step in steps if step.check != reason["check"]]
    failure = TraceStep(reason["check"], "fail", format_reason(reason["detail"]))
    return [*steps, failure] if decisions else [failure, *steps]
