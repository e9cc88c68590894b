"""Type-checks policies against only those tools that can give different results.

Cedar checks each policy against each action in the schema, so one call for a whole tenant would
take time in proportion to the product of their numbers.
"""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache

from pydantic_core import to_json

from remit_contracts.tools import Tool
from remit_rules import cedar
from remit_rules.cedar_schema import build_context_type
from remit_rules.policy_slicing import ContextPath, iterate_context_paths

# The attributes of `context` whose types differ between tools.
_TOOL_ATTRIBUTES = ("params", "facts", "history")


class _ToolSelector:
    """Selects the tools against which a policy must be checked."""

    def __init__(self, tools: Mapping[str, Tool]) -> None:
        self._tools = tools
        self._get_context_type = cache(lambda name: build_context_type(tools[name]))
        self._group_tools = cache(self._group_tools_by_types)

    def _group_tools_by_types(self, paths: frozenset[ContextPath]) -> list[list[str]]:
        """Group the tools whose contexts have the same types at `paths`."""
        names_by_types: dict[bytes, list[str]] = defaultdict(list)
        for name in self._tools:
            path_types = []
            for path in paths:
                path_type = self._get_context_type(name)
                for segment in path:
                    path_type = path_type.get("attributes", {}).get(segment, {})
                path_types.append(path_type)
            names_by_types[to_json(path_types)].append(name)
        return list(names_by_types.values())

    def select_tools(self, policy: cedar.Policy) -> frozenset[str]:
        """Return the tools that `policy` names, and one of each group that it cannot tell apart."""
        named_tools = frozenset(cedar.iterate_entity_ids(policy.tree, "Action"))
        if not named_tools <= self._tools.keys():
            # The policy is invalid. Cedar's message may suggest the name of any tool.
            return frozenset(self._tools)
        if policy.tools and policy.tools <= named_tools:
            return named_tools
        paths = frozenset(
            path[:2]
            for path in iterate_context_paths(policy.tree)
            if not path or path[0] in _TOOL_ATTRIBUTES
        )
        representatives = (
            next((name for name in group if name not in named_tools), group[0])
            for group in self._group_tools(paths)
        )
        return named_tools.union(representatives)


def check_policy_types(
    policies: list[cedar.Policy], tools: Mapping[str, Tool]
) -> list[cedar.PolicyError]:
    """Return the type errors of `policies`, ordered by file and line."""
    selector = _ToolSelector(tools)
    policies_by_tools: dict[frozenset[str], list[cedar.Policy]] = defaultdict(list)
    for policy in policies:
        policies_by_tools[selector.select_tools(policy)].append(policy)
    errors = []
    for tool_names, group in policies_by_tools.items():
        selected_tools = {name: tools[name] for name in sorted(tool_names)}
        errors += cedar.find_type_errors(group, selected_tools, tools)
    return sorted(errors, key=lambda error: (error.file, error.line))
