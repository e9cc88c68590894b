"""Tells clients when their tools, prompts or resources have changed."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import mcp_types
from mcp.server.context import ServerRequestContext
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import (
    PromptsListChanged,
    ResourcesListChanged,
    ServerEvent,
    ToolsListChanged,
    event_to_notification,
)

from remit import Refused, RemitError
from remit_contracts.error_codes import ErrorCode
from remit_gateway.catalog import Catalog

POLL_INTERVAL_S = 5
# An idle client of a revoked task must not fill the evidence with refusals.
_DELAY_AFTER_REFUSAL_S = 600


def _list_entries(catalog: Catalog) -> dict[ServerEvent, list[Any]]:
    return {
        ToolsListChanged(): catalog.list_tools(),
        PromptsListChanged(): catalog.list_prompts(),
        ResourcesListChanged(): [*catalog.list_resources(), *catalog.list_resource_templates()],
    }


class ListChangeNotifier:
    """Polls the catalog of each listening caller. `fetch_catalog` returns the current caller's."""

    def __init__(self, fetch_catalog: Callable[[], Awaitable[Catalog]]) -> None:
        self._fetch_catalog = fetch_catalog

    async def serve_subscription(
        self,
        context: ServerRequestContext[Any],
        request: mcp_types.SubscriptionsListenRequestParams,
    ) -> mcp_types.SubscriptionsListenResult:
        """Serve `subscriptions/listen`. Each caller has their own bus, as their lists differ."""
        bus = InMemorySubscriptionBus()
        handler = ListenHandler(bus)
        entries = await self._fetch_entries()
        poll_task = asyncio.create_task(self._publish_changes(entries, bus.publish, handler.close))
        try:
            return await handler(context, request)
        finally:
            poll_task.cancel()

    async def notify_session(self, context: ServerRequestContext[Any], _params: object) -> None:
        """Send changes to a client that connected with a handshake, until it disconnects."""
        if context.request is not None:
            # Over HTTP, such a client has no session on which a notification could travel. The
            # handshake there does not advertise `listChanged`.
            return

        async def send_event(event: ServerEvent) -> None:
            await context.session.send_notification(event_to_notification(event, {}))

        await self._publish_changes(await self._fetch_entries(), send_event)

    async def _fetch_entries(self) -> dict[ServerEvent, list[Any]]:
        """Return the current lists. They are empty while Remit is unavailable or refuses."""
        try:
            return _list_entries(await self._fetch_catalog())
        except RemitError, OSError:
            return _list_entries(Catalog([]))

    async def _publish_changes(
        self,
        entries: dict[ServerEvent, list[Any]],
        publish: Callable[[ServerEvent], Awaitable[None]],
        end_subscription: Callable[[], None] | None = None,
    ) -> None:
        """Poll until cancelled. While polls fail, the client keeps the lists that it has."""
        while True:
            await asyncio.sleep(POLL_INTERVAL_S)
            try:
                current_entries = _list_entries(await self._fetch_catalog())
            except Refused as refusal:
                if end_subscription and refusal.code is ErrorCode.SIGN_IN_INVALID:
                    # The request's token has expired. The client subscribes again with a new one.
                    end_subscription()
                await asyncio.sleep(_DELAY_AFTER_REFUSAL_S)
                continue
            except RemitError, OSError:
                continue
            for event, items in current_entries.items():
                if items != entries[event]:
                    await publish(event)
            entries = current_entries
