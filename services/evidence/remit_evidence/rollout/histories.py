"""Finds, at a bounded cost, the history that each action of a page would have had under a draft."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple, cast

from remit_contracts import limits
from remit_contracts.decisions import Decision
from remit_contracts.disclosures import Disclosures
from remit_contracts.events.actions import EffectStarted
from remit_contracts.events.summaries import StepEnvelope, summarize_event
from remit_contracts.history import TaskHistory
from remit_contracts.intents import FINAL_STATES
from remit_evidence.repository.blocks import iterate_entries
from remit_evidence.repository.task_actions import (
    HistoryCriteria,
    TaskAction,
    TaskSize,
    list_task_actions,
    measure_tasks,
)
from remit_evidence.rollout.configs import collect_read_labels
from remit_evidence.rollout.recorded_actions import DecisionInputs, RecordedPage, normalize_action
from remit_evidence.rollout.task_timeline import (
    EarlierAction,
    TaskTimeline,
    TimelineEntry,
    list_source_tools,
)
from remit_rules.compiled_config import CompiledTenantConfig, CompiledTool
from remit_runtime.db.connection import Connection

# A page ends before the task that would take it over this, or over `REBUILT_HISTORY_BYTES`.
MAX_PAGE_ACTIONS = 10_000


class _HistoryReader(NamedTuple):
    """An action whose tool uses history under the draft, and its index in the page."""

    page_index: int
    decision: Decision
    inputs: DecisionInputs
    tool: CompiledTool

    @property
    def task(self) -> str:
        return self.inputs.action.request.task

    @property
    def reads_labels(self) -> bool:
        return bool(self.tool.accepted_classifications) or self.tool.policies.reads_labels


class PageHistories(NamedTuple):
    """The part of a page that fits the limits, and the histories that are known, by action id."""

    page: RecordedPage
    histories: dict[str, TaskHistory]


def _iterate_readers(page: RecordedPage, draft: CompiledTenantConfig) -> Iterator[_HistoryReader]:
    for index, (_, decision, inputs) in enumerate(page.actions):
        if decision and inputs:
            tool = draft.get_tool(inputs.action.request.tool)
            if tool and tool.uses_history:
                yield _HistoryReader(index, decision, inputs, tool)


def _build_criteria(
    tenant: str, readers: list[_HistoryReader], draft: CompiledTenantConfig
) -> HistoryCriteria:
    value_tools = {name for reader in readers for name in list_source_tools(reader.tool.definition)}
    tools = set(value_tools)
    if any(reader.reads_labels for reader in readers):
        tools.update(collect_read_labels(draft.config))
    until = max(reader.decision.at for reader in readers)
    return HistoryCriteria(tenant, tools, value_tools, until)


def _select_tasks(
    readers: list[_HistoryReader], sizes: dict[str, TaskSize]
) -> tuple[set[str], int | None]:
    """Return the tasks to load, and the index at which the page must end, if it must."""
    task_ids: set[str] = set()
    action_count = 0
    value_bytes = 0
    for reader in readers:
        size = sizes[reader.task]
        is_too_large = (
            size.action_count > limits.REBUILT_HISTORY_ACTIONS
            or size.value_bytes > limits.REBUILT_HISTORY_BYTES
        )
        if is_too_large or size.task in task_ids:
            continue
        action_count += size.action_count
        value_bytes += size.value_bytes
        if action_count > MAX_PAGE_ACTIONS or value_bytes > limits.REBUILT_HISTORY_BYTES:
            return task_ids, reader.page_index
        task_ids.add(size.task)
    return task_ids, None


def _iterate_timeline_entries(
    row: TaskAction, steps: list[tuple[StepEnvelope, Disclosures]], decided_at: datetime | None
) -> Iterator[TimelineEntry]:
    """Yield the entries of one action. None precedes `decided_at`, whatever the clocks said."""
    action = EarlierAction(id=row.id, tool=row.tool)
    time = decided_at
    has_started = False
    for event, values in sorted(steps, key=lambda step: step[0].data.step):
        step = event.data
        time = max(time or event.time, event.time)
        if "salt" in values:
            action.params = values.get_by_prefix("params.")
        if event.type == EffectStarted.TYPE and not has_started:
            has_started = True
            yield TimelineEntry(time, "started", action)
        elif step.state == "succeeded":
            action.result = values.get("result")
            action.object_id = None if "object" in (step.hidden or ()) else step.object
            yield TimelineEntry(time, "succeeded", action)
        elif step.state in FINAL_STATES and has_started:
            yield TimelineEntry(time, "released", action)


async def _load_timelines(
    connection: Connection,
    task_ids: set[str],
    criteria: HistoryCriteria,
    decision_times: dict[str, datetime],
    draft: CompiledTenantConfig,
) -> dict[str, TaskTimeline]:
    """Return the timeline of each of `task_ids` whose steps are all logged."""
    rows = await list_task_actions(connection, task_ids, criteria)
    steps_by_action = defaultdict(list)
    for with_values in (False, True):
        positions = [
            position
            for row in rows
            if (row.tool in criteria.value_tools) == with_values
            for position in row.positions
        ]
        async for entry in iterate_entries(
            connection, criteria.tenant, positions, with_values=with_values
        ):
            event = cast(StepEnvelope, summarize_event(entry.event))
            values = Disclosures.unpack(entry.disclosures)
            steps_by_action[event.data.action].append((event, values))
    entries_by_task: dict[str, list[TimelineEntry]] = {task_id: [] for task_id in task_ids}
    for row in rows:
        steps = steps_by_action[row.id]
        entries_by_task[row.task] += _iterate_timeline_entries(
            row, steps, decision_times.get(row.id)
        )
    complete_ids = task_ids - {row.task for row in rows if not row.is_complete}
    return {task_id: TaskTimeline(entries_by_task[task_id], draft) for task_id in complete_ids}


def _restore_session_labels(
    reader: _HistoryReader, history: TaskHistory, draft: CompiledTenantConfig
) -> TaskHistory | None:
    """Return `history` with the recorded labels, since a session's come from other tasks too.

    Return None if none were recorded, or if the draft labels any read differently.
    """
    recorded = reader.decision.history
    if recorded is None or reader.inputs.config.read_labels != collect_read_labels(draft.config):
        return None
    labels = {"classifications": recorded.classifications, "untrusted": recorded.untrusted}
    return history.model_copy(update=labels)


async def rebuild_histories(
    connection: Connection, tenant: str, page: RecordedPage, draft: CompiledTenantConfig
) -> PageHistories:
    """Rebuild the history of each action in `page` whose tool uses history under `draft`.

    Earlier actions count as they were recorded, even those that `draft` would have refused.
    """
    readers = list(_iterate_readers(page, draft))
    if not readers:
        return PageHistories(page, {})
    criteria = _build_criteria(tenant, readers, draft)
    sizes = await measure_tasks(
        connection,
        {reader.task for reader in readers},
        criteria,
        limits.REBUILT_HISTORY_ACTIONS + 1,
    )
    task_ids, end_index = _select_tasks(readers, sizes)
    decision_times = {reader.inputs.action.id: reader.decision.at for reader in readers}
    timelines = await _load_timelines(connection, task_ids, criteria, decision_times, draft)
    histories = {}
    for reader in sorted(readers, key=lambda reader: reader.decision.at):
        if reader.task not in timelines:
            continue
        action = normalize_action(reader.inputs.action, draft)
        history = timelines[reader.task].build_history(action, reader.decision.at)
        if history and action.mandate.session and reader.reads_labels:
            history = _restore_session_labels(reader, history, draft)
        if history:
            histories[action.id] = history
    return PageHistories(page if end_index is None else page.truncate(end_index), histories)
