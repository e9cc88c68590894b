"""Converts between ids, which are 32 hex digits, and the `uuid` columns that store them."""

from collections.abc import Iterable

# Matches any id of a `dump_ids` parameter.
ANY_ID = "ANY(%s::uuid[])"


def dump_ids(ids: Iterable[str]) -> str:
    """Return the text of an array parameter. An id has no character that needs quoting."""
    return f"{{{','.join(ids)}}}"


def build_id_sql(column: str) -> str:
    """Return the SQL expression for the id in the `uuid` column `column`."""
    return f"encode(uuid_send({column}), 'hex')"
