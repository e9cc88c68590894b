"""Examines one service's settings and servers as that service would, and names each problem."""

import ssl
import time
from datetime import UTC

import psycopg
from aiokafka.errors import KafkaError

from remit_contracts import limits, topics
from remit_contracts.types import ServiceName, get_current_time
from remit_contracts.wording import format_count
from remit_executor.breaker_store import parse_outage
from remit_executor.repository import list_breakers
from remit_runtime.auth.keyring import Keyring
from remit_runtime.control.repository import load_fence
from remit_runtime.db.connection import Connection
from remit_runtime.db.engine import Database
from remit_runtime.db.migrate import is_schema_current
from remit_runtime.errors import ConfigurationError, get_first_line
from remit_runtime.messaging import clients
from remit_runtime.messaging.outbox_repository import get_outbox_age_s
from remit_runtime.messaging.repository import count_dead_letters
from remit_runtime.settings import Settings
from remit_runtime.startup_checks import find_unsafe_database_settings, find_unsafe_settings

_MAX_OUTBOX_AGE_S = 60
_MAX_CLOCK_OFFSET_S = limits.CLOCK_SKEW_S / 10


async def find_stored_open_breakers(connection: Connection) -> list[str]:
    """Name each open circuit breaker in the executor's database."""
    problems = []
    for row in await list_breakers(connection):
        outage = parse_outage(row)
        if outage and outage.is_active(get_current_time()):
            problems.append(
                f"the circuit breaker for {row.kind}s to {row.tenant}/{row.system} has been open "
                f"since {outage.opened_at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC ({outage.cause}); "
                "its actions wait, and resume when the system answers"
            )
    return problems


async def _examine_database(connection: Connection, service_name: ServiceName) -> list[str]:
    problems = await find_unsafe_database_settings(connection)
    if not await is_schema_current(connection, service_name):
        return [*problems, f"the {service_name} schema is not this release's; run `remit setup`"]

    _, database_time = await load_fence(connection)
    offset_s = abs(database_time.timestamp() - time.time())
    if offset_s > _MAX_CLOCK_OFFSET_S:
        problems.append(
            f"PostgreSQL's clock is {offset_s:.0f} s from this machine's; run NTP on both"
        )
    outbox_age_s = await get_outbox_age_s(connection)
    if outbox_age_s > _MAX_OUTBOX_AGE_S:
        problems.append(
            f"events are {outbox_age_s:.0f} s late; check the service, and that Kafka takes writes"
        )
    dead_letter_count = await count_dead_letters(connection)
    if dead_letter_count:
        problems.append(
            f"{format_count(dead_letter_count, 'record')} could not be processed; "
            "`remit watch --tenant _platform --all` says why"
        )
    if service_name == "executor":
        problems += await find_stored_open_breakers(connection)
    return problems


async def _find_database_problems(service_name: ServiceName, settings: Settings) -> list[str]:
    database = Database(settings.database_url.get_secret_value())
    try:
        async with database.connect() as connection:
            return await _examine_database(connection, service_name)
    except psycopg.Error as error:
        return [
            f"PostgreSQL cannot be reached ({get_first_line(error)}); "
            "check REMIT_DATABASE_URL, its password and its CA"
        ]
    finally:
        await database.close()


async def _find_kafka_problems(service_name: ServiceName, settings: Settings) -> list[str]:
    try:
        async with clients.open_consumer(settings) as consumer:
            metadata = await clients.fetch_metadata(consumer)
    except (KafkaError, OSError) as error:
        return [
            f"Kafka cannot be reached ({get_first_line(error)}); "
            "check REMIT_KAFKA, its user, password and CA file"
        ]
    problems = []
    for topic in topics.TOPICS:
        if topic.owner:
            continue
        is_used = service_name in (*topic.readers, *topic.writers)
        partitions = metadata.partitions_for_topic(topic.name)
        if is_used and not partitions:
            problems.append(
                f"the topic {topic.name} is missing, or hidden by an ACL; run `remit setup`"
            )
        elif partitions and not is_used:
            problems.append(
                f"this Kafka user can see {topic.name}; "
                "turn on the authorizer, and give each service its own user"
            )
        elif topic.control and len(partitions) > 1:
            problems.append(
                f"{topic.name} has several partitions and must have one; "
                "recreate it from a copy of its records"
            )
    return problems


async def run_diagnostics(service_name: ServiceName, settings: Settings) -> list[str]:
    """Return each problem with its remedy."""
    problems = list(find_unsafe_settings(settings))
    try:
        Keyring(service_name, settings.key_file, settings.trust_file, get_current_time)
    except ConfigurationError as error:
        problems.append(str(error))
    try:
        settings.create_client_context()
    except (OSError, ssl.SSLError) as error:
        problems.append(
            f"the TLS files cannot be used ({get_first_line(error)}); check REMIT_TLS_*"
        )
    problems += await _find_database_problems(service_name, settings)
    problems += await _find_kafka_problems(service_name, settings)
    return problems
