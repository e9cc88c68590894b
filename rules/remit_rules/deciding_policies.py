"""Selects, from the policies that matched an action, those that account for its verdict."""

from collections.abc import Mapping

from remit_contracts.decisions import Decision, Verdict
from remit_contracts.error_codes import ErrorCode
from remit_rules.cedar import Policy

# The verdict for which a policy that matches asks.
type PolicyEffect = Verdict


def get_policy_effect(policy: Policy) -> PolicyEffect:
    """Return the verdict for which `policy` asks when it matches."""
    if policy.is_permit:
        return "allow"
    return "needs_approval" if policy.approval else "refuse"


def list_deciding_policies(decision: Decision, effects: Mapping[str, PolicyEffect]) -> list[str]:
    """Return the binding policies behind the verdict. There are none if another check decided."""
    if decision.verdict == "refuse" and decision.reasons[0].code is not ErrorCode.POLICY_FORBIDS:
        return []
    return [name for name in decision.policies if effects.get(name) == decision.verdict]


def list_deciding_shadow_policies(
    decision: Decision, effects: Mapping[str, PolicyEffect]
) -> list[str]:
    """Return the shadow policies that would change the verdict. There are none if it would stay."""
    shadow = decision.shadow
    if shadow is None or shadow.verdict == decision.verdict:
        return []
    # Only a permit can lift a refusal, even if the action then needs approval.
    deciding_effects = {shadow.verdict}
    if decision.verdict == "refuse":
        deciding_effects.add("allow")
    return shadow.errors or [name for name in shadow.policies if effects[name] in deciding_effects]
