"""Takes actions from intake to their outcome: the decision, approvals, budgets and history.

A system gives the same response to every try, so an action makes one attempt. A response that the
executor would retry ends the action as its last retry would, and a doubt is never reconciled.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from remit_contracts.decisions import Decision, FactOrigin, Vote
from remit_contracts.error_codes import ErrorCode, Reason, RefusalError
from remit_contracts.history import TaskHistory
from remit_contracts.identity import AuthenticatedSubject, Versions
from remit_contracts.intents import FINAL_STATES, State
from remit_contracts.mandates import Mandate
from remit_contracts.types import Json
from remit_rules.action import Action, Facts
from remit_rules.approvals import get_approval_ttl, get_eligible_roles, start_waiting
from remit_rules.budgets import Account, AccountId, Ledger, Reservation, compute_charges
from remit_rules.connectors.messages import OutboundRequest
from remit_rules.connectors.outcomes import CallOutcome, adjust_status
from remit_rules.decision import evaluate_action, get_final_state, needs_facts
from remit_rules.evaluation_context import EvaluationContext
from remit_rules.fact_collection import FactSourceUnavailableError
from remit_rules.history import HistoryLedger
from remit_rules.normalization import FieldValidationError, normalize_fields
from remit_rules.result_filtering import filter_result
from remit_rules.simulation.mandates import SimulatedAuthority
from remit_rules.simulation.systems import BusinessSystems, collect_facts, perform_call


@dataclass(frozen=True)
class SimulatedIntent:
    """A call of `tool`. `facts` and `history`, if set, replace what a decision would look up."""

    tool: str
    params: Mapping[str, Json]
    versions: Versions | None = None
    facts: dict[str, Json] | None = None
    history: TaskHistory | None = None


@dataclass
class SimulatedAction:
    """An action's progress. `object` and `result` are what the agent may see.

    Attributes:
        action: None if the intent was refused at intake.
        evaluation: That of `decision`, which is the latest.
        approval_expires_at: When the open approval request ends.
    """

    action: Action | None
    state: State = "accepted"
    reason: Reason | None = None
    intent: SimulatedIntent | None = None
    facts: Facts | None = None
    decision: Decision | None = None
    evaluation: EvaluationContext | None = None
    approval_expires_at: datetime | None = None
    request: OutboundRequest | None = None
    object: str | None = None
    result: Json = None

    def stop(self, reason: Reason) -> None:
        """End the action, which has had no effect."""
        self.state = get_final_state(reason)
        self.reason = reason


def _get_state_after(outcome: CallOutcome, can_look_up: bool) -> tuple[State, Reason | None]:
    if outcome.status == "succeeded":
        return "succeeded", outcome.reason
    if outcome.status in ("failed", "not_applied"):
        default_reason = Reason.from_code(ErrorCode.SYSTEM_UNAVAILABLE, "system")
        return "failed", outcome.reason or default_reason
    if outcome.status == "pending" and can_look_up:
        return "executing", None
    detail = outcome.reason.detail if outcome.reason else ""
    return "unknown", Reason.from_code(ErrorCode.OUTCOME_UNKNOWN, "doubt", detail)


class ActionSimulator:
    """Runs the actions of one tenant. `decisions` lists every decision that it has made."""

    def __init__(self, authority: SimulatedAuthority, systems: BusinessSystems) -> None:
        self.decisions: list[Decision] = []
        self._authority = authority
        self._tenant_config = authority.tenant_config
        self._systems = systems
        self._accounts: dict[AccountId, Account] = defaultdict(dict)
        self._history = HistoryLedger()
        self._rejected_fingerprints: set[str] = set()
        self._submitted: list[tuple[SimulatedAction, Action]] = []

    def submit_intent(self, mandate: Mandate, intent: SimulatedIntent) -> SimulatedAction:
        """Begin a new action, and run it until it ends or waits."""
        tool = self._tenant_config.config.tools.get(intent.tool)
        if tool is None:
            return SimulatedAction(
                None, "refused", Reason.from_code(ErrorCode.TOOL_UNKNOWN, "intake")
            )
        try:
            params = normalize_fields(tool.params, dict(intent.params))
        except FieldValidationError as error:
            reason = Reason.from_code(ErrorCode.PARAMS_INVALID, "intake", f"params.{error}")
            return SimulatedAction(None, "refused", reason)
        action = self._authority.build_action(
            mandate, mandate.agent, intent.tool, params, intent.versions
        )
        progress = SimulatedAction(action, intent=intent)
        self._submitted.append((progress, action))
        self._run_action(progress, action)
        return progress

    def approve_action(self, progress: SimulatedAction, approver: AuthenticatedSubject) -> None:
        """Add a vote and, with a quorum, run the action. Raise `RefusalError` if it is refused."""
        action, digest = self._authorize_approver(progress, approver)
        vote = Vote(approver=approver, digest=digest, at=self._authority.now, revocations=0)
        action = _update_consent(action, votes=[*action.consent.votes, vote])
        progress.action = action
        decision, _ = self._evaluate_action(action, progress.facts)
        if decision.verdict != "needs_approval":
            self._run_action(progress, action)

    def reject_action(self, progress: SimulatedAction, approver: AuthenticatedSubject) -> None:
        """Close the action's request for its whole task, or raise `RefusalError`."""
        action, _ = self._authorize_approver(progress, approver)
        fingerprint = action.compute_fingerprint()
        self._rejected_fingerprints.add(fingerprint)
        for other, other_action in self._submitted:
            is_waiting = other.state == "awaiting_approval"
            if is_waiting and other_action.compute_fingerprint() == fingerprint:
                other.stop(Reason.from_code(ErrorCode.REJECTED, "approval"))

    def advance_clock(self, duration: timedelta) -> None:
        """Let `duration` pass, and end the approval requests that expire in it."""
        self._authority.now += duration
        for progress, action in self._submitted:
            if progress.state != "awaiting_approval" or progress.approval_expires_at is None:
                continue
            mandate_end = action.mandate.expires_at
            if self._authority.now < min(progress.approval_expires_at, mandate_end):
                continue
            if progress.approval_expires_at < mandate_end:
                progress.stop(Reason.from_code(ErrorCode.APPROVAL_EXPIRED, "approval"))
            else:
                progress.stop(Reason.from_code(ErrorCode.MANDATE_EXPIRED, "validity"))

    def _authorize_approver(
        self, progress: SimulatedAction, approver: AuthenticatedSubject
    ) -> tuple[Action, str]:
        """Return the waiting action, and the digest of its request."""
        approval = progress.decision.approval if progress.decision else None
        if progress.state != "awaiting_approval" or not (progress.action and approval):
            raise RefusalError(ErrorCode.NOT_FOUND, "no such action waits for approval")
        _, evaluation = self._evaluate_action(progress.action, progress.facts)
        get_eligible_roles(evaluation, approver)
        return progress.action, approval.digest

    def _evaluate_action(
        self, action: Action, facts: Facts | None
    ) -> tuple[Decision, EvaluationContext]:
        return evaluate_action(action, self._authority.state, facts, self._authority.now)

    def _fetch_facts(self, action: Action, given_values: dict[str, Json] | None) -> Facts | None:
        now = self._authority.now
        tool = self._tenant_config.get_tool(action.request.tool)
        if tool is None or not needs_facts(action, self._authority.state, now):
            return None
        if given_values is not None:
            origin = FactOrigin(system=tool.definition.system, path="", at=now)
            return Facts(given_values, [origin], tool.digest)
        return collect_facts(self._systems, self._tenant_config, tool, action, now)

    def _run_action(self, progress: SimulatedAction, action: Action) -> None:
        """Decide `action` on new facts and history, and carry out the decision."""
        intent = progress.intent
        action = self._history.attach_history(action, self._tenant_config)
        if intent and intent.history:
            action = replace(action, history=intent.history)
        try:
            progress.facts = self._fetch_facts(action, intent.facts if intent else None)
        except FactSourceUnavailableError as error:
            progress.state = "accepted"
            progress.reason = Reason.from_code(ErrorCode.SYSTEM_UNAVAILABLE, "inputs", str(error))
            return
        decision, evaluation = self._evaluate_action(action, progress.facts)
        self.decisions.append(decision)
        previous_approval = progress.decision.approval if progress.decision else None
        progress.action = action
        progress.decision = decision
        progress.evaluation = evaluation
        if decision.verdict == "refuse":
            progress.stop(decision.reasons[0])
        elif action.compute_fingerprint() in self._rejected_fingerprints:
            progress.stop(Reason.from_code(ErrorCode.REJECTED, "approval"))
        elif decision.verdict == "allow":
            self._claim_within_budget(progress, evaluation)
        elif decision.approval:
            progress.state = "awaiting_approval"
            progress.reason = decision.reasons[0]
            digest = decision.approval.digest
            if previous_approval is None or previous_approval.digest != digest:
                progress.approval_expires_at = decision.at + get_approval_ttl(evaluation)
                # A request that changes and then changes back must not regain its earlier votes.
                consent = start_waiting(evaluation, is_first_request=previous_approval is None)
                progress.action = _update_consent(replace(action, consent=consent), votes=[])

    def _claim_within_budget(
        self, progress: SimulatedAction, evaluation: EvaluationContext
    ) -> None:
        action = evaluation.action
        ledger = Ledger(self._accounts, int(evaluation.now.timestamp() * 1000))
        charges = compute_charges(evaluation)
        shortfall = ledger.find_shortfall(charges, evaluation.approval_rules)
        if shortfall.reason:
            progress.stop(shortfall.reason)
        elif shortfall.approval_rules:
            demanded_rules = sorted({*action.consent.demanded, *shortfall.approval_rules})
            self._run_action(progress, _update_consent(action, demanded=demanded_rules))
        else:
            reservations = [ledger.add_charge(charge) for charge in charges]
            self._run_attempt(progress, evaluation, ledger, reservations)

    def _run_attempt(
        self,
        progress: SimulatedAction,
        evaluation: EvaluationContext,
        ledger: Ledger,
        reservations: list[Reservation],
    ) -> None:
        action = evaluation.action
        tool = evaluation.tool
        self._history.record_labels(action, self._tenant_config)
        counter_keys = self._history.record_start(action, self._tenant_config)
        outcome, progress.request = perform_call(
            self._systems, tool, action, progress.facts, evaluation.now
        )
        visible = filter_result(evaluation, outcome.result, outcome.document, outcome.object)
        status, reason = adjust_status(
            outcome.status, outcome.reason, visible.problem, is_read=tool.definition.is_read
        )
        progress.state, progress.reason = _get_state_after(
            replace(outcome, status=status, reason=reason), tool.definition.doubt.lookup is not None
        )
        if progress.state == "succeeded":
            progress.object = outcome.object if visible.shows_object else None
            progress.result = visible.result
            self._history.record_success(
                action, self._tenant_config, progress.result, progress.object
            )
        elif progress.state in FINAL_STATES:
            self._history.release_start(action, counter_keys)
            for reservation in reservations:
                ledger.release(reservation)


def _update_consent(action: Action, **changes: Json) -> Action:
    return replace(action, consent=action.consent.model_copy(update=changes))
