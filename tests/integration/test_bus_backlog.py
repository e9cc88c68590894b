"""Intents that wait on Kafka or in a tenant's backlog: their expiry, order and revocation."""

import asyncio
import time

from aiokafka import AIOKafkaProducer

from remit import SigningKey
from remit_contracts import topics
from remit_contracts.types import generate_id
from tests.helpers.actions import fetch_verified_summary
from tests.helpers.bus_intents import (
    BACKLOG_SIZE,
    LARGE_TEXT,
    build_submission,
    count_parked_intents,
    create_sender,
    hold_backlog_lease,
    load_actions,
    open_bound_task,
    publish_submissions,
    wait_for_states,
)
from tests.helpers.database import list_logged_events
from tests.helpers.polling import wait_until
from tests.helpers.processes import pause_process


def test_an_intent_is_judged_at_its_arrival_and_its_bundle_verifies(stack, create_tenant):
    tenant, mandate = create_sender(create_tenant)
    life_s = 5
    with pause_process(stack, "intent"):
        values = [
            build_submission(tenant, mandate, "punctual", life_s=life_s),
            build_submission(tenant, mandate, "late", life_s=-1),
        ]
        expires_at = time.time() + life_s
        publish_submissions(stack, values)
        wait_until(lambda: time.time() > expires_at)

    assert wait_for_states(tenant, 2) == {"punctual": "succeeded", "late": "expired"}
    outcome = tenant.create_agent("operations").resume(mandate, load_actions(tenant)["punctual"].id)
    summary = fetch_verified_summary(tenant, outcome)
    assert summary["replayed"] is True


def test_an_intent_of_an_aborted_transaction_is_not_run(stack, create_tenant):
    tenant, mandate = create_sender(create_tenant)

    async def abort_then_commit():
        options = stack.kafka_admin.build_client_options()
        async with AIOKafkaProducer(**options, transactional_id=generate_id()) as producer:
            for key, end_transaction in (
                ("aborted", producer.abort_transaction),
                ("committed", producer.commit_transaction),
            ):
                await producer.begin_transaction()
                value = build_submission(tenant, mandate, key)
                await producer.send_and_wait(topics.INTENTS.name, value, partition=0)
                await end_transaction()

    asyncio.run(abort_then_commit())
    wait_until(lambda: "committed" in load_actions(tenant))
    assert wait_for_states(tenant, 1) == {"committed": "succeeded"}


def test_a_parked_backlog_delays_no_other_tenant_and_runs_once_in_order(stack, create_tenant):
    tenant, mandate = create_sender(create_tenant)
    revoked_mandate = open_bound_task(tenant)
    quiet_tenant, quiet_mandate = create_sender(create_tenant)
    keys = [f"large-{index}" for index in range(BACKLOG_SIZE)]
    backlog = [build_submission(tenant, mandate, key, text=LARGE_TEXT) for key in keys]
    forged = build_submission(tenant, mandate, "forged", signing_key=SigningKey())
    with hold_backlog_lease(stack):
        publish_submissions(stack, backlog)
        publish_submissions(
            stack,
            [
                forged,
                backlog[-1],
                build_submission(tenant, revoked_mandate, "revoked"),
                build_submission(tenant, mandate, "last"),
                build_submission(quiet_tenant, quiet_mandate, "quiet"),
            ],
        )

        assert wait_for_states(quiet_tenant, 1) == {"quiet": "succeeded"}
        admitted_keys = load_actions(tenant).keys()
        assert admitted_keys <= set(keys[:-1])
        assert count_parked_intents(tenant) == BACKLOG_SIZE - len(admitted_keys) + 3

        tenant.admin.revoke("task", revoked_mandate.task)

    expected_states = dict.fromkeys([*keys, "last"], "succeeded") | {"revoked": "revoked"}
    assert wait_for_states(tenant, len(expected_states)) == expected_states
    assert len(tenant.backend.requests) == BACKLOG_SIZE + 1
    assert count_parked_intents(tenant) == 0

    def list_accepted_ids():
        events = list_logged_events(stack, tenant.tenant, "intent.accepted")
        return [event["action"] for event in events if event["request"]["task"] == mandate.task]

    wait_until(lambda: len(list_accepted_ids()) == BACKLOG_SIZE + 1)
    actions = load_actions(tenant)
    assert list_accepted_ids() == [actions[key].id for key in (*keys, "last")]
