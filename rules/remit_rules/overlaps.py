"""Finds the kill switches that are in force on a tenant, or on a part of one scope."""

from remit_contracts.events.control import Scope
from remit_contracts.identity import AGENT_ISSUER
from remit_contracts.tenant_config import TenantConfig
from remit_rules.control_state import ControlState
from remit_rules.tombstones import Tombstone

_WHOLE_KINDS = ("everything", "tenant")


def _is_tool_of_system(tool_scope: Scope, system_scope: Scope, config: TenantConfig) -> bool:
    tool = config.tools.get(tool_scope.id) if tool_scope.kind == "tool" else None
    return tool is not None and system_scope == Scope(kind="system", id=tool.system)


def _overlaps_scope(tombstone: Tombstone, scope: Scope, config: TenantConfig) -> bool:
    """Return whether the scopes are equal, or the configuration puts one inside the other."""
    other = tombstone.scope
    if other.kind in _WHOLE_KINDS or scope.kind in _WHOLE_KINDS:
        return True
    if other.kind != scope.kind:
        return _is_tool_of_system(other, scope, config) or _is_tool_of_system(scope, other, config)
    if tombstone.recorded and tombstone.recorded.ignore_case:
        return other.id.casefold() == scope.id.casefold()
    return other.id == scope.id


def list_kill_switches(state: ControlState, tenant: str, scope: Scope) -> list[Tombstone]:
    """Return the tombstones that are not lifted and overlap `scope`, the latest first.

    A mandate that an agent gave up needs no operator, so it is listed only for its own scope.
    """
    config = state.tenants[tenant].config
    tombstones = [
        tombstone
        for tombstone in state.tombstones.by_id.values()
        if tombstone.lifted_version is None
        and (tombstone.tenant == tenant or tombstone.scope.kind == "everything")
        and (tombstone.scope == scope or not _is_recorded_by_agent(tombstone))
        and _overlaps_scope(tombstone, scope, config)
    ]
    return sorted(tombstones, key=lambda tombstone: tombstone.version, reverse=True)


def _is_recorded_by_agent(tombstone: Tombstone) -> bool:
    return tombstone.recorded is not None and tombstone.recorded.by.issuer == AGENT_ISSUER
