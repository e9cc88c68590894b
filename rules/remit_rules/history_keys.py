"""The keys under which a task's history is stored. Only this module knows how they are derived.

An entry's key is a digest, so the store holds no business value.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple, NewType

from remit_contracts import limits
from remit_contracts.canonical_json import compute_digest, derive_id
from remit_contracts.field_types import Designation
from remit_contracts.history import HistoryQuery
from remit_contracts.identity import Subject
from remit_contracts.mandates import Mandate
from remit_contracts.types import Json
from remit_rules.action import Action
from remit_rules.canonical_form import fold_canonical
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.normalization import EMAIL
from remit_rules.templates import get_by_path

EntryKey = NewType("EntryKey", str)
# Identifies whatever shares one set of labels: a task, or a person's gateway sessions.
LabelScope = NewType("LabelScope", str)


class CounterKeys(NamedTuple):
    """The entries that count some actions when they start, and when they succeed."""

    started: list[EntryKey]
    succeeded: list[EntryKey]


class HistoryKeys(NamedTuple):
    """Everything that the decision on one action reads.

    For each value of a designated parameter, `origins` lists the entries that would vouch for it.
    """

    label_scope: LabelScope
    counters: dict[str, CounterKeys]
    origins: dict[str, list[list[EntryKey]]]

    def iterate_entry_keys(self) -> Iterator[EntryKey]:
        """Yield the key of each entry that is read."""
        for counter in self.counters.values():
            yield from counter.started
            yield from counter.succeeded
        for keys_by_value in self.origins.values():
            for keys in keys_by_value:
                yield from keys


def build_session_label_scope(tenant: str, subject: Subject) -> LabelScope:
    """Return the scope of all gateway sessions of `subject`. One conversation can use several."""
    return LabelScope(derive_id("labels", tenant, subject.key))


def build_label_scope(mandate: Mandate) -> LabelScope:
    """Return the scope of the labels of `mandate`.

    A gateway replaces its task while the conversation goes on, so those labels outlive the task.
    """
    if mandate.session:
        return build_session_label_scope(mandate.tenant, mandate.subject)
    return LabelScope(mandate.task)


def _build_entry_key(action: Action, *parts: Json) -> EntryKey:
    return EntryKey(compute_digest([action.tenant, action.request.task, *parts]))


def _build_counter_keys(
    action: Action, selections: Iterable[tuple[str, dict[str, Json]]]
) -> CounterKeys:
    """Return the keys for each tool name and parameter values in `selections`.

    Policies limit `started`, so another spelling of a value must not evade it. They require
    `succeeded`, so another spelling must not satisfy it.
    """
    keys = CounterKeys([], [])
    for tool_name, values in selections:
        folded_values = {name: fold_canonical(value) for name, value in values.items()}
        keys.started.append(_build_entry_key(action, "started", tool_name, folded_values))
        keys.succeeded.append(_build_entry_key(action, "succeeded", tool_name, values))
    return keys


def _build_query_keys(action: Action, query: HistoryQuery) -> CounterKeys:
    values = {
        name: action.params.get(placeholder.removeprefix("$params."))
        for name, placeholder in query.params.items()
    }
    return _build_counter_keys(action, [(name, values) for name in sorted(set(query.tools))])


def build_own_counter_keys(action: Action, tenant_config: CompiledTenantConfig) -> CounterKeys:
    """Return the keys of the entries that count `action`."""
    tool_name = action.request.tool
    selections = [
        (tool_name, {name: action.params.get(name) for name in param_names})
        for param_names in tenant_config.counted_params.get(tool_name, ())
    ]
    return _build_counter_keys(action, selections)


def _format_identifier(value: Json) -> str | None:
    """Return a string or an integer as a parameter of any type would hold it, and else None."""
    if type(value) not in (str, int) or value == "":
        return None
    text = str(value)
    if EMAIL.fullmatch(text):
        mailbox, _, domain = text.partition("@")
        return f"{mailbox}@{domain.lower()}"
    return text


def _list_origin_keys(
    action: Action, tenant_config: CompiledTenantConfig, designation: Designation, value: Json
) -> list[EntryKey]:
    identifier = _format_identifier(value)
    if identifier is None:
        return []
    keys = [
        _build_entry_key(action, "created", tool_name, identifier)
        for tool_name in designation.created_by
    ]
    for tool_name, field_name in designation.read_from.items():
        # The path is part of the key, so that correcting it withdraws the values that it selected.
        path = tenant_config.config.tools[tool_name].trusted_fields[field_name]
        keys.append(_build_entry_key(action, "read", tool_name, path, identifier))
    return keys


def list_designated_values(value: Json) -> list[Json]:
    """Return the items of a list, or else the one value."""
    return value if isinstance(value, list) else [value]


def build_history_keys(action: Action, tenant_config: CompiledTenantConfig) -> HistoryKeys | None:
    """Return what the decision on `action` reads, or None if its tool uses no history."""
    tool = tenant_config.get_tool(action.request.tool)
    if tool is None or not tool.uses_history:
        return None
    counters = {
        name: _build_query_keys(action, query) for name, query in tool.definition.history.items()
    }
    origins = {}
    for name, designation in tool.definition.history_designations.items():
        if name in action.params:
            values = list_designated_values(action.params[name])[: limits.HISTORY_VALUES]
            origins[name] = [
                _list_origin_keys(action, tenant_config, designation, value) for value in values
            ]
    return HistoryKeys(build_label_scope(action.mandate), counters, origins)


def _iterate_identifiers(value: Json) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _iterate_identifiers(item)
    elif (identifier := _format_identifier(value)) is not None:
        yield identifier


def list_result_keys(
    action: Action, tenant_config: CompiledTenantConfig, result: Json, object_id: str | None
) -> list[EntryKey]:
    """Return the keys that vouch for the object that `action` created, or the values it read."""
    tool_name = action.request.tool
    keys = []
    identifier = _format_identifier(object_id)
    if identifier and tool_name in tenant_config.creating_tools:
        keys.append(_build_entry_key(action, "created", tool_name, identifier))
    tool = tenant_config.config.tools.get(tool_name)
    for path in tool.trusted_fields.values() if tool else ():
        identifiers = _iterate_identifiers(get_by_path(result, path))
        for identifier in islice(identifiers, limits.HISTORY_VALUES):
            keys.append(_build_entry_key(action, "read", tool_name, path, identifier))
    return keys
