"""Planning, applying and previewing a tenant's configuration."""

from concurrent.futures import ThreadPoolExecutor

import remit
from tests.helpers.actions import (
    create_agent_with_mandate,
    expect_refusal,
    fetch_verified_summary,
    get_state_and_code,
    submit_refund,
)
from tests.helpers.config_edits import add_policy, combine_edits, set_config_value
from tests.helpers.constants import LARGE_REFUND
from tests.helpers.database import list_logged_events


def test_only_the_platforms_admin_creates_a_tenant(shop):
    config = shop.config | {"tenant": f"{shop.tenant}-2"}
    supervisor = remit.Person.local("supervisor-1", tenant=config["tenant"], home=shop.stack.home)
    with expect_refusal("sign_in_invalid"):
        supervisor.apply(config)
    admin = remit.Person.local("admin", tenant=config["tenant"], home=shop.stack.home)
    applied = admin.apply(config)
    assert applied.status == "in_force"


def test_an_invalid_config_applies_nothing_and_a_repeat_changes_nothing(shop):
    with expect_refusal("config_invalid") as exc_info:
        shop.admin.apply(shop.config | {"suspended": True, "approvals": {}})
    assert exc_info.value.mistakes[0].place == ["policies", "policies.cedar", 8]

    plan = shop.admin.plan(shop.config | {"suspended": True})
    assert plan.status == "planned"

    applied = shop.admin.apply(shop.config)
    assert applied.status == "unchanged"

    outcome = submit_refund(shop)
    assert outcome.state == "succeeded"


def test_widening_can_need_a_second_person(create_tenant):
    shop = create_tenant(
        combine_edits(
            set_config_value("second_person", True),
            set_config_value("sign_in/people/admin-2", "owner"),
        )
    )
    set_config_value("roles/supervisor/approves/shop.refund/params/amount/max", 110)(shop.config)
    applied = shop.admin.apply(shop.config)
    assert applied.status == "in_force"

    set_config_value("roles/supervisor/approves/shop.refund/params/amount/max", 9000)(shop.config)
    statuses = [
        shop.admin.apply(config).status
        for config in (shop.config, shop.config, shop.config | {"second_person": False})
    ]
    assert statuses == ["awaiting_second_person"] * 3

    outcome = submit_refund(shop, LARGE_REFUND)
    assert shop.create_person("supervisor-1").list_approvals() == []

    applied = shop.create_person("admin-2").apply(shop.config)
    assert applied.status == "in_force"

    shop.approve("supervisor-1", outcome)
    latest_config = fetch_verified_summary(shop, outcome.wait(30))["policy"]["configurations"][-1]
    assert latest_config["proposed_by"] == "local#admin"
    assert latest_config["applied_by"] == "local#admin-2"


def test_concurrent_changes_each_get_a_version(shop):
    drafts = [shop.config | {"retention": {"contact": f"desk {number}"}} for number in range(6)]
    with ThreadPoolExecutor(6) as pool:
        plans = list(pool.map(shop.admin.apply, drafts))
        assert len({plan.version for plan in plans}) == 6


def test_a_waiting_request_is_decided_again_when_the_policy_changes(shop):
    outcome = submit_refund(shop, LARGE_REFUND)
    shop.apply(add_policy("forbid (principal, action, resource);"))
    outcome.wait(30)
    assert get_state_and_code(outcome) == ("refused", "policy_forbids")


def test_what_if_lists_the_decisions_that_a_draft_would_change(shop):
    agent, mandate = create_agent_with_mandate(shop, "returns")
    outcomes = [
        agent.act(mandate, "shop.refund", {"order": order, "amount": amount})
        for order, amount in (("o-77", "10.00"), ("o-78", "80.00"), ("o-79", "120.00"))
    ]
    for outcome in outcomes:
        fetch_verified_summary(shop, outcome)
    comparison = shop.admin.what_if(shop.config)
    assert comparison.changes == []
    assert comparison.total == 3

    permit = 'permit (principal, action == Action::"shop.refund", resource)'
    shop.config["policies"] = {
        "draft.cedar": permit + ' unless { context.params.amount == decimal("80.0") };'
    }
    comparison = shop.admin.what_if(shop.config)
    changes = [(change.action, change.before, change.after) for change in comparison.changes]
    assert changes == [
        (outcomes[1].action, "allow", "policy_silent"),
        (outcomes[2].action, "needs_approval", "allow"),
    ]

    set_config_value("tools/shop.refund/facts/fields/margin", "decimal")(shop.config)
    comparison = shop.admin.what_if(shop.config)
    assert comparison.unknowable == 3
    assert len(list_logged_events(shop.stack, shop.tenant, "tenant.applied")) == 1
