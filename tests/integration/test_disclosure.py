"""What a bundle discloses of the configuration, and what an erasure removes."""

import json

import pytest

from remit_rules.bundle_summary import needs_full_config, verify_and_summarize_bundle
from remit_rules.bundle_verification import VerificationError, parse_bundle
from tests.helpers.actions import expect_refusal, fetch_verified_summary, submit_refund
from tests.helpers.config_edits import combine_edits, set_config_value
from tests.helpers.constants import LARGE_REFUND
from tests.helpers.database import execute_sql, list_logged_events
from tests.helpers.http import send_http_request
from tests.helpers.polling import wait_until
from tests.helpers.processes import run_cli

WEBHOOK = {"url": "http://127.0.0.1:9/hooks/path-token", "secret": "hook"}


def test_a_default_bundle_replays_with_only_the_configuration_that_was_read(
    create_tenant, tmp_path
):
    shop = create_tenant(
        combine_edits(
            set_config_value("agents/research/callback", WEBHOOK),
            set_config_value("sign_in/people/bystander", "customer"),
        )
    )
    outcome = submit_refund(shop, LARGE_REFUND)
    shop.approve("supervisor-1", outcome)
    outcome.wait(30)
    assert fetch_verified_summary(shop, outcome)["replayed"]

    unread_config_values = [
        "bystander",
        "supervisor-2",
        "path-token",
        shop.backend.url,
        "shop-write",
        "shop.export",
        "data-team",
    ]
    default_bundle_json = shop.admin.get_bundle(outcome).model_dump_json()
    assert [text for text in unread_config_values if text in default_bundle_json] == []

    bundle_path = tmp_path / "bundle.json"
    run_cli(
        shop.stack.home.path,
        "bundle",
        outcome.action,
        "--full-config",
        "--out",
        bundle_path,
        "--tenant",
        shop.tenant,
    )
    assert all(text in bundle_path.read_text() for text in unread_config_values)

    full_bundle = parse_bundle(bundle_path.read_bytes())
    assert verify_and_summarize_bundle(full_bundle, shop.admin.get_trust())["replayed"]
    assert shop.admin.get_bundle(outcome, only=["params.*"]).config_parts == []


@pytest.mark.parametrize("field", ["disclosure", "index", "event"])
def test_an_altered_part_does_not_verify(shop, field):
    bundle = shop.admin.get_bundle(submit_refund(shop)).model_dump()
    part = bundle["config_parts"][0]
    if field == "index":
        part[field] += 1
    else:
        character = part[field][3]
        part[field] = part[field].replace(character, "-" if character == "_" else "_")
    with pytest.raises(VerificationError, match="a part of the configuration"):
        verify_and_summarize_bundle(
            parse_bundle(json.dumps(bundle).encode()), shop.admin.get_trust()
        )


def test_a_relying_party_never_gets_the_whole_configuration(create_tenant):
    role = {"relies_on": {"systems": "shop", "values": "*"}}
    shop = create_tenant(
        combine_edits(
            set_config_value("roles/bank", role), set_config_value("sign_in/people/banker", "bank")
        )
    )
    bundle = shop.create_person("banker").get_bundle(submit_refund(shop), full_config=True)
    assert bundle.config_parts
    assert shop.backend.url not in bundle.model_dump_json()


def test_a_note_that_is_added_after_an_erasure_is_kept_until_the_next(shop):
    outcome = submit_refund(shop)
    fetch_verified_summary(shop, outcome)
    erasure = shop.admin.erase("action", outcome.action)
    assert erasure.actions == 1

    shop.admin.correct(outcome.action, "The customer's name is Vex")
    wait_until(
        lambda: (
            list_logged_events(shop.stack, shop.tenant, "values.erased")
            and list_logged_events(shop.stack, shop.tenant, "note.added")
        )
    )
    assert "name is Vex" in shop.admin.get_bundle(outcome).model_dump_json()

    erased_counts = [shop.admin.erase("action", outcome.action).actions for _ in range(2)]
    assert erased_counts == [1, 0]
    assert "name is Vex" not in shop.admin.get_bundle(outcome).model_dump_json()


def test_erasure_reaches_a_gateway_session_and_its_revocation_still_binds(create_tenant):
    shop = create_tenant(set_config_value("agents/operations/audience", "gateway"))
    agent = shop.create_agent("operations")
    token = shop.stack.home.sign_in("c-104", ["customers"], audience="gateway")
    mandate = agent.open_session("refund", token=token, order="o-77")
    tombstone = shop.admin.revoke("task", mandate.task).tombstone
    wait_until(lambda: shop.admin.erase("task", mandate.task).mandates)
    wait_until(
        lambda: execute_sql(
            shop.stack,
            "SELECT FROM remit_authority.sessions WHERE mandate = %s AND token IS NULL",
            mandate.id,
        )
    )
    with expect_refusal("revoked"):
        agent.open_session("refund", token=token, order="o-77")
    shop.admin.lift(tombstone)
    renewed = agent.open_session("refund", token=token, order="o-77")
    assert renewed.task != mandate.task
    assert renewed.previous is None


def test_a_hold_or_a_note_that_is_sent_twice_is_recorded_once(shop):
    outcome = submit_refund(shop)
    fetch_verified_summary(shop, outcome)
    bodies = {
        "holds": {"id": outcome.action, "portion": {"kind": "action", "id": outcome.action}},
        f"actions/{outcome.action}/notes": {
            "id": outcome.action,
            "kind": "challenge",
            "note": "Twice",
        },
    }
    for path, body in [*bodies.items()] * 2:
        token = shop.stack.home.sign_in("admin")
        response = send_http_request(
            shop.stack, "evidence", "POST", f"/v1/tenants/{shop.tenant}/{path}", token, json=body
        )
        assert response.is_success
    shop.admin.challenge(outcome.action, "Last")

    def get_notes_if_complete():
        notes = fetch_verified_summary(shop, outcome)["governance"]["notes"]
        return notes if notes and notes[-1]["note"] == "Last" else None

    notes = wait_until(get_notes_if_complete)
    assert [note["note"] for note in notes] == ["Twice", "Last"]
    assert len(shop.admin.list_holds()) == 1


def test_a_summary_is_the_same_without_the_whole_configuration(create_tenant):
    shop = create_tenant(set_config_value("retention", {"contact": "Write to the help desk."}))
    agent = shop.create_agent("operations")
    outcomes = [submit_refund(shop), agent.act(None, "shop.refund", {}, key="no-mandate")]

    for outcome in outcomes:
        summary = fetch_verified_summary(shop, outcome)
        assert not needs_full_config(summary)
        assert summary == fetch_verified_summary(shop, outcome, full_config=True)
