"""No compressed batch stops a consumer, or expands beyond the limit."""

from contextvars import copy_context

import cramjam
import pytest
from aiokafka import TopicPartition
from aiokafka.consumer.fetcher import READ_COMMITTED, PartitionRecords
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c

from remit_contracts import limits
from remit_contracts.error_codes import RefusalError
from remit_runtime.messaging.clients import FETCH_BYTES
from remit_runtime.messaging.record_batches import decompress_batches, reject_placeholder
from remit_runtime.private_apis import parse_records

CODECS = {"gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}
HEADER_BYTES = 61
VALUE = b"x" * 1000


def build_batch(codec, values, base_offset=0, headers=()):
    builder = DefaultRecordBatchBuilder(2, codec, 0, -1, -1, -1, 2**25)
    for index, value in enumerate(values):
        builder.append(index, 0, None, value, list(headers))
    return base_offset.to_bytes(8) + bytes(builder.build()[8:])


def replace_payload(batch, payload):
    checked_bytes = batch[21:HEADER_BYTES] + payload
    length = (len(checked_bytes) + 9).to_bytes(4)
    return (
        batch[:8] + length + batch[12:17] + calc_crc32c(checked_bytes).to_bytes(4) + checked_bytes
    )


def fetch_records(data):
    """Parse one fetch response as a consumer does."""
    batches = parse_records(copy_context().run(decompress_batches, data, FETCH_BYTES))
    partition = TopicPartition("topic", 0)
    return list(PartitionRecords(partition, batches, [], 0, None, None, True, READ_COMMITTED))


def assert_refused(data, expected_offset):
    (placeholder,) = fetch_records(data)
    assert placeholder.offset == expected_offset
    with pytest.raises(RefusalError, match=str(limits.RECORD_BYTES)):
        reject_placeholder(placeholder)


@pytest.mark.parametrize("codec", CODECS.values(), ids=CODECS)
class TestEachCodec:
    def test_complete_batches_are_read(self, codec):
        data = build_batch(codec, [VALUE] * 100) + build_batch(0, [VALUE], 100)
        records = fetch_records(data + build_batch(codec, [VALUE], 101)[:-1])
        assert [(record.offset, record.value) for record in records] == [*enumerate([VALUE] * 101)]
        reject_placeholder(records[0])

    def test_a_batch_that_expands_too_much_is_refused(self, codec):
        assert_refused(build_batch(codec, [bytes(limits.RECORD_BYTES // 2)] * 2, 5), 6)

    def test_an_invalid_batch_is_refused(self, codec):
        batch = build_batch(codec, [VALUE])
        two_records = build_batch(codec, [VALUE] * 2)[HEADER_BYTES:]
        for payload in (b"", b"\xff" * 20, batch[HEADER_BYTES:-12], two_records):
            assert_refused(replace_payload(batch, payload), 0)

    def test_a_record_with_too_many_headers_is_refused(self, codec):
        headers = [("", b"")] * (limits.HEADER_FIELDS + 1)
        assert_refused(build_batch(codec, [VALUE], headers=headers), 0)


def test_snappy_without_framing_is_read_despite_a_header_that_is_not_utf8():
    plain = build_batch(0, [VALUE], headers=[("name", b"")])[HEADER_BYTES:]
    payload = bytes(cramjam.snappy.compress_raw(plain.replace(b"name", b"nam\xff")))
    (record,) = fetch_records(replace_payload(build_batch(CODECS["snappy"], [VALUE]), payload))
    assert record.value == VALUE


def test_the_partitions_of_one_fetch_share_a_limit():
    batch = build_batch(CODECS["zstd"], [bytes(FETCH_BYTES // 2)])
    context = copy_context()
    outputs = [context.run(decompress_batches, batch * 3, FETCH_BYTES) for _ in range(2)]
    assert [len(output) // (FETCH_BYTES // 2) for output in outputs] == [2, 0]
