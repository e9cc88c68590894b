"""A revocation checks the id in its scope, and its report counts compensations correctly."""

import remit
from tests.helpers.actions import (
    create_agent_with_mandate,
    expect_refusal,
    get_state_and_code,
    open_custom_task,
    submit_custom_action,
    submit_refund,
)
from tests.helpers.config_edits import add_custom_tool, add_machine, set_config_value
from tests.helpers.constants import LARGE_REFUND
from tests.helpers.http import send_http_request
from tests.helpers.mock_server import MockHttpServer, respond_in_sequence
from tests.helpers.polling import wait_until
from tests.helpers.processes import pause_process, run_cli

UNDOABLE_TOOL = {
    "params": {"n": "integer"},
    "call": {"path": "/do", "object": "id"},
    "undo": {"path": "/undo/$object"},
}


def add_typo(identifier):
    """Return `identifier` with its second-to-last character changed."""
    return identifier[:-2] + ("0" if identifier[-2] != "0" else "1") + identifier[-1]


def test_an_id_that_was_never_seen_is_refused_with_the_nearest_match(create_tenant):
    shop = create_tenant(set_config_value("sign_in/groups/leads", "supervisor"))
    outcome = submit_refund(shop, LARGE_REFUND)
    approver = shop.create_person("lead-dana", "leads")
    approver.approve(approver.get_approval(outcome.action))
    _, mandate = create_agent_with_mandate(shop)
    ids_by_kind = {
        "subject": "c-104",
        "approver": "lead-dana",
        "task": mandate.task,
        "mandate": mandate.id,
        "key": shop.keys["operations"].id,
    }
    for kind, identifier in ids_by_kind.items():
        with expect_refusal("not_found") as exc_info:
            shop.admin.revoke(kind, add_typo(identifier))
        assert f"{identifier}`?" in str(exc_info.value)
    assert shop.admin.list_revocations() == []

    unverified_flags = [
        shop.admin.revoke(kind, identifier).unverified for kind, identifier in ids_by_kind.items()
    ]
    assert unverified_flags == [False] * 5


def test_allow_unknown_records_an_unverified_tombstone_that_binds(shop):
    arguments = ["revoke", "subject", "c-104", "--tenant", shop.tenant]
    output = run_cli(shop.stack.home.path, *arguments, status=1)
    assert "--allow-unknown" in output

    output = run_cli(shop.stack.home.path, *arguments, "--allow-unknown")
    assert "Unverified" in output

    with expect_refusal("revoked"):
        create_agent_with_mandate(shop)


def test_a_revocation_proceeds_unverified_while_the_lookup_is_unavailable(shop):
    agent, mandate = create_agent_with_mandate(shop)
    with pause_process(shop.stack, "authority"):
        revocation = shop.admin.revoke("task", mandate.task)
    assert revocation.stage == "fenced"
    assert revocation.unverified is True

    outcome = agent.act(mandate, "shop.orders", {})
    assert outcome.state == "revoked"


def test_the_key_that_was_removed_from_the_files_is_known(shop):
    create_agent_with_mandate(shop)
    shop.apply(set_config_value("agents/concierge/keys", remit.SigningKey().id))
    revocation = shop.admin.revoke("key", shop.keys["concierge"].id)
    assert not revocation.unverified


def test_under_scim_a_revocation_matches_the_name_case_insensitively(create_tenant):
    shop = create_tenant(add_machine("directory", "provision", subject_attribute="userName"))
    path = f"/v1/tenants/{shop.tenant}/scim/v2/Users"
    response = send_http_request(
        shop.stack, "authority", "POST", path, "directory", json={"userName": "Kim@x.example"}
    )
    assert response.is_success

    shop.admin.revoke("subject", "KIM@x.example")
    with expect_refusal("revoked"):
        shop.create_person("kim@x.example", "customers").open_task("shipping", agent="operations")


def test_a_failed_undo_is_not_counted_as_compensated(create_tenant):
    responses = {
        "/do": respond_in_sequence({"id": "a"}, {"id": "b"}, {"id": "c"}),
        "/undo/b": (422, {}),
    }
    shop = create_tenant(add_custom_tool(UNDOABLE_TOOL), backend=MockHttpServer(responses))
    mandate = open_custom_task(shop)
    for number in range(3):
        shop.create_agent("operations").act(mandate, "do", {"n": number})
    tombstone = shop.admin.revoke("task", mandate.task, compensate=True).tombstone
    totals = shop.admin.get_containment_report(tombstone, wait=30).services["executor"].totals
    assert totals["compensated"] == 2
    assert totals["undo_failed"] == 1
    assert totals["undo_pending"] == 0

    report = run_cli(shop.stack.home.path, "revocations", tombstone, "--tenant", shop.tenant)
    assert "Undone: 2" in report
    assert "Undo failed: 1" in report
    assert "undo failed, ordered by admin. The system answered 422" in report


def test_settling_as_applied_needs_the_object_that_the_undo_uses(create_tenant):
    shop = create_tenant(add_custom_tool(UNDOABLE_TOOL), backend=MockHttpServer({"/do": (504, {})}))
    outcome = submit_custom_action(shop, {"n": 1})
    (unsettled,) = wait_until(shop.admin.list_unsettled)
    with expect_refusal("malformed"):
        shop.admin.settle(unsettled, applied=True)
    arguments = ["settle", outcome.action, "--applied", "--tenant", shop.tenant]
    output = run_cli(shop.stack.home.path, *arguments, status=1)
    assert "pass --object" in output

    run_cli(shop.stack.home.path, *arguments, "--object", "x-9")
    outcome.wait(30)
    assert get_state_and_code(outcome) == ("succeeded", None)
    assert outcome.object == "x-9"


def test_an_effect_whose_undo_lacks_its_input_is_reported_as_irreversible(create_tenant):
    tool = {
        "call": {"path": "/do", "result": "."},
        "undo": {"path": "/undo", "body": {"id": "$result.id"}},
    }
    shop = create_tenant(add_custom_tool(tool), backend=MockHttpServer({"/do": (204, b"")}))
    mandate = open_custom_task(shop)
    outcome = shop.create_agent("operations").act(mandate, "do", {})
    tombstone = shop.admin.revoke("task", mandate.task, compensate=True).tombstone
    report = shop.admin.get_containment_report(tombstone, wait=30)
    assert report.services["executor"].irreversible == [outcome.action]
    assert shop.backend.get_requests("/undo") == []
