"""No tenant sees or changes another's data. No agent can approve, or change what governs it."""

import asyncio
import re
from typing import NamedTuple

import psycopg
import pytest
from aiokafka import AIOKafkaClient
from aiokafka.errors import TopicAuthorizationFailedError
from aiokafka.protocol.fetch import FetchRequest
from psycopg.conninfo import make_conninfo

from remit import Agent
from remit_contracts import topics
from remit_contracts.api_schemas import PROOF_HEADER
from remit_contracts.mandates import Proof
from remit_contracts.types import SERVICES, get_current_time
from remit_stack.provision import get_password
from tests.helpers.actions import (
    create_agent_with_mandate,
    expect_refusal,
    fetch_verified_summary,
    get_state_and_code,
    submit_refund,
)
from tests.helpers.config_edits import add_machine, combine_edits, set_config_value
from tests.helpers.constants import LARGE_REFUND, SMALL_REFUND
from tests.helpers.database import list_logged_events
from tests.helpers.http import send_http_request
from tests.helpers.kafka import publish_records

ALL_POWERS = [
    "admin",
    "revoke",
    "lift",
    "compensate",
    "settle",
    "audit",
    "govern",
    "watch",
    "act",
    "decide",
]
EMPTY_COUNTS = {"unanswered": 0, "answered": 0}
EMPTY_INBOX_BODIES = [
    {"requests": [], "next": None},
    {"requests": [], "match_count": 0, "next_offset": None, "counts": EMPTY_COUNTS, "tools": []},
    EMPTY_COUNTS,
]


class Route(NamedTuple):
    """One HTTP operation of a service. `path` is the OpenAPI path template."""

    service: str
    method: str
    path: str


def list_tenant_routes(stack):
    """Return every route under /v1/tenants in the services' OpenAPI documents."""
    routes = []
    for service in SERVICES:
        document = send_http_request(stack, service, "GET", "/openapi.json").json()
        for path, methods in document["paths"].items():
            if path.startswith("/v1/tenants"):
                routes += [Route(service, method.upper(), path) for method in methods]
    return routes


@pytest.fixture
def victim(shop):
    """Return a tenant with one object of each kind, and a valid request body for each route."""
    completed = submit_refund(shop)
    agent, mandate = create_agent_with_mandate(shop, "returns")
    pending = agent.act(mandate, "shop.refund", LARGE_REFUND | {"order": "o-78"})
    digest = {"digest": shop.create_person("supervisor-1").get_approval(pending.action).digest}
    shop.admin.get_bundle(completed)
    scope = {"kind": "agent", "id": "operations"}
    portion = {"kind": "action", "id": completed.action}
    shop.ids = {
        "agent": "operations",
        "grant": "g",
        "task": mandate.task,
        "kind": "Users",
        "id": "x",
        "anomaly": "0" * 32,
        "hold": shop.admin.hold("tenant").hold,
        "tombstone": shop.admin.revoke("agent", "research").tombstone,
    }
    shop.bodies = {
        "{tenant}": shop.config,
        "plan": shop.config,
        "what-if": {"config": shop.config},
        "usage": {"config": shop.config},
        "preview": scope,
        "similar-ids": scope,
        "revocations": {"scope": scope},
        "tasks": {"template": "refund", "agent": "operations", "inputs": {"order": "o-77"}},
        "sessions": {"template": "refund", "agent": "operations", "inputs": {"order": "o-77"}},
        "spent": {"mandates": [mandate.id]},
        "direct-tasks": {
            "tool": "shop.refund",
            "params": SMALL_REFUND,
            "key": shop.keys["operations"].id,
        },
        "approve": digest,
        "reject": digest | {"note": "x"},
        "withdraw": {"note": "x"},
        "sign-outs": {"session": "0" * 32},
        "edit": digest | {"params": {"amount": "1"}},
        "settle": {"attempt": 1, "applied": True},
        "report": {"report": "x"},
        "unaccounted": {"system": "shop", "objects": ["r-1"]},
        "notes": {"kind": "correction", "note": "x"},
        "holds": {"portion": portion},
        "erasures": portion,
    }
    shop.completed = completed
    shop.pending = pending
    return shop


def call_route(victim, tenant_id, route, token, key):
    """Call `route` under `tenant_id` with the victim's ids, and return the response."""
    service, method, path = route
    action = victim.pending.action if "approvals" in path else victim.completed.action
    request_path = path.format(tenant=tenant_id, action=action, **victim.ids)
    audience = f"redeem:{action}" if path.endswith("redeem") else f"grant:{tenant_id}/g"
    body = None if method in ("GET", "DELETE") else victim.bodies.get(path.rpartition("/")[2], {})
    query = {"since": "2020-01-01T00:00:00Z"} if path.endswith("export") else {}
    return send_http_request(
        victim.stack,
        service,
        method,
        request_path,
        token,
        json=body,
        params=query,
        headers={PROOF_HEADER: Proof.create(audience, "").sign(key)},
    )


def assert_untouched(victim):
    """Assert that the victim's state is what the fixture created."""
    assert [revocation.lifted_at for revocation in victim.admin.list_revocations()] == [None]
    assert len(victim.admin.list_holds()) == 1
    assert victim.create_person("supervisor-1").get_approval(victim.pending.action).approvers == []
    governance = fetch_verified_summary(victim, victim.completed)["governance"]
    assert governance["notes"] == []
    assert governance["withheld"] == []
    assert victim.backend.effect_count == 1
    assert len(list_logged_events(victim.stack, victim.tenant, "tenant.applied")) == 1


def test_separate_every_route_refuses_other_tenants_and_agents(victim, create_tenant):
    other_tenant = create_tenant(
        combine_edits(
            set_config_value("sign_in/people/rival", ["owner", "supervisor", "customer"]),
            set_config_value("roles/owner/powers", ALL_POWERS),
            add_machine("bot", "revoke", "audit", "watch", "decide", "provision"),
        )
    )
    callers = {
        "nobody": (None, other_tenant.keys["operations"]),
        "another tenant's admin": (
            victim.stack.home.sign_in("rival"),
            other_tenant.keys["warehouse"],
        ),
        "another tenant's machine": ("bot", other_tenant.keys["operations"]),
        "an agent's token": (create_agent_with_mandate(victim)[1].token, victim.keys["operations"]),
    }
    routes = list_tenant_routes(victim.stack)
    assert len(routes) > 40

    for route in routes:
        for caller, (token, key) in callers.items():
            response = call_route(victim, victim.tenant, route, token, key)
            is_empty_inbox = response.status_code == 200 and response.json() in EMPTY_INBOX_BODIES
            # A person needs no role to end a session of their own, and the reply holds nothing of
            # the tenant.
            is_own_sign_out = (
                route.path.endswith("sign-outs") and caller == "another tenant's admin"
            )
            # Nor does withdrawing an approval need a role, and its refusal does not show whether
            # the action exists.
            has_no_approval = (
                route.path.endswith(("withdraw", "{action}/status")) and response.status_code == 404
            )
            is_invalid_report = route.path.endswith("report") and response.status_code == 400
            is_harmless = has_no_approval or is_empty_inbox or is_own_sign_out or is_invalid_report
            assert response.status_code in (401, 403) or is_harmless, (route, caller, response.text)
    assert_untouched(victim)


def test_separate_another_tenants_ids_are_not_found(victim, create_tenant):
    other_tenant = create_tenant(
        combine_edits(
            set_config_value("sign_in/people/rival", ["owner", "supervisor"]),
            set_config_value("roles/owner/powers", ALL_POWERS),
        )
    )
    token = other_tenant.stack.home.sign_in("rival")
    key = other_tenant.keys["warehouse"]
    for route in list_tenant_routes(victim.stack):
        if re.search("{(action|tombstone|hold)}", route.path) and not route.path.endswith("report"):
            response = call_route(victim, other_tenant.tenant, route, token, key)
            assert response.status_code == 404, route
    other_admin = other_tenant.create_person("rival")
    assert other_admin.search_actions(object="r-1").actions == []
    assert other_admin.list_approvals() == []
    assert other_admin.list_revocations() == []

    erasure = other_admin.erase("action", victim.completed.action)
    assert erasure.actions == 0
    assert other_admin.find_unaccounted("shop", ["r-1"]) == ["r-1"]

    agent, mandate = create_agent_with_mandate(victim)
    with expect_refusal("not_found"):
        other_admin.revoke("task", mandate.task)
    other_admin.revoke("task", mandate.task, allow_unknown=True)
    other_admin.revoke("agent", "operations", compensate=get_current_time().replace(year=2020))
    outcome = agent.act(mandate, "shop.orders", {})
    assert outcome.state == "succeeded"

    assert_untouched(victim)


def test_separate_a_mandate_or_a_key_is_valid_in_one_tenant_only(shop, create_tenant):
    other_tenant = create_tenant()
    agent, mandate = create_agent_with_mandate(shop)
    other_agent, other_mandate = create_agent_with_mandate(other_tenant)
    outcome = agent.act(other_mandate, "shop.refund", SMALL_REFUND)
    assert get_state_and_code(outcome) == ("refused", "wrong_tenant")

    cross_tenant_agent = Agent(
        "operations",
        shop.keys["operations"],
        tenant=other_tenant.tenant,
        endpoints=shop.stack.endpoints,
    )
    outcome = cross_tenant_agent.act(mandate, "shop.refund", SMALL_REFUND)
    assert get_state_and_code(outcome) == ("refused", "wrong_tenant")

    completed = agent.act(mandate, "shop.refund", SMALL_REFUND, key="k")
    with expect_refusal("not_found"):
        other_agent.resume(other_mandate, completed.action)
    outcome = other_agent.act(other_mandate, "shop.refund", SMALL_REFUND, key="k")
    assert outcome.action != completed.action
    assert shop.backend.effect_count == 1
    assert other_tenant.backend.effect_count == 1


@pytest.mark.usefixtures("with_acls")
@pytest.mark.parametrize(
    ("role", "name"), [("agent", "operations"), ("system", "warehouse"), ("soc", "splunk")]
)
def test_separate_every_topic_confines_an_outsider_to_its_own(shop, create_tenant, role, name):
    other_tenant = create_tenant()
    for bus_user in (("agent", "operations"), ("system", "warehouse"), ("soc", "splunk")):
        other_tenant.create_bus_user(*bus_user)
    shop.create_bus_user("agent", "payments")
    user = shop.create_bus_user(role, name)
    owners = {"tenant": other_tenant.tenant, "agent": "operations", "system": "warehouse"}
    topic_names = [
        topic.get_member_name(*(owners[part] for part in topic.owner)) for topic in topics.TOPICS
    ]
    for topic in (*topic_names, topics.OUTCOMES.get_member_name(shop.tenant, "payments")):
        if (role, topic) != ("agent", topics.INTENTS.name):
            with pytest.raises(TopicAuthorizationFailedError):
                publish_records(user, topic, [(b"{}", [])])
    readable_topics = asyncio.run(
        list_readable_topics(
            user, [*topic_names, topics.OUTCOMES.get_member_name(shop.tenant, "payments")]
        )
    )
    assert readable_topics == []

    own_topic = {
        "agent": topics.OUTCOMES.get_member_name(shop.tenant, name),
        "system": topics.EFFECT_COMMANDS.get_member_name(shop.tenant, name),
        "soc": topics.SOC_DENIALS.get_member_name(shop.tenant),
    }[role]
    readable_topics = asyncio.run(list_readable_topics(user, [own_topic]))
    assert readable_topics == [own_topic]


async def list_readable_topics(user, topic_names):
    """Fetch from each topic directly at the broker, and return those that `user` may read."""
    client = AIOKafkaClient(**user.build_client_options())
    await client.bootstrap()
    try:
        request = FetchRequest(
            0, 0, 1024, 0, [(name, [(0, 0, 1024)]) for name in topic_names], rack_id=""
        )
        response = await client.send(client.get_random_node(), request)
    finally:
        await client.close()
    return [
        name
        for name, partitions in response.topics
        if partitions[0][1] != TopicAuthorizationFailedError.errno
    ]


def test_separate_a_service_can_read_only_anothers_shared_tables(stack):
    url = make_conninfo(
        stack.database_admin,
        user="remit_intent",
        password=get_password(stack.home.path, "postgres-intent"),
    )
    with psycopg.connect(url, autocommit=True) as connection:
        for service in set(SERVICES) - {"intent"}:
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                connection.execute(f"SELECT messages FROM remit_{service}.outbox")
        rows = connection.execute(
            """SELECT DISTINCT table_name, column_name, privilege_type
               FROM information_schema.column_privileges
               WHERE grantee = current_user AND table_schema <> current_user"""
        ).fetchall()

    tables = {table for table, _, _ in rows}
    assert tables == {"control_records", "fence", "outbox", "positions"}
    assert [column for table, column, _ in rows if table == "outbox"] == ["at"]
    assert {privilege for _, _, privilege in rows} == {"SELECT"}


def test_separate_an_agent_cannot_be_given_a_persons_powers(shop):
    shop.config["agents"]["operations"]["roles"] = ["support", "supervisor"]
    with expect_refusal("config_invalid"):
        shop.admin.apply(shop.config)
