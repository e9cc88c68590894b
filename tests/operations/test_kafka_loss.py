"""What survives when Kafka loses topics, or has them replaced by copies."""

import asyncio
import json

from aiokafka import AIOKafkaProducer

from remit_contracts import topics
from remit_contracts.types import SERVICES
from remit_runtime.messaging.outbox_repository import decode_messages
from tests.helpers.actions import (
    create_agent_with_mandate,
    expect_refusal,
    fetch_verified_summary,
    get_state_and_code,
    submit_refund,
)
from tests.helpers.constants import SMALL_REFUND
from tests.helpers.database import execute_sql, list_logged_events
from tests.helpers.http import send_http_request
from tests.helpers.kafka import delete_topics, read_topic
from tests.helpers.polling import wait_until
from tests.helpers.processes import (
    pause_process,
    run_cli,
    run_setup,
    stop_services,
    wait_until_ready,
)

SHARED_TOPIC_NAMES = [topic.name for topic in topics.TOPICS if not topic.owner]


def list_published_versions(stack, topic):
    records = read_topic(stack.kafka_admin, topic.name)
    return {json.loads(record.value)["data"]["version"] for record in records}


def list_stored_versions(stack, topic):
    query = f"SELECT version FROM remit_{topic.writers[0]}.control_records"
    return {row.version for row in execute_sql(stack, query)}


def count_outbox_rows(stack, service_name, outcome):
    """Count the acknowledged rows that hold an event of the action of `outcome`."""
    rows = execute_sql(stack, f"SELECT messages FROM remit_{service_name}.outbox WHERE due IS NULL")
    return sum(
        any(outcome.action.encode() in message.value for message in decode_messages(row.messages))
        for row in rows
    )


def wait_for_acknowledged_command(stack, outcome):
    wait_until(lambda: count_outbox_rows(stack, "policy", outcome))


def test_after_every_topic_is_lost_revocations_hold_and_unread_work_runs_once(shop, stack):
    revoked_agent, revoked_mandate = create_agent_with_mandate(shop)
    agent, mandate = create_agent_with_mandate(shop, "returns")
    _, killed_mandate = create_agent_with_mandate(shop, "returns")
    shop.admin.revoke("task", revoked_mandate.task)

    with stop_services(stack, "executor", "evidence"):
        unread = agent.act(mandate, "shop.refund", SMALL_REFUND, wait=0)
        killed = agent.act(killed_mandate, "shop.refund", SMALL_REFUND | {"order": "o-78"}, wait=0)
        wait_for_acknowledged_command(stack, unread)
        wait_for_acknowledged_command(stack, killed)
        delete_topics(stack.kafka_admin, SHARED_TOPIC_NAMES)

        readiness = send_http_request(stack, "policy", "GET", "/readyz")
        diagnosis = run_cli(stack.home.path, "doctor", status=1)
        late_revocation = shop.admin.revoke("task", killed_mandate.task, wait=0)
        # The only service that could publish this tombstone does not get to.
        revocation_process = stack.get_processes()["revocation"]
        revocation_process.suspend()
    try:
        run_setup(stack)
        unread.wait(60)
        killed.wait(30)
    finally:
        revocation_process.resume()
    wait_until_ready(stack, *SERVICES)

    assert readiness.status_code == 503
    assert "remit.commands" in readiness.text
    assert "remit.revocations" in diagnosis
    assert "remit setup" in diagnosis
    assert late_revocation.stage == "recorded"
    assert unread.state == "succeeded"
    assert get_state_and_code(killed) == ("revoked", "revoked")
    assert revoked_agent.act(revoked_mandate, "shop.refund", SMALL_REFUND).state == "revoked"
    with expect_refusal("revoked"):
        revoked_agent.delegate(revoked_mandate, "payments")
    assert shop.backend.effect_count == 1

    assert shop.admin.get_containment_report(late_revocation.tombstone, wait=60).complete
    assert fetch_verified_summary(shop, unread)["replayed"]
    for topic in (topics.DIRECTORY, topics.REVOCATIONS):
        stored_versions = list_stored_versions(stack, topic)
        wait_until(
            lambda topic=topic, expected=stored_versions: (
                list_published_versions(stack, topic) >= expected
            )
        )
    refusals = wait_until(lambda: list_logged_events(stack, "_platform", "input.refused"))
    assert ("remit.intents", "input_lost") in [
        (refusal["where"], refusal["reason"]["code"]) for refusal in refusals
    ]


def test_an_outbox_row_is_kept_until_every_reader_has_handled_it(shop, stack):
    def count_rows(outcome):
        return count_outbox_rows(stack, "executor", outcome)

    def count_unacknowledged_rows():
        return execute_sql(stack, "SELECT FROM remit_executor.outbox WHERE due IS NOT NULL")

    with pause_process(stack, "evidence"):
        outcome = submit_refund(shop)
        wait_until(lambda: count_unacknowledged_rows() == 0)
        retained_count = count_rows(outcome)

    assert retained_count == 2
    wait_until(lambda: count_rows(outcome) == 0, timeout_s=60)


def test_a_control_topic_may_end_with_a_mirrors_transaction_marker(shop, stack):
    last_record = read_topic(stack.kafka_admin, topics.DIRECTORY.name)[-1]

    async def copy_in_transaction():
        options = stack.kafka_admin.build_client_options()
        async with (
            AIOKafkaProducer(**options, transactional_id="mirror") as producer,
            producer.transaction(),
        ):
            await producer.send(
                last_record.topic, last_record.value, headers=list(last_record.headers)
            )

    asyncio.run(copy_in_transaction())
    wait_until_ready(stack, *SERVICES)

    assert submit_refund(shop).state == "succeeded"
