"""The list of tasks: all of them for an auditor, and their own for anybody else."""

from fastapi import APIRouter, Response

from remit_console.dependencies import RequestContextDep
from remit_contracts.types import Id

router = APIRouter()


@router.get("/tasks")
async def list_tasks(
    context: RequestContextDep, after: Id | None = None, mine: bool = False
) -> Response:
    """Show the page of tasks that follows the cursor `after`."""
    is_own_only = mine or not context.has_power("audit")
    task_page = await context.person.list_tasks(after, mine=is_own_only)
    return context.render_page("tasks", task_page=task_page, is_own_only=is_own_only)
