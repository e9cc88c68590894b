"""Format 2 of a stored log: consecutive entries, compressed together in blocks.

A block's `events` is a zstd frame of the MessagePack array `[[event, ...], [seal, ...]]`. Its
`disclosures` is a frame of `[serialized values, ...]`, with one item for each event, or None if no
event has a value. They are separate so that an erasure never rewrites an event.

Compression alone stores only once the signature and the Merkle nodes that neighboring seals share.
"""

from collections.abc import Iterator, Sequence
from compression import zstd
from typing import NamedTuple

from msgspec import msgpack

from remit_runtime.batching import split_by_size

# Before compression. Reading one entry decompresses its whole block.
MAX_BLOCK_BYTES = 256 * 1024
_COMPRESSION_LEVEL = 1

# The checksum makes a corrupted block raise. A compressor is reused because creating one is slow.
_COMPRESSOR = zstd.ZstdCompressor(
    options={
        zstd.CompressionParameter.compression_level: _COMPRESSION_LEVEL,
        zstd.CompressionParameter.checksum_flag: True,
    }
)
_EVENTS_DECODER = msgpack.Decoder(tuple[list[bytes], list[str]])
_DISCLOSURES_DECODER = msgpack.Decoder(list[bytes])


class StoredEntry(NamedTuple):
    """A sealed event at its position in a log, with the serialized values stored for it."""

    position: int
    event: bytes
    seal: str
    disclosures: bytes

    def get_size_bytes(self) -> int:
        """Return the size before compression."""
        return len(self.event) + len(self.seal) + len(self.disclosures)


class Block(NamedTuple):
    """The compressed entries from `position` on."""

    position: int
    events: bytes
    disclosures: bytes | None


def _compress(document: object) -> bytes:
    return _COMPRESSOR.compress(msgpack.encode(document), zstd.ZstdCompressor.FLUSH_FRAME)


def compress_disclosures(disclosures: Sequence[bytes]) -> bytes | None:
    """Return the `disclosures` of a block, given the serialized values of each of its events."""
    return _compress(disclosures) if any(disclosures) else None


def encode_blocks(entries: Sequence[StoredEntry]) -> Iterator[Block]:
    """Yield the blocks of consecutive `entries`. One over `MAX_BLOCK_BYTES` has its own block."""
    for block_entries in split_by_size(entries, StoredEntry.get_size_bytes, MAX_BLOCK_BYTES):
        positions, events, seals, disclosures = zip(*block_entries, strict=True)
        yield Block(positions[0], _compress((events, seals)), compress_disclosures(disclosures))


class DecodedBlock:
    """A block's entries, as parallel lists."""

    def __init__(self, block: Block) -> None:
        self.events, self.seals = _EVENTS_DECODER.decode(zstd.decompress(block.events))
        self.positions = range(block.position, block.position + len(self.events))
        if block.disclosures is None:
            self.disclosures = [b""] * len(self.events)
        else:
            self.disclosures = _DISCLOSURES_DECODER.decode(zstd.decompress(block.disclosures))

    def get_entry(self, position: int) -> StoredEntry:
        """Return the entry at `position` in the log, which must be in `positions`."""
        index = self.positions.index(position)
        return StoredEntry(position, self.events[index], self.seals[index], self.disclosures[index])
