"""PostgreSQL advisory locks. Each key includes the schema, so services share none."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from enum import IntEnum

from remit_runtime.db.connection import Connection


class AdvisoryLock(IntEnum):
    """The second half of each lock's key."""

    # The SQL function `enter_fence` takes this one in shared mode.
    FENCE = 0
    MIGRATION = 1
    LEGAL_HOLDS = 2
    RESTORE_RECOVERY = 3
    TASK_HISTORY = 4


async def acquire_transaction_lock(
    connection: Connection, lock: AdvisoryLock, tenant: str = ""
) -> None:
    """Hold `lock` exclusively until the transaction ends. With `tenant`, only for that tenant."""
    sql = "SELECT pg_advisory_xact_lock(hashtext(current_schema() || %s), %s::integer)"
    await connection.execute_sql(sql, tenant, lock.value)


async def acquire_transaction_locks(
    connection: Connection, lock: AdvisoryLock, names: Collection[str]
) -> None:
    """Hold `lock` for each of `names` until the transaction ends. They are taken in order."""
    if names:
        sql = """SELECT pg_advisory_xact_lock(hashtext(current_schema() || name), %s::integer)
                 FROM unnest(%s::text[]) AS name"""
        await connection.execute_sql(sql, lock.value, sorted(names))


@asynccontextmanager
async def hold_session_lock(connection: Connection, lock: AdvisoryLock) -> AsyncIterator[None]:
    """Hold `lock` exclusively during the block, which may run several transactions."""
    key = "hashtext(current_schema()), %s::integer"
    await connection.execute_sql(f"SELECT pg_advisory_lock({key})", lock.value)
    try:
        yield
    finally:
        await connection.execute_sql(f"SELECT pg_advisory_unlock({key})", lock.value)
