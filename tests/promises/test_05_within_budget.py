"""Limits hold for the sum over all delegates, tasks, replicas and retries."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers.actions import (
    create_agent_with_mandate,
    fetch_verified_summary,
    get_state_and_code,
    submit_custom_action,
)
from tests.helpers.config_edits import add_custom_tool, combine_edits, set_config_value
from tests.helpers.mock_server import MockHttpServer, respond_in_sequence
from tests.helpers.polling import wait_until

SPENDING_TOOL = {
    "params": {"amount": "money", "account": {"type": "string", "default": "a"}},
    "spends": {"EUR": "amount"},
}


def create_tenant_with_limit(create_tenant, limit, tool=SPENDING_TOOL, responses=None):
    """Create a tenant whose tool `do` is limited to EUR 100 an hour, or as `limit` says."""
    limit = {"tools": "do", "window": "1h", "max": {"EUR": "100"}} | limit
    return create_tenant(
        combine_edits(
            add_custom_tool(tool),
            set_config_value("limits/cap", limit),
            set_config_value("roles/supervisor/approves/do", {}),
        ),
        backend=MockHttpServer(responses),
    )


def test_within_budget_across_concurrent_delegates(create_tenant):
    tenant = create_tenant(
        combine_edits(
            add_custom_tool(SPENDING_TOOL), set_config_value("tasks/do/budgets", {"EUR": "100"})
        ),
        backend=MockHttpServer(),
    )
    parent = tenant.create_agent("operations")
    child = tenant.create_agent("payments")
    root = tenant.create_person("c-104", "customers").open_task("do", agent="operations")
    mandates = [parent.delegate(root, "payments", budgets={"EUR": "60"}) for _ in range(3)]

    def spend(index):
        return child.act(mandates[index % 3], "do", {"amount": "7.00"}, key=str(index))

    with ThreadPoolExecutor(16) as pool:
        outcomes = list(pool.map(spend, range(48)))
    assert Counter(map(get_state_and_code, outcomes)) == {
        ("succeeded", None): 14,
        ("refused", "budget_exceeded"): 34,
    }
    assert len(tenant.backend.requests) == 14

    outcome = child.act(child.accept(mandates[0]), "do", {"amount": "2.01"})
    assert get_state_and_code(outcome) == ("refused", "budget_exceeded")

    outcome = child.act(parent.delegate(root, "payments"), "do", {"amount": "2.00"})
    assert outcome.state == "succeeded"


def test_within_budget_a_child_mandate_has_its_own_budget(shop):
    concierge, root = create_agent_with_mandate(shop, "recall", "concierge")
    child = concierge.delegate(root, "operations", budgets={"actions": 1})
    agent = shop.create_agent("operations")
    first = agent.act(child, "shop.refund", {"order": "o-77", "amount": "1.00"})
    second = agent.act(child, "shop.refund", {"order": "o-78", "amount": "1.00"})
    assert get_state_and_code(first) == ("succeeded", None)
    assert get_state_and_code(second) == ("refused", "budget_exceeded")


@pytest.mark.parametrize(
    ("per", "other_agent_state", "other_account_state"),
    [
        ("subject", "refused", "refused"),
        ("tenant", "refused", "refused"),
        ("agent", "succeeded", "refused"),
        ("params.account", "refused", "succeeded"),
    ],
)
def test_within_budget_a_new_task_resets_no_window(
    create_tenant, per, other_agent_state, other_account_state
):
    tenant = create_tenant_with_limit(create_tenant, {"per": per})
    params = {"amount": "60.00"}
    states_and_codes = [get_state_and_code(submit_custom_action(tenant, params)) for _ in range(2)]
    assert states_and_codes == [("succeeded", None), ("refused", "limit_exceeded")]

    outcome = submit_custom_action(tenant, params, "payments")
    assert outcome.state == other_agent_state

    outcome = submit_custom_action(tenant, params | {"account": "b"})
    assert outcome.state == other_account_state


def test_within_budget_a_window_slides(create_tenant):
    tenant = create_tenant_with_limit(create_tenant, {"per": "tenant", "window": "2s"})
    outcome = submit_custom_action(tenant, {"amount": "100.00"})
    assert outcome.state == "succeeded"

    wait_until(lambda: submit_custom_action(tenant, {"amount": "100.00"}).state == "succeeded")
    first, second = (request.received_at for request in tenant.backend.requests)
    assert second - first > 1.5


def test_within_budget_by_currency_records_and_recipients(create_tenant):
    params = {
        "amount": "money",
        "currency": "string",
        "to": {"type": "list", "items": "email"},
        "rows": "integer",
    }
    tool = {
        "params": params,
        "spends": {"$params.currency": "amount", "recipients": "to", "records": "rows"},
    }
    tenant = create_tenant_with_limit(
        create_tenant,
        {"per": "subject", "max": {"EUR": "100", "USD": "10", "recipients": 3, "records": 50}},
        tool,
    )

    def spend(amount="1.00", currency="EUR", recipient_count=0, rows=0):
        recipients = ["a@example.com"] * recipient_count
        values = {"amount": amount, "currency": currency, "to": recipients, "rows": rows}
        return submit_custom_action(tenant, values)

    euros = spend("90.00")
    dollars = spend("10.00", "USD")
    lowercase_dollars = spend(currency="usd")
    unlisted_currency = spend(currency="GBP")
    assert euros.state == "succeeded"
    assert dollars.state == "succeeded"
    assert lowercase_dollars.state != "succeeded"
    assert unlisted_currency.state != "succeeded"

    two_recipients = spend(recipient_count=2)
    two_more_recipients = spend(recipient_count=2)
    assert two_recipients.state == "succeeded"
    assert two_more_recipients.state != "succeeded"

    fifty_rows = spend(rows=50)
    negative_rows = spend(rows=-1)
    assert fifty_rows.state == "succeeded"
    assert negative_rows.state != "succeeded"


def test_within_budget_retries_spend_once_and_only_a_known_failure_releases_budget(create_tenant):
    tenant = create_tenant_with_limit(
        create_tenant,
        {"per": "tenant"},
        responses={"/do": respond_in_sequence((400, {}), (429, {}), {}, (500, {}))},
    )
    states = [
        submit_custom_action(tenant, {"amount": amount}).state
        for amount in ("100.00", "50.00", "50.00", "0.01")
    ]
    assert states == ["failed", "succeeded", "unknown", "refused"]


def test_within_budget_a_threshold_can_ask_for_approval_instead(create_tenant):
    tenant = create_tenant_with_limit(create_tenant, {"per": "subject", "approval": "supervisor"})
    outcome = submit_custom_action(tenant, {"amount": "60.00"})
    assert outcome.state == "succeeded"

    over_threshold = submit_custom_action(tenant, {"amount": "60.00"})
    assert over_threshold.state == "awaiting_approval"
    assert len(tenant.backend.requests) == 1

    tenant.approve("supervisor-1", over_threshold)
    summary = fetch_verified_summary(tenant, over_threshold.wait(30))
    assert over_threshold.state == "succeeded"
    assert summary["replayed"] is True
    assert summary["outcome"]["attempts"][0]["balances"][0]["spent"] == "60.00"

    outcome = submit_custom_action(tenant, {"amount": "1.00"})
    assert outcome.state == "awaiting_approval"
