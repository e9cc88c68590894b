"""Receives payloads by Socket Mode, over connections that the service opens itself.

Each replica holds one connection for each tenant, and Slack sends a payload over any one of them.
The SDK's own Socket Mode client is not used, since it would bypass the address rules.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

import aiohttp
lazy from slack_sdk.socket_mode.request import SocketModeRequest
lazy from slack_sdk.socket_mode.response import SocketModeResponse

from remit_contracts.error_codes import RefusalError
from remit_contracts.slack import SlackSettings
from remit_policy.notifications.slack.clients import SlackClients
from remit_policy.notifications.slack.interactions import SlackInteractionHandler
from remit_runtime.background import BackgroundLoop, create_background_task
from remit_runtime.errors import DependencyUnavailableError, log_failure
from remit_runtime.jobs.deliveries import SEND_TIMEOUT_S, ThrottledError
from remit_runtime.resources import ServiceResources

_SETTINGS_CHECK_INTERVAL_S = 1
_MIN_RECONNECT_DELAY_S = 1
_MAX_RECONNECT_DELAY_S = 60
# Slack warns about ten seconds before it closes a connection.
_DRAIN_TIMEOUT_S = 15


@dataclass(frozen=True)
class _Connection:
    """What a tenant's connection depends on. A change in any field replaces it."""

    tenant: str
    api_url: str
    app_token: str = field(repr=False)


class SocketModeListener:
    """Keeps a connection open for each tenant that has an `app_token`."""

    def __init__(
        self, handler: SlackInteractionHandler, clients: SlackClients, resources: ServiceResources
    ) -> None:
        self._handler = handler
        self._clients = clients
        self._http_client = resources.http_client
        self._secrets = resources.secrets
        self._state = resources.control.state
        self._tasks: dict[_Connection, asyncio.Task[None]] = {}
        self._tenants_without_token: set[str] = set()
        self._is_closed = False

    def create_loop(self) -> BackgroundLoop:
        """Return the loop that follows the tenants' settings and secrets."""
        return BackgroundLoop(
            "connecting to Slack", self._apply_settings, _SETTINGS_CHECK_INTERVAL_S
        )

    async def close_connections(self) -> None:
        """Close every connection before the service stops, so that Slack uses other replicas."""
        self._is_closed = True
        await self._apply_settings()

    def _find_settings(self, tenant: str) -> SlackSettings | None:
        settings = self._state.tenants[tenant].config.slack
        return settings if settings and settings.app_token else None

    def _list_expected_connections(self) -> set[_Connection]:
        connections = set()
        for tenant, tenant_config in self._state.tenants.items():
            settings = tenant_config.config.slack
            if settings is None or settings.app_token is None:
                continue
            try:
                app_token = self._secrets.get(tenant, settings.app_token)
            except DependencyUnavailableError as error:
                if tenant not in self._tenants_without_token:
                    log_failure("connecting to Slack", error)
                self._tenants_without_token.add(tenant)
            else:
                self._tenants_without_token.discard(tenant)
                connections.add(_Connection(tenant, settings.api_url, app_token))
        return connections

    async def _apply_settings(self) -> None:
        expected_connections = set() if self._is_closed else self._list_expected_connections()
        for connection in expected_connections - self._tasks.keys():
            self._tasks[connection] = create_background_task(self._stay_connected(connection))
        outdated_tasks = [self._tasks.pop(key) for key in self._tasks.keys() - expected_connections]
        for task in outdated_tasks:
            task.cancel()
        await asyncio.gather(*outdated_tasks, return_exceptions=True)

    async def _stay_connected(self, connection: _Connection) -> None:
        """Open a new socket whenever the last one ends, or Slack announces that it will."""
        delay_s: float = _MIN_RECONNECT_DELAY_S
        async with asyncio.TaskGroup() as readers:
            while True:
                started_at = time.monotonic()
                try:
                    socket = await self._open_socket(connection)
                    is_ending = asyncio.Event()
                    readers.create_task(self._read_socket(connection.tenant, socket, is_ending))
                    await is_ending.wait()
                except Exception as error:
                    log_failure(f"connecting {connection.tenant} to Slack", error)
                    if isinstance(error, ThrottledError):
                        delay_s = max(delay_s, error.retry_after.total_seconds())
                # The delay counts from the last attempt, so a routine refresh has none.
                elapsed_s = time.monotonic() - started_at
                await asyncio.sleep(delay_s - elapsed_s)
                was_stable = elapsed_s > _MAX_RECONNECT_DELAY_S
                delay_s = min(2 * delay_s, _MAX_RECONNECT_DELAY_S)
                if was_stable:
                    delay_s = _MIN_RECONNECT_DELAY_S

    async def _open_socket(self, connection: _Connection) -> aiohttp.ClientWebSocketResponse:
        client = self._clients.create_app_client(connection.api_url)
        response = await client.apps_connections_open(app_token=connection.app_token)
        deadline = time.monotonic() + SEND_TIMEOUT_S
        return await self._http_client.open_websocket(response["url"], deadline)

    async def _read_socket(
        self, tenant: str, socket: aiohttp.ClientWebSocketResponse, is_ending: asyncio.Event
    ) -> None:
        try:
            with suppress(TimeoutError):
                async with (
                    socket,
                    asyncio.TaskGroup() as handlers,
                    asyncio.timeout(None) as timeout,
                ):
                    async for frame in socket:
                        if frame.type is not aiohttp.WSMsgType.TEXT:
                            continue
                        message = frame.json()
                        if message.get("type") == "disconnect":
                            is_ending.set()
                            timeout.reschedule(asyncio.get_running_loop().time() + _DRAIN_TIMEOUT_S)
                        elif request := SocketModeRequest.from_dict(message):
                            handlers.create_task(self._answer_request(tenant, socket, request))
        except Exception as error:
            log_failure(f"reading from the Slack app of {tenant}", error)
        finally:
            is_ending.set()

    async def _answer_request(
        self, tenant: str, socket: aiohttp.ClientWebSocketResponse, request: SocketModeRequest
    ) -> None:
        body = None
        try:
            settings = self._find_settings(tenant)
            # A payload of a kind that Remit does not use is only acknowledged.
            with suppress(RefusalError):
                if settings:
                    body = await self._handler.handle_payload(tenant, settings, request.payload)
            await socket.send_json(SocketModeResponse(request.envelope_id, body).to_dict())
        except Exception as error:
            log_failure(f"answering the Slack app of {tenant}", error)
