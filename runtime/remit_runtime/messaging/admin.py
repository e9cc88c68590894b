"""Creates topics, ACLs and SCRAM users, as the table in `remit_contracts.topics` has them."""

import asyncio
import hashlib
import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    InvalidConfigurationError,
    KafkaError,
    NoError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
    for_code,
)
from aiokafka.protocol import admin, api, types

from remit_contracts import topics
from remit_contracts.acls import Acl, build_topic_config
from remit_contracts.kafka_settings import KafkaSettings
from remit_runtime.messaging.clients import CALL_TIMEOUT_S
from remit_runtime.private_apis import send_admin_request

# Kafka's own codes for resources, patterns, operations and SCRAM mechanisms.
_CODES = {"topic": 2, "group": 3, "literal": 3, "prefix": 4, "Read": 3, "Write": 4, "Create": 5}
_ALLOW = 3
_SCRAM_CODES = {"sha256": 1, "sha512": 2}
_ITERATIONS = 4096

_TEXT = types.CompactString("utf-8")


class _AlterScramResponse(api.Response):  # type: ignore[misc]
    API_KEY = 51
    API_VERSION = 0
    SCHEMA = types.Schema(
        ("throttle_time_ms", types.Int32),
        (
            "results",
            types.CompactArray(
                ("user", _TEXT), ("error", types.Int16), ("message", _TEXT), tagged_fields=()
            ),
        ),
        tagged_fields=(),
    )


class _AlterScramRequestStruct(api.RequestStruct):  # type: ignore[misc]
    """AlterUserScramCredentials (KIP-554), which aiokafka lacks."""

    API_KEY = 51
    API_VERSION = 0
    RESPONSE_TYPE = _AlterScramResponse
    _USER = (("name", _TEXT), ("mechanism", types.Int8))
    _SECRET = (
        ("iterations", types.Int32),
        ("salt", types.CompactBytes),
        ("salted", types.CompactBytes),
    )
    SCHEMA = types.Schema(
        ("deletions", types.CompactArray(*_USER, tagged_fields=())),
        ("upsertions", types.CompactArray(*_USER, *_SECRET, tagged_fields=())),
        tagged_fields=(),
    )


class _SetPasswordRequest(api.Request[_AlterScramRequestStruct]):  # type: ignore[misc]
    API_KEY = 51

    def __init__(self, user: str, password: str, hash_name: str) -> None:
        salt = os.urandom(24)
        salted = hashlib.pbkdf2_hmac(hash_name, password.encode(), salt, _ITERATIONS)
        self._upsertion: tuple[Any, ...] = (
            user,
            _SCRAM_CODES[hash_name],
            _ITERATIONS,
            salt,
            salted,
        )

    def build(
        self, request_struct_class: type[_AlterScramRequestStruct]
    ) -> _AlterScramRequestStruct:
        return request_struct_class([], [self._upsertion])


class TopicDescription(NamedTuple):
    """A topic as the broker has it. `config` includes the defaults, and is empty if forbidden."""

    name: str
    partition_count: int
    replica_count: int
    config: dict[str, str]


def _raise_for_error_code(code: int, message: str | None) -> None:
    if (error := for_code(code)) is not NoError:
        raise error(message)


def _is_config_refusal(error: KafkaError | None) -> bool:
    return isinstance(error, InvalidConfigurationError | PolicyViolationError)


class KafkaAdmin:
    """The administrative calls that Remit makes. Each is safe to repeat."""

    def __init__(self, client: AIOKafkaAdminClient, settings: KafkaSettings) -> None:
        self._client = client
        self._settings = settings

    async def create_topics(
        self, names: Iterable[str], *, control: bool = False, partitions: int = 1
    ) -> None:
        """Create those of `names` that do not exist. A `control` topic is kept for ever.

        A setting that the cluster refuses is left at the cluster's default.
        """
        config = {}
        if "topic-settings" not in self._settings.kafka_managed:
            config = build_topic_config(self._settings.kafka_replicas, control=control)
        errors = await self._request_topics(names, partitions, config)
        refused_names = [name for name, error in errors.items() if _is_config_refusal(error)]
        if refused_names and config:
            config = await self._drop_refused_settings(refused_names[0], partitions, config)
            errors = await self._request_topics(errors, partitions, config)
        if errors:
            # Kafka checks for the permission to create a topic before it looks for the topic.
            existing_names = await self._client.list_topics()
            for name, error in errors.items():
                is_forbidden = isinstance(error, TopicAuthorizationFailedError)
                if not (is_forbidden and name in existing_names):
                    raise error

    async def _request_topics(
        self,
        names: Iterable[str],
        partition_count: int,
        config: dict[str, str],
        *,
        validate_only: bool = False,
    ) -> dict[str, KafkaError]:
        """Send one CreateTopics request, and return the error of each topic that it refuses."""
        replica_count = self._settings.kafka_replicas
        response = await self._client.create_topics(
            [
                NewTopic(name, partition_count, replica_count, topic_configs=config)
                for name in names
            ],
            validate_only=validate_only,
        )
        return {
            name: for_code(code)(f"{name}: {message}")
            for name, code, message in response.topic_errors
            if for_code(code) not in (NoError, TopicAlreadyExistsError)
        }

    async def _drop_refused_settings(
        self, name: str, partition_count: int, config: dict[str, str]
    ) -> dict[str, str]:
        """Return the part of `config` that the cluster accepts, found by dry runs."""
        accepted_config: dict[str, str] = {}
        for setting, value in config.items():
            trial_config = accepted_config | {setting: value}
            errors = await self._request_topics(
                [name], partition_count, trial_config, validate_only=True
            )
            if not _is_config_refusal(errors.get(name)):
                accepted_config = trial_config
        return accepted_config

    async def create_platform_topics(self) -> None:
        """Create every topic that does not belong to one tenant, agent or system.

        Raise a retriable error if one is not visible yet, or is still being deleted.
        """
        shared = [topic for topic in topics.TOPICS if not topic.owner]
        await self.create_topics([topic.name for topic in shared if topic.control], control=True)
        work_topics = [topic.name for topic in shared if not topic.control]
        await self.create_topics(work_topics, partitions=self._settings.kafka_partitions)
        missing_names = {topic.name for topic in shared} - set(await self._client.list_topics())
        if missing_names:
            raise UnknownTopicOrPartitionError(
                f"{', '.join(sorted(missing_names))} cannot be seen; the admin needs Describe"
            )

    async def describe_topics(self, prefix: str) -> list[TopicDescription]:
        """Return the visible topics whose names start with `prefix`."""
        # A request that named the topics could make the broker create them.
        partitions_by_name = {
            topic["topic"]: topic["partitions"]
            for topic in await self._client.describe_topics()
            if topic["topic"].startswith(prefix)
        }
        responses = await self._client.describe_configs(
            [ConfigResource(ConfigResourceType.TOPIC, name) for name in partitions_by_name]
        )
        descriptions = []
        for response in responses:
            for code, message, _, name, entries in response.resources:
                if for_code(code) is not TopicAuthorizationFailedError:
                    _raise_for_error_code(code, message)
                partitions = partitions_by_name[name]
                replica_counts = [len(partition["replicas"]) for partition in partitions]
                config = {setting: value for setting, value, *_ in entries if value is not None}
                descriptions.append(
                    TopicDescription(name, len(partitions), min(replica_counts, default=0), config)
                )
        return descriptions

    async def set_password(self, user: str, password: str, mechanism: str) -> None:
        """Create `user`, or change its password, for the SCRAM `mechanism`."""
        hash_name = "sha256" if mechanism == "SCRAM-SHA-256" else "sha512"
        request = _SetPasswordRequest(user, password, hash_name)
        response = await send_admin_request(self._client, request)
        for _, code, message in response.results:
            _raise_for_error_code(code, message)

    async def create_acls(self, principal: str, acls: Iterable[Acl]) -> None:
        """Allow `principal`, such as `User:name`, each operation in `acls`, from any host."""
        for acl in acls:
            request = admin.CreateAclsRequest(
                _CODES[acl.resource],
                acl.name,
                _CODES[acl.pattern],
                principal,
                "*",
                _CODES[acl.operation],
                _ALLOW,
            )
            response = await send_admin_request(self._client, request)
            for code, message in response.creation_responses:
                _raise_for_error_code(code, message)


@asynccontextmanager
async def open_kafka_admin(settings: KafkaSettings) -> AsyncIterator[KafkaAdmin]:
    """Yield a connected admin client."""
    client = AIOKafkaAdminClient(**settings.build_client_options())
    try:
        await asyncio.wait_for(client.start(), CALL_TIMEOUT_S)
        yield KafkaAdmin(client, settings)
    finally:
        await client.close()
