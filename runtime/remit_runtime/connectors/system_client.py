"""Sends requests to a tenant's systems, each with its credential."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from http import HTTPStatus

from remit_contracts.credentials import Credential
from remit_rules.connectors.messages import OutboundRequest, OutboundResponse
from remit_runtime.auth.secret_store import SecretStore
from remit_runtime.connectors.circuit_breaker import BreakerKey, CircuitBreakers
from remit_runtime.connectors.http_client import RequestNotSentError, RestrictedHttpClient
from remit_runtime.connectors.mcp_client import McpClient
from remit_runtime.connectors.oauth import AccessTokenCache, TokenKey
from remit_runtime.connectors.outage_responses import (
    classify_outage_error,
    classify_outage_response,
)
from remit_runtime.connectors.request_credentials import (
    AnyCredential,
    SubjectCredential,
    add_api_key,
    add_basic_credentials,
    add_bearer_token,
    build_token_key,
    load_ssl_context,
)
from remit_runtime.errors import DependencyUnavailableError

# Each `apply` can name new MCP servers, and each subject may have a session of its own. An evicted
# one only costs a request.
_CACHED_CLIENT_COUNT = 2048


@contextmanager
def _report_as_unsent() -> Iterator[None]:
    """Turn an outage in the block, which prepares a request, into `RequestNotSentError`."""
    try:
        yield
    except RequestNotSentError:
        raise
    except DependencyUnavailableError as error:
        raise RequestNotSentError(str(error)) from None


class SystemClient:
    """Adds a credential to each request. OAuth tokens are cached until they expire or fail.

    Callers ask `breakers` before they send, since only they know what a response means.
    """

    def __init__(
        self, http_client: RestrictedHttpClient, secrets: SecretStore, breakers: CircuitBreakers
    ) -> None:
        self.breakers = breakers
        self._http_client = http_client
        self._secrets = secrets
        self._tokens = AccessTokenCache(http_client, secrets)
        self._get_mcp_client = lru_cache(_CACHED_CLIENT_COUNT)(self._create_mcp_client)

    def _create_mcp_client(
        self, tenant: str, url: str, credential: AnyCredential | None
    ) -> McpClient:
        return McpClient(url, partial(self.send, tenant, credential))

    async def send(
        self,
        tenant: str,
        credential: AnyCredential | None,
        request: OutboundRequest,
        deadline: float,
    ) -> OutboundResponse:
        """Send `request` with `credential`. `deadline` is on the monotonic clock."""
        if request.mcp:
            return await self._get_mcp_client(tenant, request.url, credential).call_tool(
                request.mcp,
                request.headers,
                deadline,
                is_dry_run=request.is_dry_run,
                on_progress=request.on_progress,
            )
        if credential is None:
            return await self._http_client.send(request, deadline)
        token_key = build_token_key(tenant, credential)
        with _report_as_unsent():
            ssl_context = load_ssl_context(self._secrets, tenant, credential)
            self._add_stored_secrets(tenant, credential, request)
            if token_key:
                token = await self._tokens.get_token(token_key, deadline, ssl_context)
                add_bearer_token(request, token)
        response = await self._http_client.send(request, deadline, ssl_context)
        if response.status == HTTPStatus.UNAUTHORIZED and token_key:
            self._tokens.discard_token(token_key)
        return response

    async def check_connections(
        self, tenant: str, credential: SubjectCredential, url: str, deadline: float
    ) -> None:
        """Read the secrets, and connect to the token endpoint and to `url`, but send nothing."""
        system_request = OutboundRequest("HEAD", url)
        with _report_as_unsent():
            ssl_context = load_ssl_context(self._secrets, tenant, credential)
            self._add_stored_secrets(tenant, credential, system_request)
            token_key = TokenKey(tenant, credential.oauth, credential.grant)
            token_request = self._tokens.build_token_request(token_key)
        for request in (token_request, system_request):
            request.is_dry_run = True
            await self._http_client.send(request, deadline, ssl_context)

    async def send_read(
        self,
        breaker_key: BreakerKey,
        action_id: str,
        send_request: Callable[[], Awaitable[OutboundResponse]],
    ) -> OutboundResponse:
        """Call `send_request`, which has no effect, through the breaker that has `breaker_key`."""
        breaker = self.breakers.select_breaker(breaker_key)
        with breaker.admit_call(action_id) as is_probe:
            try:
                response = await send_request()
            except DependencyUnavailableError as error:
                breaker.record_result(action_id, classify_outage_error(error), is_probe=is_probe)
                raise
            breaker.record_result(action_id, classify_outage_response(response), is_probe=is_probe)
            return response

    def _add_stored_secrets(
        self, tenant: str, credential: AnyCredential, request: OutboundRequest
    ) -> None:
        if credential.api_key:
            add_api_key(request, self._secrets, tenant, credential.api_key)
        if isinstance(credential, Credential) and credential.basic:
            add_basic_credentials(request, self._secrets, tenant, credential.basic)
        elif isinstance(credential, Credential) and credential.bearer:
            add_bearer_token(request, self._secrets.get(tenant, credential.bearer))
