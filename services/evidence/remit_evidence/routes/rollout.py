"""The API that compares recorded actions with a draft configuration."""

from typing import Annotated

from fastapi import APIRouter, Query

from remit_contracts.evidence_schemas import WhatIfPage, WhatIfRequest
from remit_contracts.types import Name
from remit_contracts.usage import DelegationPage, UsagePage, UsagePeriod
from remit_evidence.dependencies import AuditorDep, ReadRecorderDep
from remit_evidence.rollout.configs import compile_draft
from remit_evidence.rollout.histories import rebuild_histories
from remit_evidence.rollout.recorded_actions import load_recorded_page
from remit_evidence.rollout.usage import collect_usage, load_delegation_page
from remit_evidence.rollout.what_if import compare_decisions
from remit_runtime.api.dependencies import DatabaseDep
from remit_runtime.api.parameters import TENANT_PATH
from remit_runtime.api.route import LARGE_BODY, StrictRoute

router = APIRouter(route_class=StrictRoute)


@router.post(f"{TENANT_PATH}/what-if", openapi_extra=LARGE_BODY)
async def evaluate_draft(
    tenant: Name,
    body: WhatIfRequest,
    caller: AuditorDep,
    read_recorder: ReadRecorderDep,
    database: DatabaseDep,
) -> WhatIfPage:
    """Re-evaluate one page of history, oldest first. Mandates stay as they were issued."""
    draft = await compile_draft(body.config)
    async with database.connect() as connection:
        page = await load_recorded_page(connection, tenant, body)
        histories = await rebuild_histories(connection, tenant, page, draft)
    await read_recorder.record_read(caller.identity.subject)
    return compare_decisions(histories, draft)


@router.post(f"{TENANT_PATH}/usage", openapi_extra=LARGE_BODY)
async def list_usage(
    tenant: Name,
    body: WhatIfRequest,
    caller: AuditorDep,
    read_recorder: ReadRecorderDep,
    database: DatabaseDep,
) -> UsagePage:
    """Describe one page of the actions that were not refused, in terms of a draft's roles."""
    draft = await compile_draft(body.config)
    async with database.connect() as connection:
        page = await load_recorded_page(connection, tenant, body)
    await read_recorder.record_read(caller.identity.subject)
    return collect_usage(page, draft)


@router.get(f"{TENANT_PATH}/usage/delegations")
async def list_delegation_usage(
    tenant: Name,
    period: Annotated[UsagePeriod, Query()],
    caller: AuditorDep,
    read_recorder: ReadRecorderDep,
    database: DatabaseDep,
) -> DelegationPage:
    """Describe what delegators asked for in one page of child mandates."""
    await read_recorder.record_read(caller.identity.subject)
    async with database.connect() as connection:
        return await load_delegation_page(connection, tenant, period)
