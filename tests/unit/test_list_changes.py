"""The gateway's polling for changes to a caller's lists."""

import asyncio

from mcp import Client

from remit import Refused
from remit_contracts.error_codes import ErrorCode, Reason
from remit_gateway import list_changes
from remit_gateway.server import create_gateway


def test_a_subscription_ends_once_its_token_has_expired(monkeypatch):
    monkeypatch.setattr(list_changes, "POLL_INTERVAL_S", 0.01)

    async def refuse_token():
        raise Refused(Reason.from_code(ErrorCode.SIGN_IN_INVALID, "sign_in"))

    async def collect_events():
        async with (
            asyncio.timeout(30),
            Client(create_gateway(refuse_token)) as client,
            client.listen(tools_list_changed=True) as events,
        ):
            return [event async for event in events]

    assert asyncio.run(collect_events()) == []
