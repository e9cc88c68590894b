"""Measures the age of a table's backlog, by the database's clock."""

from datetime import datetime, timedelta

from sqlalchemy import ColumnElement
from sqlalchemy.orm import Mapped
from sqlmodel import func, select

from remit_runtime.db.connection import Connection


async def get_oldest_row_age_s(
    connection: Connection, time_column: Mapped[datetime], *conditions: ColumnElement[bool]
) -> float:
    """Return the age of the oldest row that meets `conditions`, or 0 if there is none."""
    age = await connection.fetch_one(select(func.now() - func.min(time_column)).where(*conditions))
    return age.total_seconds() if isinstance(age, timedelta) else 0
