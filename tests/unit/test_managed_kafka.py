"""Topics on a cluster whose provider refuses some settings, and the warnings about those."""

import asyncio
from datetime import timedelta
from types import SimpleNamespace

import pytest
from aiokafka.errors import (
    PolicyViolationError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
)

from remit_contracts.acls import build_topic_config
from remit_contracts.kafka_settings import KafkaSettings
from remit_runtime.messaging.admin import KafkaAdmin, TopicDescription
from remit_stack.downloads import StackError
from remit_stack.provision import build_user_settings
from remit_stack.topic_audit import find_weak_settings, require_ordered_control_topics

WORK_CONFIG = build_topic_config(3, control=False)
TOPIC_NAME = "remit.outcomes.acme.operations"


class FakeCluster:
    """An admin client for a cluster on which `find_error` judges each new topic's settings."""

    def __init__(self, find_error):
        self.find_error = find_error
        self.configs_by_topic = {}

    async def create_topics(self, new_topics, validate_only):
        topic_errors = []
        for topic in new_topics:
            error = self.find_error(topic.topic_configs)
            if not error and topic.name in self.configs_by_topic:
                error = TopicAlreadyExistsError
            if not error and not validate_only:
                self.configs_by_topic[topic.name] = topic.topic_configs
            topic_errors.append((topic.name, error.errno if error else 0, "refused"))
        return SimpleNamespace(topic_errors=topic_errors)

    async def list_topics(self):
        return list(self.configs_by_topic)

    def create_topic(self, **settings):
        admin = KafkaAdmin(self, KafkaSettings(kafka="127.0.0.1:9093", **settings))
        asyncio.run(admin.create_topics([TOPIC_NAME]))
        return self.configs_by_topic[TOPIC_NAME]


def test_only_the_refused_settings_are_left_to_the_provider():
    refused_settings = {"compression.type", "unclean.leader.election.enable"}
    cluster = FakeCluster(lambda config: config.keys() & refused_settings and PolicyViolationError)
    config = cluster.create_topic()
    assert WORK_CONFIG.keys() - config.keys() == refused_settings
    assert config.items() <= WORK_CONFIG.items()


def test_managed_topic_settings_are_all_left_to_the_provider():
    assert FakeCluster(lambda _: None).create_topic(kafka_managed="users,topic-settings") == {}


def test_a_refusal_that_no_setting_causes_is_raised():
    with pytest.raises(PolicyViolationError, match=TOPIC_NAME):
        FakeCluster(lambda _: PolicyViolationError).create_topic()


def test_a_user_that_may_not_create_topics_needs_them_to_exist():
    cluster = FakeCluster(lambda _: TopicAuthorizationFailedError)
    with pytest.raises(TopicAuthorizationFailedError):
        cluster.create_topic()
    cluster.configs_by_topic[TOPIC_NAME] = {"retention.ms": "1"}
    assert cluster.create_topic() == {"retention.ms": "1"}


@pytest.mark.parametrize(
    ("admin_mechanism", "managed", "expected_mechanism"),
    [
        ("PLAIN", [], "SCRAM-SHA-512"),
        ("PLAIN", ["users", "acls"], "PLAIN"),
        ("SCRAM-SHA-256", [], "SCRAM-SHA-256"),
    ],
)
def test_a_service_inherits_the_admins_settings(
    monkeypatch, admin_mechanism, managed, expected_mechanism
):
    admin = KafkaSettings(
        kafka="127.0.0.1:9093", kafka_mechanism=admin_mechanism, kafka_managed=managed
    )
    for name, value in (
        build_user_settings(admin, "remit-intent", "secret").to_environment().items()
    ):
        monkeypatch.setenv(name, value)
    assert KafkaSettings().kafka_mechanism == expected_mechanism
    assert KafkaSettings().kafka_managed == managed


@pytest.mark.parametrize(
    ("name", "change", "expected_text"),
    [
        ("remit.intents", {}, None),
        ("remit.intents", {"message.timestamp.type": "CreateTime"}, "compromised key"),
        ("remit.intents", {"compression.type": "producer"}, "refused after Kafka"),
        ("remit.actions", {"compression.type": "producer"}, None),
        ("remit.actions", {"compression.type": "lz4"}, None),
        ("remit.actions", {"cleanup.policy": "compact,delete"}, "compaction"),
        ("remit.actions", {"min.insync.replicas": "1"}, "lose acknowledged"),
        ("remit.actions", {"min.insync.replicas": "3"}, None),
        ("remit.actions", {"max.message.bytes": "1048588"}, "cannot be published"),
        ("remit.actions", {"segment.ms": "604800000"}, "outlive their erasure"),
        ("remit.revocations", {}, "retention.ms is 604800000 and should be -1"),
        (TOPIC_NAME, {"retention.ms": "-1"}, "outlive their erasure"),
        ("remit.other", {"retention.ms": "1"}, None),
    ],
)
def test_a_setting_that_weakens_a_promise_is_named(name, change, expected_text):
    warnings = find_weak_settings([TopicDescription(name, 1, 3, WORK_CONFIG | change)], 3)
    assert [expected_text in warning for warning in warnings] == [True] * bool(expected_text)


def test_too_few_replicas_and_hidden_settings_are_named():
    hidden_warning, replicas_warning = find_weak_settings(
        [
            TopicDescription("remit.actions", 6, 3, {}),
            TopicDescription("remit.intents", 6, 1, WORK_CONFIG),
        ],
        3,
    )
    assert "DescribeConfigs" in hidden_warning
    assert "replication factor is 1" in replicas_warning


def test_a_control_topic_with_several_partitions_is_refused():
    require_ordered_control_topics([TopicDescription("remit.intents", 6, 3, {})])
    with pytest.raises(StackError, match=r"remit\.fence has 6 partitions"):
        require_ordered_control_topics([TopicDescription("remit.fence", 6, 3, {})])


def test_a_work_topic_keeps_a_record_for_seven_to_eight_days():
    # Kafka deletes a segment when its newest record has outlived the retention.
    config = build_topic_config(3, control=False)
    retention = timedelta(milliseconds=int(config["retention.ms"]))
    segment_span = timedelta(milliseconds=int(config["segment.ms"]))
    assert retention == timedelta(days=7)
    assert retention + segment_span == timedelta(days=8)
