"""Inject faults into the campaign's stack, touching only processes that its supervisor started."""

import asyncio
import random
import signal
import time
from collections import Counter
from contextlib import suppress

import psutil
from aiokafka import AIOKafkaConsumer
from aiokafka.errors import KafkaError

from remit_contracts import topics
from remit_runtime.messaging.clients import close_consumer
from tests.faults.outages import OutageInjector

# The executor is listed twice, because most promises rest on it.
SERVICES = ("intent", "authority", "policy", "executor", "executor", "evidence", "revocation")
FAULT_WEIGHTS = {
    "kill": 6,
    "pause": 6,
    "rebalance": 2,
    "rewind": 3,
    "postgres": 1,
    "kafka": 1,
    "control_topic_loss": 1,
    "work_topic_loss": 1,
    "read_only": 1,
    "kill_switch_without_kafka": 1,
    "system_outage": 1,
}
DEFAULT_FAULT_KINDS = tuple(Counter(FAULT_WEIGHTS).elements())
MAX_PAUSE_S = 7
REBALANCE_TIMEOUT_S = 20


class FaultInjector:
    """Inject seeded random faults, and count in `fault_counts` those that took effect."""

    def __init__(self, tenant, load, seed):
        self.stack = tenant.stack
        outages = OutageInjector(tenant, load, seed)
        self.random = random.Random(seed)
        self.fault_counts = Counter()
        # Each function returns whether its fault took effect.
        self._injectors = {
            "kill": self._kill_replica,
            "pause": self._pause_replica,
            "rebalance": self._force_rebalance,
            "rewind": self._rewind_offsets,
            "postgres": self._crash_postgres,
            "kafka": self._kill_kafka,
            "control_topic_loss": outages.delete_control_topic,
            "work_topic_loss": outages.delete_work_topic,
            "read_only": outages.make_database_read_only,
            "kill_switch_without_kafka": outages.revoke_while_kafka_is_down,
            "system_outage": outages.stop_business_system,
        }

    async def run(self, duration_s, interval_s, kinds):
        """Inject a fault about every `interval_s` for `duration_s`.

        The faults go through `kinds` in shuffled order, so that even a short run has each kind.
        """
        deadline = time.monotonic() + duration_s
        remaining_kinds = []
        async with asyncio.TaskGroup() as faults:
            while kinds and time.monotonic() + interval_s < deadline:
                await asyncio.sleep(interval_s * self.random.uniform(0.5, 1.5))
                if not remaining_kinds:
                    remaining_kinds = self.random.sample(kinds, len(kinds))
                faults.create_task(self._inject_fault(remaining_kinds.pop()))

    async def _inject_fault(self, kind):
        inject = self._injectors[kind]
        with suppress(psutil.NoSuchProcess, LookupError, KafkaError, TimeoutError):
            if await inject():
                self.fault_counts[kind] += 1

    def _choose_replica(self):
        service = self.random.choice(SERVICES)
        processes = self.stack.get_processes()
        replicas = [process for name, process in processes.items() if name.startswith(service)]
        return self.random.choice(replicas)

    async def _kill_replica(self):
        self._choose_replica().kill()
        return True

    async def _pause_replica(self):
        process = self._choose_replica()
        if process.status() == psutil.STATUS_STOPPED:
            return False
        process.suspend()
        try:
            await asyncio.sleep(self.random.uniform(0.5, MAX_PAUSE_S))
        finally:
            process.resume()
        return True

    async def _kill_kafka(self):
        self.stack.get_processes()["kafka"].kill()
        return True

    async def _crash_postgres(self):
        """Force an immediate shutdown, from which PostgreSQL recovers as from a crash."""
        self.stack.get_processes()["postgres"].send_signal(signal.SIGQUIT)
        return True

    async def _rewind_offsets(self):
        return await self._force_rebalance(rewind_count=self.random.randrange(50, 1000))

    async def _force_rebalance(self, rewind_count=0):
        """Join a service's consumer group briefly, which takes some of its partitions.

        The committed offsets of those partitions move back by `rewind_count` records.
        """
        service = self.random.choice(("intent", "policy", "executor", "evidence"))
        consumer = AIOKafkaConsumer(
            *_list_group_topics(service),
            **self.stack.kafka_admin.build_client_options(),
            group_id=f"remit.{service}",
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            rebalance_timeout_ms=6000,
            session_timeout_ms=6000,
        )
        try:
            async with asyncio.timeout(REBALANCE_TIMEOUT_S):
                await consumer.start()
                rewound_offsets = {}
                for partition in consumer.assignment():
                    offset = await consumer.committed(partition)
                    if offset:
                        rewound_offsets[partition] = max(offset - rewind_count, 0)
                if rewind_count == 0:
                    return True
                if rewound_offsets:
                    await consumer.commit(rewound_offsets)
                return bool(rewound_offsets)
        finally:
            await close_consumer(consumer)


def _list_group_topics(service):
    """Return the topics, other than intents, that the service reads in its consumer group."""
    names = []
    for topic in topics.TOPICS:
        if service not in topic.readers or topic is topics.INTENTS:
            continue
        if service == "evidence" or not topic.control:
            names.append(topic.name)
    return names
