"""Selective disclosure, holds, erasure, retention and notes on evidence."""

import json

from remit_contracts.types import SERVICES
from tests.helpers.actions import (
    create_agent_with_mandate,
    expect_refusal,
    fetch_verified_summary,
    submit_refund,
)
from tests.helpers.config_edits import combine_edits, set_config_value
from tests.helpers.constants import SMALL_REFUND
from tests.helpers.database import execute_sql, list_log_entries, list_logged_events
from tests.helpers.polling import wait_until
from tests.helpers.processes import run_cli

MARKER_AMOUNT = "77.19"


def find_tables_containing(stack, text):
    """Return the tables, in any service's schema, that contain `text` as text or as bytes.

    The evidence service's blocks are searched after decompression.
    """
    tables = execute_sql(
        stack,
        "SELECT schemaname || '.' || tablename AS name FROM pg_tables WHERE schemaname = ANY(%s)",
        [f"remit_{name}" for name in SERVICES],
    )
    patterns = [f"%{text}%", f"%{text.encode().hex()}%"]
    names = [
        table.name
        for table in tables
        if execute_sql(
            stack,
            f"SELECT 1 FROM {table.name} entry WHERE entry::text LIKE ANY(%s) LIMIT 1",
            patterns,
        )
    ]
    if any(
        text.encode() in entry.event + entry.disclosures
        for log in execute_sql(stack, "SELECT id FROM remit_evidence.logs")
        for entry in list_log_entries(stack, log.id)
    ):
        names.append("remit_evidence.blocks")
    return names


def get_disclosed_names(bundle):
    """Return the names of the values that the bundle discloses."""
    return {json.loads(text)[1] for text in bundle.values}


def test_a_relying_party_sees_only_its_portion_and_every_read_is_recorded(create_tenant):
    role = {"relies_on": {"systems": "shop", "values": ["params.amount", "state.*"]}}
    shop = create_tenant(
        combine_edits(
            set_config_value("roles/bank", role), set_config_value("sign_in/people/bank-1", "bank")
        )
    )
    refund = submit_refund(shop)
    agent, mandate = create_agent_with_mandate(shop)
    shipment = agent.act(mandate, "warehouse.ship", {"parcel": "p"})
    fetch_verified_summary(shop, shipment)
    bank = shop.create_person("bank-1")
    bundle = bank.get_bundle(refund, only=["*"])
    assert get_disclosed_names(bundle) == {"params.amount", "state.before", "state.after"}

    bundle = bank.get_bundle(refund)
    assert "o-77" not in bundle.model_dump_json()

    page = bank.search_actions()
    assert [action.action for action in page.actions] == [refund.action]

    with expect_refusal("not_found"):
        bank.get_bundle(shipment.action)
    for forbidden_call in (
        lambda: bank.erase("tenant"),
        lambda: bank.correct(refund.action, "x"),
        bank.get_soc_feed,
        shop.create_person("supervisor-1").search_actions,
    ):
        with expect_refusal("forbidden"):
            forbidden_call()

    def list_all_three_reads():
        events = list_logged_events(shop.stack, shop.tenant, "evidence.read")
        reads = [event for event in events if event["by"]["id"] == "bank-1"]
        return reads if len(reads) == 3 else None

    reads = wait_until(list_all_three_reads)
    assert [event.get("action") for event in reads] == [refund.action, refund.action, None]


def test_disclosure_by_field_keeps_a_bundle_authentic(shop):
    outcome = submit_refund(shop)
    summary = fetch_verified_summary(shop, outcome, only=["params.amount"])
    assert summary["authentic"] is True
    assert summary["replayed"] is False
    assert summary["event"]["params"] == {"amount": "80.00", "order": None}
    assert get_disclosed_names(shop.admin.get_bundle(outcome, only=[])) == set()


def test_erasure_waits_for_holds_reaches_every_service_and_breaks_no_proof(shop):
    agent, mandate = create_agent_with_mandate(shop, "returns")
    refund = agent.act(mandate, "shop.refund", SMALL_REFUND | {"amount": MARKER_AMOUNT})
    pending = agent.act(mandate, "shop.refund", {"order": "o-79", "amount": "400.00"})
    for outcome in (refund, pending):
        fetch_verified_summary(shop, outcome)
    tables = find_tables_containing(shop.stack, f'"{MARKER_AMOUNT}')
    for table in ("remit_evidence.blocks", "remit_intent.results", "remit_executor.claims"):
        assert table in tables

    hold = shop.admin.hold("subject", "c-104", note="Litigation.")
    erasure = shop.admin.erase("task", mandate.task)
    assert erasure.actions == 0
    assert fetch_verified_summary(shop, refund)["replayed"]

    shop.admin.release(hold.hold)
    erasure = shop.admin.erase("task", mandate.task)
    assert erasure.model_dump() == {"actions": 1, "mandates": 0, "held": 0, "unfinished": 3}
    assert fetch_verified_summary(shop, pending)["replayed"]

    shop.admin.revoke("task", mandate.task)
    fetch_verified_summary(shop, pending.wait(30))
    erasure = shop.admin.erase("subject", "c-104")
    assert erasure.model_dump() == {"actions": 1, "mandates": 2, "held": 0, "unfinished": 0}

    wait_until(lambda: find_tables_containing(shop.stack, f'"{MARKER_AMOUNT}') == [])
    summary = fetch_verified_summary(shop, refund)
    assert summary["authentic"] is True
    assert summary["replayed"] is False
    assert summary["outcome"]["object"] == "r-1"
    assert summary["event"]["params"] == {"amount": None, "order": None}
    assert summary["governance"]["erased_at"]
    assert summary["governance"]["holds"] == {hold.hold: False}

    output = run_cli(shop.stack.home.path, "why", "r-1", "--tenant", shop.tenant)
    assert "(withheld)" in output


def test_retention_erases_only_once_a_rule_says_so(shop):
    agent, mandate = create_agent_with_mandate(shop, "returns")
    without_hold, on_hold = (
        agent.act(mandate, "shop.refund", SMALL_REFUND | {"order": order})
        for order in ("o-77", "o-78")
    )
    shop.admin.hold("action", on_hold.action)
    shop.apply(set_config_value("retention/contact", "disputes@example.com"))
    assert fetch_verified_summary(shop, without_hold)["replayed"]
    assert fetch_verified_summary(shop, on_hold)["replayed"]

    shop.apply(set_config_value("retention/values", "1ms"))
    wait_until(lambda: fetch_verified_summary(shop, without_hold)["governance"]["erased_at"])
    assert fetch_verified_summary(shop, on_hold)["replayed"]


def test_challenges_and_corrections_link_to_the_original_and_rewrite_nothing(shop):
    outcome = submit_refund(shop)
    home = shop.stack.home.path
    original_events = {entry.event for entry in shop.admin.get_bundle(outcome).entries}
    run_cli(
        home,
        "challenge",
        outcome.action,
        "--note",
        "The kettle was never returned.",
        "--tenant",
        shop.tenant,
    )
    run_cli(
        home,
        "correct",
        outcome.action,
        "--note",
        "It was; the scan came late.",
        "--tenant",
        shop.tenant,
    )

    def get_both_notes():
        notes = fetch_verified_summary(shop, outcome)["governance"]["notes"]
        return notes if len(notes) == 2 else None

    notes = wait_until(get_both_notes)
    assert [(note["kind"], note["note"][:6]) for note in notes] == [
        ("challenge", "The ke"),
        ("correction", "It was"),
    ]
    assert original_events < {entry.event for entry in shop.admin.get_bundle(outcome).entries}
