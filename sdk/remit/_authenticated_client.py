"""The base of the client for people and machines: the tenant, the bearer token and requests."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Self
from urllib.parse import quote

from pydantic import BaseModel
from pydantic_core import to_json

from remit.local_stack import Home, get_setting
from remit.transport import DEFAULT_RETRY_TIMEOUT_S, Client, Endpoints, sync_or_async_method
from remit_contracts.types import Json, ServiceName
lazy from remit_contracts.api_schemas import CallerResponse, SignOutRequest


class AuthenticatedClient(Client):
    """A client that authenticates with a bearer token."""

    def __init__(
        self,
        token: str | Callable[[], str],
        *,
        tenant: str | None = None,
        endpoints: Endpoints | None = None,
        retry_timeout_s: float = DEFAULT_RETRY_TIMEOUT_S,
    ) -> None:
        super().__init__(endpoints, retry_timeout_s=retry_timeout_s)
        self._token = token
        self.tenant = get_setting("REMIT_TENANT", tenant)

    @classmethod
    def local(
        cls,
        name: str,
        *,
        tenant: str | None = None,
        groups: Sequence[str] = (),
        home: Home | None = None,
    ) -> Self:
        """Return a client for the person `name`, using the local stack's development sign-in.

        Args:
            groups: The groups that the person's token lists.
            home: The local stack. The default is the one in `REMIT_HOME`.

        Raises:
            NotConfigured: Neither `tenant` nor `REMIT_TENANT` is set. If there is no local stack,
                the first request raises it.
        """
        home = home or Home.from_env()
        return cls(
            partial(home.sign_in, name, groups), tenant=tenant, endpoints=Endpoints.from_env(home)
        )

    def with_token(self, token: str | Callable[[], str], tenant: str) -> Self:
        """Return a client for another caller that shares this client's connections.

        This is for a server that acts for many people. Do not close the returned client.
        """
        # Create the cached connection pool now, so that the copy shares it.
        getattr(self, "_http", None)
        other = copy(self)
        other._token = token
        other.tenant = tenant
        return other

    def with_timeout(self, timeout_s: float) -> Self:
        """Return a client that raises `Unavailable` if a response takes longer than `timeout_s`.

        It does not retry. It shares this client's connections, so do not close it.
        """
        other = self.with_token(self._token, self.tenant)
        other.retry_timeout_s = 0
        other._response_timeout_s = timeout_s
        return other

    @sync_or_async_method
    async def get_caller(self, *, session: str | None = None) -> CallerResponse:
        """Return the caller's identity, roles and powers.

        Args:
            session: A random id that your application gave this sign-in.

        Raises:
            Refused: With the code `session_ended`, if `session` was passed to `sign_out`.
        """
        return await self._get(CallerResponse, "authority", "me", session=session)

    @sync_or_async_method
    async def sign_out(self, session: str) -> None:
        """End a session of your application, so that `get_caller` refuses that `session` id."""
        await self._post(SignOutRequest, "authority", {"session": session}, "sign-outs")

    def _build_headers(self) -> dict[str, str]:
        token = self._token if isinstance(self._token, str) else self._token()
        return {"Authorization": f"Bearer {token}"}

    def _build_path(self, *parts: str) -> str:
        segments = [quote(part, safe="") for part in (self.tenant, *parts)]
        return "/".join(("/v1/tenants", *segments))

    async def _get[M: BaseModel](
        self, model: type[M], service: ServiceName, *path: str, **query: object
    ) -> M:
        """GET `path` under the tenant, and parse the response as `model`."""
        response = await self._request(
            service, "GET", self._build_path(*path), self._build_headers, None, **query
        )
        return model.model_validate_json(response)

    async def _get_all_pages[M: BaseModel](
        self, model: type[M], service: ServiceName, path: str
    ) -> list[M]:
        """GET `path` repeatedly, following each page's `next` cursor."""
        pages = [await self._get(model, service, path)]
        while after := getattr(pages[-1], "next", None):
            pages.append(await self._get(model, service, path, after=after))
        return pages

    async def _post[M: BaseModel](
        self, model: type[M], service: ServiceName, body: Json, *path: str, **query: object
    ) -> M:
        """POST `body` to `path` under the tenant, and parse the response as `model`."""
        response = await self._request(
            service, "POST", self._build_path(*path), self._build_headers, to_json(body), **query
        )
        return model.model_validate_json(response)
