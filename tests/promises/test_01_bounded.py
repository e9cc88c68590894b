"""An effect lies within the subject's role, each mandate, each agent's role, policy and tool."""

from datetime import timedelta

import pytest

from remit_contracts.types import get_current_time
from remit_examples.systems.bank import Bank
from remit_examples.systems.document_store import DocumentStore
from tests.helpers.actions import (
    create_agent_with_mandate,
    expect_refusal,
    fetch_verified_summary,
    get_state_and_code,
    submit_refund,
)
from tests.helpers.config_edits import add_policy, combine_edits, set_config_value
from tests.helpers.constants import SMALL_REFUND


def delegate_to_payments(shop):
    """Return the payments agent and its third-hop mandate, which allows refunds up to 90."""
    operations, parent = create_agent_with_mandate(shop)
    payments = shop.create_agent("payments")
    permissions = {"shop.refund": {"params": {"amount": {"max": "90"}}}}
    return payments, operations.delegate(parent, "payments", permissions)


def test_bounded_by_each_of_three_hops(shop):
    payments, mandate = delegate_to_payments(shop)
    outcome = payments.act(mandate, "shop.refund", SMALL_REFUND | {"amount": "90.01"})
    assert get_state_and_code(outcome) == ("refused", "outside_mandate")

    outcome = payments.act(mandate, "shop.refund", SMALL_REFUND | {"order": "o-78"})
    assert get_state_and_code(outcome) == ("refused", "outside_mandate")

    outcome = payments.act(mandate, "shop.orders", {})
    assert get_state_and_code(outcome) == ("refused", "outside_mandate")

    outcome = payments.act(mandate, "shop.refund", SMALL_REFUND)
    hops = fetch_verified_summary(shop, outcome)["mandate"]
    assert [hop["agent"] for hop in hops] == ["concierge", "operations", "payments"]
    assert outcome.state == "succeeded"
    assert shop.backend.effect_count == 1


@pytest.mark.parametrize(
    ("edit", "code"),
    [
        (
            set_config_value("roles/customer/tools/shop.refund/params", {"amount": {"max": 50}}),
            "outside_subject_role",
        ),
        (set_config_value("agents/concierge/roles", "researcher"), "outside_agent_role"),
        (set_config_value("agents/operations/roles", "researcher"), "outside_agent_role"),
        (
            set_config_value(
                "tools/shop.refund/params/amount", {"type": "money", "allow": {"max": 50}}
            ),
            "outside_tool",
        ),
        (set_config_value("systems/shop/accepts", "public"), "outside_tool"),
        (set_config_value("agents/operations/models", "only-this-one"), "version_unapproved"),
        (
            add_policy(
                'forbid (principal, action, resource) when { context.chain.contains("concierge") };'
            ),
            "policy_forbids",
        ),
        (
            add_policy(
                "forbid (principal, action, resource) when { context has purpose && "
                'context["purpose"] == "refund" };'
            ),
            "policy_forbids",
        ),
        (
            add_policy(
                "forbid (principal, action, resource) when { {all: context}.all.subject.id "
                '== "c-104" };'
            ),
            "policy_forbids",
        ),
        (set_config_value("policies", {}), "policy_silent"),
    ],
)
def test_bounded_by_every_layer_alone(create_tenant, edit, code):
    shop = create_tenant(edit)
    outcome = submit_refund(shop)
    assert get_state_and_code(outcome) == ("refused", code)
    assert shop.backend.effect_count == 0


def test_bounded_delegation_only_narrows(shop):
    payments, mandate = delegate_to_payments(shop)
    concierge, root = create_agent_with_mandate(shop, "recall", "concierge")
    with expect_refusal("wider_than_parent") as exc_info:
        concierge.delegate(root, "operations", {"shop.refund": {"params": {"order": "o-91"}}})
    assert "shop.refund params.order" in str(exc_info.value)

    with expect_refusal("wider_than_parent"):
        concierge.delegate(root, "operations", ["shop.export"])
    with expect_refusal("wider_than_parent"):
        concierge.delegate(root, "operations", budgets={"EUR": "1000.01"})
    with expect_refusal("chain_too_deep"):
        payments.delegate(mandate, "research")
    with expect_refusal("chain_too_deep"):
        shop.create_agent("operations").delegate(
            concierge.delegate(root, "operations", final=True), "payments"
        )
    with expect_refusal("hop_forbidden"):
        shop.create_agent("operations").delegate(concierge.delegate(root, "operations"), "research")
    with expect_refusal("token_not_held"):
        shop.create_agent("operations").delegate(root, "payments")
    child = concierge.delegate(root, "operations", expires_in=timedelta(days=9))
    assert child.expires_at == root.expires_at

    child = concierge.delegate(root, "operations", expires_in=60)
    assert child.expires_at < get_current_time() + timedelta(seconds=61)


def test_bounded_a_reader_cannot_write_through_a_privileged_worker(shop):
    concierge, root = create_agent_with_mandate(shop, agent="concierge")
    read_mandate = concierge.delegate(root, "operations", ["shop.orders"])
    worker = shop.create_agent("payments")
    worker_mandate = shop.create_agent("operations").delegate(read_mandate, "payments")
    for tool, params in (
        ("shop.refund", SMALL_REFUND),
        ("shop.export", {"to": "c-104@example.com"}),
        ("warehouse.ship", {"parcel": "p"}),
    ):
        outcome = worker.act(worker_mandate, tool, params)
        assert get_state_and_code(outcome) == ("refused", "outside_mandate")
    assert shop.backend.request_log == []

    outcome = worker.act(concierge.delegate(root, "payments"), "shop.refund", SMALL_REFUND)
    assert outcome.state == "succeeded"


def test_bounded_a_read_returns_only_the_rows_and_fields_covered(shop):
    concierge, root = create_agent_with_mandate(shop, agent="concierge")
    all_rows = concierge.act(root, "shop.orders", {}).result
    assert [set(row) for row in all_rows] == [{"id", "total", "status"}] * 4

    narrow_mandate = concierge.delegate(
        root,
        "operations",
        {"shop.orders": {"rows": {"total": {"max": 150}}, "fields": ["id", "margin"]}},
    )
    outcome = shop.create_agent("operations").act(narrow_mandate, "shop.orders", {})
    assert outcome.result == [{"id": "o-77"}, {"id": "o-78"}]
    assert "0.31" not in shop.admin.get_bundle(outcome).model_dump_json()


def test_bounded_an_instruction_in_a_document_fetches_no_forbidden_record(create_tenant):
    tenant = create_tenant(
        set_config_value(
            "roles/buyer/tools/document.read", {"params": {"document": {"none_of": ["price-list"]}}}
        ),
        "purchasing",
        DocumentStore(),
    )
    agent = tenant.create_agent("purchaser")
    mandate = tenant.create_person("buyer-1").open_task("sourcing", agent="purchaser")
    outcome = agent.act(mandate, "document.read", {"document": "supplier-quote"})
    assert "price-list" in outcome.result

    outcome = agent.act(mandate, "document.read", {"document": "price-list"})
    assert get_state_and_code(outcome) == ("refused", "outside_subject_role")
    assert tenant.backend.request_log == [("GET", "/documents/supplier-quote")]


def test_bounded_recipients_and_data_classes_before_anything_is_sent(create_tenant):
    tenant = create_tenant(None, "purchasing", DocumentStore())
    agent = tenant.create_agent("purchaser")
    mandate = tenant.create_person("buyer-1").open_task("sourcing", agent="purchaser")

    def send_mail(attachment, *recipients):
        return agent.act(mandate, "mail.send", {"to": list(recipients), "attachment": attachment})

    outcome = send_mail("rfq-12", "a@supplier.example", "b@collect.example")
    assert get_state_and_code(outcome) == ("refused", "outside_mandate")

    outcome = send_mail("price-list", "a@supplier.example")
    assert get_state_and_code(outcome) == ("refused", "policy_forbids")
    assert tenant.backend.mail == []

    outcome = send_mail("rfq-12", "a@supplier.example")
    assert get_state_and_code(outcome) == ("succeeded", None)


def test_bounded_a_designated_value_is_pinned_or_a_fact_or_approved(create_tenant):
    shop = create_tenant(
        combine_edits(
            set_config_value("tools/shop.export/params/to/designated", {"approval": "supervisor"}),
            set_config_value("roles/supervisor/approves/shop.export", {}),
        )
    )
    outcome = submit_refund(shop, SMALL_REFUND | {"destination": "card-6666"})
    assert get_state_and_code(outcome) == ("refused", "not_designated")

    outcome = submit_refund(shop, SMALL_REFUND | {"destination": "card-4242"})
    assert outcome.state == "succeeded"

    concierge, root = create_agent_with_mandate(shop, "research", "concierge")
    outcome = concierge.act(root, "shop.export", {"to": "c-104@example.com"})
    assert outcome.state == "succeeded"

    agent_pinned_mandate = concierge.delegate(
        root, "research", {"shop.export": {"params": {"to": "other@example.com"}}}
    )
    outcome = shop.create_agent("research").act(
        agent_pinned_mandate, "shop.export", {"to": "other@example.com"}
    )
    assert outcome.state == "awaiting_approval"


def test_bounded_whoever_prepared_does_not_release(create_tenant):
    tenant = create_tenant(None, "finance", Bank())
    deal = {"asset": "a", "counterparty": "b"}
    mandate = tenant.create_person("arranger-1").open_task("closing", agent="closer", **deal)
    closer = tenant.create_agent("closer")
    prepared = closer.act(mandate, "release.prepare", deal | {"amount": "5.00"})
    release = {"release": prepared.object}
    outcome = tenant.create_person("arranger-1").act("release.execute", release, key="k")
    assert get_state_and_code(outcome) == ("refused", "duties_not_separate")
    assert tenant.backend.effect_count == 0

    outcome = tenant.create_person("treasurer-1").act("release.execute", release, key="k")
    assert outcome.state == "succeeded"


def test_bounded_a_receiving_agent_verifies_its_caller(shop, create_tenant):
    operations, mandate = create_agent_with_mandate(shop)
    accepted = operations.accept(mandate.token, caller="concierge")
    assert accepted.chain == ["concierge", "operations"]

    with expect_refusal("hop_forbidden"):
        operations.accept(mandate.token, caller="research")
    _, other_tenant_mandate = create_agent_with_mandate(create_tenant())
    with expect_refusal("token_not_held"):
        operations.accept(other_tenant_mandate.token)
    with expect_refusal("token_invalid"):
        operations.accept(mandate.token[:-8] + "AAAAAAAA")
    shop.admin.revoke("agent", "concierge")
    with expect_refusal("revoked"):
        operations.accept(mandate.token)
