"""Small inputs on Kafka that stand for much data: compressed batches, and duplicate intents."""

import asyncio
import threading
from collections import Counter
from contextlib import contextmanager

from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from remit_contracts import limits, topics
from remit_contracts.types import PLATFORM
from remit_runtime.messaging.clients import get_header
from tests.helpers.bus_intents import (
    build_submission,
    create_sender,
    load_actions,
    open_bound_task,
    publish_submissions,
    wait_for_states,
)
from tests.helpers.config_edits import add_custom_tool
from tests.helpers.database import execute_sql, list_logged_events
from tests.helpers.kafka import read_topic
from tests.helpers.mock_server import MockHttpServer
from tests.helpers.polling import wait_until

CODECS = ("gzip", "snappy", "lz4", "zstd")
RESULT = {"text": "x" * (limits.REPLY_BYTES - 1000)}
DUPLICATE_COUNT = limits.BATCH_BYTES // limits.REPLY_BYTES + 2


@contextmanager
def keep_producer_compression(stack):
    """Give the intents topic the setting that some managed providers force."""

    async def alter_topic(compression_type):
        admin = AIOKafkaAdminClient(**stack.kafka_admin.build_client_options())
        await admin.start()
        try:
            resource = ConfigResource(ConfigResourceType.TOPIC, topics.INTENTS.name)
            (response,) = await admin.describe_configs([resource])
            # AlterConfigs replaces all of the topic's own settings, whose source is 1.
            config = {entry[0]: entry[1] for entry in response.resources[0][4] if entry[3] == 1}
            assert "message.timestamp.type" in config
            resource.configs = config | {"compression.type": compression_type}
            await admin.alter_configs([resource])
            async with asyncio.timeout(30):
                resource.configs = {"compression.type": None}
                while True:
                    (response,) = await admin.describe_configs([resource])
                    if response.resources[0][4][0][1] == compression_type:
                        return
                    await asyncio.sleep(0.1)
        finally:
            await admin.close()

    asyncio.run(alter_topic("producer"))
    try:
        yield
    finally:
        asyncio.run(alter_topic("uncompressed"))


def test_no_compressed_batch_stops_the_intake(stack, create_tenant):
    tenant, mandate = create_sender(create_tenant)

    async def publish_batches(codec):
        options = stack.kafka_admin.build_client_options()
        async with AIOKafkaProducer(
            **options, compression_type=codec, max_request_size=2 * limits.RECORD_BYTES
        ) as producer:
            intent = build_submission(tenant, mandate, codec, text="x" * 10_000)
            for value in (bytes(limits.RECORD_BYTES + 1), intent):
                await producer.send_and_wait(topics.INTENTS.name, value, partition=0)

    def count_refused_batches():
        refusals = list_logged_events(stack, PLATFORM, "input.refused")
        return sum("compressed batch" in refusal["reason"]["detail"] for refusal in refusals)

    with keep_producer_compression(stack):
        for codec in CODECS:
            asyncio.run(publish_batches(codec))
    assert wait_for_states(tenant, len(CODECS)) == dict.fromkeys(CODECS, "succeeded")
    wait_until(lambda: count_refused_batches() == len(CODECS))


def test_duplicates_of_a_running_action_get_its_result_in_bounded_transactions(
    stack, create_tenant, with_acls
):
    may_respond = threading.Event()

    async def respond(_request):
        await asyncio.to_thread(may_respond.wait, 60)
        return RESULT

    edit = add_custom_tool({"call": {"path": "/do", "result": "."}})
    tenant = create_tenant(edit, backend=MockHttpServer({"/do": respond}))
    tenant.create_bus_user("agent", "operations")
    mandate = open_bound_task(tenant)
    publish_submissions(
        stack, [build_submission(tenant, mandate, "same") for _ in range(DUPLICATE_COUNT + 1)]
    )
    action_id = wait_until(lambda: load_actions(tenant))["same"].id
    query = "SELECT awaits_outcome, xmin::text FROM remit_intent.repeats WHERE action = %s"
    wait_until(lambda: len(execute_sql(stack, query, action_id)) == DUPLICATE_COUNT)
    may_respond.set()
    assert wait_for_states(tenant, 1) == {"same": "succeeded"}

    wait_until(lambda: not any(row.awaits_outcome for row in execute_sql(stack, query, action_id)))
    counts_by_transaction = Counter(row.xmin for row in execute_sql(stack, query, action_id))
    assert max(counts_by_transaction.values()) <= limits.BATCH_BYTES // limits.REPLY_BYTES

    def count_outcomes_with_result():
        topic_name = topics.OUTCOMES.get_member_name(tenant.tenant, "operations")
        records = read_topic(stack.kafka_admin, topic_name)
        text = RESULT["text"].encode()
        return sum(text in get_header(record, topics.VALUES_HEADER) for record in records)

    wait_until(lambda: count_outcomes_with_result() >= DUPLICATE_COUNT + 1)
