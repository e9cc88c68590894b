"""Publish hand-built intents to Kafka, and inspect the intent service's tables."""

import json
import time
from contextlib import contextmanager

from remit_contracts import topics
from remit_contracts.intents import Intent
from remit_intent.backlog.window import UNPARKED_SLOTS
from tests.helpers.actions import open_custom_task
from tests.helpers.config_edits import add_custom_tool
from tests.helpers.database import execute_sql
from tests.helpers.kafka import publish_records
from tests.helpers.mock_server import MockHttpServer
from tests.helpers.polling import wait_until

# An intent with this parameter holds 20 slots, so that a few of them make a backlog.
LARGE_TEXT = "x" * 121_000
BACKLOG_SIZE = 2 * UNPARKED_SLOTS // 20


def open_bound_task(tenant):
    """Return a new mandate whose token is bound to the key of the agent `operations`."""
    return tenant.create_agent("operations").accept(open_custom_task(tenant).token)


def create_sender(create_tenant):
    """Return a new tenant whose tool `do` has the parameter `text`, and a mandate for it."""
    tool = {"params": {"text": {"type": "string", "optional": True}}}
    tenant = create_tenant(add_custom_tool(tool), backend=MockHttpServer())
    return tenant, open_bound_task(tenant)


def build_submission(tenant, mandate, key, *, life_s=600, signing_key=None, **params):
    """Return a record's value. The intent's `jti` is its `key`."""
    intent = Intent(
        iss="operations",
        aud="remit",
        tenant=tenant.tenant,
        mandate=mandate.id,
        tool="do",
        params=params,
        key=key,
        jti=key,
        iat=time.time(),
        exp=time.time() + life_s,
    )
    compact_jws = intent.sign(signing_key or tenant.keys["operations"])
    return json.dumps({"intent": compact_jws, "token": mandate.token}).encode()


def publish_submissions(stack, values):
    """Write `values` to one partition of the intents topic."""
    publish_records(stack.kafka_admin, topics.INTENTS.name, [(value, []) for value in values])


def load_actions(tenant):
    """Return the tenant's actions by their intents' `jti`."""
    query = """SELECT intent, replace(id::text, '-', '') AS id, coalesce(state, 'accepted') AS state
               FROM remit_intent.actions LEFT JOIN remit_intent.latest_steps USING (id)
               WHERE tenant = %s"""
    return {row.intent: row for row in execute_sql(tenant.stack, query, tenant.tenant)}


def wait_for_states(tenant, action_count):
    """Return each action's state, once the tenant has `action_count` and all are final."""

    def load_final_states():
        states = {intent_id: row.state for intent_id, row in load_actions(tenant).items()}
        is_running = not {"accepted", "executing"}.isdisjoint(states.values())
        return len(states) >= action_count and not is_running and states

    return wait_until(load_final_states, 90)


def count_parked_intents(tenant):
    """Return the length of the tenant's backlog."""
    query = "SELECT intent_count FROM remit_intent.parked_batches WHERE tenant = %s"
    return sum(row.intent_count for row in execute_sql(tenant.stack, query, tenant.tenant))


@contextmanager
def hold_backlog_lease(stack):
    """Keep parked intents parked during the block, as a replica that has crashed would."""
    statement = """UPDATE remit_intent.backlog_lease
                   SET holder = 'absent', expires_at = now() + %s::interval"""
    execute_sql(stack, statement, "10min")
    try:
        yield
    finally:
        execute_sql(stack, statement, "0s")
