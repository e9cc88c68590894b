"""The body of a parked batch: zstd over each record's header and value."""

import struct
from collections.abc import Iterable
from compression import zstd

from aiokafka import ConsumerRecord

from remit_contracts import topics
from remit_intent.admission import LOG_APPEND_TIME
from remit_runtime.messaging.clients import restore_record

# The partition, the offset, the arrival time in milliseconds and the length of the value.
_RECORD_HEADER = struct.Struct(">iqqI")
_COMPRESSION_LEVEL = 1


def build_parked_record(
    partition: int, offset: int, arrival_time_ms: int, value: bytes
) -> ConsumerRecord:
    """Return a record of the intents topic that has only what a parked batch stores."""
    return restore_record(
        topics.INTENTS.name,
        partition,
        offset,
        value,
        timestamp_ms=arrival_time_ms,
        timestamp_type=LOG_APPEND_TIME,
    )


def encode_records(records: Iterable[ConsumerRecord]) -> bytes:
    """Return the body that holds `records`."""
    parts: list[bytes] = []
    for record in records:
        header = _RECORD_HEADER.pack(
            record.partition, record.offset, record.timestamp, len(record.value)
        )
        parts += (header, record.value)
    return zstd.compress(b"".join(parts), _COMPRESSION_LEVEL)


def decode_records(body: bytes) -> list[ConsumerRecord]:
    """Return the records in `body`."""
    data = zstd.decompress(body)
    records = []
    end = 0
    while end < len(data):
        partition, offset, arrival_time_ms, length = _RECORD_HEADER.unpack_from(data, end)
        start = end + _RECORD_HEADER.size
        end = start + length
        records.append(build_parked_record(partition, offset, arrival_time_ms, data[start:end]))
    return records
