"""Maintains the search index: one row for each action, built from its steps in any order."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple, TypedDict

from pydantic_core import from_json

from remit_contracts.events import Event, SignedEvent, parse_event
from remit_contracts.events.actions import CompensationBegun, EffectStarted, IntentRefused
from remit_contracts.events.audit import AccessEvaluated
from remit_contracts.events.summaries import SignedStep, StepEnvelope
from remit_contracts.types import PERSON, Json
from remit_evidence.repository import action_writes
from remit_evidence.repository.action_writes import ActionIndexRow, IndexChanges
from remit_evidence.search_keys import list_key_digests
from remit_rules.control_state import ControlState
from remit_runtime.db.bulk import dump_json
from remit_runtime.db.connection import Connection

_DENIED_STATES = ("refused", "rejected", "revoked", "expired")
# First steps that have no `request`.
_TYPES_WITH_OWN_IDENTITY = (IntentRefused.TYPE, CompensationBegun.TYPE)


class StepSignal(TypedDict, total=False):
    """What the SOC rules need from one step. Its keys are stored in `pending_signals`.

    Attributes:
        denied: The reason for a denial, whose id, number and time are `event`, `step` and `at`.
        asked: The action needs approval.
        unapproved: The action started without an approval.
        rows: The number of rows that the action read.
    """

    denied: Json
    event: str
    step: int
    at: str
    asked: bool
    unapproved: bool
    rows: int


class AttributedSignal(NamedTuple):
    """A step's signal, with its action, whose agent is known."""

    action: ActionIndexRow
    signal: StepSignal


class LoggedStep(NamedTuple):
    """A step, its position in its tenant's log, and the size of the values stored with it."""

    record: SignedStep
    position: int
    value_bytes: int


def _apply_identity(row: ActionIndexRow, record: SignedStep) -> None:
    """Set the task, the subject, the agent and the tool, if the step names them."""
    request = record.event.data.request
    if request:
        row.task = request.task
        row.subject = request.subject.key
        row.agent = request.actor.agent
        row.tool = request.tool
    elif record.event.type in _TYPES_WITH_OWN_IDENTITY:
        step = parse_event(record.raw).data
        row.task = step.task
        row.tool = step.tool
        if isinstance(step, IntentRefused):
            row.subject = step.subject.key if step.subject else None
            row.agent = step.actor.agent
        else:
            row.subject = step.by.key
            row.agent = PERSON
            row.compensated_action_id = step.related


def _apply_step(row: ActionIndexRow, logged_step: LoggedStep, state: ControlState) -> None:
    record, position, value_bytes = logged_step
    event = record.event
    step = event.data
    row.positions.append(position)
    row.value_bytes += value_bytes
    row.step_count += 1
    row.created_at = min(row.created_at, event.time)
    if step.step > row.last_step:
        row.last_step = step.step
        row.state = step.state
        row.changed_at = event.time
        row.code = step.reason.code.value if step.reason else None
    row.object_id = step.object or row.object_id
    _apply_identity(row, record)
    if row.system is None and row.tool:
        tool = state.tenants[row.tenant].config.tools.get(row.tool)
        if tool:
            row.system = tool.system
            row.is_read = tool.is_read
    # None is kept, because it tells the backfill to index the row's approvers too.
    if step.step == 1 and step.request and row.key_digests is not None:
        tool = state.tenants[row.tenant].config.tools.get(step.request.tool)
        if tool:
            row.key_digests = list_key_digests(row.tenant, tool, record.values)


def _extract_soc_signal(event: StepEnvelope) -> StepSignal | None:
    step = event.data
    if step.reason and step.state in _DENIED_STATES:
        return {
            "denied": step.reason.model_dump(mode="json"),
            "event": event.id,
            "step": step.step,
            "at": event.time.isoformat(),
        }
    if step.reason and step.state == "awaiting_approval":
        return {"asked": True}
    is_first_attempt = step.attempt == 1 and event.type == EffectStarted.TYPE
    if is_first_attempt and step.decision and step.decision.approval is None:
        return {"unapproved": True}
    if step.rows:
        return {"rows": step.rows}
    return None


def _create_row(row_id: str, event: Event[Any] | StepEnvelope) -> ActionIndexRow:
    return ActionIndexRow(row_id, event.tenant, created_at=event.time, changed_at=event.time)


def _create_evaluation_row(evaluation: SignedEvent[AccessEvaluated]) -> ActionIndexRow:
    row = _create_row(evaluation.event.id, evaluation.event)
    row.subject = evaluation.data.subject.key if evaluation.data.subject else None
    return row


def _collect_tool_usage(rows: Iterable[ActionIndexRow]) -> list[dict[str, object]]:
    last_use_times: dict[tuple[str, str, str | None], datetime] = {}
    for row in rows:
        if row.state == "succeeded" and row.agent:
            key = (row.tenant, row.agent, row.tool)
            last_use_times[key] = max(row.created_at, last_use_times.get(key, row.created_at))
    return [
        {"tenant": tenant, "agent": agent, "tool": tool, "used_at": used_at}
        for (tenant, agent, tool), used_at in last_use_times.items()
    ]


def _attribute_signals(
    rows: dict[str, ActionIndexRow], signals_by_action: dict[str, list[StepSignal]]
) -> list[AttributedSignal]:
    """Return the signals whose agent is known, and keep the others in their actions' rows."""
    attributed_signals: list[AttributedSignal] = []
    for action_id, signals in signals_by_action.items():
        row = rows[action_id]
        if row.agent:
            row.pending_signals = None
            attributed_signals += [AttributedSignal(row, signal) for signal in signals]
        else:
            row.pending_signals = dump_json(signals)
    return attributed_signals


async def index_actions(
    connection: Connection,
    steps: list[LoggedStep],
    evaluations: list[SignedEvent[AccessEvaluated]],
    state: ControlState,
) -> list[AttributedSignal]:
    """Index `steps` and `evaluations`, and return the SOC signals whose agent is now known.

    The caller must hold the locks of the tenants' logs.
    """
    row_ids = {step.record.event.data.action for step in steps}
    row_ids.update(evaluation.event.id for evaluation in evaluations)
    changes = IndexChanges(await action_writes.load_index_rows(connection, row_ids))
    rows = changes.rows
    signals_by_action: dict[str, list[StepSignal]] = {
        row.id: from_json(row.pending_signals) for row in rows.values() if row.pending_signals
    }
    for step in steps:
        event = step.record.event
        action_id = event.data.action
        row = rows.get(action_id)
        if row is None:
            row = rows[action_id] = _create_row(action_id, event)
        elif row.tenant != event.tenant:
            # The row's positions refer to the log of its own tenant, whose lock may not be held.
            raise ValueError(f"the action {action_id} does not belong to the tenant {event.tenant}")
        _apply_step(row, step, state)
        if event.data.object:
            changes.add_object(row, step.position)
        signal = _extract_soc_signal(event)
        if signal:
            signals_by_action.setdefault(action_id, []).append(signal)

    for evaluation in evaluations:
        rows.setdefault(evaluation.event.id, _create_evaluation_row(evaluation))
    attributed_signals = _attribute_signals(rows, signals_by_action)
    changes.tool_usage = _collect_tool_usage(rows.values())
    await action_writes.save_index_changes(connection, changes)
    return attributed_signals
