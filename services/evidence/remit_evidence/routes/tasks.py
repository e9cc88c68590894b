"""The API for tasks and their mandates."""

from fastapi import APIRouter

from remit_contracts.evidence_schemas import TaskPage, TaskTree
from remit_contracts.types import Id, Name
from remit_evidence.access import authorize_task_owner
from remit_evidence.dependencies import ReadRecorderDep, TaskReaderDep
from remit_runtime.api.dependencies import DatabaseDep
from remit_runtime.api.parameters import TENANT_PATH, PageCursor
from remit_runtime.api.route import StrictRoute
from remit_runtime.auth.dependencies import CallerDep

router = APIRouter(route_class=StrictRoute)


@router.get(f"{TENANT_PATH}/tasks")
async def list_tasks(
    tenant: Name,
    caller: CallerDep,
    read_recorder: ReadRecorderDep,
    task_reader: TaskReaderDep,
    after: PageCursor = "",
    mine: bool = False,
) -> TaskPage:
    """List tasks, newest first. This needs the power `audit`, except with `mine`."""
    if mine:
        caller.require_role()
    else:
        caller.require_any_power("audit")
    await read_recorder.record_read(caller.identity.subject)
    return await task_reader.list_tasks(tenant, after, caller.identity.key if mine else None)


@router.get(f"{TENANT_PATH}/tasks/{{task}}")
async def get_task_tree(
    tenant: Name,
    task: Id,
    caller: CallerDep,
    read_recorder: ReadRecorderDep,
    task_reader: TaskReaderDep,
    database: DatabaseDep,
) -> TaskTree:
    """Return a task with its mandates, to its subject or to a caller with the power `audit`."""
    if "audit" not in caller.powers:
        await authorize_task_owner(database, caller, tenant, task)
    await read_recorder.record_read(caller.identity.subject)
    return await task_reader.get_task_tree(tenant, task)
