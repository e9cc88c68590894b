"""Every attempt is decided again as it starts."""

import time
from datetime import timedelta

import pytest

from remit_contracts.types import get_current_time
from tests.helpers.actions import (
    create_agent_with_mandate,
    fetch_verified_summary,
    get_state_and_code,
    submit_refund,
)
from tests.helpers.config_edits import add_policy, set_config_value
from tests.helpers.constants import SMALL_REFUND
from tests.helpers.polling import wait_until


def submit_refund_blocked_at_gate(shop):
    """Submit a refund, and return its outcome once the executor is blocked fetching facts."""
    shop.backend.is_blocking_executor = True
    outcome = submit_refund(shop, wait=0)
    assert shop.backend.executor_blocked.wait(30)
    return outcome


@pytest.mark.parametrize(
    ("edit", "code"),
    [
        (set_config_value("sign_in/groups", {}), "outside_subject_role"),
        (set_config_value("agents/concierge/lifecycle", "suspended"), "agent_inactive"),
        (set_config_value("agents/operations/keys", []), "instance_unknown"),
        (set_config_value("agents/concierge/delegates_to", []), "hop_forbidden"),
        (set_config_value("suspended", True), "tenant_suspended"),
        (set_config_value("tools/shop.refund/params/reason", "string"), "params_invalid"),
        (add_policy("forbid (principal, action, resource);"), "policy_forbids"),
    ],
)
def test_current_a_change_in_force_binds_work_that_was_already_allowed(shop, edit, code):
    outcome = submit_refund_blocked_at_gate(shop)
    shop.apply(edit)
    shop.backend.is_blocking_executor = False
    outcome.wait(30)
    assert get_state_and_code(outcome) == ("refused", code)

    decisions = fetch_verified_summary(shop, outcome)["policy"]["decisions"]
    verdicts = [(decision["by"], decision["verdict"]) for decision in decisions]
    assert verdicts == [("policy", "allow"), ("executor", "refuse")]
    assert shop.backend.effect_count == 0


def test_current_facts_are_fetched_again_at_the_gate(shop):
    outcome = submit_refund_blocked_at_gate(shop)
    shop.backend.orders["o-77"]["total"] = "10.00"
    shop.backend.is_blocking_executor = False
    outcome.wait(30)
    assert get_state_and_code(outcome) == ("refused", "policy_forbids")


def test_current_a_harmless_change_to_the_tool_refuses_nothing(shop):
    outcome = submit_refund_blocked_at_gate(shop)
    shop.apply(set_config_value("tools/shop.refund/facts/fields/margin", "decimal"))
    shop.backend.is_blocking_executor = False
    outcome.wait(30)
    assert outcome.state == "succeeded"


def test_current_a_retry_is_decided_again(shop):
    shop.backend.faults.extend(["busy"] * 7)
    outcome = submit_refund(shop, wait=0)
    wait_until(lambda: ("POST", "/refunds") in shop.backend.request_log)
    shop.apply(set_config_value("sign_in/groups", {}))
    shop.backend.faults.clear()
    outcome.wait(30)
    assert get_state_and_code(outcome) == ("refused", "outside_subject_role")
    assert shop.backend.effect_count == 0


def test_current_a_scheduled_action_waits_and_is_decided_when_it_fires(shop):
    agent, mandate = create_agent_with_mandate(shop, "recall")
    start_at = get_current_time() + timedelta(seconds=2)
    unchanged, changed = (
        agent.act(mandate, "shop.refund", SMALL_REFUND | {"order": order}, start_at=start_at)
        for order in ("o-77", "o-78")
    )
    wait_until(
        lambda: (
            shop.admin.preview_revocation("task", mandate.task).get("scheduled") == 2
            or get_current_time() > start_at
        )
    )
    shop.backend.orders["o-78"]["customer"] = "c-208"
    unchanged.wait(30)
    assert unchanged.state == "succeeded"

    changed.wait(30)
    assert changed.state == "refused"

    attempts = fetch_verified_summary(shop, unchanged)["outcome"]["attempts"]
    assert attempts[0]["started_at"] >= start_at.isoformat()


def test_current_an_expired_action_or_mandate_causes_no_effect(shop):
    concierge, root = create_agent_with_mandate(shop, agent="concierge")
    short_mandate = concierge.delegate(root, "operations", expires_in=2)
    in_one_hour = get_current_time() + timedelta(hours=1)
    outcome = concierge.act(root, "shop.refund", SMALL_REFUND, start_by=get_current_time())
    assert get_state_and_code(outcome) == ("expired", "action_expired")

    operations = shop.create_agent("operations")
    outcome = operations.act(
        short_mandate, "shop.refund", SMALL_REFUND, key="k", start_at=in_one_hour
    )
    outcome.wait(30)
    assert get_state_and_code(outcome) == ("expired", "mandate_expired")
    assert shop.backend.effect_count == 0


def test_current_roles_from_a_token_expire(create_tenant):
    shop = create_tenant(set_config_value("sign_in/groups_max_age", "3s"))
    agent, mandate = create_agent_with_mandate(shop)
    wait_until(lambda: time.time() > mandate.claims.lineage.subject.at.timestamp() + 3)
    outcome = agent.act(mandate, "shop.refund", SMALL_REFUND)
    assert get_state_and_code(outcome) == ("refused", "roles_stale")


def test_current_removed_access_ends_fresh_reads_repeats_and_stored_results(shop):
    agent, mandate = create_agent_with_mandate(shop)
    first_read = agent.act(mandate, "shop.orders", {}, key="same")
    resumed = agent.resume(mandate, first_read.action)
    assert first_read.result != []
    assert resumed.result == first_read.result

    shop.apply(set_config_value("roles/customer/tools/shop.orders/rows/id", {"none_of": ["o-77"]}))
    resumed = agent.resume(mandate, first_read.action)
    assert resumed.result is None

    second_read = agent.act(mandate, "shop.orders", {}, key="same")
    assert [row["id"] for row in second_read.result] == ["o-78", "o-79", "o-80"]
