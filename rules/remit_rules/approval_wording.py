"""Describes an approval request in English, for the console and the command line."""

import json
from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import NamedTuple

from remit_contracts.approval_config import ApprovalRule
from remit_contracts.approval_schemas import ApprovalRequest
from remit_contracts.tenant_config import SUBJECT_ROLE
from remit_contracts.types import Json, parse_duration
from remit_contracts.wording import format_count, format_duration, humanize_name
from remit_rules.approval_schedule import find_escalation_role

APPROVED_TEXT = (
    "Your approval is recorded. Remit checks the action again before it runs, "
    "so it can still be refused or fail."
)
NEEDS_MORE_TEXT = "Your approval is recorded. The request still needs somebody else's."
REJECTED_TEXT = "You rejected the request. The action will not run."
WITHDRAWN_TEXT = "You withdrew your approval. The action will not run."
EDITED_TEXT = "Your edit replaced the request. The new request needs its own approval."
ENDED_TEXT = (
    "It may have been approved, rejected or edited already, or have expired or been cancelled."
)

# What changed, by the name of an entry of the approval's binding whose value is unreadable.
_CHANGE_SENTENCES = {
    "tool version": "The tool's definition, or the address of its system, was changed.",
    "actor": "The agent, or the version that it claims, is different.",
    "start at": "The time at which it starts is different.",
    "approved models": "The list of models that the agent may use was changed.",
    "approved prompts": "The list of prompts that the agent may use was changed.",
    "approved workflows": "The list of workflows that the agent may use was changed.",
}


class ValueChange(NamedTuple):
    """A parameter or a fact that changed. `name` is such as `facts.total`. None means absent."""

    name: str
    label: str
    before: Json
    after: Json


def format_label(name: str) -> str:
    """Return the label of a parameter or a fact, such as "Payment method"."""
    label = humanize_name(name)
    return label[:1].upper() + label[1:]


def format_request_value(request: ApprovalRequest, name: str, value: Json) -> str:
    """Return an amount with its currency, and any other value as JSON."""
    currency = request.currencies.get(name)
    if currency and type(value) in (str, int, float):
        return f"{value} {currency}"
    return json.dumps(value, ensure_ascii=False)


def describe_approvers(needs: Mapping[str, int], subject_id: str) -> str:
    """Return text such as "2 people with the role finance and ann"."""
    phrases = [
        f"{format_count(count, 'person', 'people')} with the role {role}"
        for role, count in needs.items()
        if role != SUBJECT_ROLE
    ]
    if SUBJECT_ROLE in needs:
        phrases.append(f"{subject_id}, whom it is for")
    return " and ".join(phrases)


def describe_progress(request: ApprovalRequest) -> str:
    """Return text such as "1 of 2 approvals"."""
    return f"{len(request.approvers)} of {format_count(sum(request.needs.values()), 'approval')}"


def list_reasons(request: ApprovalRequest) -> list[str]:
    """Return why the action needs approval."""
    reasons = [
        f"Policy {name}: {request.policy_descriptions[name]}"
        if name in request.policy_descriptions
        else f"The policy {name} requires approval for this action."
        for name in request.policies
    ]
    if request.edits:
        reasons.append("An edited request always needs approval.")
    return reasons or ["The agent chose a value that only a person may choose without approval."]


def _list_escalations(rules: Collection[ApprovalRule]) -> list[tuple[str, str, str]]:
    """Return each needed role that escalates, the role to which it does, and after how long."""
    escalations = []
    for role in sorted({role for rule in rules for role in rule.needs} - {SUBJECT_ROLE}):
        if target_role := find_escalation_role(rules, role, timedelta.max):
            delays = [rule.escalate.after for rule in rules if rule.escalate and role in rule.needs]
            escalations.append(
                (role, target_role, format_duration(max(map(parse_duration, delays))))
            )
    return escalations


def describe_rule(request: ApprovalRequest) -> list[str]:
    """Return sentences that say who must approve, and who else may after an escalation."""
    sentences = [f"It needs approval from {describe_approvers(request.needs, request.subject.id)}."]
    for role, target_role, delay in _list_escalations(request.rule_definitions.values()):
        has_escalated = target_role in request.approving_roles and target_role not in request.needs
        condition = "It has waited" if has_escalated else "Once it has waited"
        conjunction = " so" if has_escalated else ""
        sentences.append(
            f"{condition} {delay},{conjunction} the role {target_role} may approve "
            f"in place of {role}."
        )
    return sentences


def list_value_changes(request: ApprovalRequest) -> list[ValueChange]:
    """Return the parameters and facts that differ from an earlier version of the request."""
    changes = []
    for name, (before, after) in request.changed.items():
        section, _, field_name = name.partition(".")
        if section in ("params", "facts"):
            changes.append(ValueChange(name, format_label(field_name), before, after))
    return changes


def _describe_policy_changes(
    request: ApprovalRequest, before: list[str], after: list[str]
) -> list[str]:
    """Describe two lists of policies' digests. Only the present policies' names are known."""
    added_names = [request.policy_names[digest] for digest in after if digest not in before]
    sentences = [f"The policy {name} was rewritten, or newly applies." for name in added_names]
    removed_count = len(set(before) - set(after)) - len(added_names)
    if removed_count > 0:
        verbs = "was removed or no longer applies" if removed_count == 1 else "no longer apply"
        sentences.append(
            f"{format_count(removed_count, 'earlier policy', 'earlier policies')} {verbs}."
        )
    return sentences


def _format_delay(duration: str) -> str:
    return format_duration(parse_duration(duration))


def _summarize_rule(rule: ApprovalRule, subject_id: str) -> dict[str, str]:
    reminders = f"every {_format_delay(rule.remind_every)}" if rule.remind_every else "none"
    escalation = "none"
    if rule.escalate:
        escalation = f"{rule.escalate.to} after {_format_delay(rule.escalate.after)}"
    return {
        "its approvers": describe_approvers(rule.needs, subject_id),
        "its time limit": _format_delay(rule.expires_in),
        "approval by an editor": "allowed" if rule.editor_may_approve else "not allowed",
        "where it is answered": " and ".join(rule.channels),
        "its reminders": reminders,
        "its escalation": escalation,
    }


def _describe_rule_changes(
    subject_id: str, before: dict[str, Json], after: dict[str, Json]
) -> list[str]:
    sentences = [
        f"The approval rule {name} no longer applies." for name in before if name not in after
    ]
    for name, definition in after.items():
        if name not in before:
            sentences.append(f"The approval rule {name} now applies.")
            continue
        old_settings = _summarize_rule(ApprovalRule.model_validate(before[name]), subject_id)
        new_settings = _summarize_rule(ApprovalRule.model_validate(definition), subject_id)
        sentences += [
            f"The approval rule {name} changed {setting} from {old_settings[setting]} to {text}."
            for setting, text in new_settings.items()
            if text != old_settings[setting]
        ]
    return sentences


def list_setting_changes(request: ApprovalRequest) -> list[str]:
    """Return a sentence for each change that `list_value_changes` does not return."""
    sentences = []
    for name, (before, after) in request.changed.items():
        if name == "policies":
            sentences += _describe_policy_changes(request, before, after)
        elif name == "approval rules":
            sentences += _describe_rule_changes(request.subject.id, before, after)
        elif not name.startswith(("params.", "facts.")):
            sentences.append(_CHANGE_SENTENCES.get(name, f"Its {name} is different."))
    return sentences
