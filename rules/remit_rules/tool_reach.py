"""Computes which tools can reach which agents, through task templates and delegation.

An action needs its tool in the task template, in the subject's roles and in the roles of every
agent in the chain. Constraints on values, policies and budgets are not evaluated here.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime

from remit_contracts.tenant_config import TaskTemplate, TenantConfig
from remit_rules.compiled_config import CompiledTenantConfig

ToolsByAgent = dict[str, set[str]]


def _list_people_role_sets(config: TenantConfig) -> set[frozenset[str]]:
    """Return the largest sets of roles that one person can have, as a member of every group."""
    role_sets = set()
    for provider in config.sign_in:
        common_roles = frozenset(provider.everyone).union(*provider.groups.values())
        role_sets.add(common_roles)
        role_sets.update(common_roles.union(roles) for roles in provider.people.values())
    return role_sets


def collect_role_tools(tenant_config: CompiledTenantConfig, roles: Iterable[str]) -> set[str]:
    """Return the tools that any of `roles` allows."""
    return {tool for role in roles for tool in tenant_config.role_tools[role]}


class DelegationGraph:
    """The paths along which mandates can travel at `now`.

    Each agent can hold and pass on only its `allowed_tools`.
    """

    def __init__(
        self, tenant_config: CompiledTenantConfig, allowed_tools: ToolsByAgent, now: datetime
    ) -> None:
        self._tenant_config = tenant_config
        self._config = tenant_config.config
        self._allowed_tools = allowed_tools
        self._people_role_sets = _list_people_role_sets(self._config)
        self._grants = [grant for grant in self._config.grants.values() if now < grant.expires_at]

    def _compute_root_tools(self, template: TaskTemplate, agent: str) -> set[str]:
        """Return the tools that a person or a grant can give `agent` by opening the task."""
        grant_role_sets = [grant.roles for grant in self._grants if grant.agent == agent]
        subject_roles = {
            role
            for roles in (*self._people_role_sets, *grant_role_sets)
            if any(role in roles for role in template.roles)
            for role in roles
        }
        subject_tools = collect_role_tools(self._tenant_config, subject_roles)
        return self._allowed_tools[agent].intersection(template.tools, subject_tools)

    def _delegate_tools(self, holdings: ToolsByAgent) -> ToolsByAgent:
        """Return what each agent can hold one delegation after `holdings`."""
        next_holdings: ToolsByAgent = defaultdict(set)
        for agent, tools in holdings.items():
            for delegate in self._config.agents[agent].delegates_to:
                next_holdings[delegate] |= tools & self._allowed_tools[delegate]
        return next_holdings

    def _iterate_holdings(self, template: TaskTemplate) -> Iterator[tuple[ToolsByAgent, int]]:
        """Yield the holdings at each index of a chain, with the number of delegations left."""
        holdings = {agent: self._compute_root_tools(template, agent) for agent in template.agents}
        for delegations_left in reversed(range(template.max_depth)):
            yield holdings, delegations_left
            holdings = self._delegate_tools(holdings)

    def find_usable_tools(self, template: TaskTemplate, agent: str) -> set[str]:
        """Return the tools that `agent` can use in a task of `template`."""
        return {
            tool
            for holdings, _ in self._iterate_holdings(template)
            for tool in holdings.get(agent, ())
        }

    def find_delegated_tools(self, template: TaskTemplate, agent: str) -> ToolsByAgent:
        """Return the tools that other agents can use in a chain that passes through `agent`."""
        delegated_tools: ToolsByAgent = defaultdict(set)
        for holdings, delegations_left in self._iterate_holdings(template):
            downstream = {agent: holdings.get(agent, set())}
            for _ in range(delegations_left):
                downstream = self._delegate_tools(downstream)
                for delegate, tools in downstream.items():
                    delegated_tools[delegate] |= tools
        delegated_tools.pop(agent, None)
        return delegated_tools
