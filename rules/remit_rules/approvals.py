"""What an approval binds, who may approve, and when an action has enough approvals."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from remit_contracts.approval_config import ApprovalChannel, ApprovalRule
from remit_contracts.canonical_json import compute_digest
from remit_contracts.decisions import Approval, ApprovalState, Vote
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.field_types import Fact, Field
from remit_contracts.identity import AuthenticatedSubject, Subject
from remit_contracts.tenant_config import SUBJECT_ROLE
from remit_contracts.types import Json, parse_duration
from remit_rules.approval_schedule import find_escalation_role
from remit_rules.check_failure import CheckFailure
from remit_rules.constraints import get_denial_reason
from remit_rules.evaluation_context import EvaluationContext
from remit_rules.policy_check import describe_policies
from remit_rules.value_sets import ValueSet


class _ValidVote(NamedTuple):
    vote: Vote
    eligible_roles: set[str]


def _select_material_fields(fact: Field, value: Json) -> Json:
    """Return `value` without the fields that a source with `each` declares as not material."""
    fields = fact.values.fields if fact.values else {}
    immaterial_names = {
        name for name, field in fields.items() if isinstance(field, Fact) and not field.material
    }
    if not immaterial_names:
        return value
    return {
        key: {name: item for name, item in record.items() if name not in immaterial_names}
        for key, record in value.items()
    }


def build_approval_binding(evaluation: EvaluationContext) -> dict[str, Json]:
    """Return everything that an approver consents to. A change in any entry voids the approval.

    The keys are digest inputs and are stored, so they must not be renamed.
    """
    action = evaluation.action
    request = action.request
    compiled_tool = evaluation.tool
    agent = evaluation.tenant_config.config.agents.get(request.actor.agent)
    binding: dict[str, Json] = {
        "tenant": action.tenant,
        "action": action.id,
        "subject": action.mandate.subject.key,
        "actor": request.actor.dump_without_defaults(),
        "mandate": action.mandate.id,
        "tool": compiled_tool.name,
        "tool version": compiled_tool.digest,
        "start at": request.start_at.timestamp() if request.start_at else None,
        "approved models": sorted(agent.models) if agent else [],
        "approved prompts": sorted(agent.prompts) if agent else [],
        "approved workflows": sorted(agent.workflows) if agent else [],
    }
    for name, value in action.params.items():
        binding[f"params.{name}"] = value
    for name, value in evaluation.constraint_context.facts.items():
        if name in compiled_tool.material_facts:
            binding[f"facts.{name}"] = _select_material_fields(compiled_tool.all_facts[name], value)
    binding["policies"] = sorted(policy.digest for policy in evaluation.matched_policies)
    binding["approval rules"] = {
        name: rule.dump_without_defaults() for name, rule in get_approval_rules(evaluation).items()
    }
    return binding


def diff_bindings(
    before: Mapping[str, Json], after: Mapping[str, Json]
) -> dict[str, tuple[Json, Json]]:
    """Return the old and new value of each entry that differs, except the action id."""
    differences = {}
    for name in sorted({*before, *after} - {"action"}):
        is_added_or_removed = (name in before) != (name in after)
        if is_added_or_removed or before[name] != after[name]:
            differences[name] = (before.get(name), after.get(name))
    return differences


def get_approval_rules(evaluation: EvaluationContext) -> dict[str, ApprovalRule]:
    """Return the applicable approval rules that the configuration still defines."""
    defined_rules = evaluation.tenant_config.config.approvals
    return {
        name: defined_rules[name]
        for name in sorted(evaluation.approval_rules)
        if name in defined_rules
    }


def get_required_approvals(evaluation: EvaluationContext) -> dict[str, int]:
    """Return, for each role, the highest number of approvers that an applicable rule requires."""
    required_counts: dict[str, int] = {}
    for rule in get_approval_rules(evaluation).values():
        for role, count in rule.needs.items():
            required_counts[role] = max(count, required_counts.get(role, 0))
    return required_counts


def get_approval_ttl(evaluation: EvaluationContext) -> timedelta:
    """Return how long a request waits for votes, which is also how long a vote stays valid."""
    return min(parse_duration(rule.expires_in) for rule in get_approval_rules(evaluation).values())


def allows_channel(evaluation: EvaluationContext, channel: ApprovalChannel) -> bool:
    """Return whether votes may come through `channel`, which every applicable rule must list."""
    rules = get_approval_rules(evaluation).values()
    return channel == "console" or all(channel in rule.channels for rule in rules)


def start_waiting(evaluation: EvaluationContext, *, is_first_request: bool) -> ApprovalState:
    """Return the action's consent for a new request, with the time from which escalation counts.

    A request that only changes while it waits keeps that time.
    """
    consent = evaluation.action.consent
    has_escalation = any(rule.escalate for rule in get_approval_rules(evaluation).values())
    if has_escalation and (is_first_request or consent.waiting_since is None):
        return consent.model_copy(update={"waiting_since": evaluation.now})
    return consent


def _get_waiting_time(evaluation: EvaluationContext, until: datetime) -> timedelta:
    return until - (evaluation.action.consent.waiting_since or until)


def _map_approving_roles(
    evaluation: EvaluationContext, waiting_time: timedelta
) -> list[tuple[str, str]]:
    """Return pairs of a role that may approve, and the required role for which its vote counts."""
    rules = get_approval_rules(evaluation).values()
    pairs = []
    for role in sorted(get_required_approvals(evaluation).keys() - {SUBJECT_ROLE}):
        pairs.append((role, role))
        if escalation_role := find_escalation_role(rules, role, waiting_time):
            pairs.append((escalation_role, role))
    return pairs


def list_approving_roles(evaluation: EvaluationContext) -> list[str]:
    """Return the roles that may approve now, including those to which the request has escalated."""
    pairs = _map_approving_roles(evaluation, _get_waiting_time(evaluation, evaluation.now))
    return sorted({role for role, _ in pairs})


def is_preparer(evaluation: EvaluationContext, name: str) -> bool:
    """Return whether one of the tool's `prepared_by` facts names the person or agent `name`."""
    evaluator = evaluation.constraint_context.evaluator
    for fact_name in evaluation.tool.definition.prepared_by:
        fact = evaluation.constraint_context.facts.get(fact_name)
        preparers = fact if isinstance(fact, list) else [fact]
        if ValueSet(preparers).contains_loosely(name, evaluator):
            return True
    return False


def get_eligible_roles(
    evaluation: EvaluationContext, person: AuthenticatedSubject, vote_time: datetime | None = None
) -> set[str]:
    """Return the required roles for which a vote of `person` counts, now or at `vote_time`.

    Raise `RefusalError` if there is none.
    """
    person_roles = evaluation.resolve_roles(person).roles
    waiting_time = _get_waiting_time(evaluation, vote_time or evaluation.now)
    return _select_eligible_roles(evaluation, person.subject, person_roles, waiting_time)


def _is_excluded_editor(evaluation: EvaluationContext, person: Subject) -> bool:
    """Return whether `person` edited the action and a rule does not let editors approve."""
    editor_keys = map(evaluation.identify_person, evaluation.action.request.editors)
    if evaluation.identify_person(person) not in editor_keys:
        return False
    return not all(rule.editor_may_approve for rule in get_approval_rules(evaluation).values())


def _select_eligible_roles(
    evaluation: EvaluationContext,
    person: Subject,
    person_roles: frozenset[str],
    waiting_time: timedelta,
) -> set[str]:
    action = evaluation.action
    required_counts = get_required_approvals(evaluation)
    if evaluation.identify_person(person) == evaluation.identify_person(action.mandate.subject):
        if SUBJECT_ROLE in required_counts and person_roles:
            return {SUBJECT_ROLE}
        raise RefusalError(
            ErrorCode.DUTIES_NOT_SEPARATE, "the person who asked for an action may not approve it"
        )
    role_pairs = _map_approving_roles(evaluation, waiting_time)
    candidate_pairs = [pair for pair in role_pairs if pair[0] in person_roles]
    if not candidate_pairs:
        raise RefusalError(
            ErrorCode.FORBIDDEN, f"approval must come from: {', '.join(required_counts)}"
        )
    if is_preparer(evaluation, person.id) or _is_excluded_editor(evaluation, person):
        raise RefusalError(
            ErrorCode.DUTIES_NOT_SEPARATE, "whoever prepared or edited an action may not approve it"
        )
    eligible_roles = set()
    denials = []
    for role, required_role in candidate_pairs:
        permissions = evaluation.tenant_config.role_approvals[role].get(evaluation.tool.name, [])
        denial = get_denial_reason(permissions, action.params, evaluation.constraint_context)
        if denial:
            denials.append(denial)
        else:
            eligible_roles.add(required_role)
    if not eligible_roles:
        raise RefusalError(
            ErrorCode.FORBIDDEN, f"this is beyond what the approver may approve ({denials[0]})"
        )
    return eligible_roles


def count_matched_approvers(
    required_counts: Mapping[str, int], approver_roles: Sequence[set[str]]
) -> int:
    """Return how many required approvals the approvers can give, if each gives at most one.

    `approver_roles` holds the eligible roles of each approver. The result is the size of a maximum
    bipartite matching between approvers and approval slots, found by augmenting paths.
    """
    slot_roles = [role for role, count in required_counts.items() for _ in range(count)]
    approver_by_slot: dict[int, int] = {}

    def assign_slot(approver: int, visited_slots: set[int]) -> bool:
        for slot, role in enumerate(slot_roles):
            if role not in approver_roles[approver] or slot in visited_slots:
                continue
            visited_slots.add(slot)
            if slot not in approver_by_slot or assign_slot(approver_by_slot[slot], visited_slots):
                approver_by_slot[slot] = approver
                return True
        return False

    return sum(assign_slot(approver, set()) for approver in range(len(approver_roles)))


def _has_quorum(required_counts: Mapping[str, int], approver_roles: Sequence[set[str]]) -> bool:
    return count_matched_approvers(required_counts, approver_roles) == sum(required_counts.values())


def _iterate_possible_approvers(
    evaluation: EvaluationContext,
) -> Iterator[tuple[Subject, frozenset[str]]]:
    """Yield the subject and each person that the configuration names, with their roles.

    The members of `everyone` and of groups are unknown, so each provider also contributes one
    placeholder person with all of those roles for each required approval.
    """
    subject = evaluation.action.mandate.subject
    required_total = sum(get_required_approvals(evaluation).values())
    people = {evaluation.identify_person(subject): subject}
    for provider in evaluation.tenant_config.config.sign_in:
        for name in provider.people:
            person = AuthenticatedSubject(issuer=provider.issuer, id=name, at=evaluation.now)
            people.setdefault(evaluation.identify_person(person), person)
        group_roles = frozenset(provider.everyone).union(*provider.groups.values())
        for index in range(required_total):
            yield Subject(issuer=provider.issuer, id=f"(member {index})"), group_roles
    for person in people.values():
        yield person.subject, evaluation.resolve_roles(person).roles


def can_be_approved(evaluation: EvaluationContext) -> bool:
    """Return whether enough eligible approvers exist, if groups are full and rules escalate."""
    approver_roles = []
    for person, roles in _iterate_possible_approvers(evaluation):
        with suppress(RefusalError):
            approver_roles.append(_select_eligible_roles(evaluation, person, roles, timedelta.max))
    return _has_quorum(get_required_approvals(evaluation), approver_roles)


def _collect_valid_votes(
    evaluation: EvaluationContext, binding_digest: str, ttl: timedelta
) -> list[_ValidVote]:
    """Return the last unexpired vote on `binding_digest` of each approver who is still eligible."""
    votes_by_person: dict[str, _ValidVote] = {}
    for vote in evaluation.action.consent.votes:
        if vote.digest != binding_digest or evaluation.now >= vote.at + ttl:
            continue
        if not allows_channel(evaluation, vote.channel):
            continue
        try:
            eligible_roles = get_eligible_roles(evaluation, vote.approver, vote.at)
        except RefusalError:
            continue
        person_key = evaluation.identify_person(vote.approver)
        votes_by_person[person_key] = _ValidVote(vote, eligible_roles)
    return list(votes_by_person.values())


def check_approval(evaluation: EvaluationContext) -> CheckFailure | None:
    """Require enough valid votes for every applicable rule, and set `evaluation.approval`."""
    if not evaluation.approval_rules:
        return None
    undefined_rules = evaluation.approval_rules - evaluation.tenant_config.config.approvals.keys()
    if undefined_rules:
        return CheckFailure(
            ErrorCode.POLICY_ERROR, f"the approval rule {min(undefined_rules)} no longer exists"
        )
    salt = evaluation.action.values["salt"]
    binding_digest = compute_digest([salt, build_approval_binding(evaluation)])
    required_counts = get_required_approvals(evaluation)
    ttl = get_approval_ttl(evaluation)
    valid_votes = _collect_valid_votes(evaluation, binding_digest, ttl)
    evaluation.approval = Approval(
        digest=binding_digest,
        rules=sorted(evaluation.approval_rules),
        needs=required_counts,
        approvers=[entry.vote.approver.subject for entry in valid_votes],
        until=min((entry.vote.at + ttl for entry in valid_votes), default=None),
    )
    if _has_quorum(required_counts, [entry.eligible_roles for entry in valid_votes]):
        return None
    requirements = [f"{count} of {role}" for role, count in sorted(required_counts.items())]
    detail = "needs " + " and ".join(requirements)
    policies = [
        policy for policy in evaluation.matched_policies if policy.approval and policy.description
    ]
    if policies:
        detail += f", because of: {describe_policies(policies)}"
    return CheckFailure(ErrorCode.APPROVAL_REQUIRED, detail)
