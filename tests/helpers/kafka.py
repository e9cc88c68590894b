"""Write and read raw Kafka records."""

import asyncio

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient


def publish_records(kafka, topic, records):
    """Publish `(value, headers)` pairs in one batch to partition 0 of `topic`."""

    async def publish():
        async with AIOKafkaProducer(
            **kafka.build_client_options(),
            max_request_size=2**23,
            max_batch_size=2**22,
            linger_ms=50,
        ) as producer:
            deliveries = [
                await producer.send(topic, value, key=b"key", partition=0, headers=headers)
                for value, headers in records
            ]
            await asyncio.gather(*deliveries)

    asyncio.run(publish())


def read_topic(kafka, topic, partitions=1):
    """Return every record in the first `partitions` partitions of `topic`."""

    async def has_unread_records(consumer, end_offsets):
        for partition, end_offset in end_offsets.items():
            if await consumer.position(partition) < end_offset:
                return True
        return False

    async def read():
        async with AIOKafkaConsumer(
            **kafka.build_client_options(), auto_offset_reset="earliest"
        ) as consumer:
            assignment = [TopicPartition(topic, index) for index in range(partitions)]
            consumer.assign(assignment)
            end_offsets = await asyncio.wait_for(consumer.end_offsets(assignment), 5)
            records = []
            while await has_unread_records(consumer, end_offsets):
                batches = await consumer.getmany(timeout_ms=200)
                for batch in batches.values():
                    records.extend(batch)
            return records

    return asyncio.run(read())


def delete_topics(kafka, topic_names):
    """Delete topics, and wait until Kafka no longer lists any of them."""

    async def delete():
        admin = AIOKafkaAdminClient(**kafka.build_client_options())
        await admin.start()
        try:
            await admin.delete_topics(list(topic_names))
            async with asyncio.timeout(30):
                while set(topic_names) & set(await admin.list_topics()):
                    await asyncio.sleep(0.1)
        finally:
            await admin.close()

    asyncio.run(delete())
