"""Kafka topic settings and the ACLs of each Kafka user. Anything not listed is denied."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from remit_contracts import limits, topics
from remit_contracts.types import SERVICES, Json, ServiceName

_DAY_MS = 86_400_000
_UNLIMITED = -1
_MIN_IN_SYNC_REPLICAS = 2
_STRIMZI_PARTITION_COUNT = 6
_STRIMZI_REPLICA_COUNT = 3


class Acl(NamedTuple):
    """Permission for one operation on a Kafka topic or consumer group."""

    resource: Literal["topic", "group"]
    name: str
    operation: Literal["Read", "Write", "Create"]
    pattern: Literal["literal", "prefix"] = "literal"


def build_service_acls(service: ServiceName) -> Iterator[Acl]:
    """Yield the ACLs of a Remit service's Kafka user."""
    yield Acl("group", f"remit.{service}", "Read", "prefix")
    for topic in topics.TOPICS:
        is_writer = service in topic.writers
        if service in topic.readers or (is_writer and topic in topics.ACTION_TOPICS):
            yield Acl("topic", topic.name, "Read")
        if is_writer and topic.owner:
            yield Acl("topic", f"{topic.name}.", "Write", "prefix")
            yield Acl("topic", f"{topic.name}.", "Create", "prefix")
        elif is_writer:
            yield Acl("topic", topic.name, "Write")


def build_client_acls(user: str, reads: Iterable[str], *, sends_intents: bool) -> Iterator[Acl]:
    """Yield the ACLs of an external client that reads the topics named in `reads`.

    The client's consumer group has the same name as its Kafka user.
    """
    yield Acl("group", user, "Read")
    yield from (Acl("topic", name, "Read") for name in reads)
    if sends_intents:
        yield Acl("topic", topics.INTENTS.name, "Write")


def build_topic_config(replicas: int, *, control: bool) -> dict[str, str]:
    """Return the Kafka settings of a topic. A `control` topic is retained indefinitely."""
    retention_ms = _UNLIMITED if control else limits.COPY_LIFE_DAYS * _DAY_MS
    return {
        "retention.ms": str(retention_ms),
        "retention.bytes": str(_UNLIMITED),
        "cleanup.policy": "delete",
        # The broker sets each record's timestamp, so a producer cannot backdate a record.
        "message.timestamp.type": "LogAppendTime",
        "unclean.leader.election.enable": "false",
        "segment.ms": str(_DAY_MS),
        "max.message.bytes": str(limits.RECORD_BYTES),
        "min.insync.replicas": str(min(_MIN_IN_SYNC_REPLICAS, replicas)),
        # The broker decompresses every batch, so a producer learns when one is too large.
        "compression.type": "uncompressed",
    }


def _build_resource(kind: str, name: str, spec: Json) -> Json:
    metadata = {"name": name, "namespace": "remit-data", "labels": {"strimzi.io/cluster": "remit"}}
    return {"apiVersion": "kafka.strimzi.io/v1", "kind": kind, "metadata": metadata, "spec": spec}


def _build_topic_resource(topic: topics.Topic) -> Json:
    spec = {
        "partitions": 1 if topic.control else _STRIMZI_PARTITION_COUNT,
        "replicas": _STRIMZI_REPLICA_COUNT,
        "config": build_topic_config(_STRIMZI_REPLICA_COUNT, control=topic.control),
    }
    return _build_resource("KafkaTopic", topic.name, spec)


def _build_user_resource(service: ServiceName) -> Json:
    secret_reference = {"name": "remit-kafka-passwords", "key": f"kafka-{service}"}
    password = {"valueFrom": {"secretKeyRef": secret_reference}}
    acls = [
        {
            "resource": {"type": acl.resource, "name": acl.name, "patternType": acl.pattern},
            "operations": [acl.operation],
        }
        for acl in build_service_acls(service)
    ]
    spec = {
        "authentication": {"type": "scram-sha-512", "password": password},
        "authorization": {"type": "simple", "acls": acls},
    }
    return _build_resource("KafkaUser", f"remit-{service}", spec)


def build_strimzi_resources() -> Iterator[Json]:
    """Yield the shared topics and the services' users as Strimzi resources.

    Strimzi's operators delete every user and ACL that is not declared as a resource.
    """
    for topic in topics.TOPICS:
        if not topic.owner:
            yield _build_topic_resource(topic)
    for service in SERVICES:
        yield _build_user_resource(service)
