"""Converts the outcome of a call to the result of its attempt."""

from remit_contracts.disclosures import Disclosures
from remit_contracts.tools import Call
from remit_executor.attempts import AttemptResult
from remit_rules.connectors.outcomes import CallOutcome
from remit_rules.templates import get_by_path


def build_attempt_result(call: Call, outcome: CallOutcome) -> AttemptResult:
    """Return `outcome` as a result, with the resulting state that `call` selects from it."""
    result = AttemptResult(
        outcome.status,
        "system",
        reason=outcome.reason,
        object=outcome.object,
        result=outcome.result,
        document=outcome.document,
    )
    if call.resulting_state and outcome.is_accepted:
        resulting_state = get_by_path(outcome.document, call.resulting_state)
        result.disclosures = Disclosures.bind({"state.after": resulting_state})
    return result
