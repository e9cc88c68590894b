"""The route through which an agent reads the progress of its running MCP call."""

from fastapi import APIRouter

from remit_contracts.api_schemas import Progress, ProgressResponse
from remit_contracts.types import Id
from remit_executor import repository
from remit_executor.dependencies import ClockDep, JobsDep, find_job
from remit_rules.tool_descriptors import may_see_whole_result
from remit_runtime.api.dependencies import ControlDep, DatabaseDep
from remit_runtime.api.route import StrictRoute
from remit_runtime.auth.dependencies import HolderTokenDep

router = APIRouter(route_class=StrictRoute)


@router.get("/v1/actions/{action}/progress")
async def get_progress(
    action: Id,
    verified_token: HolderTokenDep,
    database: DatabaseDep,
    jobs: JobsDep,
    control: ControlDep,
    clock: ClockDep,
) -> ProgressResponse:
    """Return a running call's progress to the action's own mandate, if it may see the whole result.

    The proof's `aud` is `status`. Anyone else gets the response for a call without progress. That
    is not a refusal, so polling adds nothing to the evidence.
    """
    mandate = verified_token.mandate
    job = await find_job(database, jobs, mandate.tenant, action)
    if job is None or job.payload.request.mandate != mandate.id:
        return ProgressResponse()
    async with database.connect() as connection:
        row = await repository.find_progress(connection, action, job.payload.attempt)
    if row is None:
        return ProgressResponse()
    await control.wait_for_barrier()
    state = control.state
    current_time = clock()
    if verified_token.get_termination_reason(state, verified_token.token.key, current_time):
        return ProgressResponse()
    # A message or a total can reveal what `rows` or `fields` would remove from the result.
    if not may_see_whole_result(mandate, job.payload.request.tool, state, current_time):
        return ProgressResponse()
    return ProgressResponse(latest=Progress.model_validate_json(row.progress))
