"""Tasks' labels, counters and trusted values: what actions add to them, and what decisions read."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from remit_contracts.history import ActionCounts, TaskHistory
from remit_contracts.types import Json
from remit_rules.action import Action
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.history_keys import (
    EntryKey,
    HistoryKeys,
    LabelScope,
    build_history_keys,
    build_label_scope,
    build_own_counter_keys,
    list_result_keys,
)

# Every other label is a classification, whose name cannot start with an underscore.
_UNTRUSTED_LABEL = "_untrusted"


class HistoryEntry(NamedTuple):
    """A count, the first action that added to it, and the end of that action's task."""

    total: int
    action: str
    expires_at: datetime


@dataclass
class HistoryLedger:
    """Some history in memory.

    Attributes:
        labels: For each label of a scope, when a new conversation cleared it, or None.
        added_labels: The labels that have been set in this object, for a caller that stores them.
        entry_changes: Likewise, the amount that has been added to each entry.
    """

    labels: dict[LabelScope, dict[str, datetime | None]] = field(default_factory=dict)
    entries: dict[EntryKey, HistoryEntry] = field(default_factory=dict)
    added_labels: set[tuple[LabelScope, str]] = field(default_factory=set)
    entry_changes: dict[EntryKey, HistoryEntry] = field(default_factory=dict)

    def attach_history(self, action: Action, tenant_config: CompiledTenantConfig) -> Action:
        """Return `action` with the history that its decision reads, if it reads any."""
        keys = build_history_keys(action, tenant_config)
        return replace(action, history=self.build_history(action, keys)) if keys else action

    def build_history(
        self, action: Action, keys: HistoryKeys, own_keys: Collection[EntryKey] = ()
    ) -> TaskHistory:
        """Read `keys`. `own_keys` already count `action`, which is not one of its predecessors."""
        # An action that was signed in an earlier conversation keeps that conversation's labels.
        labels = {
            label
            for label, cleared_at in self.labels.get(keys.label_scope, {}).items()
            if cleared_at is None or action.request.signed_at < cleared_at
        }
        counts = {}
        for name, counter in keys.counters.items():
            own_count = sum(key in own_keys for key in counter.started)
            counts[name] = ActionCounts(
                started=self._sum_counts(counter.started) - own_count,
                succeeded=self._sum_counts(counter.succeeded),
            )
        return TaskHistory(
            classifications=sorted(labels - {_UNTRUSTED_LABEL}),
            untrusted=_UNTRUSTED_LABEL in labels,
            counts=counts,
            origins={
                name: [self._find_origin(value_keys) for value_keys in keys_by_value]
                for name, keys_by_value in keys.origins.items()
            },
        )

    def record_labels(self, action: Action, tenant_config: CompiledTenantConfig) -> None:
        """Label the task as an attempt of a read starts, since even an error can quote data."""
        tool = tenant_config.config.tools.get(action.request.tool)
        if tool is None or not tool.is_read:
            return
        scope = build_label_scope(action.mandate)
        labels = (
            [tool.classification, _UNTRUSTED_LABEL] if tool.untrusted else [tool.classification]
        )
        for label in labels:
            self.labels.setdefault(scope, {})[label] = None
            self.added_labels.add((scope, label))

    def record_start(self, action: Action, tenant_config: CompiledTenantConfig) -> list[EntryKey]:
        """Count `action` as its first attempt starts, and return the keys that count it."""
        if action.request.tool not in tenant_config.counted_params:
            return []
        keys = build_own_counter_keys(action, tenant_config).started
        self._add_to_entries(action, keys, 1)
        return keys

    def release_start(self, action: Action, keys: Iterable[EntryKey]) -> None:
        """Undo `record_start` for an action that is known to have had no effect."""
        self._add_to_entries(action, keys, -1)

    def record_success(
        self,
        action: Action,
        tenant_config: CompiledTenantConfig,
        result: Json = None,
        object_id: str | None = None,
    ) -> None:
        """Count a success. `result` and `object_id` must be only what the agent may see."""
        if action.request.tool in tenant_config.recorded_tools:
            keys = build_own_counter_keys(action, tenant_config).succeeded
            keys += list_result_keys(action, tenant_config, result, object_id)
            self._add_to_entries(action, keys, 1)

    def _sum_counts(self, keys: list[EntryKey]) -> int:
        return sum(self.entries[key].total for key in keys if key in self.entries)

    def _find_origin(self, keys: list[EntryKey]) -> str | None:
        return next((self.entries[key].action for key in keys if key in self.entries), None)

    def _add_to_entries(self, action: Action, keys: Iterable[EntryKey], amount: int) -> None:
        mandate = action.mandate
        empty_entry = HistoryEntry(0, action.id, mandate.task_expires_at or mandate.expires_at)
        for key in keys:
            for entries in (self.entries, self.entry_changes):
                entry = entries.get(key, empty_entry)
                entries[key] = entry._replace(total=entry.total + amount)
