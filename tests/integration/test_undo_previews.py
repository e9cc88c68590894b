"""An undo is previewed, covers only what its order lists, and shows values only to auditors."""

import os
import pty
import subprocess
from datetime import timedelta

from remit_contracts.types import generate_id, get_current_time
from tests.helpers.actions import create_agent_with_mandate, expect_refusal, open_custom_task
from tests.helpers.config_edits import add_custom_tool, combine_edits, set_config_value
from tests.helpers.constants import REMIT_EXECUTABLE
from tests.helpers.mock_server import MockHttpServer, respond_in_sequence
from tests.helpers.polling import wait_until
from tests.helpers.processes import pause_process, run_cli


def list_ids(page):
    return [effect.action for effect in page.effects]


def test_an_order_undoes_only_its_list_and_a_repeat_orders_nothing(create_tenant):
    tool = {"params": {"n": "integer"}, "call": {"path": "/do", "object": "id"}}
    responses = {
        "/do": respond_in_sequence({"id": "a"}, {"id": "b"}, {"id": "c"}),
        "/undo/b": (422, {}),
    }
    tenant = create_tenant(
        add_custom_tool(tool | {"undo": {"path": "/undo/$object"}}),
        backend=MockHttpServer(responses),
    )
    admin = tenant.admin
    mandate = open_custom_task(tenant)
    agent = tenant.create_agent("operations")
    first, second, third = (agent.act(mandate, "do", {"n": n}).action for n in range(3))
    tombstone = admin.revoke("agent", "operations").tombstone
    since = get_current_time() - timedelta(hours=1)
    with expect_refusal("malformed"):
        admin.preview_compensation(tombstone)
    assert list_ids(admin.preview_compensation(tombstone, since=since)) == [third, second, first]

    order = generate_id()
    for _ in range(2):
        admin.compensate(tombstone, since=since, actions=[second, third], order=order)
        report = admin.get_containment_report(tombstone, wait=30)
    assert report.complete
    assert [(each.by.id, each.action_count) for each in report.orders] == [("admin", 2)]
    assert [len(tenant.backend.get_requests(f"/undo/{name}")) for name in "abc"] == [0, 1, 1]

    (failed,) = admin.get_effects_page(tombstone, "undo_failed").effects
    assert (failed.action, failed.object, failed.undo.ordered_by.id) == (second, "b", "admin")
    assert failed.undo.reason.code == "system_refused"
    page = admin.get_effects_page(tombstone, limit=2)
    next_page = admin.get_effects_page(tombstone, after=page.next, limit=2)
    assert (list_ids(page), list_ids(next_page), next_page.next) == ([third, second], [first], None)
    assert page.totals.items() >= report.services["executor"].totals.items()
    assert list_ids(admin.preview_compensation(tombstone, since=since)) == [second, first]


def test_a_preview_omits_later_effects_and_values_that_are_forbidden_or_erased(create_tenant):
    shop = create_tenant(
        combine_edits(
            set_config_value("roles/responder", {"powers": ["revoke", "compensate"]}),
            set_config_value("sign_in/people/responder", "responder"),
        )
    )
    agent, mandate = create_agent_with_mandate(shop, "returns")
    outcome = agent.act(mandate, "shop.refund", {"order": "o-78", "amount": "5"})
    tombstone = shop.admin.revoke("agent", "operations").tombstone
    shop.admin.lift(tombstone)
    agent, mandate = create_agent_with_mandate(shop, "returns")
    later_outcome = agent.act(mandate, "shop.refund", {"order": "o-79", "amount": "6"})
    assert later_outcome.state == "succeeded"
    since = get_current_time() - timedelta(hours=1)

    (effect,) = shop.admin.preview_compensation(tombstone, since=since).effects
    assert (effect.action, effect.object, effect.subject.id) == (outcome.action, "r-1", "c-104")
    assert float(effect.amounts["EUR"]) == 5
    assert "o-78" in effect.title
    page = shop.create_person("responder").preview_compensation(tombstone, since=since)
    hidden_values = {"title": None, "amounts": {}, "object": None, "subject": None}
    assert page.effects == [effect.model_copy(update=hidden_values)]
    with expect_refusal("forbidden"):
        shop.create_person("supervisor-1").preview_compensation(tombstone, since=since)

    shop.admin.get_bundle(outcome)
    shop.admin.erase("action", outcome.action)
    (erased,) = wait_until(
        lambda: (
            shop.admin.preview_compensation(tombstone, since=since, group="irreversible").effects
        )
    )
    assert (erased.tool, erased.title, erased.object) == ("shop.refund", None, None)


def run_on_terminal(tenant, answers, *arguments):
    """Run a command whose standard input is a terminal with `answers`, and return its output."""
    controller, terminal = pty.openpty()
    with os.fdopen(controller, "w") as keyboard, os.fdopen(terminal) as standard_input:
        keyboard.write(answers)
        keyboard.flush()
        return subprocess.run(
            [REMIT_EXECUTABLE, *arguments, "--tenant", tenant.tenant],
            stdin=standard_input,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {"REMIT_HOME": str(tenant.stack.home.path)},
            text=True,
            timeout=60,
        ).stdout


def test_the_commands_list_the_effects_before_they_undo_them(shop):
    def run_command(*arguments, status=0):
        return run_cli(shop.stack.home.path, *arguments, status=status, REMIT_TENANT=shop.tenant)

    agent, mandate = create_agent_with_mandate(shop, "returns")
    agent.act(mandate, "shop.refund", {"order": "o-78", "amount": "5"})
    with pause_process(shop.stack, "executor"):
        output = run_command("kill", "task", mandate.task, status=1)
    assert "The executor service did not answer" in output
    assert "This would affect 2 mandates" in output

    output = run_on_terminal(shop, "y\nn\n", "kill", "task", mandate.task, "--compensate")
    assert "Refund 5.00 EUR for o-78 (shop.refund; 5.00 EUR; object r-1; for c-104" in output
    (revocation,) = shop.admin.list_revocations()
    tombstone = revocation.tombstone
    assert len(run_command("compensate", tombstone, "--dry-run", "--json")["effects"]) == 1
    assert shop.admin.get_containment_report(tombstone).orders == []

    output = run_on_terminal(shop, "y\n", "compensate", tombstone)
    assert "Undo 1 effect?" in output
    assert ": 1 listed effect." in output
    assert shop.backend.refunds["r-1"]["status"] == "cancelled"

    # A script has no terminal, and is not asked.
    assert len(run_command("compensate", tombstone, "--json")["orders"]) == 2
    shop.admin.revoke("task", mandate.task, quarantine=True)
    assert "Still in force: Quarantine of the task" in run_command("lift", tombstone)
