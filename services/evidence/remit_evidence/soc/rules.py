"""The SOC rules: what each one counts, and when a count becomes a finding."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from remit_contracts.anomaly_schemas import Severity
from remit_contracts.error_codes import ErrorCode, Reason
from remit_contracts.types import parse_duration
from remit_rules.control_state import ControlState


@dataclass(frozen=True)
class Rule:
    """Fires when its count reaches `threshold` within `window`."""

    title: str
    threshold: int
    window: timedelta
    severity: Severity
    should_quarantine: bool = False


RULES = {
    "repeated_denials": Rule("Repeated refusals", 10, parse_duration("5m"), "medium"),
    "activity_after_revocation": Rule(
        "Activity after a kill switch", 1, parse_duration("1h"), "high"
    ),
    "widening": Rule("Attempts to delegate more than is held", 3, parse_duration("1h"), "medium"),
    "approval_reuse": Rule(
        "Attempts to reuse a key, or to repeat a closed request", 2, parse_duration("1h"), "medium"
    ),
    "cross_tenant": Rule("A token presented to another tenant", 1, parse_duration("1h"), "high"),
    "splitting": Rule(
        "Unapproved actions after one that needed approval", 3, parse_duration("15m"), "medium"
    ),
    "unusual_export": Rule("An unusual number of rows read", 1000, parse_duration("5m"), "medium"),
    "forged_message": Rule("Invalid signatures or tokens", 1, parse_duration("1h"), "high"),
    "stuck_unknown": Rule("Actions that stay in doubt", 1, parse_duration("15m"), "medium"),
    "evidence_gap": Rule(
        "Evidence is missing or contradicted", 1, parse_duration("5m"), "critical"
    ),
}

_RULE_NAMES_BY_CODE = {
    ErrorCode.WIDER_THAN_PARENT: "widening",
    ErrorCode.HOP_FORBIDDEN: "widening",
    ErrorCode.CHAIN_TOO_DEEP: "widening",
    ErrorCode.KEY_REUSED: "approval_reuse",
    ErrorCode.SUPERSEDED: "approval_reuse",
    ErrorCode.REJECTED: "approval_reuse",
    ErrorCode.SIGNATURE_INVALID: "forged_message",
    ErrorCode.KEY_UNKNOWN: "forged_message",
    ErrorCode.VALUES_ALTERED: "forged_message",
    ErrorCode.TOKEN_INVALID: "forged_message",
    ErrorCode.TOKEN_NOT_HELD: "forged_message",
    ErrorCode.INPUT_LOST: "evidence_gap",
    ErrorCode.INTERNAL_ERROR: "evidence_gap",
    ErrorCode.OUTCOME_CONTRADICTED: "evidence_gap",
    ErrorCode.WRONG_TENANT: "cross_tenant",
}
# The agent is not responsible for work that a revocation, a timeout or an approver ended.
_EXTERNAL_CHECKS = ("revocation", "validity", "redemption", "approval", "bus", "doubt")


@dataclass(frozen=True, slots=True)
class SocSignal:
    """An occurrence that a rule counts, in a separate counter for each `counter_key`.

    The rule `splitting` counts nothing until a signal with `is_trigger` has opened its window.
    """

    tenant: str
    rule_name: str
    counter_key: str
    agent: str | None = None
    action_id: str | None = None
    weight: int = 1
    is_trigger: bool = False


@dataclass(slots=True)
class WindowCounter:
    """A rule's count in its current window. `anomaly_id` names the anomaly that it raised."""

    total: int
    started_at: datetime
    updated_at: datetime
    has_fired: bool
    anomaly_id: str | None = None

    def has_expired(self, window: timedelta, current_time: datetime) -> bool:
        """Return whether to reset. After firing, that takes a whole `window` without a signal."""
        window_start = self.updated_at if self.has_fired else self.started_at
        return current_time - window_start > window


def get_rule_config(state: ControlState, tenant: str, rule_name: str) -> Rule:
    """Return a rule with the tenant's overrides applied."""
    rule = RULES[rule_name]
    tenant_config = state.tenants.get(tenant)
    if tenant_config is None:
        return rule
    for name, override in tenant_config.config.soc.items():
        if name == rule_name:
            return replace(
                rule,
                threshold=override.threshold or rule.threshold,
                window=parse_duration(override.window) if override.window else rule.window,
                should_quarantine=override.quarantine,
            )
    return rule


def select_rule_names(reason: Reason, *, is_from_kafka: bool = False) -> list[str]:
    """Return the rules that count a denial for `reason`."""
    rule_names = []
    if reason.check not in _EXTERNAL_CHECKS:
        rule_names.append("repeated_denials")
    if is_from_kafka and reason.code is ErrorCode.UNSIGNED:
        rule_names.append("forged_message")
    elif reason.code in _RULE_NAMES_BY_CODE:
        rule_names.append(_RULE_NAMES_BY_CODE[reason.code])
    return rule_names


def count_signal(
    counter: WindowCounter | None, signal: SocSignal, rule: Rule, current_time: datetime
) -> tuple[WindowCounter | None, bool]:
    """Return the counter after `signal`, and whether the rule fires. A counter fires only once."""
    if counter is None or counter.has_expired(rule.window, current_time):
        if signal.rule_name == "splitting" and not signal.is_trigger:
            return None, False
        counter = WindowCounter(0, current_time, current_time, has_fired=False)
    if not signal.is_trigger:
        counter.total += signal.weight
    counter.updated_at = current_time
    should_fire = not counter.has_fired and counter.total >= rule.threshold
    counter.has_fired |= should_fire
    return counter, should_fire
