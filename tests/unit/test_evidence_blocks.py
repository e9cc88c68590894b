"""Entries come back from compressed blocks exactly, and a missing or damaged one is an error."""

import asyncio
import json
from compression import zstd

import pytest
from hypothesis import given, strategies

from remit_evidence.block_format import MAX_BLOCK_BYTES, DecodedBlock, StoredEntry, encode_blocks
from remit_evidence.repository.blocks import iterate_entries
from remit_runtime.errors import DependencyUnavailableError

# Four of them fit into a block.
ENTRIES = [
    StoredEntry(position, b"%d" % position, "seal", b"v" * (MAX_BLOCK_BYTES // 5))
    for position in range(20)
]


class FakeConnection:
    """Returns the blocks that the query for ranges selects, two at a time."""

    def __init__(self, blocks):
        self.blocks = blocks

    async def fetch_binary_rows(self, _row_type, _sql, *params):
        starts = {
            max((block.position for block in self.blocks if block.position <= position), default=-1)
            for first, last in json.loads(params[-1])
            for position in range(first, last + 1)
        }
        return [block for block in self.blocks if block.position in starts][:2]


def read_entries(blocks, positions):
    async def collect_entries():
        entries = iterate_entries(FakeConnection(blocks), "acme", positions, with_values=True)
        return [entry async for entry in entries]

    return asyncio.run(collect_entries())


@given(
    strategies.lists(strategies.tuples(strategies.binary(), strategies.text(), strategies.binary()))
)
def test_any_bytes_come_back_unchanged(contents):
    entries = [StoredEntry(7 + index, *content) for index, content in enumerate(contents)]
    blocks = list(encode_blocks(entries))
    assert read_entries(blocks, [entry.position for entry in entries]) == entries


def test_a_block_is_bounded_and_a_larger_entry_is_alone():
    entries = [*ENTRIES[:5], StoredEntry(5, b"5", "seal", b"v" * MAX_BLOCK_BYTES), *ENTRIES[6:8]]
    assert [block.position for block in encode_blocks(entries)] == [0, 4, 5, 6]


def test_a_block_without_values_stores_none():
    (block,) = encode_blocks([StoredEntry(0, b"event", "seal", b"")])
    assert block.disclosures is None


def test_a_read_continues_after_a_query_that_returned_only_some_blocks():
    entries = read_entries(list(encode_blocks(ENTRIES)), [19, 0, 3, 4, 9, 9, 12])
    assert entries == [ENTRIES[position] for position in (0, 3, 4, 9, 12, 19)]


@pytest.mark.parametrize("lost_position", [0, 8, 16])
def test_a_missing_block_is_an_error(lost_position):
    blocks = [block for block in encode_blocks(ENTRIES) if block.position != lost_position]
    with pytest.raises(DependencyUnavailableError, match=f"lost its entry {lost_position}$"):
        read_entries(blocks, range(len(ENTRIES)))


def test_a_damaged_block_is_an_error():
    (block,) = encode_blocks([StoredEntry(0, b"event", "seal", b"")])
    with pytest.raises(zstd.ZstdError):
        DecodedBlock(block._replace(events=block.events.replace(b"event", b"evens")))
