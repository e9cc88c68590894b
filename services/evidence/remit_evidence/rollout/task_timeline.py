"""Rebuilds one task's history under a draft, from the steps that its actions took."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal, NamedTuple

from remit_contracts.history import TaskHistory
from remit_contracts.tools import Tool
from remit_contracts.types import Json
from remit_evidence.rollout.recorded_actions import normalize_action
from remit_rules.action import Action
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.history import HistoryLedger
from remit_rules.history_keys import EntryKey, build_history_keys


@dataclass(slots=True, kw_only=True)
class EarlierAction:
    """What an action adds to history. `params` is None if its values were erased or not loaded."""

    id: str
    tool: str
    params: dict[str, Json] | None = None
    result: Json = None
    object_id: str | None = None


class TimelineEntry(NamedTuple):
    """The start of an action's first attempt, its success, or its end without an effect."""

    time: datetime
    kind: Literal["started", "succeeded", "released"]
    action: EarlierAction


def list_source_tools(tool: Tool) -> set[str]:
    """Return the tools whose earlier actions `tool` counts, or takes designated values from."""
    names = {name for query in tool.history.values() for name in query.tools}
    for designation in tool.history_designations.values():
        names.update(designation.created_by, designation.read_from)
    return names


class TaskTimeline:
    """Replays `entries` into a `HistoryLedger`. Histories must be requested in order of time."""

    def __init__(self, entries: list[TimelineEntry], draft: CompiledTenantConfig) -> None:
        # The next entry is the last. The sort is stable, so an action's entries keep their order.
        self._pending_entries = sorted(entries, key=lambda entry: entry.time)[::-1]
        self._draft = draft
        self._ledger = HistoryLedger()
        self._started_keys: dict[str, list[EntryKey]] = {}
        self._tools_without_values: set[str] = set()

    def build_history(self, action: Action, decided_at: datetime) -> TaskHistory | None:
        """Return the history of `action` at `decided_at`, or None if that needs erased values."""
        while self._pending_entries and self._pending_entries[-1].time < decided_at:
            self._apply_entry(self._pending_entries.pop(), action)
        keys = build_history_keys(action, self._draft)
        tool = self._draft.config.tools[action.request.tool]
        if keys is None or list_source_tools(tool) & self._tools_without_values:
            return None
        return self._ledger.build_history(action, keys)

    def _apply_entry(self, entry: TimelineEntry, task_action: Action) -> None:
        earlier = entry.action
        # The ledger reads only the tenant and the task from the rest of an action.
        request = task_action.request.model_copy(update={"tool": earlier.tool})
        action = replace(task_action, id=earlier.id, request=request, params=earlier.params or {})
        if entry.kind == "started":
            self._ledger.record_labels(action, self._draft)
        if earlier.params is None:
            self._tools_without_values.add(earlier.tool)
            return
        action = normalize_action(action, self._draft)
        match entry.kind:
            case "started":
                self._started_keys[action.id] = self._ledger.record_start(action, self._draft)
            case "succeeded":
                self._ledger.record_success(action, self._draft, earlier.result, earlier.object_id)
            case "released":
                self._ledger.release_start(action, self._started_keys.pop(action.id, ()))
