"""Compares what a step led to with what its test expects."""

from collections.abc import Iterator

from remit_cli.rule_tests.json_data import encode_data, is_equal_data
from remit_cli.rule_tests.stubs import get_request_data
from remit_contracts.error_codes import ErrorCode
from remit_contracts.rule_tests import Expectation
from remit_contracts.suggestions import describe_choices
from remit_contracts.types import Json
from remit_rules.simulation.actions import SimulatedAction

# A mistake in a test causes these more often than a rule does, so a bare state does not cover them.
_EXPLICIT_CODES = (
    ErrorCode.PARAMS_INVALID,
    ErrorCode.FACTS_MISSING,
    ErrorCode.FACT_ERROR,
    ErrorCode.POLICY_ERROR,
    ErrorCode.CALL_INVALID,
    ErrorCode.RESULT_UNUSABLE,
)


def _format_data(data: Json) -> str:
    return encode_data(data).decode()


def _describe_outcome(actual: SimulatedAction) -> str:
    if actual.reason is None:
        return actual.state
    return f"{actual.state} ({actual.reason.code}): {actual.reason.detail}"


def _find_outcome_mismatch(
    expected: Expectation, actual: SimulatedAction, *, needs_code: bool
) -> str | None:
    code = actual.reason.code if actual.reason else None
    detail = actual.reason.detail if actual.reason else ""
    description = expected.state + (f" ({expected.code})" if expected.code else "")
    if expected.reason:
        description += f' with "{expected.reason}" in its reason'
    message = f"expected {description}, got {_describe_outcome(actual)}"
    if actual.state != expected.state or (expected.reason or "") not in detail:
        return message
    if expected.code:
        return None if code is expected.code else message
    if needs_code or code in _EXPLICIT_CODES:
        return f"{message}; if that is intended, expect `code: {code}`"
    return None


def _iterate_decision_mismatches(expected: Expectation, actual: SimulatedAction) -> Iterator[str]:
    decision = actual.decision
    matched_names = list(decision.policies) if decision else []
    if decision and decision.shadow:
        matched_names += decision.shadow.policies
    for name in expected.policies:
        if name not in matched_names:
            yield f"expected the policy {name} to match, got: {', '.join(matched_names) or 'none'}"
    shadow_verdict = (decision.shadow or decision).verdict if decision else None
    if expected.shadow and shadow_verdict != expected.shadow:
        yield f"expected the shadow verdict {expected.shadow}, got {shadow_verdict or 'none'}"
    facts = actual.evaluation.constraint_context.facts if actual.evaluation else {}
    declared_names = actual.evaluation.tool.all_facts if facts and actual.evaluation else {}
    for name, value in expected.facts.items():
        if name not in declared_names:
            yield f"`{name}` is not among the facts: {describe_choices(name, declared_names)}"
        elif not is_equal_data(value, facts.get(name), allows_numeric_strings=True):
            yield (
                f"expected the fact {name} to be {_format_data(value)}, "
                f"got {_format_data(facts.get(name))}"
            )


def list_mismatches(
    expected: Expectation, actual: SimulatedAction, *, needs_code: bool = False
) -> list[str]:
    """Describe each difference. With `needs_code`, `expected` must name the actual code."""
    outcome_mismatch = _find_outcome_mismatch(expected, actual, needs_code=needs_code)
    if outcome_mismatch:
        return [outcome_mismatch]
    mismatches = list(_iterate_decision_mismatches(expected, actual))
    actual_values = {
        "sent": get_request_data(actual.request) if actual.request else None,
        "object": actual.object,
        "result": actual.result,
    }
    for name, actual_value in actual_values.items():
        value = getattr(expected, name)
        if name in expected.model_fields_set and not is_equal_data(value, actual_value):
            mismatches.append(
                f"expected `{name}` to be {_format_data(value)}, got {_format_data(actual_value)}"
            )
    return mismatches
