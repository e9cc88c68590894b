"""Buffered writes, SQLModel statements and SQL text share one transaction."""

import asyncio
from functools import partial

import psycopg
import pytest
from sqlalchemy.orm import registry
from sqlmodel import SQLModel, select

from remit_contracts.types import get_current_time
from remit_runtime.db.columns import TEXT, define_column
from remit_runtime.db.engine import Database
from remit_runtime.db.unit_of_work import UnitOfWork

CREATE_TABLES = "CREATE TEMP TABLE {} (id text PRIMARY KEY, stored_note text)"


class BaseRow(SQLModel, registry=registry()):
    id: str = define_column(TEXT, primary_key=True)
    note: str | None = define_column(TEXT, stored_name="stored_note")


class FirstRow(BaseRow, table=True):
    __tablename__ = "first_rows"


class SecondRow(BaseRow, table=True):
    __tablename__ = "second_rows"


def run_transaction(stack, write_rows, *, commit=True):
    """Call `write_rows` in a unit of work, and return the rows of both tables afterwards."""
    create_unit_of_work = partial(UnitOfWork, service_name="executor", clock=get_current_time)

    async def run():
        database = Database(stack.database_admin)
        try:
            async with database.borrow_connection(create_unit_of_work) as unit_of_work:
                for model in (FirstRow, SecondRow):
                    await unit_of_work.execute_sql(CREATE_TABLES.format(model.__tablename__))
                await unit_of_work.begin(None)
                await write_rows(unit_of_work)
                await (unit_of_work.commit() if commit else unit_of_work.roll_back())
                first_rows = await unit_of_work.fetch_all(select(FirstRow))
                second_rows = await unit_of_work.fetch_all(select(SecondRow))
                return sorted((row.id, row.note) for row in first_rows + second_rows)
        finally:
            await database.close()

    return asyncio.run(run())


def test_buffered_writes_to_one_table_keep_their_order_and_all_commit(stack):
    async def write_rows(unit_of_work):
        rows = [{"id": "a", "note": "first"}, {"id": "b", "note": "first"}]
        await unit_of_work.buffer_insert(FirstRow, rows)
        await unit_of_work.buffer_insert(SecondRow, [{"id": "c", "note": "100%s"}])
        await unit_of_work.buffer_update(FirstRow, [{"id": "a", "note": "changed"}])
        await unit_of_work.buffer_delete(FirstRow, ["b"])
        await unit_of_work.buffer_insert(FirstRow, [{"id": "b", "note": "again"}])

    rows = run_transaction(stack, write_rows)

    assert rows == [("a", "changed"), ("b", "again"), ("c", "100%s")]


def test_a_statement_sees_the_buffered_writes_before_it(stack):
    async def write_rows(unit_of_work):
        await unit_of_work.buffer_insert(FirstRow, [{"id": "a"}])
        visible_ids = await unit_of_work.fetch_all(select(FirstRow.id))
        assert visible_ids == ["a"]

        await unit_of_work.buffer_insert(FirstRow, [{"id": "b", "note": "buffered"}])
        await unit_of_work.bulk_insert(FirstRow, [{"id": "b"}], "ON CONFLICT DO NOTHING")

    rows = run_transaction(stack, write_rows)

    assert rows == [("a", None), ("b", "buffered")]


def test_a_buffered_write_that_fails_stops_the_commit(stack):
    async def write_rows(unit_of_work):
        await unit_of_work.buffer_insert(FirstRow, [{"id": "a"}, {"id": "a"}])

    with pytest.raises(psycopg.errors.UniqueViolation):
        run_transaction(stack, write_rows)


def test_a_sqlmodel_write_raises_the_drivers_error(stack):
    async def write_rows(unit_of_work):
        await unit_of_work.buffer_insert(FirstRow, [{"id": "a"}])
        await unit_of_work.insert(FirstRow(id="a", note=None))

    with pytest.raises(psycopg.errors.UniqueViolation):
        run_transaction(stack, write_rows)


def test_a_rollback_undoes_both_kinds_of_write(stack):
    async def write_rows(unit_of_work):
        await unit_of_work.buffer_insert(FirstRow, [{"id": "a"}])
        await unit_of_work.insert(SecondRow(id="b", note=None))

    rows = run_transaction(stack, write_rows, commit=False)

    assert rows == []
