"""Queries that find erasable actions and mandates, and erase their values."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, Exists
from sqlmodel import and_, col, exists, func, or_, select, update

from remit_contracts import limits
from remit_contracts.events.governance import EvidenceScope, ValuesErased
from remit_contracts.events.summaries import summarize_event
from remit_contracts.identity import Subject
from remit_contracts.intents import FINAL_STATES
from remit_evidence.repository import blocks
from remit_evidence.repository.action_writes import EVALUATED_STATE
from remit_evidence.repository.actions import build_later_filter, delete_key_digests
from remit_evidence.repository.holds import build_coverage_condition
from remit_evidence.tables import ActionRow, HoldRow, MandateRow
from remit_runtime.db.columns import is_any_of
from remit_runtime.db.connection import Connection

_ErasableTable = type[ActionRow] | type[MandateRow]

_FINISHED_STATES = (EVALUATED_STATE, *sorted(FINAL_STATES))


@dataclass(frozen=True)
class ErasureCriteria:
    """Selects what is in `scope` and older than `cutoff`. Retention has no `requested_by`."""

    tenant: str
    scope: EvidenceScope
    cutoff: datetime
    requested_by: Subject | None


class ErasureCandidate(NamedTuple):
    """An action or mandate. It may be erased if it is finished and has no legal hold."""

    id: str
    has_hold: bool
    is_finished: bool


class MandateCandidate(NamedTuple):
    """A mandate. `is_in_use` says that its task has an action that has not been erased."""

    mandate: MandateRow
    has_hold: bool
    is_in_use: bool


def _build_hold_check(table: _ErasableTable) -> Exists:
    return exists().where(col(HoldRow.is_active), build_coverage_condition(table)).correlate(table)


def _build_scope_filter(table: _ErasableTable, criteria: ErasureCriteria) -> ColumnElement[bool]:
    attributes_by_kind = {
        "action": table.id,
        "task": table.task,
        "subject": table.subject,
        "tenant": table.tenant,
    }
    return and_(
        table.tenant == criteria.tenant,
        attributes_by_kind[criteria.scope.kind] == (criteria.scope.id or criteria.tenant),
    )


async def list_action_candidates(
    connection: Connection, criteria: ErasureCriteria, after_id: str
) -> list[ErasureCandidate]:
    """Return one page of the actions that match `criteria` and still have values."""
    is_finished = and_(
        col(ActionRow.state).in_(_FINISHED_STATES), ActionRow.step_count == ActionRow.last_step
    )
    statement = select(ActionRow.id, _build_hold_check(ActionRow), is_finished).where(
        _build_scope_filter(ActionRow, criteria),
        or_(col(ActionRow.erased_by).is_(None), col(ActionRow.noted_at).is_not(None)),
        func.coalesce(ActionRow.noted_at, ActionRow.changed_at) < criteria.cutoff,
        # The previous condition implies this one, which ends the scan of the index.
        ActionRow.created_at < criteria.cutoff,
    )
    if after_id:
        statement = statement.where(build_later_filter(after_id))
    # In the order of time, a page's values are in few blocks.
    rows = await connection.fetch_tuples(
        statement.order_by(col(ActionRow.created_at), ActionRow.id).limit(limits.PAGE_ROWS)
    )
    return [ErasureCandidate(*row) for row in rows]


async def list_mandate_candidates(
    connection: Connection, criteria: ErasureCriteria, after_id: str
) -> list[MandateCandidate]:
    """Return one page of the mandates that match `criteria` and still have values, by id."""
    is_in_use = (
        exists()
        .where(col(ActionRow.task) == MandateRow.task, col(ActionRow.erased_by).is_(None))
        .correlate(MandateRow)
    )
    statement = select(MandateRow, _build_hold_check(MandateRow), is_in_use).where(
        _build_scope_filter(MandateRow, criteria),
        MandateRow.id > after_id,
        col(MandateRow.erased_by).is_(None),
    )
    # A request also covers mandates that were revoked before their expiry.
    if criteria.requested_by is None:
        statement = statement.where(MandateRow.expires_at < criteria.cutoff)
    rows = await connection.fetch_tuples(statement.order_by(MandateRow.id).limit(limits.PAGE_ROWS))
    return [MandateCandidate(*row) for row in rows]


async def erase_disclosures(
    connection: Connection,
    tenant: str,
    erasure: ValuesErased,
    event_id: str,
    max_event_time: datetime | None = None,
) -> None:
    """Erase the values of the actions and mandates that `erasure` lists.

    The log of `tenant` must be locked. A replay of an earlier erasure passes its time as
    `max_event_time`, to keep later notes.
    """
    await _clear_disclosures(connection, tenant, erasure.actions + erasure.mandates, max_event_time)
    if erasure.actions:
        await _mark_erased(connection, ActionRow, erasure.actions, event_id)
        await _clear_late_notes(connection, erasure.actions, max_event_time)
        await delete_key_digests(connection, erasure.actions)
    if erasure.mandates:
        await _mark_erased(connection, MandateRow, erasure.mandates, event_id)


async def _clear_disclosures(
    connection: Connection, tenant: str, lookup_ids: list[str], max_event_time: datetime | None
) -> None:
    """Compress each block's values again, without those of the entries of `lookup_ids`."""
    found = await blocks.find_positions(connection, tenant, lookup_ids)
    positions = found.positions_by_tenant.get(tenant, [])
    async for block, block_positions in blocks.iterate_blocks(
        connection, tenant, positions, with_values=True
    ):
        erased_positions = {
            entry.position
            for entry in map(block.get_entry, block_positions)
            if entry.disclosures
            and (max_event_time is None or summarize_event(entry.event).time <= max_event_time)
        }
        if erased_positions:
            remaining_values = [
                b"" if position in erased_positions else values
                for position, values in zip(block.positions, block.disclosures, strict=True)
            ]
            await blocks.replace_disclosures(
                connection, tenant, block.positions.start, remaining_values
            )


async def _mark_erased(
    connection: Connection, table: _ErasableTable, ids: list[str], event_id: str
) -> None:
    statement = update(table).where(is_any_of(table.id, ids), col(table.erased_by).is_(None))
    await connection.execute(statement.values(erased_by=event_id))


async def _clear_late_notes(
    connection: Connection, action_ids: list[str], max_event_time: datetime | None
) -> None:
    noted_at = col(ActionRow.noted_at)
    statement = update(ActionRow).where(is_any_of(ActionRow.id, action_ids), noted_at.is_not(None))
    if max_event_time is not None:
        statement = statement.where(noted_at <= max_event_time)
    await connection.execute(statement.values(noted_at=None))


async def mark_late_note(connection: Connection, action_id: str, noted_at: datetime) -> None:
    """Make an erased action subject to erasure and retention again, since it has a new value."""
    await connection.execute(
        update(ActionRow)
        .where(col(ActionRow.id) == action_id, col(ActionRow.erased_by).is_not(None))
        .values(noted_at=func.greatest(ActionRow.noted_at, noted_at))
    )
