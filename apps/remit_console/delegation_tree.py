"""Builds a task's tree of mandates, with what each delegation narrowed."""

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from remit_contracts.types import Json
from remit_rules.permission_wording import Narrowing, list_narrowings

# A mandate's summary, as in `TaskTree.mandates`.
Hop = dict[str, Json]


class BudgetBalance(NamedTuple):
    """The state of one budget. Balances are ordered by `remaining` first."""

    remaining: Decimal
    limit: Decimal


class HopChanges(NamedTuple):
    """How a mandate is narrower than its parent. `limits` is keyed by tool."""

    removed_tools: list[str]
    limits: dict[str, list[Narrowing]]
    budgets: list[Narrowing]
    # The parent's expiry, if it is later.
    parent_expires_at: str | None


@dataclass(frozen=True)
class DelegationNode:
    """One mandate. `changes` is None for the root.

    For each unit, `limits` has the lowest budget on the path from the root, and `balances` the
    lowest balance.
    """

    hop: Hop
    limits: dict[str, Decimal]
    balances: dict[str, BudgetBalance]
    changes: HopChanges | None
    children: list[DelegationNode] = field(default_factory=list)


def _compare_with_parent(
    parent: DelegationNode, hop: Hop, limits: dict[str, Decimal]
) -> HopChanges:
    # Permissions are None once they have been erased.
    parent_permissions = parent.hop["permissions"] or {}
    tool_limits = {
        tool: narrowings
        for tool, permissions in (hop["permissions"] or {}).items()
        if tool in parent_permissions
        if (narrowings := list_narrowings(parent_permissions[tool], permissions))
    }
    budgets = [
        Narrowing(
            unit, f"{parent.limits[unit]:,}" if unit in parent.limits else "no limit", f"{limit:,}"
        )
        for unit, limit in limits.items()
        if limit != parent.limits.get(unit)
    ]
    parent_expires_at = parent.hop["expires_at"]
    is_shorter = datetime.fromisoformat(hop["expires_at"]) < datetime.fromisoformat(
        parent_expires_at
    )
    return HopChanges(
        removed_tools=sorted(set(parent.hop["tools"]).difference(hop["tools"])),
        limits=tool_limits,
        budgets=budgets,
        parent_expires_at=parent_expires_at if is_shorter else None,
    )


def _build_node(
    hop: Hop, parent: DelegationNode | None, spending: dict[str, str]
) -> DelegationNode:
    limits = dict(parent.limits) if parent else {}
    balances = dict(parent.balances) if parent else {}
    for unit, amount in (hop["budgets"] or {}).items():
        limit = Decimal(amount)
        balance = BudgetBalance(limit - Decimal(spending.get(unit, 0)), limit)
        limits[unit] = min(limit, limits.get(unit, limit))
        balances[unit] = min(balance, balances.get(unit, balance))
    changes = _compare_with_parent(parent, hop, limits) if parent else None
    return DelegationNode(hop, limits, balances, changes)


def build_delegation_tree(
    hops: list[Hop], spending_by_mandate: dict[str, dict[str, str]]
) -> DelegationNode:
    """Return the root of the tree. `hops` lists the root first, and parents before children."""
    nodes: dict[str, DelegationNode] = {}
    for hop in hops:
        parent = nodes.get(hop["parent"])
        node = _build_node(hop, parent, spending_by_mandate.get(hop["mandate"], {}))
        nodes[hop["mandate"]] = node
        if parent:
            parent.children.append(node)
    return nodes[hops[0]["mandate"]]
