"""Moves the entries of each log into compressed blocks, and makes an action's later steps cheap.

Positions and bytes stay the same, so every checkpoint still holds. One block is in memory at a
time, and an interrupted run rolls back with the transaction of all migrations.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import psycopg
from alembic import op
from psycopg.rows import args_row

from remit_evidence.block_format import MAX_BLOCK_BYTES, StoredEntry, encode_blocks

revision = "0003"
down_revision = "0002"

_SIZES_PER_FETCH = 10_000


class _EntryRange(NamedTuple):
    tenant: str
    start: int
    end: int


def _iterate_block_ranges(connection: psycopg.Connection[Any]) -> Iterator[_EntryRange]:
    """Yield ranges of consecutive entries that each fit into a block."""
    current_range = None
    range_bytes = 0
    with connection.cursor("entry_sizes") as cursor:
        cursor.itersize = _SIZES_PER_FETCH
        cursor.execute("""
            SELECT tenant, position,
                octet_length(event) + octet_length(seal) + coalesce(octet_length(disclosures), 0)
            FROM entries ORDER BY tenant, position
        """)
        for tenant, position, size_bytes in cursor:
            range_bytes += size_bytes
            if (
                current_range
                and (tenant, position) == (current_range.tenant, current_range.end)
                and range_bytes <= MAX_BLOCK_BYTES
            ):
                current_range = _EntryRange(tenant, current_range.start, position + 1)
                continue
            if current_range:
                yield current_range
            current_range = _EntryRange(tenant, position, position + 1)
            range_bytes = size_bytes
    if current_range:
        yield current_range


def _copy_entries_to_blocks(connection: psycopg.Connection[Any]) -> None:
    cursor = connection.cursor(row_factory=args_row(StoredEntry), binary=True)
    for entry_range in _iterate_block_ranges(connection):
        cursor.execute(
            """SELECT position, convert_to(event, 'UTF8'), seal,
                convert_to(coalesce(disclosures, ''), 'UTF8')
            FROM entries WHERE tenant = %s AND position >= %s AND position < %s
            ORDER BY position""",
            entry_range,
        )
        for block in encode_blocks(cursor.fetchall()):
            connection.execute(
                "INSERT INTO blocks VALUES (%s, %s, %b, %b)", (entry_range.tenant, *block)
            )


def upgrade() -> None:
    op.execute("""
        -- A replica of the previous release must not append or erase while the entries are copied.
        LOCK TABLE logs, entries, actions;

        CREATE TABLE blocks (
            tenant text COLLATE "C",
            position bigint,
            events bytea NOT NULL,
            disclosures bytea,
            PRIMARY KEY (tenant, position)
        ) WITH (toast_tuple_target = 4080);
        ALTER TABLE blocks ALTER events SET STORAGE EXTERNAL, ALTER events SET STATISTICS 0,
            ALTER disclosures SET STORAGE EXTERNAL, ALTER disclosures SET STATISTICS 0;
    """)
    connection: Any = op.get_bind().connection.driver_connection
    _copy_entries_to_blocks(connection)
    op.execute("""
        DROP INDEX actions_tenant_state_at_idx, actions_tenant_object_idx, actions_tenant_idx;
        ALTER TABLE actions ADD value_bytes bigint NOT NULL DEFAULT 0,
            ADD positions bigint[] NOT NULL DEFAULT '{}';
        UPDATE actions SET (value_bytes, positions) = (
            SELECT coalesce(sum(octet_length(disclosures)), 0),
                coalesce(array_agg(position ORDER BY position), '{}')
            FROM entries WHERE about = actions.id AND tenant || '' = actions.tenant);
        -- This rewrites the table, without the row versions that the update left behind.
        ALTER TABLE actions
            ADD unusual_state text GENERATED ALWAYS AS (
                CASE WHEN state NOT IN ('accepted', 'executing', 'succeeded') THEN state END
            ) STORED,
            ADD has_pending_alert boolean NOT NULL GENERATED ALWAYS AS (
                (state = 'unknown' AND NOT stuck_alarmed) OR (steps < step AND NOT gap_alarmed)
            ) STORED;
        -- One statement updates all the rows of a page, so the page needs room for them twice.
        ALTER TABLE actions SET (fillfactor = 45), ALTER positions SET STATISTICS 0;
        CREATE INDEX ON actions (tenant, unusual_state, at) WHERE unusual_state IS NOT NULL;
        CREATE INDEX ON actions (tenant) WHERE has_pending_alert;

        CREATE TABLE objects (
            tenant text COLLATE "C",
            object_id text COLLATE "C",
            position bigint,
            action_id text COLLATE "C" NOT NULL,
            PRIMARY KEY (tenant, object_id, position)
        );
        INSERT INTO objects SELECT tenant, object, positions[1], id FROM actions
        WHERE object IS NOT NULL AND positions <> '{}';

        CREATE TABLE lookups (
            id text COLLATE "C",
            tenant text COLLATE "C",
            position bigint,
            PRIMARY KEY (id, tenant, position)
        );
        INSERT INTO lookups
        SELECT about, tenant, position FROM entries WHERE about IS NOT NULL AND NOT EXISTS (
            SELECT FROM actions WHERE id = about AND actions.tenant = entries.tenant)
        UNION ALL
        SELECT 'event/' || cited_as, tenant, position FROM entries WHERE cited_as IS NOT NULL;

        DROP TABLE entries;
        ANALYZE actions, blocks, objects, lookups;
    """)
