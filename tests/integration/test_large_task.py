"""A task with 2,000 tools, from its template to the offline replay of one of its actions."""

import secrets

import remit
from remit_cli.scaffold.tenant_writer import POLICIES, Draft
from tests.helpers.processes import run_cli

TOOL_NAMES = [f"repositories_list-resource-{number}-for-organization" for number in range(2000)]


def test_a_large_task_acts_delegates_and_gains_no_later_tool(stack, mock_server, tmp_path):
    tenant = f"large-{secrets.token_hex(4)}"
    key = remit.SigningKey.ensure(stack.home.get_agent_key_path(tenant, "assistant"))
    draft = Draft(mock_server.url)
    draft.add_tool("later", "", {}, {"path": "/ping"}, is_idempotent=False)
    (tmp_path / "tenant.yaml").write_text(draft.render_yaml(tenant, key.id))
    (tmp_path / "policies.cedar").write_text(POLICIES)
    config = remit.TenantFiles(tmp_path).document
    config["agents"]["assistant"]["delegates_to"] = "assistant"
    tool = config["tools"]["later"] | {"kind": "read"}

    def apply_tools(names):
        config["tools"] = dict.fromkeys(names, tool)
        permissions = {name: {} for name in names}
        config["roles"]["user"]["tools"] = config["tasks"]["assist"]["tools"] = permissions
        config["roles"]["approver"]["approves"] = permissions
        admin.apply(config)

    with (
        remit.Person.local("admin", tenant=tenant, home=stack.home) as admin,
        remit.Person.local("user", tenant=tenant, home=stack.home) as user,
        remit.Agent("assistant", key, tenant=tenant, endpoints=stack.endpoints) as agent,
    ):
        apply_tools(TOOL_NAMES)
        mandate = user.open_task("assist", agent="assistant")
        assert mandate.permissions.keys() == set(TOOL_NAMES)
        apply_tools([*TOOL_NAMES, "later"])

        child = agent.delegate(mandate, to="assistant")
        outcome = agent.act(child, TOOL_NAMES[-1], {}, wait=30)
        assert outcome.state == "succeeded"
        assert agent.act(child, "later", {}, wait=30).reason.code == "outside_mandate"

    bundle = tmp_path / "bundle.json"
    home = stack.home.path
    run_cli(home, "bundle", outcome.action, "--final", "--out", bundle, REMIT_TENANT=tenant)
    assert run_cli(home, "verify", bundle, "--trust", home / "trust.json", "--json")["replayed"]
