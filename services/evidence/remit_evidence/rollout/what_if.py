"""Repeats recorded decisions under a draft configuration, and reports those that change."""

from collections import Counter
from dataclasses import replace

from remit_contracts.decisions import Decision
from remit_contracts.evidence_schemas import ChangedDecision, MissingInput, WhatIfPage
from remit_contracts.history import TaskHistory
from remit_evidence.rollout.histories import PageHistories
from remit_evidence.rollout.recorded_actions import (
    DecisionInputs,
    build_draft_state,
    normalize_action,
    restore_facts,
)
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.deciding_policies import (
    PolicyEffect,
    get_policy_effect,
    list_deciding_policies,
    list_deciding_shadow_policies,
)
from remit_rules.decision import decide_action, needs_facts


def _repeat_decision(
    recorded: Decision,
    inputs: DecisionInputs,
    history: TaskHistory | None,
    draft: CompiledTenantConfig,
) -> Decision | MissingInput:
    """Decide with the same people, tombstones, facts and time, or name the missing input."""
    state = build_draft_state(inputs, draft)
    action = replace(normalize_action(inputs.action, draft), history=history)
    tool = draft.get_tool(action.request.tool)
    if tool and tool.uses_history and history is None:
        return "history"
    facts = None
    if tool and needs_facts(action, state, recorded.at):
        facts = restore_facts(recorded, inputs, tool)
        if facts is None:
            return "facts"
    return decide_action(action, state, facts, recorded.at)


def _format_verdict(decision: Decision) -> str:
    return decision.reasons[0].code.value if decision.verdict == "refuse" else decision.verdict


def _get_detail(decision: Decision) -> str | None:
    return decision.reasons[0].detail if decision.reasons else None


def _is_changed(before: Decision, after: Decision) -> bool:
    if before.verdict == after.verdict == "needs_approval" and before.approval and after.approval:
        return before.approval.needs != after.approval.needs
    return _format_verdict(before) != _format_verdict(after)


def _describe_change(
    inputs: DecisionInputs, before: Decision, after: Decision, effects: dict[str, PolicyEffect]
) -> ChangedDecision:
    return ChangedDecision(
        action=inputs.action.id,
        agent=inputs.action.mandate.agent,
        tool=inputs.action.request.tool,
        before=_format_verdict(before),
        before_policies=list_deciding_policies(before, inputs.config.policy_effects),
        before_detail=_get_detail(before),
        after=_format_verdict(after),
        after_policies=list_deciding_policies(after, effects),
        after_detail=_get_detail(after),
    )


def _describe_shadow_change(
    inputs: DecisionInputs, decision: Decision, effects: dict[str, PolicyEffect]
) -> ChangedDecision | None:
    if decision.shadow is None or decision.shadow.verdict == decision.verdict:
        return None
    return ChangedDecision(
        action=inputs.action.id,
        agent=inputs.action.mandate.agent,
        tool=inputs.action.request.tool,
        before=_format_verdict(decision),
        before_policies=list_deciding_policies(decision, effects),
        before_detail=_get_detail(decision),
        after=decision.shadow.verdict,
        after_policies=list_deciding_shadow_policies(decision, effects),
    )


def compare_decisions(loaded: PageHistories, draft: CompiledTenantConfig) -> WhatIfPage:
    """Return the decisions that `draft` would change, and those that its shadow policies would."""
    effects = {policy.name: get_policy_effect(policy) for policy in draft.policies}
    changes = []
    shadow_changes = []
    missing_inputs: Counter[MissingInput] = Counter()
    for row, recorded, inputs in loaded.page.actions:
        if recorded is None or inputs is None:
            missing_inputs["values"] += 1
            continue
        result = _repeat_decision(recorded, inputs, loaded.histories.get(row.id), draft)
        if isinstance(result, str):
            missing_inputs[result] += 1
            continue
        if _is_changed(recorded, result):
            changes.append(_describe_change(inputs, recorded, result, effects))
        if shadow_change := _describe_shadow_change(inputs, result, effects):
            shadow_changes.append(shadow_change)
    return WhatIfPage(
        changes=changes,
        shadow_changes=shadow_changes,
        examined=len(loaded.page.actions),
        unknowable=missing_inputs.total(),
        missing_inputs=missing_inputs,
        total=loaded.page.total_count,
        next=loaded.page.next_cursor,
    )
