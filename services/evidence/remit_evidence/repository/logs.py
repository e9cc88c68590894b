"""Queries on the logs, with their Merkle nodes and time marks."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from sqlmodel import col, select

from remit_contracts.canonical_json import decode_base64url, encode_base64url
from remit_evidence.block_format import StoredEntry
from remit_evidence.repository.blocks import insert_entries
from remit_evidence.tables import LogRow, LookupRow, NodeRow, SocEventRow, TimeMarkRow
from remit_runtime.db.bulk import build_bulk_insert, dump_json
from remit_runtime.db.columns import get_table_names
from remit_runtime.db.connection import Connection
from remit_runtime.db.write_buffer import BufferedConnection

# The level and the index of a node in a Merkle tree.
NodeId = tuple[int, int]

_LOGS = get_table_names(LogRow)
_NODES = get_table_names(NodeRow)

# The update changes nothing. It locks and returns a row that already exists.
_LOCK_LOGS_SQL = f"""{build_bulk_insert(LogRow, ("id",))}
    ON CONFLICT ({_LOGS.id}) DO UPDATE SET {_LOGS.size} = {_LOGS}.{_LOGS.size}
    RETURNING {_LOGS.build_select_list(LogRow.model_fields)}, clock_timestamp() AS locked_at"""
# The LIMIT forces one index lookup for each required node.
_LOAD_NODES_SQL = f"""SELECT node.* FROM json_array_elements(%s::json) required, LATERAL (
    SELECT {_NODES.build_select_list(("level", "index", "hash"))} FROM {_NODES}
    WHERE {_NODES.tenant} = %s AND {_NODES.level} = (required->>0)::smallint
        AND {_NODES.index} = (required->>1)::bigint LIMIT 1) node"""


class _LockedLogRow(NamedTuple):
    id: str
    size: int
    frontier: str
    marked_at: datetime | None
    soc_event_count: int
    locked_at: datetime


class _NodeHash(NamedTuple):
    level: int
    index: int  # type: ignore[assignment]
    hash: str


@dataclass
class LogHead:
    """A locked `LogRow` with its frontier decoded. `locked_at` is PostgreSQL's time."""

    tenant: str
    size: int
    frontier: list[bytes]
    marked_at: datetime | None
    soc_event_count: int
    locked_at: datetime


@dataclass(frozen=True)
class AppendedRows:
    """The rows that one transaction adds to the logs. Mappings are keyed by attribute names."""

    entries_by_tenant: dict[str, list[StoredEntry]] = field(
        default_factory=lambda: defaultdict(list)
    )
    lookups: list[dict[str, object]] = field(default_factory=list)
    nodes: list[dict[str, object]] = field(default_factory=list)
    time_marks: list[dict[str, object]] = field(default_factory=list)
    soc_events: list[dict[str, object]] = field(default_factory=list)


async def lock_log_heads(connection: Connection, tenants: Iterable[str]) -> list[LogHead]:
    """Lock the logs of `tenants`, creating any that is new. The sorted order prevents deadlock."""
    keys = [{"id": tenant} for tenant in sorted(set(tenants))]
    rows = await connection.fetch_rows(_LockedLogRow, _LOCK_LOGS_SQL, dump_json(keys))
    return [
        LogHead(
            tenant=row.id,
            size=row.size,
            frontier=[decode_base64url(node_hash) for node_hash in row.frontier.split()],
            marked_at=row.marked_at,
            soc_event_count=row.soc_event_count,
            locked_at=row.locked_at,
        )
        for row in rows
    ]


async def lock_existing_log(connection: Connection, tenant: str) -> None:
    """Lock the log of `tenant`, if it has one."""
    await connection.fetch_all(select(LogRow.id).where(LogRow.id == tenant).with_for_update())


async def save_logs(
    connection: BufferedConnection, heads: Iterable[LogHead], rows: AppendedRows
) -> None:
    """Insert `rows` and update the locked `heads`. Only the entries are sent at once."""
    await insert_entries(connection, rows.entries_by_tenant)
    await connection.buffer_insert(LookupRow, rows.lookups)
    await connection.buffer_insert(NodeRow, rows.nodes)
    await connection.buffer_insert(TimeMarkRow, rows.time_marks)
    await connection.buffer_insert(SocEventRow, rows.soc_events)
    head_rows = [
        {
            "id": head.tenant,
            "size": head.size,
            "frontier": " ".join(map(encode_base64url, head.frontier)),
            "marked_at": head.marked_at,
            "soc_event_count": head.soc_event_count,
        }
        for head in heads
    ]
    await connection.buffer_update(LogRow, head_rows)


async def get_log_size(connection: Connection, tenant: str) -> int:
    """Return the number of entries in the log of `tenant`."""
    return await connection.fetch_first(select(LogRow.size).where(LogRow.id == tenant)) or 0


async def load_node_hashes(
    connection: Connection, tenant: str, node_ids: set[NodeId]
) -> dict[NodeId, bytes]:
    """Return the hashes of stored nodes."""
    rows = await connection.fetch_rows(_NodeHash, _LOAD_NODES_SQL, dump_json(node_ids), tenant)
    return {(row.level, row.index): decode_base64url(row.hash) for row in rows}


async def find_mark_position_before(
    connection: Connection, tenant: str, time: datetime
) -> int | None:
    """Return the position of the last time mark at or before `time`, or None."""
    return await connection.fetch_first(
        select(TimeMarkRow.position)
        .where(TimeMarkRow.tenant == tenant, TimeMarkRow.marked_at <= time)
        .order_by(col(TimeMarkRow.marked_at).desc())
        .limit(1)
    )


async def find_mark_position_after(
    connection: Connection, tenant: str, time: datetime
) -> int | None:
    """Return the position of the first time mark at or after `time`, or None."""
    return await connection.fetch_first(
        select(TimeMarkRow.position)
        .where(TimeMarkRow.tenant == tenant, TimeMarkRow.marked_at >= time)
        .order_by(col(TimeMarkRow.marked_at))
        .limit(1)
    )
