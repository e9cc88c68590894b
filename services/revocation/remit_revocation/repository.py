"""Every query of the revocation service."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy.dialects.postgresql import insert
from sqlmodel import any_, col, func, select, update

from remit_contracts import limits
from remit_contracts.events.control import Revocation
from remit_revocation.tables import RevocationRow
from remit_runtime.db.columns import inline_constant, is_any_of
from remit_runtime.db.connection import Connection
from remit_runtime.row_age import get_oldest_row_age_s

_IS_UNFENCED = col(RevocationRow.stage) == inline_constant("recorded")


@dataclass(frozen=True)
class StoredRevocation:
    """A `RevocationRow` with its report parsed."""

    tenant: str
    version: int
    last_version: int
    report: Revocation
    is_expired: bool = False

    @property
    def expires_at(self) -> datetime | None:
        """When all that the tombstone covers expires. None if that is unknown, or work remains.

        An undo cites its tombstone, so one with an order to compensate never expires.
        """
        if not self.report.complete or self.last_version != self.version:
            return None
        return self.report.services["authority"].expires_at


def _parse_row(row: RevocationRow) -> StoredRevocation:
    report = Revocation.model_validate_json(row.report)
    return StoredRevocation(row.tenant, row.version, row.last_version, report, row.is_expired)


async def find_revocation(
    connection: Connection, tombstone_id: str, *, lock: bool = False
) -> StoredRevocation | None:
    """Return the revocation of a tombstone in any tenant, or None."""
    statement = select(RevocationRow).where(RevocationRow.id == tombstone_id)
    row = await connection.fetch_first(statement.with_for_update() if lock else statement)
    return _parse_row(row) if row else None


async def list_revocations(
    connection: Connection, tenant: str, before_version: int
) -> list[StoredRevocation]:
    """Return one page of a tenant's revocations, newest first."""
    rows = await connection.fetch_all(
        select(RevocationRow)
        .where(RevocationRow.tenant == tenant, RevocationRow.version < before_version)
        .order_by(col(RevocationRow.version).desc())
        .limit(limits.PAGE_ROWS)
    )
    return [_parse_row(row) for row in rows]


async def lock_unfenced_revocations(
    connection: Connection, max_version: int
) -> list[StoredRevocation]:
    """Lock and return the revocations up to `max_version` that are still `recorded`."""
    rows = await connection.fetch_all(
        select(RevocationRow)
        .where(_IS_UNFENCED, RevocationRow.version <= max_version)
        .order_by(RevocationRow.id)
        .with_for_update()
    )
    return [_parse_row(row) for row in rows]


async def get_unfenced_age_s(connection: Connection) -> float:
    """Return the age of the oldest revocation that is still `recorded`, or 0 if there is none."""
    return await get_oldest_row_age_s(connection, col(RevocationRow.created_at), _IS_UNFENCED)


async def count_recent_revocations(
    connection: Connection, tenant: str, created_by: str, period: timedelta
) -> int:
    """Return how many revocations `created_by` has recorded in the last `period`."""
    return await connection.fetch_one(
        select(func.count()).where(
            RevocationRow.tenant == tenant,
            RevocationRow.created_by == created_by,
            col(RevocationRow.created_at) > func.now() - period,
        )
    )


async def find_stored_ids(connection: Connection, tombstone_ids: Iterable[str]) -> set[str]:
    """Return those of `tombstone_ids` that have a stored revocation."""
    statement = select(RevocationRow.id).where(is_any_of(RevocationRow.id, tombstone_ids))
    return set(await connection.fetch_all(statement))


async def expire_revocations(connection: Connection, cutoff: datetime) -> list[RevocationRow]:
    """Mark the next revocations that expire before `cutoff` as expired, and return them."""
    due_ids = (
        select(RevocationRow.id)
        .where(~col(RevocationRow.is_expired), col(RevocationRow.expires_at) < cutoff)
        .limit(limits.BATCH_RECORDS)
        .with_for_update(skip_locked=True)
    )
    return await connection.fetch_returned(
        update(RevocationRow)
        .where(col(RevocationRow.id) == any_(func.array(due_ids.scalar_subquery())))
        .values(is_expired=True)
        .returning(RevocationRow)
    )


async def save_revocation(connection: Connection, revocation: StoredRevocation) -> None:
    """Insert `revocation`, or update its report."""
    report = revocation.report
    changes = {
        "version": revocation.version,
        "last_version": revocation.last_version,
        "expires_at": revocation.expires_at,
        "stage": report.stage,
        "report": report.model_dump_json(),
    }
    statement = insert(RevocationRow).values(
        id=report.tombstone,
        tenant=revocation.tenant,
        created_by=report.by.key,
        **changes,
    )
    await connection.execute(
        statement.on_conflict_do_update(index_elements=[col(RevocationRow.id)], set_=changes)
    )
