"""Declares table columns, and gives SQL text the stored names of a model's attributes."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from sqlalchemy import ARRAY, Column, ColumnElement, DateTime, Text, Uuid, any_, inspect, literal
from sqlalchemy.orm import Mapped
from sqlalchemy.schema import SchemaItem
from sqlalchemy.types import TypeEngine
from sqlmodel import Field, SQLModel, col

TEXT = Text()
# Compared byte by byte, which is faster and does not depend on the server's locale.
KEY_TEXT = Text(collation="C")
TIMESTAMP = DateTime(timezone=True)
UUID = Uuid(as_uuid=False)


def define_column(
    sql_type: TypeEngine[Any] | type[TypeEngine[Any]],
    *schema_items: SchemaItem,
    stored_name: str | None = None,
    primary_key: bool = False,
    server_default: ColumnElement[Any] | str | None = None,
) -> Any:
    """Return the field of a table model. It is nullable if its annotation allows None.

    `stored_name` is the column's name where that differs from the attribute's.
    """
    options: dict[str, Any] = {
        "sa_type": sql_type,
        "sa_column_args": schema_items,
        "sa_column_kwargs": {"name": stored_name, "server_default": server_default},
    }
    return Field(primary_key=primary_key, **options)


def is_any_of(attribute: Any, values: Iterable[object]) -> ColumnElement[bool]:
    """Return `attribute IN values` with one array parameter, so that its plan can be cached."""
    column: Mapped[Any] = col(attribute)
    return column == any_(literal(list(values), ARRAY(attribute.type)))


def inline_constant(value: str | int) -> ColumnElement[Any]:
    """Return `value` as a constant in the SQL text.

    A cached generic plan can use a partial index only if the index's condition is a constant.
    """
    return literal(value, literal_execute=True)


class TableNames:
    """The stored names of a model, for SQL that is written as text.

    In an f-string, `names` is the table's name and `names.attribute` a column's. An attribute
    that the model lacks raises `AttributeError`.
    """

    def __init__(self, model: type[SQLModel]) -> None:
        self._model = model
        self._columns: dict[str, Column[Any]] = dict(inspect(model, raiseerr=True).columns.items())

    def __str__(self) -> str:
        return str(self._model.__tablename__)

    def __getattr__(self, attribute: str) -> str:
        if attribute not in self._columns:
            raise AttributeError(f"{self._model.__name__} has no column attribute {attribute!r}")
        return self._columns[attribute].name

    def get_column(self, attribute: str) -> Column[Any]:
        """Return the column that `attribute` is stored in."""
        return self._columns[attribute]

    def build_select_list(self, attributes: Iterable[str]) -> str:
        """Return `table.stored_name AS attribute` for each of `attributes`."""
        return ", ".join(f'{self}.{getattr(self, name)} AS "{name}"' for name in attributes)


@cache
def get_table_names(model: type[SQLModel]) -> TableNames:
    """Return the stored names of `model`."""
    return TableNames(model)
