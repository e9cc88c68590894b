"""Slow calls, large results and changing lists, through the gateway."""

import asyncio
import os
from base64 import b64encode

import mcp_types
import pytest
from mcp import Client, StdioServerParameters

import remit
from remit_cli.scaffold.from_mcp import draft_tools_from_mcp
from remit_contracts import limits
from remit_examples.systems.shop import Shop
from remit_gateway import list_changes, server
from tests.adapters.mcp_tenant import get_state, get_text
from tests.adapters.upstream import SECRET, MockMcpServer
from tests.helpers.constants import REMIT_EXECUTABLE
from tests.helpers.database import execute_sql
from tests.helpers.polling import wait_until
from tests.helpers.processes import run_cli


def test_a_timeout_fails_a_read_at_once_and_leaves_a_write_unknown(create_mcp_tenant):
    tenant = create_mcp_tenant()
    tenant.config["systems"]["upstream"]["timeout"] = "2s"
    tenant.allow_without_approval()
    tenant.upstream.delay_s = 60

    async def call_both():
        async with tenant.open_client() as client:
            return await asyncio.gather(
                client.call_tool("balance", {"account": "a"}),
                client.call_tool("pay", {"amount": 1}),
            )

    read, write = asyncio.run(call_both())
    assert [get_state(read), get_state(write)] == ["failed", "unknown"]
    assert "did not answer within its system's `timeout`" in get_text(read)
    assert "did not answer within its system's `timeout`" in get_text(write)
    assert sorted(name for name, _ in tenant.upstream.calls) == ["balance", "pay"]


def test_a_slow_call_relays_the_servers_progress_and_returns_its_result(
    create_mcp_tenant, monkeypatch
):
    monkeypatch.setattr(server, "PROGRESS_INTERVAL_S", 0.05)
    tenant = create_mcp_tenant()
    tenant.upstream.progress = (3, 10, f"Copying with {SECRET}")
    tenant.upstream.is_paused = True
    notifications = []

    async def record_progress(progress, total, message):
        notifications.append((progress, total, message))
        if total:
            tenant.upstream.is_paused = False

    async def call_slow_tool():
        # The in-process transport of later revisions sends no progress token.
        async with asyncio.timeout(60), tenant.open_client(mode="legacy") as client:
            return await client.call_tool(
                "balance", {"account": "a"}, progress_callback=record_progress
            )

    assert get_text(asyncio.run(call_slow_tool())) == "balance done"
    assert (3, 10, "Copying with [secret]") in notifications
    progress_values = [progress for progress, _, _ in notifications]
    assert progress_values == sorted(set(progress_values))


def test_only_the_actions_own_mandate_reads_progress_while_it_may_see_the_result(create_mcp_tenant):
    tenant = create_mcp_tenant()
    tenant.config["sign_in"]["people"]["other"] = "user"
    tenant.admin.apply(tenant.config)
    tenant.upstream.progress = (1, 2, "Halfway there")
    tenant.upstream.is_paused = True
    endpoints = tenant.stack.endpoints
    with remit.Agent("assistant", tenant.key, tenant=tenant.tenant, endpoints=endpoints) as agent:
        toolbox, other_toolbox = (
            remit.Toolbox(agent, agent.open_session("assist", token=tenant.issue_token(name)))
            for name in ("user", "other")
        )
        action = toolbox.call("balance", {"account": "a"}, wait=0).action
        assert wait_until(lambda: toolbox.get_progress(action)).message == "Halfway there"
        assert other_toolbox.get_progress(action) is None

        for permissions, is_visible in [
            ({"balance": {"fields": ["content"]}}, False),
            ({"pay": {}}, False),
            ({"balance": {}}, True),
        ]:
            tenant.config["roles"]["user"] = {"tools": permissions}
            tenant.admin.apply(tenant.config)
            assert (toolbox.get_progress(action) is not None) == is_visible

        tenant.admin.revoke("task", toolbox.mandate.task)
        wait_until(lambda: toolbox.get_progress(action) is None)

    def count_progress_rows():
        statement = "SELECT 1 FROM remit_executor.call_progress WHERE action = %s"
        return len(execute_sql(tenant.stack, statement, action))

    assert count_progress_rows() == 1
    tenant.upstream.is_paused = False
    wait_until(lambda: count_progress_rows() == 0)


def test_the_largest_result_arrives_and_a_larger_one_is_refused(create_mcp_tenant):
    tenant = create_mcp_tenant()
    incompressible_text = b64encode(os.urandom(limits.MCP_REPLY_BYTES)).decode()
    tenant.upstream.text = incompressible_text[: limits.MCP_RESULT_BYTES - 200]
    result = tenant.call_tool("balance", account="a")
    assert get_state(result) == "succeeded"
    is_unchanged = get_text(result) == tenant.upstream.text
    assert is_unchanged
    wait_until(lambda: tenant.admin.search_actions(state="succeeded").actions)

    for size_bytes, code in [
        (limits.MCP_RESULT_BYTES, "result_unusable"),
        (limits.MCP_REPLY_BYTES, "too_large"),
    ]:
        tenant.upstream.text = incompressible_text[:size_bytes]
        result = tenant.call_tool("balance", account=code)
        assert (get_state(result), result.meta["remit"]["reason"]["code"]) == ("failed", code)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_client_is_told_when_its_tools_change(create_mcp_tenant, monkeypatch, mode):
    monkeypatch.setattr(list_changes, "POLL_INTERVAL_S", 0.05)
    tenant = create_mcp_tenant()

    async def watch_tools():
        changed = asyncio.Event()

        async def handle_message(message):
            if isinstance(message, mcp_types.ToolListChangedNotification):
                changed.set()

        async def apply_change():
            tenant.config["tools"]["pay"]["description"] = "Pays."
            await asyncio.to_thread(tenant.admin.apply, tenant.config)

        async with (
            asyncio.timeout(60),
            tenant.open_client(mode=mode, message_handler=handle_message) as client,
        ):
            await client.list_tools()
            if mode == "legacy":
                await apply_change()
                await changed.wait()
            else:
                async with client.listen(tools_list_changed=True) as events:
                    await apply_change()
                    await anext(aiter(events))
            return {tool.name: tool.description for tool in (await client.list_tools()).tools}

    assert asyncio.run(watch_tools())["pay"] == "Pays."


def test_a_draft_has_the_url_that_a_redirect_leads_to():
    with MockMcpServer() as upstream:
        assert draft_tools_from_mcp(f"{upstream.url}/", SECRET).url == upstream.url


def test_the_starter_tenant_serves_an_mcp_client_without_options(stack, tmp_path):
    variables = {"REMIT_TENANT": "starter-mcp"}
    shop = Shop(allow_anonymous=True)
    shop.start()
    run_cli(stack.home.path, "init", cwd=tmp_path, **variables)
    tenant_file = tmp_path / "tenant.yaml"
    tenant_file.write_text(tenant_file.read_text().replace("http://127.0.0.1:8077", shop.url))
    run_cli(stack.home.path, "apply", cwd=tmp_path)
    calls = [
        ("shop_refund", {"order": "o-77", "amount": "20.00"}),
        ("shop_refund", {"order": "o-60", "amount": "200.01"}),
        ("shop.refund", {"order": "o-60", "amount": "150.00"}),
        ("shop_refund", {"order": "o-60", "amount": "20.00"}),
    ]

    async def list_and_call():
        environment = {"REMIT_HOME": str(stack.home.path)} | variables
        gateway = StdioServerParameters(command=REMIT_EXECUTABLE, args=["mcp"], env=environment)
        async with Client(gateway) as client:
            names = [tool.name for tool in (await client.list_tools()).tools]
            return names, [get_state(await client.call_tool(*call)) for call in calls]

    names, states = asyncio.run(list_and_call())
    assert names == ["shop_refund", "remit_status"]
    assert states == ["refused", "refused", "awaiting_approval", "succeeded"]
    assert shop.effect_count == 1
