"""Buffers writes whose result nobody reads, since a round trip costs more than a small write."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import psycopg
from sqlalchemy.ext.asyncio import AsyncConnection
from sqlmodel import SQLModel

from remit_runtime.db.bulk import (
    BulkRows,
    build_bulk_delete,
    build_bulk_insert,
    build_bulk_update,
    build_large_row_source,
    dump_json,
    pack_large_values,
)
from remit_runtime.db.columns import get_table_names
from remit_runtime.db.connection import Connection


class _Statement(NamedTuple):
    sql: str
    params: tuple[object, ...]


class BufferedConnection(Connection):
    """Delays bulk writes until the next statement, which therefore sees them and their errors.

    They are sent as one statement whose parts run in no fixed order, so the rows to be changed
    must already be locked.
    """

    def __init__(self, pooled: AsyncConnection, driver: psycopg.AsyncConnection[Any]) -> None:
        super().__init__(pooled, driver)
        self._pending_statements: dict[type[SQLModel], _Statement] = {}
        self._final_statements: list[_Statement] = []

    def write_at_commit(self, sql: str, *params: object) -> None:
        """Run `sql` last, so that its locks are brief. No other write may use its table."""
        self._final_statements.append(_Statement(sql, params))

    async def buffer_sql(self, model: type[SQLModel], sql: str, *params: object) -> None:
        """Run `sql`, which writes only to the table of `model`, with the next statement."""
        # The parts of one statement do not see each other's rows.
        if model in self._pending_statements:
            await self.flush()
        self._pending_statements[model] = _Statement(sql, params)

    async def buffer_insert(self, model: type[SQLModel], rows: BulkRows) -> None:
        """Insert `rows`, which all have the same keys, with the next statement."""
        if rows:
            sql = build_bulk_insert(model, tuple(rows[0]))
            await self.buffer_sql(model, sql, dump_json(rows))

    async def buffer_large_insert(
        self, model: type[SQLModel], rows: BulkRows, large_attributes: tuple[str, ...]
    ) -> None:
        """Like `buffer_insert`, for rows whose `large_attributes` hold long texts as UTF-8."""
        if rows:
            names = get_table_names(model)
            columns = ", ".join(getattr(names, attribute) for attribute in rows[0])
            source = build_large_row_source(model, tuple(rows[0]), large_attributes)
            sql = f"INSERT INTO {names} ({columns}) SELECT * FROM {source}"
            await self.buffer_sql(model, sql, *pack_large_values(rows, large_attributes))

    async def buffer_update(self, model: type[SQLModel], rows: BulkRows) -> None:
        """Set the other keys of each row in `rows` by its `id`, with the next statement."""
        if rows:
            sql = build_bulk_update(model, tuple(rows[0]))
            ids = [row["id"] for row in rows]
            await self.buffer_sql(model, sql, dump_json(rows), dump_json(ids))

    async def buffer_delete(self, model: type[SQLModel], ids: Sequence[str]) -> None:
        """Delete the rows that have `ids`, with the next statement."""
        if ids:
            await self.buffer_sql(model, build_bulk_delete(model), dump_json(ids))

    def _take_pending_statements(
        self, sql: str, params: Sequence[object], *, is_final: bool = False
    ) -> _Statement:
        """Empty the buffer, and return `sql` with the buffered writes as its WITH clause."""
        statements = list(self._pending_statements.values())
        self._pending_statements.clear()
        if is_final:
            statements += self._final_statements
            self._final_statements = []
        if not statements:
            return _Statement(sql, tuple(params))
        parts = ", ".join(
            f"part{index} AS ({statement.sql})" for index, statement in enumerate(statements)
        )
        buffered_params = [param for statement in statements for param in statement.params]
        return _Statement(f"WITH {parts} {sql}", (*buffered_params, *params))

    async def flush_and_fetch_rows[T](
        self, row_type: type[T], sql: str, *params: object, is_final: bool = False
    ) -> list[T]:
        """Send the buffered writes together with `sql`, which must use none of their tables.

        If it `is_final`, the writes that wait for the commit are sent too.
        """
        statement = self._take_pending_statements(sql, params, is_final=is_final)
        return await self.fetch_rows(row_type, statement.sql, *statement.params)

    async def flush(self) -> None:
        """Send the buffered writes."""
        if self._pending_statements:
            statement = self._take_pending_statements("SELECT", ())
            await self.execute_sql(statement.sql, *statement.params)

    async def flush_for_commit(self) -> None:
        """Send the buffered writes, and those that wait for the commit."""
        if self._pending_statements or self._final_statements:
            statement = self._take_pending_statements("SELECT", (), is_final=True)
            await self.execute_sql(statement.sql, *statement.params)
