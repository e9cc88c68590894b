"""Lists and acknowledges anomalies. Each acknowledgment is an event in the log."""

from datetime import datetime

from remit_contracts.anomaly_schemas import Acknowledgment, Anomaly, AnomalyPage
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.events.governance import AnomalyAcknowledged
from remit_contracts.identity import Subject
from remit_evidence.repository import anomalies
from remit_evidence.soc.rules import RULES
from remit_evidence.tables import AnomalyRow
from remit_runtime.db.connection import Connection
from remit_runtime.db.unit_of_work import UnitOfWork


def _parse_acknowledgment(row: AnomalyRow) -> Acknowledgment | None:
    if row.acknowledged_by is None or row.acknowledged_at is None:
        return None
    issuer, _, subject_id = row.acknowledged_by.partition("#")
    person = Subject(issuer=issuer, id=subject_id)
    return Acknowledgment(by=person, at=row.acknowledged_at, count=row.acknowledged_total)


def _parse_anomaly(row: AnomalyRow) -> Anomaly:
    rule = RULES[row.rule]
    return Anomaly(
        id=row.id,
        rule=row.rule,
        title=rule.title,
        severity=rule.severity,
        agent=row.agent,
        action=row.action_id,
        quarantine=row.is_quarantining,
        count=row.total,
        found_at=row.found_at,
        last_seen_at=row.last_seen_at,
        is_open=row.is_open,
        acknowledgment=_parse_acknowledgment(row),
    )


async def read_anomaly_page(
    connection: Connection, tenant: str, after_id: str | None, *, only_open: bool, limit: int
) -> AnomalyPage:
    """Return up to `limit` anomalies that are older than the one with `after_id`."""
    after = None
    if after_id:
        after = await anomalies.find_anomaly(connection, tenant, after_id)
        if after is None:
            raise RefusalError(ErrorCode.MALFORMED, "after is not the id of an anomaly")
    rows = await anomalies.list_anomalies(
        connection, tenant, after, only_open=only_open, limit=limit + 1
    )
    return AnomalyPage(
        anomalies=[_parse_anomaly(row) for row in rows[:limit]],
        open_count=await anomalies.count_open_anomalies(connection, tenant),
        next=rows[limit - 1].id if len(rows) > limit else None,
    )


async def _lock_anomaly(connection: Connection, tenant: str, id_suffix: str) -> AnomalyRow:
    rows = await anomalies.lock_anomalies(connection, tenant, id_suffix)
    if not rows:
        raise RefusalError(ErrorCode.NOT_FOUND, "there is no such anomaly")
    if len(rows) > 1:
        raise RefusalError(ErrorCode.CONFLICT, "several anomalies have this short id")
    return rows[0]


async def acknowledge_anomaly(
    unit_of_work: UnitOfWork,
    tenant: str,
    id_suffix: str,
    count: int | None,
    person: Subject,
    current_time: datetime,
) -> Anomaly:
    """Acknowledge the first `count` occurrences of an anomaly, or all of them if it is None.

    Record nothing if the anomaly is not open, or if those occurrences are already acknowledged.
    """
    row = await _lock_anomaly(unit_of_work, tenant, id_suffix)
    count = count or row.total
    if count > row.total:
        raise RefusalError(ErrorCode.MALFORMED, f"count exceeds the anomaly's {row.total}")
    if not row.is_open or count <= row.acknowledged_total:
        return _parse_anomaly(row)
    event = AnomalyAcknowledged(anomaly=row.id, count=count, by=person, at=current_time)
    updated_rows = await anomalies.merge_acknowledgment(unit_of_work, tenant, event)
    unit_of_work.emit_event(event, tenant, partition_key=tenant)
    return _parse_anomaly(updated_rows[0])
