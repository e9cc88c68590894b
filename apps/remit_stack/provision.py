"""Prepares Kafka and PostgreSQL for the services: keys, roles, schemas, topics, users and ACLs."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from aiokafka.errors import KafkaError
from pydantic import SecretStr

from remit_contracts import topics
from remit_contracts.acls import Acl, build_client_acls, build_service_acls
from remit_contracts.kafka_settings import KafkaSettings, ManagedResource
from remit_contracts.keys import SigningKey, Trust, get_key_file_path, write_secret_file
from remit_contracts.types import SERVICES, ServiceName
from remit_runtime.db import migrate
from remit_runtime.db.driver import add_default_options, reject_transaction_pooling
from remit_runtime.db.shared_tables import grant_shared_reads
from remit_runtime.messaging.admin import KafkaAdmin, open_kafka_admin
from remit_stack import topic_audit
from remit_stack.downloads import StackError

Variables = dict[str, str]
BusRole = Literal["agent", "system", "soc"]

_KAFKA_RETRY_TIMEOUT_S = 30
_KAFKA_RETRY_INTERVAL_S = 0.2


class KafkaAccount(NamedTuple):
    """A Kafka login, the principal by which ACLs name it, and the ACLs that it needs."""

    user: str
    principal: str
    acls: Sequence[Acl]


def get_password(config_directory: Path, name: str) -> str:
    """Return the password called `name`, which is generated and stored on first use."""
    path = config_directory / "passwords" / name
    if not path.exists():
        write_secret_file(path, secrets.token_hex(24))
    return path.read_text().strip()


def build_user_settings(admin: KafkaSettings, user: str, secret: str) -> KafkaSettings:
    """Return the settings of `admin`, with the credentials of another user."""
    mechanism = admin.kafka_mechanism
    # The users that Remit creates are SCRAM users.
    if mechanism == "PLAIN" and "users" not in admin.kafka_managed:
        mechanism = "SCRAM-SHA-512"
    return admin.model_copy(
        update={
            "kafka_user": user,
            "kafka_password": SecretStr(secret),
            "kafka_mechanism": mechanism,
        }
    )


def create_secrets(config_directory: Path) -> None:
    """Create the missing keys and passwords. The trust file is written last, to mark completion."""
    if not (config_directory / "trust.json").exists():
        trust = Trust(version=1, keys=[])
        for name in SERVICES:
            trust = trust.with_key(
                name, SigningKey.ensure(get_key_file_path(config_directory, name)).id
            )
            get_password(config_directory, f"postgres-{name}")
            get_password(config_directory, f"kafka-{name}")
        get_password(config_directory, "console-cookies")
        write_secret_file(config_directory / "trust.json", trust.to_json())


def prepare_database(config_directory: Path, admin_url: str) -> dict[ServiceName, Variables]:
    """Create or migrate each service's schema, and return its settings other than Kafka's.

    It is safe to repeat with the same `config_directory`.
    """
    trust_file = config_directory / "trust.json"
    asyncio.run(reject_transaction_pooling(admin_url))
    if not trust_file.exists() and migrate.role_exists(admin_url, "executor"):
        raise StackError(
            "this PostgreSQL server was set up for Remit with keys that are not in "
            f"{config_directory}; use the directory that has them"
        )
    create_secrets(config_directory)
    settings = {}
    for name in SERVICES:
        url = migrate.create_role(
            admin_url, name, get_password(config_directory, f"postgres-{name}")
        )
        migrate.migrate_schema(url, name)
        settings[name] = {
            "REMIT_DATABASE_URL": url,
            "REMIT_KEY_FILE": str(get_key_file_path(config_directory, name)),
            "REMIT_TRUST_FILE": str(trust_file),
            "REMIT_SECRETS_DIR": str(config_directory / "secrets" / name),
        }
    for name in SERVICES:
        grant_shared_reads(add_default_options(settings[name]["REMIT_DATABASE_URL"]), name)
    return settings


def load_service_account(config_directory: Path, service_name: ServiceName) -> KafkaAccount:
    """Return a service's Kafka account. Files beside its password can give a provider's names."""

    def read_name(suffix: str, default: str) -> str:
        path = config_directory / "passwords" / f"kafka-{service_name}.{suffix}"
        return path.read_text().strip() if path.exists() else default

    user = read_name("user", f"remit-{service_name}")
    principal = read_name("principal", f"User:{user}")
    return KafkaAccount(user, principal, list(build_service_acls(service_name)))


def build_bus_account(
    role: BusRole, tenant: str, name: str, user: str | None = None, principal: str | None = None
) -> KafkaAccount:
    """Return a Kafka account that is confined to one agent's, system's or SOC's topics."""
    topic_names = {
        "agent": [topics.OUTCOMES.get_member_name(tenant, name)],
        "system": [topics.EFFECT_COMMANDS.get_member_name(tenant, name)],
        "soc": [
            topics.SOC_DENIALS.get_member_name(tenant),
            topics.SOC_ANOMALIES.get_member_name(tenant),
        ],
    }[role]
    user = user or f"{role}.{tenant}.{name}"
    acls = build_client_acls(user, topic_names, sends_intents=role == "agent")
    return KafkaAccount(user, principal or f"User:{user}", list(acls))


async def _run_as_admin[T](
    admin: KafkaSettings, operation: Callable[[KafkaAdmin], Awaitable[T]]
) -> T:
    """Connect, and repeat `operation` while a change of leader or of metadata is in progress."""
    deadline = time.monotonic() + _KAFKA_RETRY_TIMEOUT_S
    async with open_kafka_admin(admin) as client:
        while True:
            try:
                return await operation(client)
            except KafkaError as error:
                if not error.retriable or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(_KAFKA_RETRY_INTERVAL_S)


@contextmanager
def _suggest_managed_option(resource: ManagedResource) -> Iterator[None]:
    try:
        yield
    except KafkaError as error:
        error.add_note(f"if Kafka's provider manages the {resource}, pass --managed {resource}")
        raise


async def _create_account(client: KafkaAdmin, account: KafkaAccount, login: KafkaSettings) -> None:
    """Create the user and the ACLs, except what `login` leaves to the provider."""
    if login.kafka_security == "PLAINTEXT":
        return
    if "users" not in login.kafka_managed:
        password = login.kafka_password.get_secret_value()
        with _suggest_managed_option("users"):
            await client.set_password(account.user, password, login.kafka_mechanism)
    if "acls" not in login.kafka_managed:
        with _suggest_managed_option("acls"):
            await client.create_acls(account.principal, account.acls)


def prepare_kafka(config_directory: Path, admin: KafkaSettings) -> dict[ServiceName, Variables]:
    """Create the missing topics, users and ACLs, and return each service's Kafka settings.

    It is safe to repeat. A broker without SASL has no users, so only the seals protect its topics.
    """
    accounts = {name: load_service_account(config_directory, name) for name in SERVICES}
    logins = {
        name: build_user_settings(
            admin, account.user, get_password(config_directory, f"kafka-{name}")
        )
        for name, account in accounts.items()
    }

    async def create_resources(client: KafkaAdmin) -> None:
        await client.create_platform_topics()
        for name, account in accounts.items():
            await _create_account(client, account, logins[name])

    asyncio.run(_run_as_admin(admin, create_resources))
    return {name: login.to_environment() for name, login in logins.items()}


def audit_topics(admin: KafkaSettings) -> list[str]:
    """Return a warning for each topic setting that weakens a promise.

    Raise `StackError` if a control topic has several partitions.
    """
    descriptions = asyncio.run(
        _run_as_admin(admin, lambda client: client.describe_topics(topic_audit.TOPIC_PREFIX))
    )
    topic_audit.require_ordered_control_topics(descriptions)
    return topic_audit.find_weak_settings(descriptions, admin.kafka_replicas)


async def create_bus_account(admin: KafkaSettings, account: KafkaAccount) -> KafkaSettings:
    """Create `account` and the topics that it reads, and return its settings.

    If the provider manages the users, the settings have no password.
    """
    secret = "" if "users" in admin.kafka_managed else secrets.token_hex(24)
    login = build_user_settings(admin, account.user, secret)
    topic_names = [
        acl.name for acl in account.acls if acl.resource == "topic" and acl.operation == "Read"
    ]

    async def create_resources(client: KafkaAdmin) -> None:
        await client.create_topics(topic_names)
        await _create_account(client, account, login)

    await _run_as_admin(admin, create_resources)
    return login


async def add_bus_user(
    admin: KafkaSettings, role: BusRole, tenant: str, name: str
) -> KafkaSettings:
    """Create one agent's, system's or SOC's Kafka user under its default name."""
    return await create_bus_account(admin, build_bus_account(role, tenant, name))
