"""Builds and serves the console application, with the request checks that all pages share."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles

from remit import AsyncPerson, NotConfigured
from remit.local_stack import Home
from remit_console import auth
from remit_console.cookies import EncryptedCookie
from remit_console.dependencies import ConsoleState, PageError
from remit_console.error_pages import HANDLED_ERRORS, handle_error
from remit_console.forms import expose_redirect
from remit_console.pages import (
    action_search,
    actions,
    agents,
    approval_request,
    approvals,
    containment,
    conversation,
    decisions,
    doubts,
    lab,
    monitoring,
    operations,
    slack,
    task_list,
    tasks,
)
from remit_console.pages import home as home_page
from remit_console.settings import ConsoleSettings
from remit_contracts import limits
from remit_runtime.api.http_protocol import create_server_config

_SESSION_COOKIE_TTL_S = 12 * 3600
_API_RETRY_TIMEOUT_S = 2
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def _check_post_request(request: Request, console_url: str) -> PageError | None:
    """Return an error for a POST from another origin, or of an undeclared or excessive size."""
    if request.method != "POST":
        return None
    if request.headers.get("origin") != console_url:
        return PageError(
            HTTPStatus.FORBIDDEN, "This form came from elsewhere", f"Use {console_url}."
        )
    content_length = request.headers.get("content-length", "")
    if not content_length.isdecimal() or int(content_length) > limits.REQUEST_BYTES:
        return PageError(
            HTTPStatus.CONTENT_TOO_LARGE, "This form is too large", "Shorten it, and send it again."
        )
    return None


def build_app(settings: ConsoleSettings, home: Home | None) -> FastAPI:
    """Build the console application.

    `home` is the local stack's home directory. It enables the development sign-in and the lab.
    """
    if home is None and settings.console_issuer is None:
        raise NotConfigured("set REMIT_CONSOLE_ISSUER to your OIDC provider's issuer")
    console = ConsoleState(
        settings=settings,
        session_cookie=EncryptedCookie(settings, "session", _SESSION_COOKIE_TTL_S),
        shared_client=AsyncPerson("", tenant="-"),
        home=home,
    )
    console.shared_client.retry_timeout_s = _API_RETRY_TIMEOUT_S

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with console.shared_client:
            yield

    app = FastAPI(
        openapi_url=None,
        lifespan=lifespan,
        exception_handlers=dict.fromkeys(HANDLED_ERRORS, handle_error),
    )
    app.state.console = console

    @app.middleware("http")
    async def apply_security_policy(
        request: Request, call_next: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        error = _check_post_request(request, settings.console_url)
        if error is None:
            response = await call_next(request)
        else:
            response = await handle_error(request, error)
        expose_redirect(request, response)
        response.headers.update(_SECURITY_HEADERS)
        return response

    @app.get("/healthz")
    @app.get("/readyz")
    async def get_health() -> dict[str, str]:
        return {"status": "ok"}

    app.mount("/static", StaticFiles(packages=[("remit_console", "static")]))
    app.include_router(auth.create_router(console))
    page_modules = [approvals, tasks, actions, operations, monitoring, agents, conversation]
    page_modules += [action_search, decisions, slack, task_list]
    # `containment` comes last, because its paths match any `operations/…`.
    page_modules += [home_page, doubts, containment]
    # After `approvals`, whose fixed paths would otherwise be read as an action's id.
    page_modules.append(approval_request)
    if home:
        page_modules.append(lab)
    for module in page_modules:
        app.include_router(module.router, prefix="/t/{tenant}")
    return app


def serve(home: Home | None = None) -> None:
    """Serve the console until the process stops. Raise `NotConfigured` for an unsafe listener."""
    settings = ConsoleSettings()
    problem = next(settings.find_unsafe_listener_settings(settings.host), None)
    if problem:
        raise NotConfigured(problem)
    config = create_server_config(
        build_app(settings, home),
        settings.host,
        settings.port,
        log_level="warning",
        **settings.build_server_options(),
    )
    # Uvicorn raises the signal again once it has shut down.
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run()
