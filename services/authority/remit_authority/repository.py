"""Queries on mandates, gateway sessions, proposals and sign-outs. SCIM has its own repository."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TypedDict

from sqlalchemy import ColumnElement, literal
from sqlalchemy.dialects.postgresql import insert
from sqlmodel import col, delete, func, select, update

from remit_authority.tables import MandateRow, ProposalRow, SessionRow, SignOutRow
from remit_contracts.identity import Subject
from remit_contracts.mandates import Mandate
from remit_rules.tombstones import ScopeKey, Scopes, Tombstone
from remit_runtime.db.bulk import build_bulk_insert, dump_json
from remit_runtime.db.columns import TEXT, get_table_names, is_any_of
from remit_runtime.db.connection import Connection
from remit_runtime.db.tables import CONTROL_VERSION_TABLE
from remit_runtime.db.unit_of_work import UnitOfWork


class MandateValues(TypedDict):
    """The attributes of a new `MandateRow`."""

    id: str
    scope_keys: list[ScopeKey]
    revocations_version: int
    expires_at: datetime


_MANDATES = get_table_names(MandateRow)
_INSERT_MANDATES_SQL = f"""{build_bulk_insert(MandateRow, tuple(MandateValues.__annotations__))}
    ON CONFLICT DO NOTHING RETURNING {_MANDATES.id}"""
_IS_UNREVOKED = col(MandateRow.tombstone_id).is_(None)


def _is_in_scope(scope_key: ScopeKey) -> ColumnElement[bool]:
    return col(MandateRow.scope_keys).contains([scope_key])


async def insert_mandates(connection: Connection, rows: Sequence[MandateValues]) -> set[str]:
    """Insert the mandates whose ids are not stored yet, and return those ids."""
    return set(await connection.fetch_values(str, _INSERT_MANDATES_SQL, dump_json(rows)))


async def mark_mandates_revoked(
    connection: Connection, tombstone: Tombstone, fenced_at: datetime
) -> int:
    """Mark the mandates that predate `tombstone` and were live at `fenced_at`; return the count."""
    return await connection.execute(
        update(MandateRow)
        .where(
            _is_in_scope(tombstone.key),
            _IS_UNREVOKED,
            col(MandateRow.expires_at) > fenced_at,
            col(MandateRow.revocations_version) < tombstone.version,
        )
        .values(tombstone_id=tombstone.id)
    )


async def count_live_mandates(connection: Connection, scope_key: ScopeKey) -> int:
    """Return the number of mandates in a scope that are neither revoked nor expired."""
    return await connection.fetch_one(
        select(func.count()).where(
            _is_in_scope(scope_key), _IS_UNREVOKED, col(MandateRow.expires_at) > func.now()
        )
    )


async def find_last_expiry(connection: Connection, scope_key: ScopeKey) -> datetime | None:
    """Return when the last stored mandate in a scope expires, or None if it has none."""
    expiry_times = select(MandateRow.expires_at).where(_is_in_scope(scope_key))
    # Not `max`, for which PostgreSQL would walk the index on the time through other scopes.
    return max(await connection.fetch_all(expiry_times), default=None)


async def has_mandate_in_scope(connection: Connection, scope_key: ScopeKey) -> bool:
    """Return whether any stored mandate is in a scope."""
    statement = select(MandateRow.id).where(_is_in_scope(scope_key)).limit(1)
    return await connection.fetch_first(statement) is not None


async def list_recent_scope_keys(
    connection: Connection, scope_key: ScopeKey, max_mandate_count: int
) -> list[str]:
    """Return the sorted scope keys of the mandates in a scope that expire last."""
    key_lists = await connection.fetch_all(
        select(col(MandateRow.scope_keys))
        .where(_is_in_scope(scope_key))
        .order_by(col(MandateRow.expires_at).desc())
        .limit(max_mandate_count)
    )
    return sorted({key for keys in key_lists for key in keys})


async def find_session(connection: Connection, session_id: str) -> SessionRow | None:
    """Return a gateway session, or None."""
    return await connection.fetch_first(select(SessionRow).where(SessionRow.id == session_id))


async def save_session_task(
    connection: Connection,
    session_id: str,
    *,
    template_digest: str,
    token: str,
    mandate: Mandate,
    expected_mandate_id: str | None,
) -> SessionRow | None:
    """Insert a session, or replace its task if its mandate is still `expected_mandate_id`.

    Return the stored session, or None if a concurrent request stored another task first.
    """
    task_values = {
        col(SessionRow.template_digest): template_digest,
        col(SessionRow.token): token,
        col(SessionRow.mandate_id): mandate.id,
        col(SessionRow.opened_at): func.now(),
        col(SessionRow.expires_at): mandate.expires_at,
    }
    previous_values = {
        col(SessionRow.previous_token): col(SessionRow.token),
        col(SessionRow.previous_mandate_id): col(SessionRow.mandate_id),
        col(SessionRow.scopes): None,
    }
    statement = insert(SessionRow).values({col(SessionRow.id): session_id, **task_values})
    upsert = statement.on_conflict_do_update(
        index_elements=[col(SessionRow.id)],
        set_={**task_values, **previous_values},
        # As a bound parameter, None matches no row. A plain None would compile to IS NULL.
        where=col(SessionRow.mandate_id) == literal(expected_mandate_id, TEXT),
    )
    rows = await connection.fetch_returned(upsert.returning(SessionRow))
    return rows[0] if rows else None


async def lock_session_tokens(connection: Connection, mandate_ids: Sequence[str]) -> dict[str, str]:
    """Lock the sessions that hold a current token of `mandate_ids`; return tokens by session id."""
    rows = await connection.fetch_tuples(
        select(col(SessionRow.id), col(SessionRow.token))
        .where(is_any_of(SessionRow.mandate_id, mandate_ids), col(SessionRow.token).is_not(None))
        .order_by(SessionRow.id)
        .with_for_update()
    )
    return {session_id: token for session_id, token in rows if token is not None}


async def replace_tokens_with_scopes(
    unit_of_work: UnitOfWork, scopes_by_session_id: Mapping[str, Scopes]
) -> None:
    """Erase the current token of each locked session, and store its mandate's scopes."""
    rows = [
        {"id": session_id, "token": None, "scopes": dump_json(scopes)}
        for session_id, scopes in scopes_by_session_id.items()
    ]
    await unit_of_work.buffer_update(SessionRow, rows)


async def erase_previous_tokens(connection: Connection, mandate_ids: Sequence[str]) -> None:
    """Erase every session's previous token that belongs to one of `mandate_ids`."""
    await connection.execute(
        update(SessionRow)
        .where(is_any_of(SessionRow.previous_mandate_id, mandate_ids))
        .values(previous_token=None)
    )


async def find_other_proposer(
    connection: Connection, tenant: str, digest: str, proposer: Subject
) -> Subject | None:
    """Return a person other than `proposer` who proposed the change with `digest`, or None."""
    stored_proposer = await connection.fetch_first(
        select(ProposalRow.proposer).where(
            ProposalRow.tenant == tenant,
            ProposalRow.digest == digest,
            ProposalRow.proposer != proposer.model_dump_json(),
        )
    )
    return None if stored_proposer is None else Subject.model_validate_json(stored_proposer)


async def insert_proposal(
    connection: Connection, tenant: str, digest: str, proposer: Subject
) -> None:
    """Record that `proposer` proposed the change with `digest`."""
    statement = insert(ProposalRow).values(
        tenant=tenant, digest=digest, proposer=proposer.model_dump_json()
    )
    await connection.execute(statement.on_conflict_do_nothing())


async def insert_sign_out(connection: Connection, session_id: str) -> None:
    """Record that a console session was signed out."""
    statement = insert(SignOutRow).values(session_id=session_id)
    await connection.execute(statement.on_conflict_do_nothing())


async def is_signed_out(connection: Connection, session_id: str) -> bool:
    """Return whether a console session was signed out."""
    statement = select(SignOutRow.session_id).where(SignOutRow.session_id == session_id)
    return await connection.fetch_first(statement) is not None


async def delete_expired_mandates(connection: Connection, cutoff: datetime) -> None:
    """Delete the mandates that expired before `cutoff`."""
    await connection.execute(delete(MandateRow).where(col(MandateRow.expires_at) < cutoff))


async def delete_expired_sessions(connection: Connection, cutoff: datetime) -> None:
    """Delete the gateway sessions that expired before `cutoff`."""
    await connection.execute(delete(SessionRow).where(col(SessionRow.expires_at) < cutoff))


async def delete_expired_sign_outs(connection: Connection, cutoff: datetime) -> None:
    """Delete the sign-outs that were recorded before `cutoff`."""
    await connection.execute(delete(SignOutRow).where(col(SignOutRow.created_at) < cutoff))


async def delete_expired_proposals(connection: Connection, cutoff: datetime) -> None:
    """Delete the proposals that were recorded before `cutoff`."""
    await connection.execute(delete(ProposalRow).where(col(ProposalRow.created_at) < cutoff))


async def load_directory_version(connection: Connection) -> int:
    """Return the version of the last committed change to the directory, without locking it."""
    return int(await connection.fetch_one(select(CONTROL_VERSION_TABLE.c.version)))
