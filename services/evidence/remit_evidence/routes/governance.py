"""The API for challenges, corrections, legal holds and erasure."""

from fastapi import APIRouter

from remit_contracts.api_schemas import LiftRequest
from remit_contracts.events.governance import EvidenceScope
from remit_contracts.evidence_schemas import (
    CreateHoldRequest,
    ErasureResponse,
    Hold,
    HoldList,
    NoteRequest,
)
from remit_contracts.types import Id, Name, generate_id
from remit_evidence import governance
from remit_evidence.access import Reader, authorize_reader, get_indexed_action
from remit_evidence.dependencies import EraserDep, GovernorDep
from remit_evidence.repository.holds import list_active_holds
from remit_runtime.api.dependencies import ControlDep, DatabaseDep, TransactionsDep
from remit_runtime.api.parameters import TENANT_PATH
from remit_runtime.api.route import StrictRoute
from remit_runtime.auth.dependencies import CallerDep, require_power

router = APIRouter(route_class=StrictRoute)


@router.post(f"{TENANT_PATH}/actions/{{action}}/notes")
async def add_note(
    tenant: Name,
    action: Id,
    body: NoteRequest,
    caller: CallerDep,
    control: ControlDep,
    database: DatabaseDep,
    transactions: TransactionsDep,
) -> NoteRequest:
    """Add a note. Any reader of the action may challenge it; a correction needs `govern`."""
    if body.kind == "challenge":
        reader = authorize_reader(caller, control, tenant, "govern", "audit")
    else:
        caller.require_any_power("govern")
        reader = Reader(caller.identity.subject, grants=None)
    await get_indexed_action(database, tenant, action, reader)
    async with transactions.begin() as unit_of_work:
        await governance.add_note(unit_of_work, tenant, action, body, reader.person)
    return body


@router.get(f"{TENANT_PATH}/holds", dependencies=[require_power("govern", "audit")])
async def list_holds(tenant: Name, database: DatabaseDep) -> HoldList:
    """List the active legal holds."""
    async with database.connect() as connection:
        rows = await list_active_holds(connection, tenant)
    return HoldList(holds=[governance.parse_hold(row) for row in rows])


@router.post(f"{TENANT_PATH}/holds")
async def place_hold(
    tenant: Name,
    body: CreateHoldRequest,
    caller: GovernorDep,
    control: ControlDep,
    transactions: TransactionsDep,
) -> Hold:
    """Protect values from erasure, by request or by retention, until the hold is released."""
    scope = governance.validate_evidence_scope(body.portion, tenant, control)
    hold = Hold(hold=body.id or generate_id(), portion=scope)
    async with transactions.begin() as unit_of_work:
        await governance.place_hold(unit_of_work, tenant, hold, body.note, caller.identity.subject)
    return hold


@router.post(f"{TENANT_PATH}/holds/{{hold}}/release")
async def release_hold(
    tenant: Name, hold: Id, body: LiftRequest, caller: GovernorDep, transactions: TransactionsDep
) -> Hold:
    """End a legal hold."""
    async with transactions.begin() as unit_of_work:
        return await governance.release_hold(
            unit_of_work, tenant, hold, body.note, caller.identity.subject
        )


@router.post(f"{TENANT_PATH}/erasures")
async def erase_values(
    tenant: Name, body: EvidenceScope, caller: GovernorDep, control: ControlDep, eraser: EraserDep
) -> ErasureResponse:
    """Erase the values of finished actions and ended mandates. Every proof stays valid."""
    scope = governance.validate_evidence_scope(body, tenant, control)
    return await eraser.erase_scope(tenant, scope, caller.identity.subject)
