"""Adds notes, and places and releases legal holds. Each change is an event in the log."""

import re

from remit_contracts.canonical_json import derive_id
from remit_contracts.disclosures import Disclosures
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.events.governance import EvidenceScope, HoldChanged, NoteAdded
from remit_contracts.evidence_schemas import Hold, NoteRequest
from remit_contracts.identity import Subject
from remit_evidence.repository import holds
from remit_evidence.tables import HoldRow
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.control.scope_validation import resolve_subject_key
from remit_runtime.db.locks import AdvisoryLock, acquire_transaction_lock
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.messaging.repository import insert_new_event_ids

_ID_PATTERN = re.compile("[0-9a-f]{32}")


def validate_evidence_scope(
    scope: EvidenceScope, tenant: str, control: ControlStateFollower
) -> EvidenceScope:
    """Return `scope`, with a subject's id as `issuer#id`. Refuse an id of the wrong form."""
    if scope.kind == "subject":
        subject_key = resolve_subject_key(scope.id, control.get_tenant_config(tenant).config)
        return EvidenceScope(kind="subject", id=subject_key)
    is_valid_tenant = scope.kind == "tenant" and scope.id in ("", tenant)
    is_valid_id = scope.kind != "tenant" and _ID_PATTERN.fullmatch(scope.id) is not None
    if not (is_valid_tenant or is_valid_id):
        raise RefusalError(ErrorCode.MALFORMED, f"that is not the id of this {scope.kind}")
    return scope


def parse_hold(row: HoldRow) -> Hold:
    """Return the API's form of a stored hold."""
    scope = EvidenceScope.model_validate({"kind": row.scope_kind, "id": row.scope_id})
    return Hold(hold=row.id, portion=scope)


async def add_note(
    unit_of_work: UnitOfWork, tenant: str, action_id: str, request: NoteRequest, author: Subject
) -> None:
    """Link a note to an action, unless `author` has already sent one with the same id."""
    if request.id:
        idempotency_key = derive_id("note", action_id, author.key, request.id)
        if not await insert_new_event_ids(unit_of_work, [idempotency_key]):
            return
    payload = NoteAdded(action=action_id, kind=request.kind, by=author)
    unit_of_work.emit_event(payload, tenant, action_id, Disclosures.bind({"note": request.note}))


async def place_hold(
    unit_of_work: UnitOfWork, tenant: str, hold: Hold, note: str, placed_by: Subject
) -> None:
    """Place `hold`, unless it is already active. Refuse an id that was used in any other way."""
    # With this lock, the hold applies to every erasure that commits after it.
    await acquire_transaction_lock(unit_of_work, AdvisoryLock.LEGAL_HOLDS, tenant)
    existing_row = await holds.find_hold(unit_of_work, hold.hold)
    if existing_row is not None:
        is_same_hold = existing_row.tenant == tenant and parse_hold(existing_row) == hold
        if is_same_hold and existing_row.is_active:
            return
        raise RefusalError(
            ErrorCode.CONFLICT, "this id names another hold, or one that was released"
        )
    scope = hold.portion
    row = HoldRow(
        id=hold.hold, tenant=tenant, scope_kind=scope.kind, scope_id=scope.id, is_active=True
    )
    await holds.insert_hold(unit_of_work, row)
    payload = HoldChanged(hold=hold.hold, portion=scope, held=True, by=placed_by)
    unit_of_work.emit_event(payload, tenant, hold.hold, Disclosures.bind({"note": note}))


async def release_hold(
    unit_of_work: UnitOfWork, tenant: str, hold_id: str, note: str, released_by: Subject
) -> Hold:
    """Release and return a hold. Refuse one that is not active in `tenant`."""
    row = await holds.deactivate_hold(unit_of_work, tenant, hold_id)
    if row is None:
        raise RefusalError(ErrorCode.NOT_FOUND, "no such hold is in force")
    hold = parse_hold(row)
    payload = HoldChanged(hold=hold_id, portion=hold.portion, held=False, by=released_by)
    unit_of_work.emit_event(payload, tenant, hold_id, Disclosures.bind({"note": note}))
    return hold
