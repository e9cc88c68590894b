"""`remit setup` and `remit bus-user` where the provider manages users, ACLs or topic settings."""

import asyncio
import secrets

import pytest
from aiokafka.errors import TopicAuthorizationFailedError

from remit_contracts import topics
from remit_contracts.acls import Acl, build_service_acls
from remit_contracts.types import SERVICES
from remit_runtime.messaging.admin import open_kafka_admin
from remit_stack import provision, topic_audit
from tests.helpers.kafka import read_topic
from tests.helpers.polling import wait_until
from tests.helpers.processes import run_cli


def run_as(settings, operation):
    """Call `operation` with an admin client that has `settings`, and return its result."""

    async def run():
        async with open_kafka_admin(settings) as client:
            return await operation(client)

    return asyncio.run(run())


def test_setup_prints_the_acls_under_the_providers_names_without_a_server(tmp_path):
    (tmp_path / "passwords").mkdir()
    (tmp_path / "passwords" / "kafka-executor.principal").write_text("User:sa-123\n")
    acls = run_cli(tmp_path, "setup", tmp_path, "--print-acls", "--json")["acls"]
    for name in SERVICES:
        principal = "User:sa-123" if name == "executor" else f"User:remit-{name}"
        printed_acls = [
            Acl(*(acl[field] for field in Acl._fields))
            for acl in acls
            if acl["principal"] == principal
        ]
        assert printed_acls == list(build_service_acls(name))


def test_a_providers_user_keeps_its_password_and_its_topics_defaults_are_reported(stack):
    admin = stack.kafka_admin
    if admin.kafka_security == "PLAINTEXT":
        pytest.skip("this broker has no users")
    tenant = f"managed-{secrets.token_hex(4)}"
    user = f"key-{tenant}"
    topic_name = topics.OUTCOMES.get_member_name(tenant, "operations")
    run_as(admin, lambda client: client.set_password(user, "provided", admin.kafka_mechanism))

    options = ("--tenant", tenant, "--managed", "users,topic-settings", "--user", user, "--json")
    variables = run_cli(stack.home.path, "bus-user", "agent", "operations", *options)
    assert variables["REMIT_KAFKA_USER"] == user
    assert "REMIT_KAFKA_PASSWORD" not in variables

    login = provision.build_user_settings(admin, user, "provided")
    wait_until(lambda: run_as(login, lambda client: client.describe_topics(topic_name)))
    assert read_topic(login, topic_name) == []
    run_as(login, lambda client: client.create_topics([topic_name]))
    with pytest.raises(TopicAuthorizationFailedError):
        run_as(login, lambda client: client.create_topics([f"{topic_name}-2"]))

    descriptions = run_as(admin, lambda client: client.describe_topics(topic_name))
    warnings = topic_audit.find_weak_settings(descriptions, admin.kafka_replicas)
    assert any("message.timestamp.type is CreateTime" in warning for warning in warnings)


def test_the_topics_that_setup_creates_need_no_warning(stack):
    admin = stack.kafka_admin
    shared_names = {topic.name for topic in topics.TOPICS if not topic.owner}
    descriptions = [
        description
        for description in run_as(admin, lambda client: client.describe_topics("remit."))
        if description.name in shared_names
    ]
    assert len(descriptions) == len(shared_names)
    assert topic_audit.find_weak_settings(descriptions, admin.kafka_replicas) == []
