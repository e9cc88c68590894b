"""Compares the topics' actual settings with those on which Remit's promises rest."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from remit_contracts import topics
from remit_contracts.acls import build_topic_config
from remit_runtime.messaging.admin import TopicDescription
from remit_stack.downloads import StackError

TOPIC_PREFIX = "remit."

_MAX_LISTED_TOPICS = 3
_REPLICATION_FACTOR = "the replication factor"
_LOST_RECORDS = "the loss of one broker can lose acknowledged intents and evidence"
_CONSEQUENCES = {
    "message.timestamp.type": (
        "a producer can backdate a record, so a compromised key is still accepted, and an intent "
        "cannot be judged by its time of arrival"
    ),
    "retention.ms": (
        "with less, Kafka deletes records that services and recovery still need; with more, "
        "business values outlive their erasure"
    ),
    "retention.bytes": "Kafka can delete records that services and recovery still need",
    "cleanup.policy": "compaction deletes records that share a key, even if they are unread",
    "segment.ms": "Kafka deletes whole segments, so business values outlive their erasure",
    "max.message.bytes": "a large event, such as a tenant's configuration, cannot be published",
    "compression.type": "a batch that expands too much is refused after Kafka has acknowledged it",
    "unclean.leader.election.enable": _LOST_RECORDS,
    "min.insync.replicas": _LOST_RECORDS,
    _REPLICATION_FACTOR: _LOST_RECORDS,
}
_MINIMUM_SETTINGS = ("max.message.bytes", "min.insync.replicas", _REPLICATION_FACTOR)


def _find_topic(name: str) -> topics.Topic | None:
    """Return the topic, or the family of topics, that `name` belongs to."""
    for topic in topics.TOPICS:
        if name.startswith(f"{topic.name}.") if topic.owner else name == topic.name:
            return topic
    return None


def _is_acceptable(topic: topics.Topic, setting: str, actual: str, expected: str) -> bool:
    if setting in _MINIMUM_SETTINGS:
        return int(actual) >= int(expected)
    if setting == "segment.ms":
        return topic.control or int(actual) <= int(expected)
    # Only services write to the other topics, and their batches are within the limit.
    if setting == "compression.type" and topic is not topics.INTENTS:
        return True
    return actual == expected


def _describe_deviations(description: TopicDescription, replica_count: int) -> Iterator[str]:
    topic = _find_topic(description.name)
    if topic is None:
        return
    if not description.config:
        yield "the settings cannot be checked; give the admin DescribeConfigs"
        return
    actual_config = description.config | {_REPLICATION_FACTOR: str(description.replica_count)}
    expected_config = build_topic_config(replica_count, control=topic.control)
    for setting, expected in (expected_config | {_REPLICATION_FACTOR: str(replica_count)}).items():
        actual = actual_config.get(setting)
        if actual is None or not _is_acceptable(topic, setting, actual, expected):
            yield (
                f"{setting} is {actual or 'not reported'} and should be {expected}: "
                f"{_CONSEQUENCES[setting]}"
            )


def _abbreviate_names(names: list[str]) -> str:
    listed_names = ", ".join(sorted(names)[:_MAX_LISTED_TOPICS])
    other_count = len(names) - _MAX_LISTED_TOPICS
    return f"{listed_names} and {other_count} more" if other_count > 0 else listed_names


def find_weak_settings(descriptions: Iterable[TopicDescription], replica_count: int) -> list[str]:
    """Return one warning for each deviation, which names the topics that have it."""
    names_by_deviation = defaultdict(list)
    for description in descriptions:
        for deviation in _describe_deviations(description, replica_count):
            names_by_deviation[deviation].append(description.name)
    return sorted(
        f"On {_abbreviate_names(names)}, {deviation}."
        for deviation, names in names_by_deviation.items()
    )


def require_ordered_control_topics(descriptions: Iterable[TopicDescription]) -> None:
    """Raise `StackError` if a control topic has several partitions, and so has no total order."""
    for description in descriptions:
        topic = _find_topic(description.name)
        if topic and topic.control and description.partition_count > 1:
            raise StackError(
                f"{topic.name} has {description.partition_count} partitions and must have one; "
                "turn off auto.create.topics.enable, delete the topic and run `remit setup` again"
            )
