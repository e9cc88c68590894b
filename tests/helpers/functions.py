"""Adds governed functions to the shop example, as `remit add --from-python` drafts them."""

from remit._function_tool import find_function_tool
from remit_cli.scaffold.from_python import draft_function_tool
from tests.helpers.config_edits import add_policy, combine_edits, set_config_value
from tests.helpers.polling import wait_until

HOLD_LARGE_COUNTS = """
@id("large-count") @approval("supervisor")
forbid (principal, action == Action::"notes.add", resource) when { context.params.count > 5 };
"""


def add_functions(*functions):
    """Return an edit that adds `functions`, one of which is `notes.add`, and the task `do`."""
    tools = [find_function_tool(function) for function in functions]
    permissions = {tool.name: {} for tool in tools}
    task = {"purpose": "testing", "roles": "customer", "agents": ["operations", "payments"]}
    edits = [set_config_value("tasks/do", task | {"tools": permissions})]
    for tool in tools:
        edits += [
            set_config_value(f"tools/{tool.name}", draft_function_tool(tool) | {"system": "local"}),
            set_config_value(f"roles/customer/tools/{tool.name}", {}),
            set_config_value(f"roles/support/tools/{tool.name}", {}),
            set_config_value(f"roles/supervisor/approves/{tool.name}", {}),
        ]
    return combine_edits(
        *edits, set_config_value("systems/local", {}), add_policy(HOLD_LARGE_COUNTS)
    )


def approve_action(shop, agent, mandate, action):
    """Approve `action` as a supervisor, and wait until the agent can see that."""
    approver = shop.create_person("supervisor-1")
    approver.approve(approver.get_approval(action))
    wait_until(lambda: agent.resume(mandate, action).state != "awaiting_approval")
