"""Lists the changes that narrow a tenant's roles and task templates to their recorded usage."""

import json
from collections.abc import Collection, Iterator
from typing import NamedTuple

from remit_contracts.permissions import Constraint, Permission
from remit_contracts.types import Json
from remit_contracts.wording import format_count
from remit_rules.compiled_config import CompiledTenantConfig, CompiledTool
from remit_rules.json_values import JsonPath
from remit_rules.suggestion.conditions import suggest_conditions, suggest_upper_bound
from remit_rules.suggestion.recorded_usage import EntryUsage, RecordedUsage
from remit_rules.template_literals import (
    extract_literal_permissions,
    get_param_constraints,
    has_placeholder,
    list_alternatives,
)
from remit_rules.units import find_unspent_units


class Change(NamedTuple):
    """A JSON merge patch for the mapping at `path`. In a patch, None removes a key."""

    path: JsonPath
    patch: dict[str, Json]
    description: str


class Omission(NamedTuple):
    """A part of the configuration that was left as it is, and why."""

    path: JsonPath
    reason: str


class Suggestion(NamedTuple):
    """Independent changes, any subset of which can be applied, and what could not be judged."""

    changes: list[Change]
    omissions: list[Omission]


class _Drafter:
    """Accumulates the suggestion for one configuration, whose unparsed form is `document`."""

    def __init__(
        self, document: Json, current: CompiledTenantConfig, usage: RecordedUsage, min_actions: int
    ) -> None:
        self._document = document
        self._current = current
        self._config = current.config
        self._usage = usage
        self._min_actions = min_actions
        self.suggestion = Suggestion([], [])

    def omit(self, path: JsonPath, reason: str) -> None:
        self.suggestion.omissions.append(Omission(path, reason))

    def _has_enough(self, path: JsonPath, count: int, noun: str) -> bool:
        if count < self._min_actions:
            recorded = format_count(count, f"recorded {noun}")
            self.omit(path, f"{recorded}, and {self._min_actions} are needed")
        return count >= self._min_actions

    def draft_role(self, name: str) -> None:
        permissions = self._current.role_tools[name]
        usage = self._usage.by_role[name]
        action_count = sum(len(usage.actions_by_tool.get(tool, ())) for tool in permissions)
        if permissions and self._has_enough(("roles", name), action_count, "action"):
            self._draft_tools("roles", name, permissions, usage, required_tools=())

    def draft_template(self, name: str) -> None:
        permissions = extract_literal_permissions(self._config, name)
        usage = self._usage.by_template[name]
        action_count = sum(len(usage.actions_by_tool.get(tool, ())) for tool in permissions)
        if not self._has_enough(("tasks", name), action_count, "action"):
            return
        required_tools = {tool for delegation in usage.delegations for tool in delegation.tools}
        # A budget is valid only while one of the template's tools spends its unit.
        budgets = self._config.tasks[name].budgets
        used_tools = [self._config.tools[key] for key in permissions.keys() & usage.actions_by_tool]
        for unit, _ in find_unspent_units(budgets, used_tools):
            required_tools.update(
                tool_name
                for tool_name in permissions
                if not any(find_unspent_units([unit], [self._config.tools[tool_name]]))
            )
        self._draft_tools("tasks", name, permissions, usage, required_tools)
        if self._usage.unknowable_tools.keys().isdisjoint(permissions):
            self._draft_budgets(name, usage)

    def _draft_tools(
        self,
        section: str,
        name: str,
        permissions: dict[str, list[Permission]],
        usage: EntryUsage,
        required_tools: Collection[str],
    ) -> None:
        path = (section, name, "tools")
        for tool_name, alternatives in permissions.items():
            tool = self._current.get_tool(tool_name)
            if tool is None or tool_name in self._usage.unknowable_tools:
                continue
            if tool_name in usage.actions_by_tool:
                entry = self._document[section][name]["tools"][tool_name]
                for index, source in enumerate(list_alternatives(entry)):
                    suffix = (tool_name, index) if isinstance(entry, list) else (tool_name,)
                    self.suggestion.changes.extend(
                        self._draft_params(
                            (*path, *suffix), tool, source, alternatives[index], usage
                        )
                    )
            elif tool_name in required_tools:
                self.omit((*path, tool_name), "unused, but a delegation or a budget needs it")
            else:
                change = Change(path, {tool_name: None}, f"remove {tool_name}, which was not used")
                self.suggestion.changes.append(change)

    def _draft_params(
        self,
        path: JsonPath,
        tool: CompiledTool,
        source: Json,
        permission: Permission,
        usage: EntryUsage,
    ) -> Iterator[Change]:
        """Yield the changes to one permission, whose unparsed form is `source`."""
        sources = get_param_constraints(source)
        if sources is None:
            return
        actions = usage.list_admitted_actions(tool.name, permission)
        # A delegator's request is refused if it is any wider than the template.
        delegated_names = {
            name for delegation in usage.delegations for name in delegation.tools.get(tool.name, ())
        }
        for name, param in tool.definition.params.items():
            values = [action.params[name] for action in actions if name in action.params]
            if not values or name in delegated_names or has_placeholder(sources.get(name)):
                continue
            current = Constraint.model_validate(sources.get(name, {}))
            conditions = suggest_conditions(tool, name, current, values)
            if not conditions or not self._has_enough(
                (*path, "params", name), len(values), "value"
            ):
                continue
            action_count = format_count(len(values), "action")
            description = f"limit {name} to {json.dumps(conditions)}, after {action_count}"
            if param.optional and name not in sources:
                conditions["optional"] = True
            yield Change(path, {"params": {name: conditions}}, description)

    def _draft_budgets(self, name: str, usage: EntryUsage) -> None:
        template = self._config.tasks[name]
        tools = [self._config.tools[key] for key in template.tools.keys() & usage.actions_by_tool]
        required = usage.compute_required_budgets()
        spent_units = {unit for action in usage.list_actions() for unit in action.spending}
        bounds = {}
        for unit in sorted(spent_units):
            current = template.budgets.get(unit)
            # A task that has done little so far can need any number of further actions.
            if not has_placeholder(current) and (current or unit != "actions"):
                bounds[unit] = suggest_upper_bound(required[unit], current)
        # A budget in one currency allows nothing in any other. Adding a currency to those listed
        # would therefore widen, and the first currencies can only be added all together.
        new_currencies = [
            unit for unit in bounds if unit.isupper() and unit not in template.budgets
        ]
        can_add_currencies = (
            not any(unit.isupper() for unit in template.budgets)
            and all(bounds[unit] for unit in new_currencies)
            and not any(find_unspent_units(new_currencies, tools))
        )
        budgets = {
            unit: bound
            for unit, bound in bounds.items()
            if bound and (can_add_currencies or unit not in new_currencies)
            if not any(find_unspent_units([unit], tools))
        }
        task_count = len({action.task for action in usage.list_actions()})
        if budgets and self._has_enough(("tasks", name, "budgets"), task_count, "task"):
            tasks = format_count(task_count, "task")
            description = f"limit the budgets to {json.dumps(budgets)}, after {tasks}"
            self.suggestion.changes.append(
                Change(("tasks", name), {"budgets": budgets}, description)
            )


def suggest_changes(
    document: Json, current: CompiledTenantConfig, usage: RecordedUsage, min_actions: int
) -> Suggestion:
    """Narrow `current`, which was parsed from `document`, as far as `usage` supports.

    Nothing is concluded from fewer than `min_actions` actions, values or tasks.
    """
    drafter = _Drafter(document, current, usage, min_actions)
    for tool_name, count in sorted(usage.unknowable_tools.items()):
        if tool_name in current.config.tools:
            drafter.omit(
                ("tools", tool_name),
                f"{count} of its actions have erased or outdated values, "
                "so its permissions and its templates' budgets stay",
            )
    for name in current.config.roles:
        drafter.draft_role(name)
    for name, template in current.config.tasks.items():
        if template.agents:
            drafter.draft_template(name)
        else:
            drafter.omit(("tasks", name), "no agent can be given it")
    return drafter.suggestion
