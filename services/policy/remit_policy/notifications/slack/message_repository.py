"""The queries of the messages that show requests."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement
from sqlmodel import col, delete, select, update

from remit_policy.tables import SlackLinkRow, SlackMessageRow
from remit_runtime.db.connection import Connection


def _build_key_condition(action_id: str, user_id: str) -> ColumnElement[bool]:
    return (col(SlackMessageRow.action_id) == action_id) & (col(SlackMessageRow.user_id) == user_id)


async def add_recipients(
    connection: Connection, action_id: str, links: Iterable[SlackLinkRow], expires_at: datetime
) -> None:
    """Add a message that is still to be posted for each of `links` that has none."""
    rows = [
        {
            "action_id": action_id,
            "user_id": link.user_id,
            "person_key": link.person_key,
            "expires_at": expires_at,
        }
        for link in sorted(links, key=lambda link: link.user_id)
    ]
    await connection.bulk_insert(
        SlackMessageRow,
        rows,
        "ON CONFLICT (action_id, user_id) DO UPDATE "
        "SET person_key = excluded.person_key, expires_at = excluded.expires_at",
    )


async def list_recipients(connection: Connection, action_id: str) -> list[str]:
    """Return the ids of the Slack users who have a message about an action."""
    statement = select(SlackMessageRow.user_id).where(SlackMessageRow.action_id == action_id)
    return await connection.fetch_all(statement)


async def save_decision(
    connection: Connection, action_id: str, decision: str | None, decided_at: datetime
) -> None:
    """Set the decision of an action's messages, unless they have a later one. None reopens them."""
    stored_time = col(SlackMessageRow.decided_at)
    statement = update(SlackMessageRow).where(
        col(SlackMessageRow.action_id) == action_id,
        stored_time.is_(None) | (stored_time < decided_at),
    )
    await connection.execute(statement.values(decision=decision, decided_at=decided_at))


async def save_outcome(connection: Connection, action_id: str, outcome: str) -> None:
    """Set the last sentence of an action's messages."""
    statement = update(SlackMessageRow).where(col(SlackMessageRow.action_id) == action_id)
    await connection.execute(statement.values(outcome=outcome))


async def lease_message(
    connection: Connection,
    action_id: str,
    user_id: str,
    current_time: datetime,
    duration: timedelta,
) -> SlackMessageRow | None:
    """Lease and return a message, or return None if it is leased or deleted."""
    leased_until = col(SlackMessageRow.leased_until)
    statement = update(SlackMessageRow).where(
        _build_key_condition(action_id, user_id),
        leased_until.is_(None) | (leased_until < current_time),
    )
    rows = await connection.fetch_returned(
        statement.values(leased_until=current_time + duration).returning(SlackMessageRow)
    )
    return rows[0] if rows else None


async def release_message(connection: Connection, row: SlackMessageRow) -> None:
    """End the lease of `row`, and store the columns that only the holder of its lease writes."""
    statement = update(SlackMessageRow).where(_build_key_condition(row.action_id, row.user_id))
    await connection.execute(
        statement.values(
            channel_id=row.channel_id,
            message_ts=row.message_ts,
            title=row.title,
            content_digest=row.content_digest,
            notified_at=row.notified_at,
            leased_until=None,
        )
    )


async def delete_message(connection: Connection, row: SlackMessageRow) -> None:
    """Delete the row of a message that gets no further update."""
    await connection.execute(
        delete(SlackMessageRow).where(_build_key_condition(row.action_id, row.user_id))
    )


async def delete_expired_messages(connection: Connection, cutoff: datetime) -> None:
    """Delete the rows of the requests that expired before `cutoff`."""
    await connection.execute(
        delete(SlackMessageRow).where(col(SlackMessageRow.expires_at) < cutoff)
    )
