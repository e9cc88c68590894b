"""The auditors' API for a log: checkpoints and exports."""

from fastapi import APIRouter
from fastapi.responses import StreamingResponse
from pydantic import AwareDatetime

from remit_contracts.evidence_schemas import LogHeadResponse
from remit_contracts.types import TenantName
from remit_evidence.dependencies import AuditorDep, LogReaderDep, ReaderDep, ReadRecorderDep
from remit_evidence.schemas import Position
from remit_runtime.api.parameters import TENANT_PATH
from remit_runtime.api.route import StrictRoute

router = APIRouter(route_class=StrictRoute)


@router.get(f"{TENANT_PATH}/log")
async def get_log_head(
    tenant: TenantName, _reader: ReaderDep, log_reader: LogReaderDep, since_size: Position = 0
) -> LogHeadResponse:
    """Return the latest checkpoint, with proof that it extends the first `since_size` entries."""
    return await log_reader.get_head(tenant, since_size)


@router.get(f"{TENANT_PATH}/export", response_class=StreamingResponse)
async def export_log(
    tenant: TenantName,
    caller: AuditorDep,
    read_recorder: ReadRecorderDep,
    log_reader: LogReaderDep,
    since: AwareDatetime,
    until: AwareDatetime | None = None,
) -> StreamingResponse:
    """Return a period's events, without values, as JSON lines that prove that none is omitted."""
    await read_recorder.record_read(caller.identity.subject)
    lines = await log_reader.prepare_export(tenant, since, until)
    return StreamingResponse(lines, media_type="application/jsonl")
