"""Stores each action's steps, and notifies its agents over HTTP, through Kafka or by callback."""

from operator import attrgetter
from typing import NamedTuple

from remit_contracts.events.actions import ActionEdited
from remit_contracts.events.envelope import parse_event
from remit_contracts.events.summaries import SignedStep
from remit_contracts.intents import FINAL_STATES
from remit_intent.action_status import ActionStatus, ActionStep, create_accepted_status
from remit_intent.backlog.window import AdmissionWindow
from remit_intent.duplicate_responder import DuplicateResponder
from remit_intent.outcomes import build_outcome, emit_outcome_event, serialize_callback
from remit_intent.repository import actions as action_repository
from remit_intent.repository import steps as step_repository
from remit_intent.repository.steps import Recipients
from remit_intent.waiters import OutcomeWaiters
from remit_rules.action import Action
from remit_runtime.clock import Clock
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.db.bulk import dump_json
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.jobs.deliveries import Delivery, DeliveryQueue


def _build_step(event: SignedStep, previous_step: ActionStep | None) -> ActionStep:
    """Return the step in `event`, with the last result and error text disclosed to the agent."""
    data = event.event.data
    hidden_fields = data.hidden or ()
    step = ActionStep(
        id=data.action,
        tenant=event.event.tenant,
        step=data.step,
        state=data.state,
        reason=data.reason.model_dump_json() if data.reason else None,
        object_id=None if "object" in hidden_fields else data.object,
        related_action_id=data.related,
        changed_at=event.event.time,
    )
    if previous_step:
        step.result = previous_step.result
        step.system_message = previous_step.system_message
    if data.state in FINAL_STATES and "result" in event.values:
        step.result = dump_json(event.values["result"])
    if "system_message" in event.values and "system_message" not in hidden_fields:
        step.system_message = event.values["system_message"]
    if data.state == "rejected":
        step.rejection_note = event.values.get("note") or None
    return step


def _collect_latest_steps(events: list[SignedStep]) -> dict[str, ActionStep]:
    """Return the highest step of each action in `events`, in the order of the actions' ids."""
    steps_by_id: dict[str, ActionStep] = {}
    for event in sorted(events, key=attrgetter("event.data.action", "event.data.step")):
        action_id = event.event.data.action
        steps_by_id[action_id] = _build_step(event, steps_by_id.get(action_id))
    return steps_by_id


class _Report(NamedTuple):
    step: ActionStep
    recipients: Recipients


async def _attach_related_notes(unit_of_work: UnitOfWork, reports: list[_Report]) -> None:
    """Give each stored step that repeats a rejected request the note of that rejection."""
    repeats = [
        (step, step.related_action_id)
        for step, _ in reports
        if step.state == "rejected" and step.related_action_id
    ]
    if repeats:
        rejected_ids = {rejected_id for _, rejected_id in repeats}
        notes = await action_repository.load_rejection_notes(unit_of_work, rejected_ids)
        for step, rejected_id in repeats:
            step.rejection_note = notes.get(rejected_id)


class StatusUpdater:
    """Applies the step events of the other services to the stored actions."""

    def __init__(
        self,
        control: ControlStateFollower,
        callbacks: DeliveryQueue,
        waiters: OutcomeWaiters,
        duplicate_responder: DuplicateResponder,
        window: AdmissionWindow,
        clock: Clock,
    ) -> None:
        self._control = control
        self._callbacks = callbacks
        self._waiters = waiters
        self._duplicate_responder = duplicate_responder
        self._window = window
        self._clock = clock

    async def apply_steps(
        self,
        unit_of_work: UnitOfWork,
        events: list[SignedStep],
        erased_action_ids: list[str],
    ) -> None:
        """Store `events`, delete the results of `erased_action_ids`, and notify the agents.

        Steps arrive on several topics in any order, so the highest step number takes precedence.
        """
        steps_by_id = _collect_latest_steps(events)
        edits = [event for event in events if event.event.type == ActionEdited.TYPE]
        reports = await self._store_steps(unit_of_work, steps_by_id, edits)
        if erased_action_ids:
            await action_repository.delete_results(unit_of_work, erased_action_ids)
        await _attach_related_notes(unit_of_work, reports)
        await self._send_reports(unit_of_work, reports)

        def notify_local_tasks() -> None:
            self._waiters.notify_waiters(report.step for report in reports)
            self._window.record_progress(steps_by_id)

        unit_of_work.after_commit.append(notify_local_tasks)

    async def _store_steps(
        self,
        unit_of_work: UnitOfWork,
        steps_by_id: dict[str, ActionStep],
        edits: list[SignedStep],
    ) -> list[_Report]:
        """Store the steps and the edited actions, and return the new reportable steps."""
        if edits:
            await self._control.wait_for_barrier()
        reports_by_id = {}
        unknown_steps = []
        stored_recipients = await step_repository.upsert_steps(
            unit_of_work, list(steps_by_id.values())
        )
        if edits:
            for status in await self._store_edits(unit_of_work, edits):
                recipients = Recipients(
                    status.id, status.agent, None, status.callback, has_kafka_duplicates=True
                )
                reports_by_id[status.id] = _Report(status, recipients)
        for recipients in stored_recipients:
            step = steps_by_id[recipients.action_id]
            if recipients.agent is None:
                unknown_steps.append(step)
            else:
                reports_by_id[step.id] = _Report(step, recipients)
        for recipients in await step_repository.lock_recipients(unit_of_work, unknown_steps):
            step = steps_by_id[recipients.action_id]
            reports_by_id[step.id] = _Report(step, recipients)
        return [report for report in reports_by_id.values() if report.step.is_reportable]

    async def _store_edits(
        self, unit_of_work: UnitOfWork, edits: list[SignedStep]
    ) -> list[ActionStatus]:
        """Store and return the actions that `edits` began. Later steps may have arrived first."""
        statuses = [self._create_edited_status(edit) for edit in edits]
        await action_repository.upsert_edited_actions(unit_of_work, statuses)
        return await action_repository.load_statuses(
            unit_of_work, [status.id for status in statuses]
        )

    async def _send_reports(self, unit_of_work: UnitOfWork, reports: list[_Report]) -> None:
        for step, recipients in reports:
            if recipients.agent and recipients.kafka_intent_id:
                emit_outcome_event(
                    unit_of_work,
                    step,
                    recipients.agent,
                    recipients.kafka_intent_id,
                    is_repeat=False,
                    with_result=True,
                )
        await self._duplicate_responder.schedule_outcomes(
            unit_of_work,
            [step.id for step, recipients in reports if recipients.has_kafka_duplicates],
        )
        await self._enqueue_callbacks(unit_of_work, reports)

    def _create_edited_status(self, edit: SignedStep) -> ActionStatus:
        edited: ActionEdited = parse_event(edit.raw).data
        action = Action.from_request(edited.action, edited.request, None, edit.values)
        state = self._control.state
        current_time = self._clock()
        status = create_accepted_status(
            action.id, action.mandate, action.request.tool, state, current_time
        )
        status.callback = serialize_callback(action, state, current_time)
        return status

    async def _enqueue_callbacks(self, unit_of_work: UnitOfWork, reports: list[_Report]) -> None:
        deliveries = []
        for step, recipients in reports:
            if not (recipients.callback and step.is_final):
                continue
            outcome = build_outcome(step, with_result=False)
            data = outcome.model_dump(mode="json", exclude_none=True)
            template = Delivery.model_validate_json(recipients.callback)
            delivery = template.model_copy(update={"data": data, "created_at": self._clock()})
            deliveries.append((step.tenant, delivery))
        if deliveries:
            await unit_of_work.acquire_fence_lock(await self._control.wait_for_barrier())
            await self._callbacks.enqueue_deliveries(unit_of_work, deliveries)
