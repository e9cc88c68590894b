"""Maps the token of a gateway's caller to that caller's toolbox.

The token is sent only to the authority service, which verifies it and exchanges it for a mandate.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass

import jwt
from mcp.server.auth.provider import AccessToken

from remit import AsyncAgent, Refused, Toolbox
from remit_contracts.error_codes import ErrorCode
from remit_contracts.types import Json, get_current_time

_SESSION_CACHE_TTL_S = 30
_AUTHENTICATION_ERROR_CODES = (
    ErrorCode.SIGN_IN_INVALID,
    ErrorCode.UNSIGNED,
    ErrorCode.MALFORMED,
    ErrorCode.TOO_LARGE,
    ErrorCode.INSTANCE_UNKNOWN,
)


@dataclass(frozen=True)
class _CachedSession:
    """A caller's toolbox, and the Unix time at which their token must be verified again."""

    toolbox: Toolbox
    expiry_timestamp: float

    @property
    def is_expired(self) -> bool:
        """Whether the cache entry or its mandate has expired."""
        return (
            time.time() >= self.expiry_timestamp
            or get_current_time() >= self.toolbox.mandate.expires_at
        )


class Sessions:
    """Opens and caches a session for each caller. Also serves as the MCP SDK's `TokenVerifier`."""

    def __init__(
        self, agent: AsyncAgent, template: str, inputs: Mapping[str, Json], grant: str | None = None
    ) -> None:
        self._agent = agent
        self._template = template
        self._inputs = inputs
        self._grant = grant
        self._sessions_by_token: dict[str, _CachedSession] = {}

    async def get_toolbox(self, token: str) -> Toolbox:
        """Return the toolbox for a caller's `token`, which is empty when acting under a grant."""
        session = self._sessions_by_token.get(token)
        if session is None or session.is_expired:
            session = await self._open_session(token)
            self._evict_expired_sessions()
            self._sessions_by_token[token] = session
        return session.toolbox

    async def verify_token(self, token: str) -> AccessToken | None:
        """Authenticate a caller, or return None if `token` is not valid.

        A caller who is authenticated but may not open a task is accepted. The refusal then reaches
        their model as a tool result.
        """
        try:
            await self.get_toolbox(token)
        except Refused as refusal:
            if refusal.code in _AUTHENTICATION_ERROR_CODES:
                return None
        if not token:
            return None
        return AccessToken(token=token, client_id=self._agent.name, scopes=[])

    async def _open_session(self, token: str) -> _CachedSession:
        mandate = await self._agent.open_session(
            self._template, token=token, grant=self._grant, **self._inputs
        )
        expiry_timestamp = time.time() + _SESSION_CACHE_TTL_S
        if token:
            # The authority service has just verified the signature.
            claims = jwt.decode(token, options={"verify_signature": False})
            expiry_timestamp = min(expiry_timestamp, float(claims["exp"]))
        return _CachedSession(Toolbox(self._agent, mandate), expiry_timestamp)

    def _evict_expired_sessions(self) -> None:
        now = time.time()
        self._sessions_by_token = {
            token: session
            for token, session in self._sessions_by_token.items()
            if session.expiry_timestamp > now
        }
