"""Appends every event to its tenant's log, indexes it, and passes it to the SOC rules."""

import os
from functools import partial
from typing import Any

from remit_contracts.events import SignedEvent
from remit_contracts.events.actions import RequestRejected
from remit_contracts.events.audit import AccessEvaluated, InputRefused, MandateIssued
from remit_contracts.events.governance import (
    AnomalyAcknowledged,
    HoldChanged,
    NoteAdded,
    ValuesErased,
)
from remit_contracts.events.summaries import SignedStep, StepSummary, select_steps
from remit_evidence.action_index import LoggedStep, index_actions
from remit_evidence.answers import select_answers
from remit_evidence.event_lookup import list_lookup_ids
from remit_evidence.merkle_log import LogWriter
from remit_evidence.repository.anomalies import merge_acknowledgment
from remit_evidence.repository.approvers import save_approvers
from remit_evidence.repository.erasure import erase_disclosures, mark_late_note
from remit_evidence.repository.holds import merge_hold_change
from remit_evidence.repository.mandates import insert_mandates
from remit_evidence.repository.shadow_changes import insert_shadow_changes
from remit_evidence.soc.detector import AnomalyDetector
from remit_rules.action import IMMUTABLE_VALUE_PREFIXES
from remit_rules.control_state import ControlState
from remit_runtime.auth.keyring import Keyring
from remit_runtime.clock import Clock
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.messaging.subscription import select_events
lazy from remit_evidence.tracing import Tracer

_TRACING_VARIABLES = {"OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"}


def _serialize_new_disclosures(record: SignedStep) -> bytes:
    """Return the values that a step introduces, so that each value is stored only once."""
    step = record.event.data
    if step.request is None:
        return record.values.serialize()
    already_stored = "mandate" if step.step == 1 else IMMUTABLE_VALUE_PREFIXES
    disclosures = record.values.disclosures
    return b"\n".join(
        [line for name, line in disclosures.items() if not name.startswith(already_stored)]
    )


def _append_step(log_writer: LogWriter, record: SignedStep) -> LoggedStep:
    disclosures = _serialize_new_disclosures(record)
    position = log_writer.append_event(record.event.tenant, record.raw, record.seal, disclosures)
    return LoggedStep(record, position, len(disclosures))


def _append_other_event(log_writer: LogWriter, record: SignedEvent[Any]) -> None:
    tenant = record.event.tenant
    position = log_writer.append_event(tenant, record.raw, record.seal, record.values.serialize())
    for lookup_id in list_lookup_ids(record):
        log_writer.add_lookup(lookup_id, tenant, position)


async def _reapply_governance_event(unit_of_work: UnitOfWork, record: SignedEvent[Any]) -> None:
    """Apply an acknowledgment, a change of a hold or an erasure idempotently.

    The transaction that emitted the event made the same change, but a restore may have undone it.
    """
    event = record.event
    match record.data:
        case AnomalyAcknowledged():
            await merge_acknowledgment(unit_of_work, event.tenant, record.data)
        case HoldChanged():
            await merge_hold_change(unit_of_work, event.tenant, record.data)
        case ValuesErased():
            await erase_disclosures(unit_of_work, event.tenant, record.data, event.id, event.time)


class Recorder:
    """Records batches of events. It exports traces too if an OTLP endpoint is configured."""

    def __init__(self, keyring: Keyring, state: ControlState, clock: Clock) -> None:
        self._keyring = keyring
        self._state = state
        self._clock = clock
        self._tracer = Tracer() if os.environ.keys() & _TRACING_VARIABLES else None

    async def record_events(
        self, unit_of_work: UnitOfWork, records: list[SignedEvent[Any]]
    ) -> None:
        """Log and index `records`, and publish the denials and anomalies among them.

        They must have been parsed by `summarize_event`.
        """
        if not records:
            return
        tenants = {record.event.tenant for record in records}
        log_writer = await LogWriter.lock_logs(unit_of_work, self._keyring.key, tenants)
        # In this order, events that were sealed together are neighbors and compress well.
        steps = sorted(select_steps(records), key=lambda step: step.event.time)
        other_records = [record for record in records if type(record.event.data) is not StepSummary]
        if self._tracer:
            unit_of_work.after_commit.append(partial(self._tracer.export_spans, steps))

        for record in other_records:
            _append_other_event(log_writer, record)
            if isinstance(record.data, NoteAdded | RequestRejected):
                await mark_late_note(unit_of_work, record.data.action, record.event.time)
        logged_steps = [_append_step(log_writer, step) for step in steps]
        await insert_mandates(unit_of_work, select_events(other_records, MandateIssued))
        evaluations = select_events(other_records, AccessEvaluated)
        signals = await index_actions(unit_of_work, logged_steps, evaluations, self._state)
        await insert_shadow_changes(unit_of_work, steps)
        await save_approvers(unit_of_work, select_answers(records))

        detector = AnomalyDetector(unit_of_work, log_writer, self._state, self._clock)
        for refusal in select_events(other_records, InputRefused):
            detector.observe_refused_input(refusal)
        await detector.observe_steps(steps, signals)
        await detector.evaluate_rules()
        await log_writer.save_logs()

        # After the logs are saved, so that an erasure reaches an earlier note in the same batch.
        for record in other_records:
            await _reapply_governance_event(unit_of_work, record)
