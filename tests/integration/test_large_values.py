"""Batches and pages that would be too large are split, and lose nothing."""

import asyncio

import remit
from remit_contracts import limits
from tests.helpers.actions import fetch_verified_summary, open_custom_task
from tests.helpers.config_edits import add_custom_tool
from tests.helpers.mock_server import MockHttpServer

RESULT = {"text": "x" * (limits.REPLY_BYTES - 1000)}
ACTION_COUNT = limits.BATCH_BYTES // limits.REPLY_BYTES + 2


def test_large_results_are_repeated_and_reevaluated_in_parts(create_tenant, with_acls):
    edit = add_custom_tool({"call": {"path": "/do", "result": "."}})
    tenant = create_tenant(edit, backend=MockHttpServer({"/do": RESULT}))
    mandate = open_custom_task(tenant)
    keys = [str(index) for index in range(ACTION_COUNT)]

    async def act_and_repeat():
        kafka = tenant.create_bus_user("agent", "operations")
        async with tenant.create_async_agent("operations") as agent, remit.Bus(agent, kafka) as bus:
            outcomes = []
            for sender in (agent, agent, bus):
                calls = (sender.act(mandate, "do", {}, key=key) for key in keys)
                outcomes += await asyncio.gather(*calls)
            return outcomes

    outcomes = asyncio.run(act_and_repeat())
    assert all(outcome.result == RESULT for outcome in outcomes)
    assert len(tenant.backend.requests) == ACTION_COUNT

    for outcome in outcomes[:ACTION_COUNT]:
        assert fetch_verified_summary(tenant, outcome)["replayed"]
    first_page = tenant.admin.what_if(tenant.config)
    second_page = tenant.admin.what_if(tenant.config, after=first_page.next)
    assert first_page.examined + second_page.examined == ACTION_COUNT
    assert (first_page.unknowable, second_page.next) == (0, None)
