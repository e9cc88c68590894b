"""The API with which workers, and agents that run functions, redeem actions and report results."""

from datetime import datetime

from fastapi import APIRouter

from remit_contracts.api_schemas import ActionStateResponse
from remit_contracts.canonical_json import parse_json_lossless
from remit_contracts.error_codes import ErrorCode, Reason, RefusalError
from remit_contracts.jws import verify_payload
from remit_contracts.keys import SigningKey
from remit_contracts.permits import Permit, RedeemRequest, RedeemResponse, Report, ReportRequest
from remit_contracts.types import Id, Name
from remit_executor import repository
from remit_executor.connectors.worker import WORKER_CONNECTOR, WorkerReport
from remit_executor.dependencies import (
    AgentTokenDep,
    ClockDep,
    JobsDep,
    RecorderDep,
    RedemptionDep,
    RunnerDep,
    find_job,
)
from remit_executor.job_payloads import ExecutionJob, get_compiled_tool
from remit_executor.job_runner import ExecutionJobRunner
from remit_executor.permits import build_permit
from remit_rules.compiled_config import CompiledTool
from remit_runtime.api.dependencies import ControlDep, DatabaseDep, KeyringDep
from remit_runtime.api.parameters import TENANT_PATH
from remit_runtime.api.route import StrictRoute
from remit_runtime.errors import ConcurrentUpdateError

router = APIRouter(route_class=StrictRoute)

_EFFECT_PATH = f"{TENANT_PATH}/effects/{{action}}"
_NO_OPEN_COMMAND = "no such command is open: it was redeemed, revoked or expired"


async def _redeem_job(
    job: ExecutionJob,
    tool: CompiledTool,
    holder: str,
    runner: ExecutionJobRunner,
    signing_key: SigningKey,
    current_time: datetime,
) -> RedeemResponse:
    """Claim an attempt of an offered job, and return it with a permit for the key `holder`."""
    offered_until = job.payload.offered_until
    if offered_until is None or current_time >= offered_until:
        raise RefusalError(ErrorCode.NOT_FOUND, _NO_OPEN_COMMAND)

    gate_result = await runner.redeem_command(job, tool)
    if gate_result is None:
        raise ConcurrentUpdateError("the action changed on its way to the gate")
    if isinstance(gate_result, Reason):
        raise RefusalError(gate_result.code, gate_result.detail, gate_result.check)
    if gate_result.tool.definition.runs_in != tool.definition.runs_in:
        # The tool changed on the way to the gate, which has recorded another party as its runner.
        raise RefusalError(ErrorCode.NOT_FOUND, _NO_OPEN_COMMAND)
    permit = build_permit(gate_result, holder)
    return RedeemResponse(
        action=job.id,
        attempt=permit.attempt,
        tool=permit.tool,
        params=gate_result.action.params,
        deadline=permit.exp,
        permit=permit.sign(signing_key),
    )


@router.post(f"{_EFFECT_PATH}/redeem")
async def redeem_command(
    redemption: RedemptionDep,
    database: DatabaseDep,
    jobs: JobsDep,
    runner: RunnerDep,
    control: ControlDep,
    keyring: KeyringDep,
    clock: ClockDep,
) -> RedeemResponse:
    """Run the gate and return the parameters, once.

    The proof's `aud` is `redeem:<action>`, and its token is empty.
    """
    job = await find_job(database, jobs, redemption.tenant, redemption.action_id)
    if job is None:
        raise RefusalError(ErrorCode.NOT_FOUND, _NO_OPEN_COMMAND)
    tool = get_compiled_tool(job, control.state)
    if tool is None or tool.definition.runs_in or tool.definition.system not in redemption.systems:
        raise RefusalError(ErrorCode.NOT_FOUND, _NO_OPEN_COMMAND)
    return await _redeem_job(job, tool, redemption.worker_key, runner, keyring.key, clock())


@router.post("/v1/actions/{action}/redeem")
async def redeem_own_action(
    verified_token: AgentTokenDep,
    action: Id,
    body: RedeemRequest,
    database: DatabaseDep,
    jobs: JobsDep,
    runner: RunnerDep,
    control: ControlDep,
    keyring: KeyringDep,
    clock: ClockDep,
) -> RedeemResponse:
    """Run the gate for a tool with `runs_in: agent`, and return the parameters, once.

    The bearer token is that of the action's own mandate. The proof's `aud` is `redeem:<action>`.
    """
    mandate = verified_token.mandate
    job = await find_job(database, jobs, mandate.tenant, action)
    if job is None or job.payload.request.mandate != mandate.id:
        raise RefusalError(ErrorCode.NOT_FOUND, _NO_OPEN_COMMAND)
    tool = get_compiled_tool(job, control.state)
    if tool is None or tool.definition.runs_in != "agent" or tool.name not in body.tools:
        raise RefusalError(ErrorCode.NOT_FOUND, _NO_OPEN_COMMAND)
    key_id = verified_token.token.key
    # Authentication passes a quarantined key, which may still read.
    tombstone = verified_token.find_tombstone(
        control.state, key_id, is_read=tool.definition.is_read
    )
    if tombstone:
        raise RefusalError(tombstone.reason.code, tombstone.reason.detail, tombstone.reason.check)
    return await _redeem_job(job, tool, str(key_id), runner, keyring.key, clock())


@router.post(f"{_EFFECT_PATH}/report")
async def report_result(
    tenant: Name,
    action: Id,
    body: ReportRequest,
    database: DatabaseDep,
    jobs: JobsDep,
    runner: RunnerDep,
    recorder: RecorderDep,
    control: ControlDep,
    keyring: KeyringDep,
) -> ActionStateResponse:
    """Accept the signed result from the permit's holder, however late. It is idempotent."""
    signer, report_json = verify_payload(body.report, Report.TYP)
    report = Report.parse(parse_json_lossless(report_json))
    permit = Permit.verify(report.permit, keyring.trust.get_active_key_ids("executor"))
    await control.wait_for_barrier()
    system = control.get_tenant_config(permit.tenant).config.systems.get(permit.aud)
    is_holder = (permit.tenant, permit.action, permit.holder) == (tenant, action, signer)
    is_worker = system is not None and signer in system.keys
    if not is_holder or not (is_worker or permit.runs_in == "agent"):
        raise RefusalError(
            ErrorCode.KEY_UNKNOWN, "only the holder of this action's permit reports on it"
        )

    result = WORKER_CONNECTOR.parse_response(WorkerReport(report, body.report))
    job = await find_job(database, jobs, tenant, action)
    state = None
    if job:
        tool = get_compiled_tool(job, control.state)
        if permit.runs_in and tool and tool.definition.is_read and result.status == "unknown":
            # A read leaves no doubt, and the agent's exception is no reason to run it again.
            result.status = "failed"
        state = await runner.record_worker_result(job, permit.attempt, result)
    elif result.status == "succeeded":
        await recorder.record_late_success(tenant, action, permit.attempt)
    if state is None:
        async with database.connect() as connection:
            state = await repository.get_claim_state(connection, action)
    return ActionStateResponse(action=action, state=state)
