"""Replays an authenticated bundle: its step order, delegation chain, intent and decisions."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from remit_contracts.decisions import ApprovalState, Decision
from remit_contracts.error_codes import RefusalError
from remit_contracts.events import SignedEvent
from remit_contracts.events.actions import (
    ActionEvent,
    ApprovalGiven,
    CommandIssued,
    CompensationBegun,
    EffectStarted,
    IntentAccepted,
    OwnershipTransferEvent,
)
from remit_contracts.events.audit import MandateIssued
from remit_contracts.events.control import ControlEvent, TombstoneRecorded
from remit_contracts.intents import FINAL_STATES, Intent
from remit_contracts.mandates import Mandate
from remit_contracts.types import Json
from remit_rules.action import Action, Facts
from remit_rules.bundle_verification import VerificationError, VerifiedBundle
from remit_rules.compensation import decide_undo
from remit_rules.config_excerpt import CompiledConfigExcerpt
from remit_rules.control_state import ControlState
from remit_rules.decision import evaluate_action
from remit_rules.evaluation_context import EvaluationContext
from remit_rules.evaluators import EVALUATORS, Evaluator
from remit_rules.narrowing import find_widened_tools
from remit_rules.normalization import FieldValidationError, normalize_fields

# Replay needs every value whose name, up to the first dot, is one of these.
_REQUIRED_VALUE_ROOTS = ("config", "mandate", "intent", "salt", "params", "facts")


class ReplayResult(NamedTuple):
    """Why replay was skipped, or else the derived facts of the last decision."""

    skip_reason: str | None
    derived_facts: dict[str, Json]


def _has_same_request(step: OwnershipTransferEvent, first_step: ActionEvent) -> bool:
    """Return whether `step` has the request of `first_step`, and its values except `intent`."""
    if not isinstance(first_step, OwnershipTransferEvent) or step.request != first_step.request:
        return False
    return all(
        step.digests.get(name) == digest
        for name, digest in first_step.digests.items()
        if name != "intent"
    )


def _check_step_order(bundle: VerifiedBundle) -> None:
    """Check the invariants that need no disclosed values.

    The request never changes, only the last step is final, every vote has its own event, and every
    attempt is authorized.
    """
    steps = [record.data for record in bundle.steps]
    votes = [step.vote for step in steps if isinstance(step, ApprovalGiven)]
    if any(step.state in FINAL_STATES for step in steps[:-1]):
        raise VerificationError("the action goes on after a final state")
    is_commanded = False
    for step in steps:
        if isinstance(step, OwnershipTransferEvent):
            if not _has_same_request(step, steps[0]):
                raise VerificationError(
                    f"step {step.step} carries another request than the one accepted"
                )
            if step.consent and any(vote not in votes for vote in step.consent.votes):
                raise VerificationError(
                    f"step {step.step} relies on an approval that was never given"
                )
            is_commanded = isinstance(step, CommandIssued) and step.decision.verdict == "allow"
        if isinstance(step, CompensationBegun):
            is_commanded = True
        if isinstance(step, EffectStarted):
            is_authorized = is_commanded and step.decision.verdict == "allow"
            if not is_authorized:
                raise VerificationError(f"step {step.step} starts an attempt that was not allowed")


def _is_wider_than_parent(mandate: Mandate, parent: Mandate, evaluator: Evaluator) -> bool:
    return (
        bool(find_widened_tools(parent.permissions, mandate.permissions, evaluator))
        or mandate.expires_at > parent.expires_at
        or mandate.max_depth > parent.max_depth
        or any(values != parent.pinned.get(tool) for tool, values in mandate.pinned.items())
    )


def _check_chain(bundle: VerifiedBundle, action: Action) -> None:
    """Check that each mandate in the action's chain was issued, and is within its parent."""
    records = {record.data.mandate: record for record in bundle.list_events(MandateIssued)}
    chain = action.mandate.chain
    parent = None
    for depth, hop in enumerate(chain, start=1):
        record = records.get(hop.mandate)
        if record is None:
            raise VerificationError(f"the mandate of {hop.agent} is missing")
        mandate = Mandate.model_validate(record.values["mandate"])
        if mandate.chain != chain[:depth] or mandate.subject != action.mandate.subject:
            raise VerificationError(f"the mandate of {hop.agent} belongs to another chain")
        if parent and _is_wider_than_parent(mandate, parent, EVALUATORS[record.data.evaluator]):
            raise VerificationError(f"the mandate of {hop.agent} is wider than its parent")
        parent = mandate
    if parent != action.mandate:
        raise VerificationError("the action was decided under another mandate than the one issued")


def _check_intent(record: SignedEvent[Any], action: Action, state: ControlState) -> None:
    """Check that the actor signed an intent for exactly the action that was accepted."""
    request = action.request
    try:
        intent = Intent.verify(record.values["intent"], [request.actor.key])
    except RefusalError as refusal:
        raise VerificationError(f"the agent's intent: {refusal.reason.detail}") from None
    signed_at = datetime.fromtimestamp(intent.iat, UTC)
    if (
        intent.tenant != action.tenant
        or intent.iss != action.mandate.agent
        or intent.mandate != action.mandate.id
        or intent.tool != request.tool
        or signed_at != request.signed_at
    ):
        raise VerificationError("the agent signed another intent than the one accepted")
    try:
        tool = state.tenants[action.tenant].config.tools[request.tool]
        signed_params = normalize_fields(tool.params, intent.params)
    except KeyError, FieldValidationError:
        signed_params = None
    if signed_params != action.params:
        raise VerificationError("the agent signed other parameters than those accepted")


def _compile_excerpt(
    bundle: VerifiedBundle, record: SignedEvent[ControlEvent]
) -> CompiledConfigExcerpt:
    event_id = record.event.id
    excerpt = CompiledConfigExcerpt(bundle.config_excerpts[event_id], event_id, record.data.version)
    if not excerpt.has_all_policies():
        raise VerificationError(
            "a policy that applies to the tool is missing from the configuration's parts"
        )
    return excerpt


def rebuild_control_state(
    bundle: VerifiedBundle, input_event_ids: list[str], revocations_version: int = 0
) -> ControlState:
    """Build the control state that a decision read.

    Apply the cited events, and every revocation event in `bundle` up to `revocations_version`, so
    that a decision cannot ignore a tombstone by not citing it.
    """
    records = {record.event.id: record for record in bundle.list_events(ControlEvent)}
    missing_ids = set(input_event_ids) - records.keys()
    if missing_ids:
        raise VerificationError(f"the control event {min(missing_ids)} is missing")
    state = ControlState()
    for record in sorted(records.values(), key=lambda record: record.data.version):
        is_cited = record.event.id in input_event_ids
        is_prior_revocation = (
            record.data.TOPIC is TombstoneRecorded.TOPIC
            and record.data.version <= revocations_version
        )
        if is_cited and record.event.id in bundle.config_excerpts:
            state.tenants[record.event.tenant] = _compile_excerpt(bundle, record)
        elif is_cited or is_prior_revocation:
            state.apply(record)
    return state


def read_recorded_facts(record: SignedEvent[Any], decision: Decision) -> Facts | None:
    """Return the facts that `decision`, which is in `record`, was made with."""
    if decision.facts is None:
        return None
    return Facts(
        values=record.values.get_by_prefix("facts."),
        origins=decision.facts,
        tool=decision.used.get("tool", ""),
    )


def dump_without_messages(decision: Decision) -> dict[str, Json]:
    """Return the fields of `decision` that replay compares: all but its messages and `engine`."""
    return decision.model_dump(
        exclude={"engine": True, "reasons": {"__all__": {"detail", "retry"}}}
    )


def _select_derived_facts(evaluation: EvaluationContext) -> dict[str, Json]:
    names = evaluation.compiled_tool.definition.derived_fields if evaluation.compiled_tool else ()
    facts = evaluation.constraint_context.facts
    return {name: facts[name] for name in sorted(names) if name in facts}


def _check_decisions(bundle: VerifiedBundle, first_record: SignedEvent[Any]) -> dict[str, Json]:
    """Recompute and compare each decision, and return the derived facts of the last one."""
    derived_facts: dict[str, Json] = {}
    first_step = first_record.data
    consent: ApprovalState | None = None
    for record in bundle.steps:
        consent = getattr(record.data, "consent", consent)
        recorded: Decision | None = getattr(record.data, "decision", None)
        if recorded is None:
            continue
        state = rebuild_control_state(bundle, recorded.inputs, recorded.control.revocations)
        state.versions = recorded.control
        evaluator = EVALUATORS[recorded.evaluator]
        if isinstance(first_step, CompensationBegun):
            replayed = decide_undo(
                first_record.event.tenant,
                first_step.tool,
                first_step.tombstone,
                first_step.order,
                state,
                recorded.at,
                evaluator,
            )
        else:
            action = Action.from_request(
                first_step.action, first_step.request, consent, first_record.values
            )
            action = replace(action, history=recorded.history)
            facts = read_recorded_facts(record, recorded)
            replayed, evaluation = evaluate_action(action, state, facts, recorded.at, evaluator)
            derived_facts = _select_derived_facts(evaluation)
        if dump_without_messages(replayed) != dump_without_messages(recorded):
            raise VerificationError(
                f"the decision at step {record.data.step} does not follow from its inputs"
            )
    return derived_facts


def _find_skip_reason(bundle: VerifiedBundle) -> str | None:
    """Return why `bundle` cannot be replayed, or None if it can."""
    steps = [record.data for record in bundle.steps]
    optional_decisions = [getattr(step, "decision", None) for step in steps]
    decisions = [decision for decision in optional_decisions if decision]
    if not decisions or not isinstance(steps[0], OwnershipTransferEvent | CompensationBegun):
        return "the action reached no decision"
    missing_names = [
        name for name in bundle.withheld if name.partition(".")[0] in _REQUIRED_VALUE_ROOTS
    ]
    if missing_names:
        remedy = "; fetch the bundle with --full-config" if missing_names == ["config"] else ""
        return f"values are withheld or erased: {', '.join(missing_names)}{remedy}"
    versions = {decision.evaluator for decision in decisions}
    versions |= {record.data.evaluator for record in bundle.list_events(MandateIssued)}
    unknown_versions = versions - EVALUATORS.keys()
    if unknown_versions:
        return f"it needs evaluator {max(unknown_versions)}, which a later release of Remit has"
    return None


def replay_decisions(bundle: VerifiedBundle) -> ReplayResult:
    """Replay `bundle`, and raise `VerificationError` if it is inconsistent."""
    _check_step_order(bundle)
    skip_reason = _find_skip_reason(bundle)
    if skip_reason:
        return ReplayResult(skip_reason, {})
    first_record = bundle.steps[0]
    first_step = first_record.data
    if isinstance(first_step, OwnershipTransferEvent):
        action = Action.from_request(
            first_step.action, first_step.request, None, first_record.values
        )
        _check_chain(bundle, action)
        if isinstance(first_step, IntentAccepted):
            _check_intent(first_record, action, rebuild_control_state(bundle, [first_step.config]))
    try:
        return ReplayResult(None, _check_decisions(bundle, first_record))
    except KeyError as error:
        raise VerificationError(f"a decision read {error}, which the bundle lacks") from None
