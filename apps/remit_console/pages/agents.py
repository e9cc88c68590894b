"""The list of agents, and the page of one agent's effective access."""

import asyncio

from fastapi import APIRouter, Response

from remit_console.dependencies import RequestContextDep
from remit_contracts.types import Name

router = APIRouter()


@router.get("/agents")
async def show_agents(context: RequestContextDep, agent: Name | None = None) -> Response:
    """Show the effective access of `agent`, or without it the state of every agent."""
    if agent is None:
        return context.render_page("agents", agents=await context.person.list_agents())
    access, usage = await asyncio.gather(
        context.person.get_agent_access(agent), context.person.get_tool_usage(agent)
    )
    return context.render_page(
        "agent",
        access=access,
        permissions_by_tool=access.dump_without_defaults()["tools"],
        usage=usage,
    )
