"""Builds set-based statements for the hot path, whose rows are sent as one JSON parameter.

A row is a mapping from the model's attribute names. Creating a model instance for each row, or
sending a parameter for each value, would cost more than the write does.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import cast

from pydantic_core import to_json
from sqlalchemy.dialects.postgresql.base import PGDialect
from sqlmodel import SQLModel

from remit_runtime.db.columns import get_table_names

BulkRows = Sequence[Mapping[str, object]]

# Matches any text of a `dump_json` parameter, which is far cheaper to send than an array.
ANY_TEXT = "ANY(ARRAY(SELECT json_array_elements_text(%s::json)))"
_DIALECT = PGDialect()  # type: ignore[no-untyped-call]


def dump_json(value: object) -> str:
    """Return `value` as the text of a JSON parameter."""
    return to_json(value).decode()


def _build_row_source(model: type[SQLModel], attributes: tuple[str, ...]) -> str:
    names = get_table_names(model)
    definitions = ", ".join(
        f'"{attribute}" {names.get_column(attribute).type.compile(_DIALECT)}'
        for attribute in attributes
    )
    return f"json_to_recordset(%s::json) AS source({definitions})"


@cache
def build_bulk_insert(model: type[SQLModel], attributes: tuple[str, ...]) -> str:
    """Return an INSERT whose only parameter is the rows."""
    names = get_table_names(model)
    columns = ", ".join(getattr(names, attribute) for attribute in attributes)
    return f"INSERT INTO {names} ({columns}) SELECT * FROM {_build_row_source(model, attributes)}"


def pack_large_values(rows: BulkRows, attributes: Sequence[str]) -> tuple[str, bytes]:
    """Return the two parameters of `build_large_row_source`. `attributes` hold UTF-8 bytes."""
    packed_rows = []
    data = bytearray()
    for row in rows:
        packed_row = dict(row)
        for attribute in attributes:
            value = cast(bytes, row[attribute])
            packed_row[attribute] = len(data) + 1
            packed_row[f"{attribute}_size"] = len(value)
            data += value
        packed_rows.append(packed_row)
    return dump_json(packed_rows), bytes(data)


@cache
def build_large_row_source(
    model: type[SQLModel], attributes: tuple[str, ...], large_attributes: tuple[str, ...]
) -> str:
    """Return a subquery of rows whose `large_attributes` are text in a second, binary parameter.

    Escaping a long text in JSON, and parsing it again, would cost more than storing it does.
    """
    names = get_table_names(model)
    definitions = []
    expressions = []
    for name in attributes:
        if name in large_attributes:
            definitions.append(f'"{name}" integer, "{name}_size" integer')
            value = f'substring(packed.data FROM "{name}" FOR "{name}_size")'
            expressions.append(f"""convert_from({value}, 'UTF8') AS "{name}" """)
        else:
            definitions.append(f'"{name}" {names.get_column(name).type.compile(_DIALECT)}')
            expressions.append(f'"{name}"')
    return f"""(SELECT {", ".join(expressions)}
                FROM json_to_recordset(%s::json) AS fields({", ".join(definitions)}),
                    (SELECT %b::bytea AS data) packed) source"""


@cache
def build_bulk_update(model: type[SQLModel], attributes: tuple[str, ...]) -> str:
    """Return an UPDATE by `id`, whose parameters are the rows and then the list of their ids."""
    names = get_table_names(model)
    assignments = ", ".join(
        f'{getattr(names, attribute)} = source."{attribute}"'
        for attribute in attributes
        if attribute != "id"
    )
    # Appending '' hides the join condition from the index, so that the planner finds the rows
    # through the list of ids and never scans the whole index for a merge join.
    return f"""UPDATE {names} SET {assignments} FROM {_build_row_source(model, attributes)}
               WHERE {names}.{names.id} = {ANY_TEXT} AND {names}.{names.id} || '' = source.id"""


@cache
def build_bulk_delete(model: type[SQLModel]) -> str:
    """Return a DELETE whose only parameter is a list of ids."""
    names = get_table_names(model)
    return f"DELETE FROM {names} WHERE {names.id} = {ANY_TEXT}"
