"""Every action has a bundle that verifies offline, and its record is durable before its effect."""

import json
from datetime import timedelta
from itertools import pairwise

import pytest

from remit_contracts.types import get_current_time
from remit_evidence.block_format import encode_blocks
from remit_rules.bundle_verification import VerificationError
from remit_rules.export_verification import verify_export
from tests.helpers.actions import (
    create_agent_with_mandate,
    fetch_verified_summary,
    submit_custom_action,
    submit_refund,
)
from tests.helpers.config_edits import add_custom_tool, set_config_value
from tests.helpers.constants import LARGE_REFUND, SMALL_REFUND
from tests.helpers.database import execute_sql, list_log_entries
from tests.helpers.mock_server import MockHttpServer
from tests.helpers.polling import wait_until
from tests.helpers.processes import run_cli


def test_reconstructible_from_an_object_id_and_a_public_key(shop, tmp_path):
    root = shop.create_person("c-104", "customers").open_task(
        "refund", agent="operations", order="o-77", goal="It leaks."
    )
    outcome = shop.create_agent("operations", model="m-1", prompt="p-3").act(
        root, "shop.refund", LARGE_REFUND
    )
    shop.approve("supervisor-1", outcome)
    shop.admin.get_bundle(outcome.wait(30))
    shop.apply(set_config_value("policies", {}))
    run_cli(
        shop.stack.home.path,
        "bundle",
        "r-1",
        "-o",
        tmp_path / "bundle.json",
        "--tenant",
        shop.tenant,
    )
    summary = run_cli(
        tmp_path,
        "verify",
        tmp_path / "bundle.json",
        "--trust",
        shop.stack.home.trust_path,
        "--json",
    )
    assert summary["replayed"]
    assert summary["governance"]["withheld"] == []
    assert summary["event"]["goal"] == "It leaks."
    assert summary["event"]["params"] == LARGE_REFUND
    assert summary["actors"]["claimed"] == {
        "instance": None,
        "model": "m-1",
        "prompt": "p-3",
        "workflow": None,
    }
    assert summary["evidence"][-1]["facts"]["total"] == "120.00"
    assert summary["policy"]["decisions"][-1]["policies"] == ["support", "large-refund"]

    configs = summary["policy"]["configurations"]
    assert [config["applied_by"] for config in configs] == ["local#admin"]
    assert summary["outcome"]["approvals"][0]["by"] == "local#supervisor-1"
    assert summary["outcome"]["object_state"] == {"before": "delivered", "after": "paid"}


def test_reconstructible_a_refusal_shows_the_first_check_and_the_later_ones(shop):
    summary = fetch_verified_summary(
        shop, submit_refund(shop, {"order": "o-91", "amount": "999.00"})
    )
    assert summary["replayed"]

    failed_checks = [reason["check"] for reason in summary["policy"]["decisions"][0]["reasons"]]
    assert failed_checks == ["subject", "mandate", "designation", "policy", "approval"]


def test_reconstructible_the_record_is_durable_before_the_effect(create_tenant, stack):
    def count_claims(request):
        query = "SELECT 1 FROM remit_executor.claims WHERE id = %s"
        return {"claims": len(execute_sql(stack, query, request.query["id"]))}

    tool = {"call": {"path": "/do", "query": {"id": "$action"}, "result": "claims"}}
    tenant = create_tenant(add_custom_tool(tool), backend=MockHttpServer({"/do": count_claims}))
    outcome = submit_custom_action(tenant)
    assert outcome.result == 1
    assert len(fetch_verified_summary(tenant, outcome)["outcome"]["attempts"]) == 1


def test_reconstructible_an_unused_permission_shows_and_its_removal_binds(shop):
    agent, mandate = create_agent_with_mandate(shop)
    fetch_verified_summary(shop, agent.act(mandate, "shop.refund", SMALL_REFUND))

    def get_access_report():
        return run_cli(
            shop.stack.home.path, "access", "operations", "--tenant", shop.tenant, "--json"
        )

    access_report = get_access_report()
    assert "shop.orders" in access_report["unused"]
    assert list(access_report["last_used"]) == ["shop.refund"]

    shop.apply(lambda config: config["roles"]["support"]["tools"].pop("shop.orders"))
    assert "shop.orders" not in get_access_report()["tools"]

    outcome = agent.act(mandate, "shop.orders", {})
    summary = fetch_verified_summary(shop, outcome)
    assert summary["outcome"]["reason"]["code"] == "outside_agent_role"


def test_reconstructible_an_export_proves_that_nothing_was_left_out(shop, tmp_path):
    def act_and_get_first_three_marks():
        fetch_verified_summary(shop, submit_refund(shop, SMALL_REFUND | {"amount": "999.00"}))
        query = "SELECT at FROM remit_evidence.marks WHERE tenant = %s ORDER BY at"
        mark_times = [row.at for row in execute_sql(shop.stack, query, shop.tenant)]
        return mark_times[:3] if len(mark_times) >= 3 else None

    _, since, end = wait_until(act_and_get_first_three_marks)
    with (tmp_path / "period").open("w+b") as file:
        shop.admin.export(file, since + timedelta(seconds=1), end - timedelta(seconds=1))
    lines = (tmp_path / "period").read_bytes().splitlines()
    trust = shop.admin.get_trust()
    header, checkpoint = verify_export(iter(lines), trust)
    assert header.start > 0
    assert not header.to_the_end

    entry_count = len(lines) - 1
    assert checkpoint.size - header.start == entry_count
    assert entry_count > 5

    output = run_cli(tmp_path, "verify", tmp_path / "period", "--trust", shop.stack.home.trust_path)
    assert "Valid" in output
    assert b"999.00" not in b"".join(lines)

    for altered_lines in (
        lines[1:],
        lines[:-1],
        [lines[0], *lines[2:]],
        [*lines[:3], *lines[4:]],
        [*lines[:2], lines[3], lines[2], *lines[4:]],
        [*lines[:2], lines[3], *lines[3:]],
    ):
        with pytest.raises(VerificationError):
            verify_export(iter(altered_lines), trust)


def rewrite_logged_events(shop):
    """Append a space to every stored event."""
    entries = list_log_entries(shop.stack, shop.tenant)
    query = "SELECT position FROM remit_evidence.blocks WHERE tenant = %s AND position < %s"
    starts = sorted(
        row.position for row in execute_sql(shop.stack, query, shop.tenant, len(entries))
    )
    for start, end in pairwise([*starts, len(entries)]):
        (block,) = encode_blocks(
            [entry._replace(event=entry.event + b" ") for entry in entries[start:end]]
        )
        execute_sql(
            shop.stack,
            "UPDATE remit_evidence.blocks SET events = %s WHERE tenant = %s AND position = %s",
            block.events,
            shop.tenant,
            start,
        )


def test_reconstructible_a_saved_checkpoint_exposes_a_rewritten_log(shop, tmp_path):
    home = shop.stack.home.path
    checkpoint_path = tmp_path / "checkpoint"

    def check_checkpoint(status=0):
        return run_cli(home, "checkpoint", checkpoint_path, "--tenant", shop.tenant, status=status)

    wait_until(lambda: shop.admin.get_log_head().checkpoint.split("\n")[1] != "0")
    check_checkpoint()
    fetch_verified_summary(shop, submit_refund(shop))
    output = check_checkpoint()
    assert "extends" in output

    rewrite_logged_events(shop)
    execute_sql(
        shop.stack,
        "UPDATE remit_evidence.nodes SET hash = repeat('A', 43) WHERE tenant = %s",
        shop.tenant,
    )
    output = check_checkpoint(status=1)
    assert "rewritten or forked" in output

    output = run_cli(
        home, "export", tmp_path / "all", "--since", "1h", "--tenant", shop.tenant, status=1
    )
    assert "does not verify" in output
    assert not (tmp_path / "all").exists()


def test_reconstructible_objects_that_no_action_accounts_for(shop, tmp_path):
    fetch_verified_summary(shop, submit_refund(shop))
    listing = tmp_path / "refunds.csv"
    listing.write_text("id;amount\nr-1;80,00\nr-2;5,00\n")
    report = run_cli(
        shop.stack.home.path,
        "reconcile",
        listing,
        "--system",
        "shop",
        "--column",
        "id",
        "--tenant",
        shop.tenant,
        "--json",
        status=1,
    )
    assert report == {"objects": 2, "unaccounted": ["r-2"]}


def test_search_by_each_field_and_in_pages(shop):
    started_at = get_current_time()
    agent, mandate = create_agent_with_mandate(shop)
    outcomes = [
        agent.act(mandate, "shop.refund", SMALL_REFUND | {"amount": f"{200 + index}.00"})
        for index in range(4)
    ] + [submit_refund(shop)]
    for outcome in outcomes:
        fetch_verified_summary(shop, outcome)
    action_ids = [outcome.action for outcome in reversed(outcomes)]
    search = shop.admin.search_actions

    def search_ids(**query):
        return [action.action for action in search(**query).actions]

    assert search_ids(object="r-1") == action_ids[:1]
    assert search_ids(state="succeeded") == action_ids[:1]
    assert search_ids(task=mandate.task) == action_ids[1:]
    assert search_ids(state="refused") == action_ids[1:]
    assert search_ids(subject="c-104") == action_ids
    assert search_ids(agent="operations") == action_ids
    assert search_ids(since=started_at) == action_ids
    assert search_ids(until=started_at) == []
    assert search_ids(agent="payments") == []

    first_page = search(limit=2)
    assert search_ids(limit=2, after=first_page.next) == action_ids[2:4]
    assert search(limit=5).next is None
    assert json.loads(search(object="r-1").model_dump_json())["actions"][0]["tool"] == "shop.refund"
