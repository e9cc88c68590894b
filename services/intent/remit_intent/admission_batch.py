"""Accepts, deduplicates or refuses each intent of a batch. A repeat gets the first outcome."""

from remit_contracts import limits
from remit_contracts.disclosures import Disclosures, generate_salt
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.events.actions import IntentAccepted, IntentRefused
from remit_contracts.events.audit import IntentRepeated
from remit_contracts.events.envelope import get_trace_id
from remit_intent.action_status import (
    ActionStatus,
    compute_fingerprint,
    create_accepted_status,
    list_mandate_ids,
)
from remit_intent.operation_history import OperationHistory
from remit_intent.operations import Resolution, build_ambiguity_refusal, resolve_repeat
from remit_intent.outcomes import emit_outcome_event, may_disclose_result, serialize_callback
from remit_intent.repository import actions as action_repository
from remit_intent.repository import duplicates as duplicate_repository
from remit_intent.repository import steps as step_repository
from remit_intent.repository.duplicates import DuplicateIntent
from remit_intent.validation import ValidatedIntent
from remit_rules.action import Action
from remit_rules.control_state import ControlState
from remit_rules.decision import get_final_state
from remit_runtime.auth.mandate_tokens import VerifiedToken
from remit_runtime.clock import Clock
from remit_runtime.db.unit_of_work import UnitOfWork


class BatchTooLargeError(Exception):
    """The results that a batch would return exceed `BATCH_BYTES`, so its caller must halve it."""


class AdmissionBatch:
    """One transaction's intents, with the stored actions that they may repeat.

    Call `load_existing_actions`, then `resolve_intent` for each intent, then `save_changes`.
    """

    def __init__(
        self, unit_of_work: UnitOfWork, state: ControlState, revocations_version: int, clock: Clock
    ) -> None:
        self._unit_of_work = unit_of_work
        self._state = state
        self._revocations_version = revocations_version
        self._clock = clock
        self._actions_by_id: dict[str, ActionStatus] = {}
        self._actions_by_submission_id: dict[str, ActionStatus] = {}
        self._history = OperationHistory()
        self._new_actions: list[ActionStatus] = []
        self._new_duplicates: list[DuplicateIntent] = []
        self._resolved_intents: list[tuple[ValidatedIntent, ActionStatus]] = []

    async def load_existing_actions(self, intents: list[ValidatedIntent]) -> None:
        """Read every stored action that one of `intents` may repeat, without its result."""
        if not intents:
            return
        operations = [validated.operation for validated in intents if validated.operation]
        action_ids = [
            action_id for validated in intents for action_id in validated.possible_action_ids
        ]
        for operation in operations:
            action_ids += operation.format_1_action_ids
        matches = await action_repository.find_matches(
            self._unit_of_work,
            action_ids,
            [validated.signed.submission_id for validated in intents],
            [operation.call_id for operation in operations],
            [operation_id for operation in operations for operation_id in operation.ids],
        )
        if not matches:
            return

        matched_ids = {match.action_id for match in matches}
        if any(validated.signed.is_from_kafka for validated in intents):
            await step_repository.flag_kafka_duplicates(self._unit_of_work, matched_ids)
        for status in await action_repository.load_statuses(
            self._unit_of_work, matched_ids, with_results=False
        ):
            self._actions_by_id[status.id] = status
            self._history.add_action(status)
        for action_id, submission_id in matches:
            # During a recovery, a duplicate can be stored before its action is.
            if submission_id and action_id in self._actions_by_id:
                self._actions_by_submission_id[submission_id] = self._actions_by_id[action_id]
        await self._history.load_last_writes(self._unit_of_work, operations)

    def resolve_intent(self, validated: ValidatedIntent) -> ActionStatus:
        """Return the action that the intent begins or repeats, or the one that refuses it."""
        verified_token = validated.verified_token
        submission_id = validated.signed.submission_id
        if submission_id in self._actions_by_submission_id:
            status = self._actions_by_submission_id[submission_id]
        elif recovered_action := self._find_recovered_action(validated):
            status = recovered_action
            if verified_token:
                self._add_duplicate(validated, verified_token, status)
        elif validated.refusal or verified_token is None:
            refusal = validated.refusal or RefusalError(ErrorCode.TOKEN_INVALID)
            status = self._refuse_intent(validated, refusal)
        else:
            status = self._deduplicate_intent(validated, verified_token)
        self._actions_by_submission_id[submission_id] = status
        self._resolved_intents.append((validated, status))
        return status

    async def save_changes(self) -> None:
        """Write the new actions and duplicates, and report the known outcomes through Kafka."""
        await self._load_results()
        await action_repository.insert_actions(self._unit_of_work, self._new_actions)
        await duplicate_repository.insert_duplicates(self._unit_of_work, self._new_duplicates)
        await self._flag_new_actions()
        for validated, status in self._resolved_intents:
            if status.is_reportable and validated.kafka_intent_id:
                await self._report_outcome(validated, validated.kafka_intent_id, status)

    async def _flag_new_actions(self) -> None:
        """Flag the new actions that a later intent of this batch repeated through Kafka."""
        action_ids = {
            duplicate.action_id for duplicate in self._new_duplicates if duplicate.kafka_intent_id
        }
        action_ids.intersection_update(status.id for status in self._new_actions)
        if action_ids:
            await step_repository.flag_kafka_duplicates(self._unit_of_work, action_ids)

    async def _load_results(self) -> None:
        """Load the results of the repeated actions. A small intent can repeat a large result."""
        statuses = [status for _, status in self._resolved_intents if status.result_bytes]
        if not statuses:
            return
        total_bytes = sum(status.result_bytes for status in statuses)
        if total_bytes > limits.BATCH_BYTES and len(statuses) > 1:
            raise BatchTooLargeError(f"{len(statuses)} results take {total_bytes} bytes")
        action_ids = {status.id for status in statuses}
        results = await action_repository.load_results(self._unit_of_work, action_ids)
        for status in statuses:
            status.result = results.get(status.id)

    async def _report_outcome(
        self, validated: ValidatedIntent, intent_id: str, status: ActionStatus
    ) -> None:
        with_result = may_disclose_result(
            status, validated.verified_token, self._state, self._clock()
        )
        emit_outcome_event(
            self._unit_of_work,
            status,
            validated.actor.agent,
            intent_id,
            is_repeat=intent_id != status.intent_id,
            with_result=with_result,
        )
        if status.has_undelivered_outcome:
            await action_repository.mark_outcome_delivered(self._unit_of_work, status.id)

    def _find_recovered_action(self, validated: ValidatedIntent) -> ActionStatus | None:
        """Return the action that this intent began before a restore, which lost its submission id.

        The intent gets that action's outcome again, whatever would be decided about it now.
        """
        for action_id in (validated.refusal_id, validated.isolated_action_id):
            if action_id in self._actions_by_id:
                return self._actions_by_id[action_id]
        # An intent that is not refused finds its action as any repeat does.
        status = self._actions_by_id.get(validated.action_id) if validated.refusal else None
        is_own_action = (
            status is not None
            and status.submission_id is None
            and status.intent_id == validated.signed.intent.jti
            and validated.verified_token is not None
            and status.belongs_to_mandate(validated.verified_token.mandate.id)
        )
        return status if is_own_action else None

    def _find_earlier_action(
        self, validated: ValidatedIntent
    ) -> tuple[ActionStatus | None, Resolution]:
        """Return the action that the intent may repeat, and whether it does."""
        # An explicit key, and the replay of a call, always repeat their action.
        action_id = validated.action_id
        same_call = self._actions_by_id.get(action_id) or self._actions_by_submission_id.get(
            action_id
        )
        if same_call:
            return same_call, Resolution.REPEAT
        operation = validated.operation
        latest_action = self._history.find_latest_action(operation) if operation else None
        if operation is None or latest_action is None:
            return None, Resolution.NEW_ACTION
        resolution = resolve_repeat(
            operation,
            latest_action,
            self._history.get_last_write_time(operation),
            retry_failed=validated.signed.intent.retry_failed,
        )
        return latest_action, resolution

    def _deduplicate_intent(
        self, validated: ValidatedIntent, verified_token: VerifiedToken
    ) -> ActionStatus:
        earlier_action, resolution = self._find_earlier_action(validated)
        is_isolated = bool(validated.isolated_action_id)
        if earlier_action and resolution is not Resolution.NEW_ACTION:
            is_owner = earlier_action.belongs_to_mandate(verified_token.mandate.id)
            if resolution is Resolution.REPEAT and (is_owner or not is_isolated):
                return self._repeat_action(validated, verified_token, earlier_action)
            if not is_isolated:
                refusal = build_ambiguity_refusal(validated.signed.intent, earlier_action)
                return self._refuse_intent(validated, refusal, earlier_action.id)
        if is_isolated:
            validated.action_id = validated.isolated_action_id
            validated.operation = None
        return self._accept_intent(validated, verified_token)

    def _add_action(self, validated: ValidatedIntent, status: ActionStatus) -> None:
        signed = validated.signed
        status.submission_id = signed.submission_id
        status.intent_id = signed.intent.jti
        status.is_from_kafka = signed.is_from_kafka
        self._new_actions.append(status)
        self._actions_by_id[status.id] = status

    def _add_duplicate(
        self, validated: ValidatedIntent, verified_token: VerifiedToken, status: ActionStatus
    ) -> DuplicateIntent:
        duplicate = DuplicateIntent(
            submission_id=validated.signed.submission_id,
            action_id=status.id,
            mandate_id=verified_token.mandate.id,
            agent=verified_token.mandate.agent,
            kafka_intent_id=validated.kafka_intent_id,
        )
        self._new_duplicates.append(duplicate)
        return duplicate

    def _accept_intent(
        self, validated: ValidatedIntent, verified_token: VerifiedToken
    ) -> ActionStatus:
        signed = validated.signed
        intent = signed.intent
        mandate = verified_token.mandate
        tenant_config = self._state.tenants[validated.tenant]
        request = validated.build_request(verified_token, self._revocations_version)
        disclosures = Disclosures.bind(validated.params or {}, "params.")
        disclosures |= verified_token.disclosures
        disclosures |= Disclosures.bind({"salt": generate_salt(), "intent": signed.compact_jws})
        operation = validated.operation
        generation = self._history.get_next_generation(operation) if operation else None
        event = IntentAccepted(
            action=validated.action_id,
            step=1,
            state="accepted",
            request=request,
            config=tenant_config.event_id,
            generation=generation,
        )
        trace_id = get_trace_id(intent.traceparent) if intent.traceparent else request.task
        self._unit_of_work.emit_event(
            event, validated.tenant, request.task, disclosures, trace_id=trace_id
        )

        current_time = self._clock()
        status = create_accepted_status(
            validated.action_id, mandate, intent.tool, self._state, current_time
        )
        status.fingerprint = compute_fingerprint(intent, validated.params)
        if operation:
            status.operation_id = operation.current_id
            status.generation = generation
            status.awaits_delivery = operation.is_idempotent and not signed.is_from_kafka
            self._history.add_action(status)
        agent = tenant_config.config.agents.get(request.actor.agent)
        if agent and agent.callback:
            action = Action.from_request(status.id, request, None, disclosures)
            status.callback = serialize_callback(action, self._state, current_time)
        self._add_action(validated, status)
        return status

    def _repeat_action(
        self,
        validated: ValidatedIntent,
        verified_token: VerifiedToken,
        earlier_action: ActionStatus,
    ) -> ActionStatus:
        mandate = verified_token.mandate
        if not earlier_action.belongs_to_mandate(mandate.id):
            reason = verified_token.get_termination_reason(
                self._state, validated.actor.key, self._clock()
            )
            if reason:
                refusal = RefusalError(reason.code, reason.detail, reason.check)
                return self._refuse_intent(validated, refusal)
        if validated.operation is None:
            fingerprint = compute_fingerprint(validated.signed.intent, validated.params)
            if fingerprint != earlier_action.fingerprint:
                refusal = RefusalError(ErrorCode.KEY_REUSED, check="idempotency")
                return self._refuse_intent(validated, refusal, earlier_action.id)

        duplicate = self._add_duplicate(validated, verified_token, earlier_action)
        call_id = validated.action_id
        is_new_call = call_id != earlier_action.id and call_id not in self._actions_by_submission_id
        if validated.operation and is_new_call:
            # A replay of this call stays a repeat, whatever the task does in between.
            self._new_duplicates.append(
                duplicate._replace(submission_id=call_id, kafka_intent_id=None)
            )
            self._actions_by_submission_id[call_id] = earlier_action
        event = IntentRepeated(
            action=earlier_action.id,
            mandate=mandate.id,
            agent=mandate.agent,
            call=call_id if validated.operation and is_new_call else None,
        )
        self._unit_of_work.emit_event(event, validated.tenant, mandate.task)
        return earlier_action

    def _refuse_intent(
        self,
        validated: ValidatedIntent,
        refusal: RefusalError,
        related_action_id: str | None = None,
    ) -> ActionStatus:
        action_id = validated.refusal_id
        reason = refusal.reason
        mandate = validated.verified_token.mandate if validated.verified_token else None
        event = IntentRefused(
            action=action_id,
            step=1,
            state=get_final_state(reason),
            reason=reason,
            related=related_action_id,
            actor=validated.actor,
            subject=mandate.subject.subject if mandate else None,
            task=mandate.task if mandate else None,
            mandate=mandate.id if mandate else None,
            tool=validated.signed.intent.tool,
        )
        disclosures = Disclosures.bind({"intent": validated.signed.compact_jws})
        trace_id = get_trace_id(validated.signed.intent.traceparent or "")
        self._unit_of_work.emit_event(
            event, validated.tenant, event.task or action_id, disclosures, trace_id=trace_id
        )
        status = ActionStatus(
            id=action_id,
            tenant=validated.tenant,
            state=event.state,
            mandate_ids=list_mandate_ids(mandate) if mandate else None,
            agent=validated.actor.agent,
            reason=reason.model_dump_json(),
            related_action_id=related_action_id,
        )
        self._add_action(validated, status)
        return status
