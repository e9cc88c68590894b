"""Writes and reads the compressed blocks of a log, and finds the positions of entries."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import NamedTuple

from sqlmodel import col, update

from remit_contracts import limits
from remit_contracts.types import PLATFORM
from remit_evidence.block_format import (
    Block,
    DecodedBlock,
    StoredEntry,
    compress_disclosures,
    encode_blocks,
)
from remit_evidence.tables import ActionRow, BlockRow, LookupRow
from remit_runtime.db.bulk import ANY_TEXT, dump_json
from remit_runtime.db.columns import get_table_names
from remit_runtime.db.connection import Connection
from remit_runtime.errors import DependencyUnavailableError

_BLOCKS = get_table_names(BlockRow)
_ACTIONS = get_table_names(ActionRow)
_LOOKUPS = get_table_names(LookupRow)

_INSERT_BLOCKS_SQL = f"""INSERT INTO {_BLOCKS}
        ({_BLOCKS.tenant}, {_BLOCKS.position}, {_BLOCKS.events}, {_BLOCKS.disclosures})
    SELECT * FROM unnest(%s::text[], %s::bigint[], %b::bytea[], %b::bytea[])"""
# The blocks that overlap each range `[first, last]`, up to `BATCH_BYTES` of compressed data.
# `octet_length` does not read the data.
_LOAD_BLOCKS_SQL = f"""WITH block AS (
        SELECT {_BLOCKS.position} AS position, {_BLOCKS.events} AS events,
            CASE WHEN %s THEN {_BLOCKS.disclosures} END AS disclosures
        FROM {_BLOCKS} WHERE {_BLOCKS.tenant} = %s AND {_BLOCKS.position} = ANY(ARRAY(
            SELECT unnest(ARRAY(
                SELECT {_BLOCKS.position} FROM {_BLOCKS}
                WHERE {_BLOCKS.tenant} = %s AND {_BLOCKS.position} <= (required->>1)::bigint
                    AND {_BLOCKS.position} >= (
                        SELECT {_BLOCKS.position} FROM {_BLOCKS}
                        WHERE {_BLOCKS.tenant} = %s AND {_BLOCKS.position} <= (required->>0)::bigint
                        ORDER BY {_BLOCKS.position} DESC LIMIT 1)))
            FROM json_array_elements(%s::json) required)))
    SELECT position, events, disclosures FROM (
        SELECT *, sum(octet_length(events) + coalesce(octet_length(disclosures), 0)) OVER (
            ORDER BY position ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS preceding_bytes
        FROM block) sized
    WHERE coalesce(preceding_bytes, 0) < {limits.BATCH_BYTES} ORDER BY position"""
_MAX_POSITIONS_PER_QUERY = 2000
# Positions this close share a range, because an index lookup for each would cost more.
_MAX_RANGE_GAP = 16
# Without OFFSET 0 the planner may scan an index of all the tenant's actions.
_FIND_POSITIONS_SQL = f"""SELECT * FROM (
        SELECT {_LOOKUPS.build_select_list(("id", "tenant", "position"))}
        FROM {_LOOKUPS} WHERE {_LOOKUPS.id} = {ANY_TEXT}
        UNION ALL
        SELECT {_ACTIONS.id}, {_ACTIONS.tenant}, unnest({_ACTIONS.positions})
        FROM {_ACTIONS} WHERE {_ACTIONS.id} = {ANY_TEXT} OFFSET 0) entry
    WHERE tenant IN (%s, '{PLATFORM}') ORDER BY position LIMIT %s"""


class _Location(NamedTuple):
    id: str
    tenant: str
    position: int


class FoundPositions(NamedTuple):
    """The lookup ids that have an entry, and the positions of those entries in each log."""

    lookup_ids: set[str]
    positions_by_tenant: dict[str, list[int]]


async def insert_entries(
    connection: Connection, entries_by_tenant: dict[str, list[StoredEntry]]
) -> None:
    """Compress and insert the consecutive entries of each tenant."""
    rows = [
        (tenant, *block)
        for tenant, entries in entries_by_tenant.items()
        for block in encode_blocks(entries)
    ]
    if rows:
        await connection.execute_sql(_INSERT_BLOCKS_SQL, *map(list, zip(*rows, strict=True)))


async def find_positions(
    connection: Connection, tenant: str, lookup_ids: Iterable[str], limit: int | None = None
) -> FoundPositions:
    """Find the first `limit` entries of `lookup_ids` in the logs of `tenant` and the platform."""
    ids_json = dump_json(list(lookup_ids))
    locations = await connection.fetch_binary_rows(
        _Location, _FIND_POSITIONS_SQL, ids_json, ids_json, tenant, limit
    )
    positions_by_tenant = defaultdict(list)
    for location in locations:
        positions_by_tenant[location.tenant].append(location.position)
    return FoundPositions({location.id for location in locations}, positions_by_tenant)


def _build_ranges(sorted_positions: list[int]) -> list[list[int]]:
    ranges: list[list[int]] = []
    for position in sorted_positions:
        if ranges and position - ranges[-1][1] <= _MAX_RANGE_GAP:
            ranges[-1][1] = position
        else:
            ranges.append([position, position])
    return ranges


async def iterate_blocks(
    connection: Connection, tenant: str, positions: Iterable[int], *, with_values: bool
) -> AsyncIterator[tuple[DecodedBlock, list[int]]]:
    """Yield, in order, each block that holds any of `positions`, with the ones that it holds.

    One block is decompressed at a time. Raise `DependencyUnavailableError` if an entry is missing.
    """
    sorted_positions = sorted(set(positions))
    start_index = 0
    while start_index < len(sorted_positions):
        requested = sorted_positions[start_index : start_index + _MAX_POSITIONS_PER_QUERY]
        ranges_json = dump_json(_build_ranges(requested))
        blocks = await connection.fetch_binary_rows(
            Block, _LOAD_BLOCKS_SQL, with_values, tenant, tenant, tenant, ranges_json
        )
        for block in map(DecodedBlock, blocks):
            if sorted_positions[start_index] in block.positions:
                end_index = bisect_left(sorted_positions, block.positions.stop)
                yield block, sorted_positions[start_index:end_index]
                start_index = end_index
        if start_index < len(sorted_positions) and sorted_positions[start_index] == requested[0]:
            raise DependencyUnavailableError(f"the log has lost its entry {requested[0]}")


async def iterate_entries(
    connection: Connection, tenant: str, positions: Iterable[int], *, with_values: bool
) -> AsyncIterator[StoredEntry]:
    """Yield the entries at `positions`, in the log's order."""
    blocks = iterate_blocks(connection, tenant, positions, with_values=with_values)
    async for block, block_positions in blocks:
        for position in block_positions:
            yield block.get_entry(position)


async def replace_disclosures(
    connection: Connection, tenant: str, position: int, disclosures: Sequence[bytes]
) -> None:
    """Replace the values of the block that starts at `position`. The log must be locked."""
    await connection.execute(
        update(BlockRow)
        .where(col(BlockRow.tenant) == tenant, col(BlockRow.position) == position)
        .values(disclosures=compress_disclosures(disclosures))
    )
