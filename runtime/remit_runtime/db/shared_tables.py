"""The few tables that a service lets the other services read.

They hold what those can read on Kafka too, or only positions, times, labels and digests. None of
them holds the values of an action. Because they are in PostgreSQL, they stay correct when Kafka is
down or has lost its data.
"""

import psycopg
from psycopg import sql
from sqlalchemy import Executable

from remit_contracts.types import SERVICES, ServiceName
from remit_runtime.db.columns import get_table_names
from remit_runtime.db.tables import (
    FENCE_TABLE,
    ConsumerOffsetRow,
    ControlRecordRow,
    OutboxRow,
)
from remit_runtime.history.tables import HistoryEntryRow, LabelRow

_OUTBOX = get_table_names(OutboxRow)
_PRIVILEGES = (
    f"SELECT ON {get_table_names(ControlRecordRow)}",
    f"SELECT ON {FENCE_TABLE.name}",
    f"SELECT ON {get_table_names(ConsumerOffsetRow)}",
    f"SELECT ({_OUTBOX.created_at}) ON {_OUTBOX}",
)
_HISTORY_TABLES = f"{get_table_names(LabelRow)}, {get_table_names(HistoryEntryRow)}"


def get_schema_name(service_name: ServiceName) -> str:
    """Return the name of a service's schema, which is also that of its role."""
    return f"remit_{service_name}"


def read_from[Statement: Executable](service_name: ServiceName, statement: Statement) -> Statement:
    """Return `statement`, changed to read the shared tables of `service_name`."""
    return statement.execution_options(schema_translate_map={None: get_schema_name(service_name)})


def grant_shared_reads(url: str, service_name: ServiceName) -> None:
    """Let the services read the shared tables of `service_name`, whose role `url` connects as."""
    roles = sql.SQL(", ").join(sql.Identifier(get_schema_name(name)) for name in SERVICES)
    with psycopg.connect(url) as connection:
        for privilege in (f"USAGE ON SCHEMA {get_schema_name(service_name)}", *_PRIVILEGES):
            connection.execute(sql.SQL("GRANT {} TO {}").format(sql.SQL(privilege), roles))
        if service_name == "executor":
            connection.execute(f"GRANT SELECT ON {_HISTORY_TABLES} TO {get_schema_name('policy')}")
