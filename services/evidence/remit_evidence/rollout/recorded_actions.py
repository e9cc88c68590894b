"""Loads recorded actions, each with its first decision and that decision's inputs."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from remit_contracts import limits
from remit_contracts.decisions import Decision
from remit_contracts.disclosures import Disclosures
from remit_contracts.events import SignedEvent
from remit_contracts.events.actions import (
    ActionEvent,
    EffectReported,
    EffectStarted,
    OwnershipTransferEvent,
)
from remit_contracts.events.audit import MandateIssued
from remit_contracts.events.control import ControlEvent, TenantApplied
from remit_contracts.evidence_schemas import WhatIfRequest
from remit_evidence.event_loader import EventLoader
from remit_evidence.repository.actions import count_decided_actions, list_decided_actions
from remit_evidence.rollout.configs import (
    RecordedConfig,
    compute_fact_digests,
    load_recorded_config,
)
from remit_evidence.tables import ActionRow
from remit_rules.action import Action, Facts
from remit_rules.compiled_config import CompiledTenantConfig, CompiledTool
from remit_rules.control_state import ControlState
from remit_rules.normalization import FieldValidationError, normalize_fields
from remit_runtime.batching import split_by_size
from remit_runtime.db.connection import Connection
from remit_runtime.messaging.subscription import select_events

_REQUIRED_VALUE_NAMES = {"mandate", "salt"}
# Configurations are loaded separately, and only an action's first decision is repeated.
_UNUSED_CLASSES = (TenantApplied, EffectStarted, EffectReported)
_MAX_CONFIGS_PER_PAGE = 8


@dataclass(frozen=True, kw_only=True)
class DecisionInputs:
    """What a decision read. `values` are those of its step, and `config` was in force."""

    action: Action
    values: Disclosures
    control_events: list[SignedEvent[ControlEvent]]
    config: RecordedConfig


class RecordedAction(NamedTuple):
    """An action's first decision, and its inputs. Each is None if it is erased or not logged."""

    row: ActionRow
    decision: Decision | None
    inputs: DecisionInputs | None


class RecordedPage(NamedTuple):
    """One page of actions, oldest first. Only the first page has a `total_count`."""

    actions: list[RecordedAction]
    total_count: int | None
    has_next_page: bool

    @property
    def next_cursor(self) -> str | None:
        """The `after` of the following page, if there is one."""
        return self.actions[-1].row.id if self.has_next_page else None

    def truncate(self, action_count: int) -> RecordedPage:
        """Return the first `action_count` actions, and leave the others to the next page."""
        has_next_page = self.has_next_page or action_count < len(self.actions)
        return RecordedPage(self.actions[:action_count], self.total_count, has_next_page)


class _InputReader:
    """Finds the inputs of decisions among the events of one page."""

    def __init__(self, connection: Connection, tenant: str, records: list[SignedEvent[Any]]):
        self._connection = connection
        self._tenant = tenant
        self._control_events = {
            record.event.id: record for record in select_events(records, ControlEvent)
        }
        self._steps_by_action: dict[str, list[SignedEvent[Any]]] = defaultdict(list)
        for step in sorted(select_events(records, ActionEvent), key=lambda step: step.data.step):
            self._steps_by_action[step.data.action].append(step)
        self.configs: dict[str, RecordedConfig | None] = {}

    async def read_action(self, row: ActionRow) -> RecordedAction:
        steps = self._steps_by_action[row.id]
        for step in steps:
            if decision := vars(step.data).get("decision"):
                inputs = await self._read_inputs(steps[0], step, decision.inputs)
                return RecordedAction(row, decision, inputs)
        return RecordedAction(row, None, None)

    async def _read_inputs(
        self, first_step: SignedEvent[Any], decision_step: SignedEvent[Any], cited_ids: list[str]
    ) -> DecisionInputs | None:
        intent = first_step.data
        has_values = first_step.values.digests.keys() >= _REQUIRED_VALUE_NAMES
        if not isinstance(intent, OwnershipTransferEvent) or not has_values:
            return None
        config = await self._find_config(cited_ids)
        if config is None:
            return None
        return DecisionInputs(
            action=Action.from_request(
                intent.action, intent.request, intent.consent, first_step.values
            ),
            values=decision_step.values,
            control_events=[*filter(None, map(self._control_events.get, cited_ids))],
            config=config,
        )

    async def _find_config(self, cited_ids: Iterable[str]) -> RecordedConfig | None:
        """Return the cited configuration, or None if any cited event is not logged."""
        unloaded_ids = set(cited_ids).difference(self._control_events)
        if len(unloaded_ids) != 1:
            return None
        (event_id,) = unloaded_ids
        if event_id not in self.configs:
            config = await load_recorded_config(self._connection, self._tenant, event_id)
            self.configs[event_id] = config
        return self.configs[event_id]


async def load_recorded_page(
    connection: Connection, tenant: str, request: WhatIfRequest
) -> RecordedPage:
    """Load the page of decided actions that `request` selects.

    The page ends early at `BATCH_BYTES` of values, or at `_MAX_CONFIGS_PER_PAGE` configurations.
    """
    total_count = None
    if not request.after:
        total_count = await count_decided_actions(connection, tenant, request)
    candidates = await list_decided_actions(connection, tenant, request)
    rows = next(split_by_size(candidates, lambda row: row.value_bytes), [])
    loader = EventLoader(connection, tenant, _UNUSED_CLASSES, value_only_classes=[MandateIssued])
    await loader.load_actions({row.id for row in rows})
    reader = _InputReader(connection, tenant, loader.get_records_with_values())
    actions = []
    for row in rows:
        actions.append(await reader.read_action(row))
        if len(reader.configs) >= _MAX_CONFIGS_PER_PAGE:
            break
    has_next_page = len(candidates) == limits.PAGE_ROWS or len(actions) < len(candidates)
    return RecordedPage(actions, total_count, has_next_page)


def build_draft_state(inputs: DecisionInputs, draft: CompiledTenantConfig) -> ControlState:
    """Return the people and tombstones that the decision read, with `draft` in force."""
    state = ControlState()
    state.tenants[inputs.action.tenant] = draft
    for record in sorted(inputs.control_events, key=lambda record: record.data.version):
        state.apply(record)
    return state


def normalize_action(action: Action, draft: CompiledTenantConfig) -> Action:
    """Return `action` with its parameters as intake would accept them under `draft`, if valid."""
    tool = draft.config.tools.get(action.request.tool)
    if tool:
        with suppress(FieldValidationError):
            return replace(action, params=normalize_fields(tool.params, action.params))
    return action


def restore_facts(decision: Decision, inputs: DecisionInputs, tool: CompiledTool) -> Facts | None:
    """Return the recorded facts under the draft's `tool`, or None if it would fetch any others."""
    if decision.facts is None:
        return None
    if decision.used.get("tool") != tool.digest:
        recorded_digests = inputs.config.fact_digests.get(tool.name, {}).items()
        draft_digests = compute_fact_digests(tool.definition).items()
        if draft_digests - recorded_digests:
            return None
        # A fetch that failed may have failed on a fact that the draft drops.
        if not decision.facts and recorded_digests - draft_digests:
            return None
    recorded_values = inputs.values.get_by_prefix("facts.")
    values = {name: value for name, value in recorded_values.items() if name in tool.facts}
    return Facts(values, decision.facts, tool.digest)
