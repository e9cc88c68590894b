"""The queries of links, of links in progress, and of the payloads that have been handled."""

from datetime import datetime, timedelta

from sqlalchemy.dialects.postgresql import insert
from sqlmodel import col, delete, select, update

from remit_contracts.identity import AuthenticatedSubject
from remit_contracts.slack import SlackAccount
from remit_policy.tables import SlackInteractionRow, SlackLinkCodeRow, SlackLinkRow
from remit_runtime.db.connection import Connection

_MAX_IDLE_TIME = timedelta(days=365)


async def list_links(connection: Connection, tenant: str, team_id: str) -> list[SlackLinkRow]:
    """Return every link of `tenant` to the workspace `team_id`."""
    return await connection.fetch_all(
        select(SlackLinkRow).where(SlackLinkRow.tenant == tenant, SlackLinkRow.team_id == team_id)
    )


async def find_user_link(
    connection: Connection, tenant: str, team_id: str, user_id: str
) -> SlackLinkRow | None:
    """Return the link of a Slack user."""
    statement = select(SlackLinkRow).where(
        SlackLinkRow.tenant == tenant,
        SlackLinkRow.team_id == team_id,
        SlackLinkRow.user_id == user_id,
    )
    return await connection.fetch_first(statement)


async def find_person_link(
    connection: Connection, tenant: str, person_key: str
) -> SlackLinkRow | None:
    """Return the link of a person, which may be to a workspace that is no longer configured."""
    statement = select(SlackLinkRow).where(
        SlackLinkRow.tenant == tenant, SlackLinkRow.person_key == person_key
    )
    return await connection.fetch_first(statement)


async def delete_link(connection: Connection, tenant: str, person_key: str) -> list[SlackLinkRow]:
    """Delete the link of a person, and return it in a list that is empty if there was none."""
    return await connection.fetch_returned(
        delete(SlackLinkRow)
        .where(col(SlackLinkRow.tenant) == tenant, col(SlackLinkRow.person_key) == person_key)
        .returning(SlackLinkRow)
    )


async def save_groups(connection: Connection, tenant: str, person: AuthenticatedSubject) -> None:
    """Replace the groups in the link of `person`, if those are from an earlier sign-in."""
    statement = update(SlackLinkRow).where(
        col(SlackLinkRow.tenant) == tenant,
        col(SlackLinkRow.person_key) == person.key,
        col(SlackLinkRow.signed_in_at) < person.at,
    )
    await connection.execute(
        statement.values(groups=person.groups, signed_in_at=person.at, is_sign_in_requested=False)
    )


async def mark_sign_in_requested(connection: Connection, link: SlackLinkRow) -> None:
    """Record that the person was asked to sign in, unless they have done so meanwhile."""
    statement = update(SlackLinkRow).where(
        col(SlackLinkRow.tenant) == link.tenant,
        col(SlackLinkRow.person_key) == link.person_key,
        col(SlackLinkRow.signed_in_at) == link.signed_in_at,
    )
    await connection.execute(statement.values(is_sign_in_requested=True))


async def find_link_code(
    connection: Connection, tenant: str, person_key: str, current_time: datetime
) -> SlackLinkCodeRow | None:
    """Return the unexpired link in progress of a person. A transaction locks it."""
    statement = select(SlackLinkCodeRow).where(
        SlackLinkCodeRow.tenant == tenant,
        SlackLinkCodeRow.person_key == person_key,
        SlackLinkCodeRow.expires_at > current_time,
    )
    return await connection.fetch_first(statement.with_for_update())


async def claim_link_code(
    connection: Connection, tenant: str, code: str, account: SlackAccount, current_time: datetime
) -> SlackLinkCodeRow | None:
    """Assign an unexpired `code` to `account`, and return its row, unless another user has it."""
    user_id = col(SlackLinkCodeRow.user_id)
    statement = update(SlackLinkCodeRow).where(
        col(SlackLinkCodeRow.code) == code,
        col(SlackLinkCodeRow.tenant) == tenant,
        col(SlackLinkCodeRow.team_id) == account.team_id,
        col(SlackLinkCodeRow.expires_at) > current_time,
        user_id.is_(None) | (user_id == account.user_id),
    )
    rows = await connection.fetch_returned(
        statement.values(user_id=account.user_id, user_name=account.name).returning(
            SlackLinkCodeRow
        )
    )
    return rows[0] if rows else None


async def delete_link_code(connection: Connection, tenant: str, person_key: str) -> None:
    """Delete the link in progress of a person."""
    await connection.execute(
        delete(SlackLinkCodeRow).where(
            col(SlackLinkCodeRow.tenant) == tenant, col(SlackLinkCodeRow.person_key) == person_key
        )
    )


async def record_interaction(connection: Connection, digest: str, current_time: datetime) -> bool:
    """Store the digest of a payload, and return whether it is new."""
    statement = insert(SlackInteractionRow).values(digest=digest, received_at=current_time)
    return await connection.execute(statement.on_conflict_do_nothing()) == 1


async def delete_expired_links(connection: Connection, cutoff: datetime) -> None:
    """Delete the codes and digests from before `cutoff`, and the links idle for a year by then."""
    await connection.execute(
        delete(SlackLinkCodeRow).where(col(SlackLinkCodeRow.expires_at) < cutoff)
    )
    await connection.execute(
        delete(SlackInteractionRow).where(col(SlackInteractionRow.received_at) < cutoff)
    )
    await connection.execute(
        delete(SlackLinkRow).where(col(SlackLinkRow.signed_in_at) < cutoff - _MAX_IDLE_TIME)
    )
