"""The security operations feeds: denials, anomaly rules and the forwarder."""

import json

import jsonschema
import pytest
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema
from standardwebhooks import Webhook

import remit
from remit_contracts import topics
from tests.helpers.actions import (
    create_agent_with_mandate,
    expect_refusal,
    fetch_verified_summary,
    get_state_and_code,
    submit_refund,
)
from tests.helpers.config_edits import combine_edits, set_config_value
from tests.helpers.constants import LARGE_REFUND, SMALL_REFUND, WEBHOOK_SECRET
from tests.helpers.database import execute_sql
from tests.helpers.kafka import read_topic
from tests.helpers.mock_server import respond_in_sequence
from tests.helpers.polling import wait_until
from tests.helpers.processes import run_cli

FORBIDDEN_REFUND = {"order": "o-91", "amount": "431.17"}


def list_soc_events(shop, name):
    """Return every event in the tenant's SOC stream `name`."""
    return shop.admin.get_soc_feed(0, stream=name).events


def list_fired_rules(shop):
    """Return the name of the rule behind each anomaly so far."""
    return [
        event["finding_info"]["analytic"]["name"] for event in list_soc_events(shop, "anomalies")
    ]


def read_events(kafka, topic_name):
    """Return every event on the Kafka topic."""
    return [json.loads(record.value) for record in read_topic(kafka, topic_name)]


def test_both_streams_are_ocsf_on_their_topics_and_hold_no_values(shop):
    kafka = shop.create_bus_user("soc", "splunk")
    agent, mandate = create_agent_with_mandate(shop)
    outcomes = [
        agent.act(mandate, "shop.refund", FORBIDDEN_REFUND, key=str(number)) for number in range(40)
    ]
    agent.act(mandate, "shop.refund", {"a-telling-name": 1})
    with expect_refusal("forbidden"):
        shop.create_person("supervisor-1").search_actions()
    wait_until(lambda: len(list_soc_events(shop, "denials")) == 42)
    assert list_fired_rules(shop) == ["repeated_denials"]

    schemas = OcsfJsonSchemaEmbedded(get_ocsf_schema(version="1.8.0"))
    for name, topic, schema in (
        (
            "denials",
            topics.SOC_DENIALS,
            schemas.get_class_schema("api_activity", ["security_control"]),
        ),
        ("anomalies", topics.SOC_ANOMALIES, schemas.get_class_schema("detection_finding")),
    ):
        events = list_soc_events(shop, name)
        validator = jsonschema.Draft202012Validator(schema)
        topic_name = topic.get_member_name(shop.tenant)
        wait_until(lambda name=topic_name, events=events: read_events(kafka, name) == events)
        for event in events:
            validator.validate(event)
        for word in ("o-91", "431.17", "telling", "fraud"):
            assert word not in json.dumps(events).lower()
    first_denial = list_soc_events(shop, "denials")[0]
    assert first_denial["class_uid"] == 6003
    assert first_denial["action_id"] == 2
    assert first_denial["api"]["request"]["uid"] == outcomes[0].action
    assert first_denial["status_code"] == "outside_subject_role"


def act_after_revocation(shop):
    """Revoke a task, and then act under it."""
    agent, mandate = create_agent_with_mandate(shop)
    pending = agent.act(mandate, "shop.refund", LARGE_REFUND)
    shop.admin.revoke("task", mandate.task)
    fetch_verified_summary(shop, pending.wait(30))
    assert list_fired_rules(shop) == []
    agent.act(mandate, "shop.refund", SMALL_REFUND)


def request_wider_mandates(shop):
    """Ask three times for a mandate that is wider than its parent."""
    concierge, root = create_agent_with_mandate(shop, agent="concierge")
    for _ in range(3):
        with expect_refusal("wider_than_parent"):
            concierge.delegate(root, "operations", ["shop.export"])


def reuse_approval_key(shop):
    """Submit three different refunds that need approval under one key."""
    for amount in ("120.00", "119.00", "118.00"):
        submit_refund(shop, LARGE_REFUND | {"amount": amount}, key="k")


def act_in_another_tenant(shop):
    """Use a mandate in a tenant that did not issue it."""
    _, mandate = create_agent_with_mandate(shop)
    agent = remit.Agent(
        "operations",
        shop.keys["operations"],
        tenant="somebody-else",
        endpoints=shop.stack.endpoints,
    )
    agent.act(mandate, "shop.refund", SMALL_REFUND)


def split_refunds(shop):
    """Submit several refunds just below the approval threshold."""
    agent, mandate = create_agent_with_mandate(shop, "returns")
    fetch_verified_summary(
        shop, agent.act(mandate, "shop.refund", {"order": "o-79", "amount": "290.00"})
    )
    for order in ("o-77", "o-78", "o-80"):
        agent.act(mandate, "shop.refund", {"order": order, "amount": "99.00"})


def read_many_rows(shop):
    """Read more than a thousand rows in one action."""
    shop.backend.orders |= {
        str(number): {"id": number, "customer": "c-104"} for number in range(1000)
    }
    agent, mandate = create_agent_with_mandate(shop)
    agent.act(mandate, "shop.orders", {})


def use_another_agents_mandate(shop):
    """Act under a mandate that another agent holds."""
    _, concierge_mandate = create_agent_with_mandate(shop, agent="concierge")
    shop.create_agent("operations").act(concierge_mandate, "shop.refund", SMALL_REFUND)


def leave_outcome_unknown(shop):
    """Submit a refund whose outcome stays unknown for longer than the rule's window."""
    shop.apply(
        combine_edits(
            set_config_value("tools/shop.refund/doubt", {}),
            set_config_value("soc/stuck_unknown/window", "100ms"),
        )
    )
    shop.backend.faults.append("error_after")
    submit_refund(shop)


def remove_evidence_step(shop):
    """Make the evidence service's record of an action miss one step."""
    outcome = submit_refund(shop)
    fetch_verified_summary(shop, outcome)
    shop.apply(set_config_value("soc/evidence_gap/window", "100ms"))
    execute_sql(
        shop.stack,
        "UPDATE remit_evidence.actions SET steps = steps - 1 WHERE id = %s",
        outcome.action,
    )


TRIGGERS = {
    "activity_after_revocation": act_after_revocation,
    "widening": request_wider_mandates,
    "approval_reuse": reuse_approval_key,
    "cross_tenant": act_in_another_tenant,
    "splitting": split_refunds,
    "unusual_export": read_many_rows,
    "forged_message": use_another_agents_mandate,
    "stuck_unknown": leave_outcome_unknown,
    "evidence_gap": remove_evidence_step,
}


@pytest.mark.parametrize("rule", TRIGGERS)
def test_each_rule_fires_once_and_alone(shop, rule):
    TRIGGERS[rule](shop)
    fired_rules = wait_until(lambda: list_fired_rules(shop))
    assert fired_rules == [rule]


def test_an_action_that_is_stuck_can_also_raise_a_gap(shop):
    leave_outcome_unknown(shop)
    wait_until(lambda: list_fired_rules(shop))
    shop.apply(set_config_value("soc/evidence_gap/window", "100ms"))
    execute_sql(
        shop.stack,
        "UPDATE remit_evidence.actions SET steps = steps - 1 WHERE tenant = %s",
        shop.tenant,
    )
    wait_until(lambda: sorted(list_fired_rules(shop)) == ["evidence_gap", "stuck_unknown"])


def test_ordinary_work_raises_nothing(shop):
    agent, mandate = create_agent_with_mandate(shop, "returns")
    supervisor = shop.create_person("supervisor-1")
    for order in ("o-77", "o-78", "o-80"):
        fetch_verified_summary(
            shop, agent.act(mandate, "shop.refund", SMALL_REFUND | {"order": order})
        )
    for amount in ("200.00", "201.00"):
        outcome = agent.act(mandate, "shop.refund", {"order": "o-79", "amount": amount})
        supervisor.reject(supervisor.get_approval(outcome.action), "No.")
        fetch_verified_summary(shop, outcome.wait(30))
    assert list_fired_rules(shop) == []


def test_a_tenant_can_let_a_rule_quarantine_the_agent(create_tenant):
    shop = create_tenant(
        set_config_value("soc/repeated_denials", {"threshold": 2, "quarantine": True})
    )
    agent, mandate = create_agent_with_mandate(shop)
    for key in "ab":
        agent.act(mandate, "shop.refund", FORBIDDEN_REFUND, key=key)
    reason = agent.until_revoked(mandate, 30)
    assert reason.code == "quarantined"

    outcome = agent.act(mandate, "shop.refund", SMALL_REFUND)
    assert get_state_and_code(outcome) == ("revoked", "quarantined")

    outcome = agent.act(mandate, "shop.orders", {})
    assert outcome.state == "succeeded"

    (revocation,) = shop.admin.list_revocations()
    assert revocation.by.key == "rule#repeated_denials"
    assert revocation.scope.id == "operations"


@pytest.mark.parametrize("destination", ["splunk", "webhook"])
def test_the_forwarder_resumes_without_loss(shop, mock_server, tmp_path, destination):
    def run_forwarder(status=0):
        run_cli(
            shop.stack.home.path,
            "forward",
            destination,
            mock_server.url,
            "--cursor",
            tmp_path / "cursor",
            "--once",
            "--tenant",
            shop.tenant,
            status=status,
            REMIT_FORWARD_SECRET=WEBHOOK_SECRET,
        )

    mock_server.responses["/"] = respond_in_sequence({}, (503, {}), {})
    action_ids = []
    for status in (0, 1, 0):
        outcome = submit_refund(shop, FORBIDDEN_REFUND)
        fetch_verified_summary(shop, outcome)
        action_ids.append(outcome.action)
        run_forwarder(status)
    accepted = [mock_server.requests[0], *mock_server.requests[2:]]
    if destination == "splunk":
        authorizations = {request.headers["Authorization"] for request in accepted}
        assert authorizations == {f"Splunk {WEBHOOK_SECRET}"}
        events = [
            json.loads(line)["event"] for request in accepted for line in request.body.splitlines()
        ]
    else:
        events = [
            Webhook(WEBHOOK_SECRET).verify(request.body, dict(request.headers))
            for request in accepted
        ]
    assert [event["api"]["request"]["uid"] for event in events] == action_ids

    output = run_cli(shop.stack.home.path, "watch", "--once", "--tenant", shop.tenant)
    assert output.count("refusal  outside_subject_role  operations") == 3
