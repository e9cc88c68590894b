"""Queries on anomalies."""

from datetime import datetime

from sqlmodel import col, func, select, tuple_, update

from remit_contracts.events.governance import AnomalyAcknowledged
from remit_evidence.tables import AnomalyRow
from remit_runtime.db.connection import Connection


async def insert_anomaly(connection: Connection, anomaly: AnomalyRow) -> None:
    """Insert `anomaly`, whose id must be new."""
    await connection.insert(anomaly)


async def update_anomaly_total(
    connection: Connection, tenant: str, anomaly_id: str, total: int, last_seen_at: datetime
) -> None:
    """Store the count of an anomaly that has continued."""
    await connection.execute(
        update(AnomalyRow)
        .where(col(AnomalyRow.tenant) == tenant, col(AnomalyRow.id) == anomaly_id)
        .values(total=total, last_seen_at=last_seen_at)
    )


async def merge_acknowledgment(
    connection: Connection, tenant: str, acknowledgment: AnomalyAcknowledged
) -> list[AnomalyRow]:
    """Store `acknowledgment`, unless an equal or later one is stored. Return the changed rows."""
    return await connection.fetch_returned(
        update(AnomalyRow)
        .where(
            col(AnomalyRow.tenant) == tenant,
            col(AnomalyRow.id) == acknowledgment.anomaly,
            col(AnomalyRow.acknowledged_total) < acknowledgment.count,
        )
        .values(
            acknowledged_total=acknowledgment.count,
            acknowledged_at=acknowledgment.at,
            acknowledged_by=acknowledgment.by.key,
        )
        .returning(AnomalyRow)
    )


async def lock_anomalies(connection: Connection, tenant: str, id_suffix: str) -> list[AnomalyRow]:
    """Lock and return up to two anomalies whose ids end with the hex digits `id_suffix`."""
    return await connection.fetch_all(
        select(AnomalyRow)
        .where(AnomalyRow.tenant == tenant, func.right(AnomalyRow.id, len(id_suffix)) == id_suffix)
        .limit(2)
        .with_for_update()
    )


async def find_anomaly(connection: Connection, tenant: str, anomaly_id: str) -> AnomalyRow | None:
    """Return an anomaly of `tenant`, or None."""
    return await connection.fetch_first(
        select(AnomalyRow).where(AnomalyRow.tenant == tenant, AnomalyRow.id == anomaly_id)
    )


async def list_anomalies(
    connection: Connection, tenant: str, after: AnomalyRow | None, *, only_open: bool, limit: int
) -> list[AnomalyRow]:
    """Return the anomalies that were found before `after`, newest first."""
    statement = select(AnomalyRow).where(AnomalyRow.tenant == tenant)
    if only_open:
        statement = statement.where(col(AnomalyRow.is_open))
    sort_columns = (col(AnomalyRow.found_at), col(AnomalyRow.id))
    if after:
        statement = statement.where(tuple_(*sort_columns) < (after.found_at, after.id))
    newest_first = [column.desc() for column in sort_columns]
    return await connection.fetch_all(statement.order_by(*newest_first).limit(limit))


async def count_open_anomalies(connection: Connection, tenant: str) -> int:
    """Return the number of open anomalies of `tenant`."""
    return await connection.fetch_one(
        select(func.count()).where(AnomalyRow.tenant == tenant, col(AnomalyRow.is_open))
    )
