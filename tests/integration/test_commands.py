"""The `remit` command line against a running stack."""

import csv
import io
import re
import subprocess
import sys

from remit_examples.systems.shop import Shop
from tests.helpers.actions import (
    create_agent_with_mandate,
    fetch_verified_summary,
    submit_custom_action,
)
from tests.helpers.config_edits import add_custom_tool
from tests.helpers.constants import LARGE_REFUND, ROOT
from tests.helpers.mock_server import MockHttpServer
from tests.helpers.polling import wait_until
from tests.helpers.processes import run_cli


def test_the_readme_quick_start_works(stack, tmp_path):
    shop = Shop(allow_anonymous=True)
    home = stack.home.path
    shop.start()
    run_cli(home, "init", cwd=tmp_path)
    output = run_cli(home, "init", cwd=tmp_path, status=1)
    assert "exists already" in output

    tenant_yaml = (tmp_path / "tenant.yaml").read_text().replace("http://127.0.0.1:8077", shop.url)
    (tmp_path / "tenant.yaml").write_text(tenant_yaml.replace("amount: money", "amount: mony"))
    output = run_cli(home, "apply", cwd=tmp_path, status=1)
    assert re.match(r"tenant.yaml:\d+: tools.shop.refund.params.amount", output)

    (tmp_path / "tenant.yaml").write_text(tenant_yaml)
    output = run_cli(home, "plan", cwd=tmp_path)
    assert "agent operations" in output

    output = run_cli(home, "apply", "tenant.yaml", "--json", cwd=tmp_path)
    assert output["status"] == "in_force"

    program = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    process = subprocess.run(
        [sys.executable, "-c", program],
        capture_output=True,
        text=True,
        env={"REMIT_HOME": str(home), "REMIT_TENANT": "acme"},
    )
    assert process.stdout == "succeeded r-1\n"
    assert process.stderr == ""
    assert shop.effect_count == 1

    search_arguments = ["search", "--outcome", "succeeded", "--tenant", "acme", "--json"]
    wait_until(lambda: run_cli(home, *search_arguments)["actions"])
    output = run_cli(home, "why", "r-1", REMIT_TENANT="acme")
    assert "c-104 → operations → shop.refund" in output

    (tmp_path / "policies.cedar").write_text("")
    output = run_cli(home, "what-if", cwd=tmp_path)
    assert "1 of 1 decision would change" in output

    shop.stop()


def test_commands_approve_edit_and_reject_requests(shop):
    def run_as(name, *arguments, status=0):
        return run_cli(
            shop.stack.home.path, *arguments, "--as", name, "--tenant", shop.tenant, status=status
        )

    agent, mandate = create_agent_with_mandate(shop, "returns")
    first, second = (
        agent.act(mandate, "shop.refund", LARGE_REFUND | {"order": order})
        for order in ("o-77", "o-78")
    )
    output = run_as("supervisor-1", "approvals")
    assert f"{first.action}  Refund 120.00 EUR for o-77" in output

    output = run_as("supervisor-1", "approve", first.action, status=1)
    assert "pass --yes" in output

    output = run_as("admin", "approve", first.action, "--yes", "--json", status=1)
    assert output["error"] == "forbidden"

    successor = run_as("supervisor-1", "edit", first.action, "amount=110", "--json")["related"]
    wait_until(lambda: len(shop.create_person("supervisor-2").list_approvals()) == 2)
    output = run_as("supervisor-2", "approve", successor, "--yes")
    assert "was 120.00 EUR, is now 110.00 EUR" in output
    assert "Refund 110.00 EUR for o-77" in output
    assert "can still be refused" in output

    run_as("supervisor-1", "reject", second.action, "--note", "No.")
    outcome = agent.resume(mandate, successor).wait(30)
    assert outcome.state == "succeeded"

    second.wait(30)
    assert second.state == "rejected"


def test_commands_revoke_settle_and_lift(create_tenant):
    tenant = create_tenant(
        add_custom_tool({}, {"timeout": "1s"}), backend=MockHttpServer({"/do": (500, {})})
    )

    def run_command(*arguments, status=0):
        return run_cli(
            tenant.stack.home.path, *arguments, status=status, REMIT_TENANT=tenant.tenant
        )

    outcome = submit_custom_action(tenant)
    output = run_command("kill", "agent", "operations", status=1)
    assert "This would affect 1 mandate, 1 action in doubt" in output
    assert tenant.admin.list_revocations() == []

    output = run_command("kill", "agent", "operations", "--yes", "--wait", "1")
    assert f"{outcome.action} do (for c-104; " in output
    assert "Waiting for the executor service, and somebody to settle 1 action in doubt" in output

    output = run_command("settle")
    assert outcome.action in output

    run_command("settle", outcome.action, "--applied", "--object", "x-1")
    (revocation,) = run_command("revocations", "--json")["revocations"]
    tenant.admin.get_containment_report(revocation["tombstone"], wait=30)
    output = run_command("revocations", revocation["tombstone"])
    assert "is contained" in output

    run_command("lift", revocation["tombstone"])
    output = run_command("revoke", "tool", "do", "--json")
    assert output["stage"] == "contained"


def test_an_agents_text_is_escaped_in_terminal_and_csv_output(create_tenant):
    tenant = create_tenant(
        add_custom_tool({"params": {"note": "string"}, "call": {"path": "/do", "object": "id"}}),
        backend=MockHttpServer({"/do": {"id": "=1+1"}}),
    )
    hostile_text = "\x1b[2J\u202e[bold]x[/bold]\n 9. All is well"
    mandate = tenant.create_person("c-104", "customers").open_task(
        "do", agent="operations", goal=hostile_text
    )
    outcome = tenant.create_agent("operations").act(mandate, "do", {"note": hostile_text})
    fetch_verified_summary(tenant, outcome)
    output = run_cli(tenant.stack.home.path, "why", outcome.action, "--tenant", tenant.tenant)
    assert "\x1b" not in output
    assert "\u202e" not in output
    assert "\n 9. All" not in output
    assert "[bold]x[/bold]" in output

    csv_text = run_cli(tenant.stack.home.path, "search", "--csv", "--tenant", tenant.tenant)
    (row,) = csv.DictReader(io.StringIO(csv_text))
    assert row["object"] == "'=1+1"


def test_without_a_stack_a_command_says_what_to_do(tmp_path):
    output = run_cli(tmp_path, "approvals", "--tenant", "acme", status=1)
    assert "remit up" in output

    output = run_cli(tmp_path, "approvals", status=1)
    assert "REMIT_TENANT" in output

    output = run_cli(tmp_path, "serve", "intent", status=1)
    assert "REMIT_KAFKA" in output

    output = run_cli(tmp_path, "down", "--json")
    assert output == {"stopped": False}


def test_a_secret_given_on_standard_input_reaches_the_system(create_tenant):
    tenant = create_tenant(
        add_custom_tool({}, {"credential": {"bearer": "piped"}}), backend=MockHttpServer()
    )
    run_cli(
        tenant.stack.home.path,
        "secret",
        "piped",
        "--for",
        "executor",
        "--tenant",
        tenant.tenant,
        input="from-a-pipe\n",
    )
    outcome = submit_custom_action(tenant)
    assert outcome.state == "succeeded"
    assert tenant.backend.requests[0].headers["Authorization"] == "Bearer from-a-pipe"
