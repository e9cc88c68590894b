"""The FastAPI dependencies of the executor."""

from typing import Annotated, NamedTuple

from fastapi import Depends, Request

from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.identity import Actor
from remit_contracts.mandates import Proof
from remit_contracts.types import Id, Name
from remit_executor.attempt_results import AttemptResultRecorder
from remit_executor.job_payloads import ExecutionJob, ExecutionJobRepository
from remit_executor.job_runner import ExecutionJobRunner
from remit_rules.checks import is_registered_instance
from remit_runtime.api.dependencies import ControlDep, MandateTokensDep, get_resources, provide
from remit_runtime.auth.dependencies import BearerTokenDep, ProofDep, set_agent_sender, set_sender
from remit_runtime.auth.mandate_tokens import VerifiedToken
from remit_runtime.clock import Clock
from remit_runtime.db.engine import Database
from remit_runtime.jobs.repository import JobRepository
from remit_runtime.refusal_recorder import AuthenticatedSender

JobsDep = Annotated[ExecutionJobRepository, provide(JobRepository)]
RecorderDep = Annotated[AttemptResultRecorder, provide(AttemptResultRecorder)]
RunnerDep = Annotated[ExecutionJobRunner, provide(ExecutionJobRunner)]


async def get_clock(request: Request) -> Clock:
    """Return the service's clock."""
    return get_resources(request).clock


ClockDep = Annotated[Clock, Depends(get_clock)]


async def find_job(
    database: Database, jobs: ExecutionJobRepository, tenant: str, action_id: str
) -> ExecutionJob | None:
    """Return the job of an action, or None if `tenant` has no such job."""
    async with database.connect() as connection:
        loaded_jobs = await jobs.load_jobs(connection, [action_id])
    return next((job for job in loaded_jobs if job.tenant == tenant), None)


class Redemption(NamedTuple):
    """An authenticated worker's request for an action. Its key is registered for `systems`."""

    tenant: str
    action_id: str
    worker_key: str
    systems: list[str]


async def authenticate_worker(
    request: Request, tenant: Name, action: Id, proof: ProofDep, control: ControlDep
) -> Redemption:
    """Verify a worker's proof, whose audience is `redeem:<action>` and whose token is empty."""
    worker_key, _ = Proof.verify_for_request(proof, f"redeem:{action}", "")
    await control.wait_for_barrier()
    tenant_config = control.state.tenants.get(tenant)
    all_systems = tenant_config.config.systems if tenant_config else {}
    systems = [name for name, system in all_systems.items() if worker_key in system.keys]
    if not systems:
        raise RefusalError(ErrorCode.KEY_UNKNOWN, "the key is not a worker's in this tenant")
    set_sender(request, AuthenticatedSender(tenant, f"system#{systems[0]}"))
    return Redemption(tenant, action, worker_key, systems)


RedemptionDep = Annotated[Redemption, Depends(authenticate_worker)]


async def authenticate_agent(
    request: Request,
    action: Id,
    token: BearerTokenDep,
    proof: ProofDep,
    mandate_tokens: MandateTokensDep,
    control: ControlDep,
    clock: ClockDep,
) -> VerifiedToken:
    """Verify the token of an agent's instance, whose proof has the audience `redeem:<action>`.

    The gate checks the instance that sent the intent. This may be another, so it is checked here.
    """
    verified_token = mandate_tokens.authenticate_holder(token, proof, f"redeem:{action}")
    mandate = verified_token.mandate
    claims = verified_token.token
    set_agent_sender(request, mandate.tenant, mandate.agent)
    await control.wait_for_barrier()
    agent = control.get_tenant_config(mandate.tenant).config.agents.get(mandate.agent)
    if reason := verified_token.get_termination_reason(control.state, claims.key, clock()):
        raise RefusalError(reason.code, reason.detail, reason.check)
    if claims.exp <= clock().timestamp():
        raise RefusalError(ErrorCode.TOKEN_EXPIRED, check="token")
    workload = claims.cnf and claims.cnf.workload
    actor = Actor(agent=mandate.agent, key=str(claims.key), workload=workload)
    if agent is None or not is_registered_instance(agent, actor):
        raise RefusalError(ErrorCode.INSTANCE_UNKNOWN, check="agents")
    return verified_token


AgentTokenDep = Annotated[VerifiedToken, Depends(authenticate_agent)]
