"""Indexes recorded usage by role and by task template."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal

from remit_contracts.permissions import Permission
from remit_contracts.usage import ActionUsage, DelegationUsage
from remit_rules.constraints import ConstraintContext, find_field_violation


@dataclass
class EntryUsage:
    """The actions under one role or task template, by tool, and a template's delegations."""

    actions_by_tool: dict[str, list[ActionUsage]] = field(default_factory=dict)
    delegations: list[DelegationUsage] = field(default_factory=list)

    def add_action(self, action: ActionUsage) -> None:
        """Add `action` to those of its tool."""
        self.actions_by_tool.setdefault(action.tool, []).append(action)

    def list_actions(self) -> list[ActionUsage]:
        """Return the actions of all tools."""
        return [action for actions in self.actions_by_tool.values() for action in actions]

    def list_admitted_actions(self, tool_name: str, permission: Permission) -> list[ActionUsage]:
        """Return the actions whose parameters `permission` allows, whatever their facts."""
        return [
            action
            for action in self.actions_by_tool.get(tool_name, ())
            if not find_field_violation(permission.params, action.params, ConstraintContext())
        ]

    def compute_required_budgets(self) -> dict[str, Decimal]:
        """Return the most that any one task spent or delegated, by unit."""
        totals: dict[tuple[str, str], Decimal] = defaultdict(Decimal)
        for action in self.list_actions():
            for unit, amount in action.spending.items():
                totals[action.task, unit] += Decimal(amount)
        amounts = [(unit, total) for (_, unit), total in totals.items()]
        for delegation in self.delegations:
            amounts += [(unit, Decimal(amount)) for unit, amount in delegation.budgets.items()]
        # In ascending order, so that the largest amount in each unit is kept.
        return dict(sorted(amounts))


class RecordedUsage:
    """All usage in a period. `unknowable_tools` counts the actions that have no parameters."""

    def __init__(
        self, actions: Iterable[ActionUsage], delegations: Iterable[DelegationUsage]
    ) -> None:
        self.by_role: dict[str, EntryUsage] = defaultdict(EntryUsage)
        self.by_template: dict[str, EntryUsage] = defaultdict(EntryUsage)
        self.unknowable_tools: Counter[str] = Counter()
        for action in actions:
            if action.is_unknowable:
                self.unknowable_tools[action.tool] += 1
            for role in action.roles:
                self.by_role[role].add_action(action)
            if action.template:
                self.by_template[action.template].add_action(action)
        for delegation in delegations:
            if delegation.template:
                self.by_template[delegation.template].delegations.append(delegation)
