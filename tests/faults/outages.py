"""The campaign's faults that last for some seconds, and that the injector must end again."""

import asyncio
import random
from contextlib import suppress
from urllib.parse import urlsplit

import psutil
import psycopg
from aiokafka.errors import KafkaError

from remit_contracts import topics
from remit_stack import provision
from tests.helpers.database import execute_sql
from tests.helpers.kafka import delete_topics

MIN_OUTAGE_S = 2
MAX_OUTAGE_S = 6
RETRY_INTERVAL_S = 0.5
REVOCATION_TIMEOUT_S = 10
CONTROL_TOPICS = [topic for topic in topics.TOPICS if topic.control]
WORK_TOPICS = [topics.INTENTS, *topics.ACTION_TOPICS, topics.DELEGATIONS, topics.CONTAINMENT]


async def retry_through_other_faults(function, *arguments):
    """Call a blocking function until its server, which another fault may have stopped, answers."""
    while True:
        with suppress(KafkaError, OSError, psycopg.OperationalError):
            return await asyncio.to_thread(function, *arguments)
        await asyncio.sleep(RETRY_INTERVAL_S)


class OutageInjector:
    """Starts and ends outages. Each method returns whether its outage took place."""

    def __init__(self, tenant, load, seed):
        self._stack = tenant.stack
        self._backend = tenant.backend
        self._load = load
        self._random = random.Random(seed)
        # Two outages of one server would end each other early.
        self._kafka_lock = asyncio.Lock()
        self._database_lock = asyncio.Lock()
        self._system_lock = asyncio.Lock()

    async def _wait_for_outage(self):
        await asyncio.sleep(self._random.uniform(MIN_OUTAGE_S, MAX_OUTAGE_S))

    async def _delete_topic(self, topic):
        """Delete `topic`, and later do what `remit setup` does to Kafka."""
        admin = self._stack.kafka_admin
        async with self._kafka_lock:
            await retry_through_other_faults(delete_topics, admin, [topic.name])
            await self._wait_for_outage()
            await retry_through_other_faults(provision.prepare_kafka, self._stack.home.path, admin)
        return True

    async def delete_control_topic(self):
        """Delete one of the control topics."""
        return await self._delete_topic(self._random.choice(CONTROL_TOPICS))

    async def delete_work_topic(self):
        """Delete a topic that carries work."""
        return await self._delete_topic(self._random.choice(WORK_TOPICS))

    def _set_read_only(self, value):
        execute_sql(self._stack, f"ALTER SYSTEM SET default_transaction_read_only = {value}")
        execute_sql(self._stack, "SELECT pg_reload_conf()")

    async def make_database_read_only(self):
        """Make PostgreSQL refuse writes, as a demoted primary or a full managed disk does."""
        async with self._database_lock:
            await retry_through_other_faults(self._set_read_only, "on")
            await self._wait_for_outage()
            await retry_through_other_faults(self._set_read_only, "off")
        return True

    async def revoke_while_kafka_is_down(self):
        """Kill Kafka, and keep it down while tasks that have unfinished actions are revoked."""
        async with self._kafka_lock:
            processes = self._stack.get_processes()
            processes["supervisor"].suspend()
            try:
                with suppress(KeyError, psutil.NoSuchProcess):
                    processes["kafka"].kill()
                return await self._load.revoke_running_tasks(REVOCATION_TIMEOUT_S)
            finally:
                processes["supervisor"].resume()

    async def stop_business_system(self):
        """Have the business system refuse connections."""
        async with self._system_lock:
            port = urlsplit(self._backend.url).port
            await asyncio.to_thread(self._backend.stop)
            await self._wait_for_outage()
            await retry_through_other_faults(self._backend.start, port)
        return True
