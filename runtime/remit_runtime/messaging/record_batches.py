"""Decompresses fetched record batches, within a limit on their size.

aiokafka decompresses without a limit, and never gets past a batch that it cannot read. A broker
passes on an agent's compressed batch unless the topic has `compression.type=uncompressed`.
The format is specified at https://kafka.apache.org/documentation/#recordbatch.
"""

import gzip
import io
import struct
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import suppress
from contextvars import ContextVar

import cramjam
from aiokafka import ConsumerRecord
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c

from remit_contracts import limits
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_runtime import private_apis

_INT32 = struct.Struct(">I")
# Byte offsets in the header of a batch.
_LENGTH_OFFSET = 8
_LENGTH_END = 12
_MAGIC_OFFSET = 16
_CRC_OFFSET = 17
_CRC_END = 21
_CODEC_OFFSET = 22
_RECORD_COUNT_OFFSET = 57
_HEADER_BYTES = 61
_MAGIC = 2
_CODEC_MASK = 0x07
# The framing of snappy-java: this prefix, two version numbers, and blocks with their lengths.
_XERIAL_PREFIX = b"\x82SNAPPY\x00"
_XERIAL_HEADER_BYTES = 16
_PLACEHOLDER_HEADER = ("remit-refused-batch", b"")
_DECODING_ERRORS = (
    CorruptRecordException,
    EOFError,
    LookupError,
    OSError,
    ValueError,
    cramjam.DecompressionError,
    struct.error,
    zlib.error,
    zstd.ZstdError,
)

# aiokafka handles each fetch response in a new task, so this counts the bytes of one response.
_decompressed_bytes: ContextVar[int] = ContextVar("decompressed_bytes", default=0)


def _read_stream(stream: io.BufferedIOBase) -> bytes:
    with stream:
        output = stream.read(limits.RECORD_BYTES + 1)
    if len(output) > limits.RECORD_BYTES:
        raise ValueError(f"the stream has more than {limits.RECORD_BYTES} bytes")
    return output


def _decompress_gzip(data: bytes) -> bytes:
    return _read_stream(gzip.GzipFile(fileobj=io.BytesIO(data)))


def _decompress_zstd(data: bytes) -> bytes:
    return _read_stream(zstd.ZstdFile(io.BytesIO(data)))


def _decompress_lz4(data: bytes) -> bytes:
    return bytes(cramjam.lz4.decompress(data, max_output_size=limits.RECORD_BYTES))


def _iterate_snappy_blocks(data: bytes) -> Iterator[bytes]:
    if not data.startswith(_XERIAL_PREFIX):
        yield data
        return
    end = _XERIAL_HEADER_BYTES
    while end < len(data):
        start = end + _INT32.size
        end = start + _INT32.unpack_from(data, end)[0]
        yield data[start:end]


def _decompress_snappy(data: bytes) -> bytes:
    output = bytearray()
    for block in _iterate_snappy_blocks(data):
        free_bytes = limits.RECORD_BYTES - len(output)
        output += bytes(cramjam.snappy.decompress_raw(block, max_output_size=free_bytes))
    return bytes(output)


_DECOMPRESSORS_BY_CODEC: dict[int, Callable[[bytes], bytes]] = {
    DefaultRecordBatch.CODEC_GZIP: _decompress_gzip,
    DefaultRecordBatch.CODEC_SNAPPY: _decompress_snappy,
    DefaultRecordBatch.CODEC_LZ4: _decompress_lz4,
    DefaultRecordBatch.CODEC_ZSTD: _decompress_zstd,
}


def _iterate_batches(data: bytes) -> Iterator[memoryview]:
    """Yield each complete batch. A broker may truncate the last one."""
    remaining = memoryview(data)
    while len(remaining) >= _LENGTH_END:
        size_bytes = _LENGTH_END + _INT32.unpack_from(remaining, _LENGTH_OFFSET)[0]
        if size_bytes > len(remaining):
            return
        yield remaining[:size_bytes]
        remaining = remaining[size_bytes:]


def _get_codec(batch: memoryview) -> int:
    has_current_format = len(batch) >= _HEADER_BYTES and batch[_MAGIC_OFFSET] == _MAGIC
    return batch[_CODEC_OFFSET] & _CODEC_MASK if has_current_format else 0


def _replace_records(batch: bytes, records: bytes, record_count: int | None = None) -> bytes:
    """Return an uncompressed batch that has the header of `batch`, and `records`."""
    new_batch = bytearray(batch[:_HEADER_BYTES]) + records
    new_batch[_CODEC_OFFSET] &= ~_CODEC_MASK
    _INT32.pack_into(new_batch, _LENGTH_OFFSET, len(new_batch) - _LENGTH_END)
    if record_count is not None:
        _INT32.pack_into(new_batch, _RECORD_COUNT_OFFSET, record_count)
    _INT32.pack_into(new_batch, _CRC_OFFSET, calc_crc32c(bytes(new_batch[_CRC_END:])))
    return bytes(new_batch)


def _build_placeholder(batch: bytes) -> bytes:
    """Return a batch whose only record is empty, and has the last offset of `batch`."""
    builder = DefaultRecordBatchBuilder(
        magic=_MAGIC,
        compression_type=DefaultRecordBatch.CODEC_NONE,
        is_transactional=0,
        producer_id=-1,
        producer_epoch=-1,
        base_sequence=-1,
        batch_size=limits.RECORD_BYTES,
    )
    offset_delta = DefaultRecordBatch(batch).last_offset_delta
    builder.append(offset_delta, timestamp=0, key=None, value=b"", headers=[_PLACEHOLDER_HEADER])
    return _replace_records(batch, bytes(builder.build()[_HEADER_BYTES:]), record_count=1)


def _decompress_batch(batch: bytes, codec: int) -> bytes | None:
    """Return `batch` uncompressed, or None if it is invalid or exceeds `RECORD_BYTES`."""
    if not DefaultRecordBatch(batch).validate_crc():
        # The broker has checked the CRC, so fetching the batch again can succeed.
        raise CorruptRecordException("a compressed batch has an invalid CRC")
    with suppress(*_DECODING_ERRORS):
        new_batch = _replace_records(batch, _DECOMPRESSORS_BY_CODEC[codec](batch[_HEADER_BYTES:]))
        # The broker's decompressor may have read the same bytes differently.
        records = private_apis.parse_records(new_batch).next_batch()
        if all(len(record.headers) <= limits.HEADER_FIELDS for record in records):
            return new_batch
    return None


def decompress_batches(data: bytes, max_fetch_bytes: int) -> bytes:
    """Return one partition's fetched `data` uncompressed, with a placeholder for a refused batch.

    Once the fetch response has expanded to `max_fetch_bytes`, the remaining batches are dropped.
    The consumer's position is then before them, so it fetches them again.
    """
    if not any(map(_get_codec, _iterate_batches(data))):
        return data
    new_batches: list[bytes | memoryview] = []
    for batch in _iterate_batches(data):
        codec = _get_codec(batch)
        if not codec:
            new_batches.append(batch)
            continue
        if _decompressed_bytes.get() >= max_fetch_bytes:
            break
        new_batch = _decompress_batch(bytes(batch), codec)
        size_bytes = len(new_batch) if new_batch else limits.RECORD_BYTES
        _decompressed_bytes.set(_decompressed_bytes.get() + size_bytes)
        new_batches.append(new_batch or _build_placeholder(bytes(batch)))
    return b"".join(new_batches)


def reject_placeholder(record: ConsumerRecord) -> None:
    """Raise `RefusalError` if `record` is the placeholder of a refused batch."""
    if _PLACEHOLDER_HEADER in record.headers:
        raise RefusalError(
            ErrorCode.TOO_LARGE,
            f"a compressed batch must be valid, expand to at most {limits.RECORD_BYTES} bytes, "
            f"and have at most {limits.HEADER_FIELDS} headers in each record",
        )
