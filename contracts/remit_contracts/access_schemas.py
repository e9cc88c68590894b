"""Response bodies that describe an agent's state and effective access."""

from typing import Literal

from pydantic import AwareDatetime

from remit_contracts.permissions import Permissions
from remit_contracts.types import Id, Model, Name

AgentState = Literal["active", "quarantined", "stopped", "suspended", "retired"]


class AgentSummary(Model):
    """An agent's registration and present state.

    `lifecycle` is the configured state. `state` also reflects `kill_switches`, the ids of those in
    force that cover all of the agent's work.
    """

    agent: Name
    lifecycle: str
    state: AgentState
    kill_switches: list[Id] = []
    owner: str
    purpose: str = ""


class AgentList(Model):
    """A tenant's agents, ordered by name."""

    agents: list[AgentSummary]


class ToolReach(Model):
    """How a tool reaches an agent, and which agents depend on that.

    Attributes:
        tasks: The task templates whose mandates can give it, directly or by delegation.
        delegates: The agents that can use it under a mandate that has passed through this agent.
            Their actions need this agent's permission too.
        is_blocked: A kill switch or a suspension blocks it at present, on every path.
    """

    tasks: list[Name]
    delegates: list[Name] = []
    is_blocked: bool = False


class AgentAccess(AgentSummary):
    """An agent's effective access. Policies, limits and budgets can still refuse an action.

    Attributes:
        tools: What its roles allow, for the tools that some mandate can give it.
        reach: An entry for each of `tools`.
        unreachable: The other tools that its roles allow.
        roles: Its roles, each with the other agents that have it.
        tasks: The task templates that name the agent.
        delegators: The agents that may delegate to it.
    """

    tools: Permissions
    reach: dict[str, ToolReach]
    unreachable: list[str]
    roles: dict[Name, list[Name]]
    tasks: list[Name]
    delegators: list[Name]


class DelegateUse(Model):
    """The latest use of a tool by one of its `ToolReach.delegates`."""

    agent: Name
    at: AwareDatetime


class ToolUsage(Model):
    """When an agent last used each tool successfully, and when its delegates did.

    A delegate's use counts whichever agent delegated to it. `unused` lists the tools of the agent's
    effective access that neither has used.
    """

    last_used: dict[str, AwareDatetime]
    by_delegates: dict[str, DelegateUse] = {}
    unused: list[str] = []
