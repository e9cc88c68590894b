"""The page of one task, with its delegation tree."""

import asyncio

from fastapi import APIRouter, Response

from remit import Unavailable
from remit_console.delegation_tree import build_delegation_tree
from remit_console.dependencies import RequestContext, RequestContextDep
from remit_contracts.evidence_schemas import TaskTree
from remit_contracts.types import Id

router = APIRouter()

_SPENDING_TIMEOUT_S = 3


async def _fetch_spending(
    context: RequestContext, task: TaskTree
) -> dict[str, dict[str, str]] | None:
    """Return the spending by mandate, or None if it is forbidden or unavailable."""
    if not context.has_power("audit"):
        return None
    mandate_ids = [hop["mandate"] for hop in task.mandates if hop["budgets"]]
    if not mandate_ids:
        return {}
    try:
        async with asyncio.timeout(_SPENDING_TIMEOUT_S):
            return await context.person.get_spending(mandate_ids)
    except TimeoutError, Unavailable:
        return None


@router.get("/tasks/{task}")
async def show_task(context: RequestContextDep, task: Id) -> Response:
    """Show the task's delegation tree and the first page of its actions."""
    task_details, action_page = await asyncio.gather(
        context.person.get_task(task), context.person.search_actions(task=task, titles=True)
    )
    spending_by_mandate = await _fetch_spending(context, task_details)
    return context.render_page(
        "task",
        task=task_details,
        root=build_delegation_tree(task_details.mandates, spending_by_mandate or {}),
        has_spending=spending_by_mandate is not None,
        action_page=action_page,
    )
