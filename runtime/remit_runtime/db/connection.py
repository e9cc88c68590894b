"""One pooled connection, on which SQLModel statements and SQL text share a transaction."""

from collections.abc import Sequence
from typing import Any, cast

import psycopg
from psycopg.rows import RowFactory, args_row, class_row, scalar_row, tuple_row
from sqlalchemy import Delete, Insert, Update, insert
from sqlalchemy.ext.asyncio import AsyncConnection
from sqlalchemy.sql.selectable import TypedReturnsRows
from sqlmodel import SQLModel
from sqlmodel.ext.asyncio.session import AsyncSession
from sqlmodel.sql.expression import Select, SelectOfScalar

from remit_runtime.db.bulk import BulkRows, build_bulk_insert, dump_json

# Repositories load rows afresh for each statement, so the session keeps no state between them.
_STATELESS = {"synchronize_session": False}


class Connection:
    """Runs statements. Outside a `UnitOfWork`, each one commits by itself.

    Ordinary queries use the SQLModel methods. The rows that these return are detached: changing
    one stores nothing. The hot path uses the methods that take SQL text, in which names come from
    `get_table_names` and values are always parameters.
    """

    def __init__(self, pooled: AsyncConnection, driver: psycopg.AsyncConnection[Any]) -> None:
        self._pooled = pooled
        self._driver = driver
        self._session: AsyncSession | None = None

    async def flush(self) -> None:
        """Send any buffered writes. It is called before each statement."""

    async def _get_session(self) -> AsyncSession:
        await self.flush()
        if self._session is None:
            self._session = AsyncSession(self._pooled, expire_on_commit=False)
        self._session.expunge_all()
        return self._session

    async def fetch_all[T](self, statement: Select[T] | SelectOfScalar[T]) -> list[T]:
        """Return every row of a query."""
        session = await self._get_session()
        return cast(list[T], list(await session.exec(statement)))

    async def fetch_tuples[*Ts](self, statement: Select[*Ts]) -> list[tuple[*Ts]]:
        """Return every row of a query that selects several models or columns."""
        session = await self._get_session()
        return list(await session.exec(statement))

    async def fetch_first[T](self, statement: Select[T] | SelectOfScalar[T]) -> T | None:
        """Return the first row of a query, or None if it has none."""
        rows = await self.fetch_all(statement)
        return rows[0] if rows else None

    async def fetch_one[T](self, statement: Select[T] | SelectOfScalar[T]) -> T:
        """Return the row of a query that always has exactly one."""
        (row,) = await self.fetch_all(statement)
        return row

    async def fetch_returned[T](self, statement: TypedReturnsRows[T]) -> list[T]:
        """Run a write that has one model or column in its RETURNING clause, and return those."""
        session = await self._get_session()
        return list(await session.scalars(statement, execution_options=_STATELESS))

    async def execute(self, statement: Insert | Update | Delete) -> int:
        """Run a write, and return the number of rows that it changed."""
        session = await self._get_session()
        options = _STATELESS | {"preserve_rowcount": True}
        result = await session.exec(statement, execution_options=options)
        return result.rowcount

    async def insert(self, row: SQLModel) -> None:
        """Insert one row."""
        # Not `session.add`: a failed flush would end the transaction that this connection is in.
        await self.execute(insert(type(row)).values(row.model_dump(exclude_unset=True)))

    async def _run_sql[T](
        self,
        row_factory: RowFactory[T],
        sql: str,
        params: Sequence[object],
        *,
        is_binary: bool = False,
    ) -> psycopg.AsyncCursor[T]:
        await self.flush()
        cursor = self._driver.cursor(row_factory=cast(Any, row_factory), binary=is_binary)
        return await cursor.execute(sql, params)

    async def execute_sql(self, sql: str, *params: object) -> int:
        """Run SQL text, and return the number of rows that it changed or selected."""
        cursor = await self._run_sql(tuple_row, sql, params)
        return cursor.rowcount

    async def fetch_rows[T](self, row_type: type[T], sql: str, *params: object) -> list[T]:
        """Run SQL text, and pass each row's columns to `row_type` as keyword arguments."""
        cursor = await self._run_sql(class_row(row_type), sql, params)
        return await cursor.fetchall()

    async def fetch_binary_rows[T](self, row_type: type[T], sql: str, *params: object) -> list[T]:
        """Like `fetch_rows`, but cheaper: the columns arrive in binary and are passed in order."""
        cursor = await self._run_sql(args_row(row_type), sql, params, is_binary=True)
        return await cursor.fetchall()

    async def fetch_values[T](self, value_type: type[T], sql: str, *params: object) -> list[T]:
        """Run SQL text whose only column is of `value_type`, and return that column."""
        cursor = await self._run_sql(scalar_row, sql, params)
        return cast(list[T], await cursor.fetchall())

    async def bulk_insert(self, model: type[SQLModel], rows: BulkRows, on_conflict: str) -> None:
        """Insert `rows`, which all have the same keys. `on_conflict` is an ON CONFLICT clause."""
        if rows:
            sql = build_bulk_insert(model, tuple(rows[0]))
            await self.execute_sql(f"{sql} {on_conflict}", dump_json(rows))
