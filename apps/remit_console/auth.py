"""Sign-in and sign-out: the OIDC code flow with PKCE, and the local stack's development sign-in.

The session cookie holds `until` (its expiry, in Unix seconds), `csrf` (the CSRF token), and either
`token` (the provider's token) or `local` (the user name of a development sign-in).
"""

import hmac
import re
import secrets
import time
from http import HTTPStatus
from typing import Annotated
from urllib.parse import urlencode

import httpx
import jwt
from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from remit_console.cookies import EncryptedCookie
from remit_console.dependencies import (
    ConsoleState,
    PageError,
    RequestContextDep,
    derive_session_id,
    render_page,
)
from remit_console.settings import ConsoleSettings
from remit_contracts import limits
from remit_contracts.canonical_json import digest_bytes
from remit_contracts.jws import get_jwt_errors
from remit_contracts.types import NAME, NAME_RULE_MESSAGE, Json

_FLOW_TTL_S = 600
_LOCAL_SESSION_TTL_S = 24 * 3600
_PROVIDER_TIMEOUT_S = 10
_FLOW_SECRET_BYTES = 32
_CSRF_TOKEN_BYTES = 24
_RESTART_ADVICE = "Start again from the sign-in page."
_ID_TOKEN_ERRORS: tuple[type[Exception], ...] = (*get_jwt_errors(), KeyError)


def _resolve_destination(tenant: str, requested_path: str) -> str:
    """Return `requested_path` if it is a page of `tenant`, and otherwise the tenant's start page.

    This prevents an open redirect.
    """
    if not re.fullmatch(NAME, tenant):
        raise PageError(
            HTTPStatus.BAD_REQUEST,
            "That is not a tenant's name",
            f"In a name, {NAME_RULE_MESSAGE}.",
        )
    if re.fullmatch(rf"/t/{tenant}/[\w/?&=%.+:-]*", requested_path, re.ASCII):
        return requested_path
    return f"/t/{tenant}/"


async def _call_provider(method: str, url: str, **options: Json) -> dict[str, Json]:
    """Send a request to the identity provider, and return its JSON response."""
    try:
        async with httpx.AsyncClient(timeout=_PROVIDER_TIMEOUT_S) as client:
            response = await client.request(method, url, **options)
            return dict(response.raise_for_status().json())
    except httpx.HTTPError, ValueError, TypeError:
        raise PageError(
            HTTPStatus.BAD_GATEWAY,
            "The identity provider did not complete the sign-in",
            _RESTART_ADVICE,
        ) from None


class _OidcClient:
    """Runs the authorization code flow. `flow_cookie` holds the state of a flow in progress."""

    def __init__(self, settings: ConsoleSettings) -> None:
        self._settings = settings
        self.flow_cookie = EncryptedCookie(settings, "sign-in", _FLOW_TTL_S)
        self._client_params = {
            "client_id": settings.console_client_id,
            "redirect_uri": f"{settings.console_url}/signed-in",
        }

    async def _discover_endpoint(self, name: str) -> str:
        issuer = (self._settings.console_issuer or "").rstrip("/")
        metadata = await _call_provider("GET", f"{issuer}/.well-known/openid-configuration")
        return str(metadata[name])

    async def start_flow(self, destination: str) -> Response:
        """Return a page that sends the browser to the provider's authorization endpoint."""
        flow = {
            name: secrets.token_urlsafe(_FLOW_SECRET_BYTES)
            for name in ("state", "nonce", "verifier")
        }
        query = self._client_params | {
            "response_type": "code",
            "scope": self._settings.console_scope,
            "state": flow["state"],
            "nonce": flow["nonce"],
            "code_challenge": digest_bytes(flow["verifier"].encode()),
            "code_challenge_method": "S256",
        }
        endpoint = await self._discover_endpoint("authorization_endpoint")
        separator = "&" if "?" in endpoint else "?"
        # An HTTP redirect would fail: the content security policy (`form-action 'self'`) forbids
        # a form submission that leads to another site.
        response = render_page("provider_redirect", url=f"{endpoint}{separator}{urlencode(query)}")
        self.flow_cookie.write(response, flow | {"destination": destination})
        return response

    async def redeem_code(self, flow: dict[str, Json], code: str) -> dict[str, Json]:
        """Exchange the authorization `code` for tokens, and return the session's fields.

        The ID token's signature is not verified here, because the token comes directly from the
        provider (OIDC Core 3.1.3.7). Each service verifies the signature of the token it receives.
        """
        settings = self._settings
        form = self._client_params | {
            "grant_type": "authorization_code",
            "code": code,
            "code_verifier": flow["verifier"],
        }
        basic_auth = None
        if settings.console_client_secret:
            client_secret = settings.console_client_secret.get_secret_value()
            basic_auth = (settings.console_client_id, client_secret)
        endpoint = await self._discover_endpoint("token_endpoint")
        tokens = await _call_provider("POST", endpoint, data=form, auth=basic_auth)
        try:
            claims = jwt.decode(
                tokens["id_token"],
                options={
                    "verify_signature": False,
                    "verify_aud": True,
                    "verify_iss": True,
                    "verify_exp": True,
                },
                audience=settings.console_client_id,
                issuer=settings.console_issuer,
                leeway=limits.CLOCK_SKEW_S,
            )
            if claims["nonce"] == flow["nonce"]:
                return {"token": tokens[settings.console_token], "until": claims["exp"]}
        except _ID_TOKEN_ERRORS:
            pass
        raise PageError(
            HTTPStatus.BAD_REQUEST, "The provider's token is not for this sign-in", _RESTART_ADVICE
        )


def _is_valid_stack_code(console: ConsoleState, code: str) -> bool:
    """Return whether `code` is the local stack's sign-in code. Elsewhere, no code is valid."""
    if not console.home:
        return False
    return hmac.compare_digest(code.strip().encode(), console.home.console_code_path.read_bytes())


def create_router(console: ConsoleState) -> APIRouter:
    """Create the sign-in and sign-out routes."""
    router = APIRouter()
    oidc = _OidcClient(console.settings)

    def start_session(session: dict[str, Json], destination: str) -> Response:
        response = RedirectResponse(destination, HTTPStatus.SEE_OTHER)
        csrf_token = secrets.token_urlsafe(_CSRF_TOKEN_BYTES)
        console.session_cookie.write(response, session | {"csrf": csrf_token})
        oidc.flow_cookie.clear(response)
        return response

    @router.get("/")
    @router.get("/sign-in")
    async def show_sign_in_form(to: str = "") -> Response:
        tenant = to.split("/")[2] if to.startswith("/t/") else console.settings.tenant
        return render_page(
            "sign_in", tenant=tenant, destination=to, is_local=console.home is not None
        )

    @router.post("/sign-in")
    async def sign_in_locally(
        tenant: Annotated[str, Form()],
        name: Annotated[str, Form()],
        code: Annotated[str, Form()],
        to: Annotated[str, Form()] = "",
    ) -> Response:
        if not _is_valid_stack_code(console, code):
            raise PageError(
                HTTPStatus.FORBIDDEN,
                "That is not this stack's code",
                "Open the sign-in link that the command remit up prints.",
            )
        session = {"local": name.strip(), "until": time.time() + _LOCAL_SESSION_TTL_S}
        return start_session(session, _resolve_destination(tenant.strip(), to))

    @router.get("/sign-in/provider")
    async def start_oidc_sign_in(tenant: str, to: str = "") -> Response:
        return await oidc.start_flow(_resolve_destination(tenant.strip(), to))

    @router.get("/signed-in")
    async def finish_oidc_sign_in(request: Request, state: str = "", code: str = "") -> Response:
        flow = oidc.flow_cookie.read(request)
        if not (code and flow and hmac.compare_digest(state.encode(), flow["state"].encode())):
            raise PageError(
                HTTPStatus.BAD_REQUEST, "The sign-in was refused, or took too long", _RESTART_ADVICE
            )
        session = await oidc.redeem_code(flow, code)
        return start_session(session, flow["destination"])

    @router.post("/t/{tenant}/sign-out")
    async def sign_out(context: RequestContextDep) -> Response:
        session_id = derive_session_id(context.csrf_token)
        await context.person.sign_out(session_id)
        console.known_callers.forget_session(session_id)
        response = RedirectResponse("/sign-in", HTTPStatus.SEE_OTHER)
        console.session_cookie.clear(response)
        return response

    return router
