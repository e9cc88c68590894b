"""Provides the context of a signed-in person's request, after the session and CSRF checks."""

import hmac
import time
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Annotated
from urllib.parse import urlencode

from fastapi import Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from remit import AsyncPerson, Refused, Unavailable
from remit.local_stack import Home
from remit_console.cookies import EncryptedCookie
from remit_console.known_callers import KnownCallers
from remit_console.settings import ConsoleSettings
from remit_console.templating import templates
from remit_contracts.api_schemas import CallerResponse
from remit_contracts.canonical_json import derive_id
from remit_contracts.error_codes import ErrorCode
from remit_contracts.types import Name


class PageError(Exception):
    """An error that is rendered as a page, with an HTTP status, a title and advice."""

    def __init__(self, status: int, title: str, advice: str) -> None:
        self.status = status
        self.title = title
        self.advice = advice


class SignedOutError(Exception):
    """The request has no valid session."""


@dataclass(frozen=True)
class ConsoleState:
    """The application state that all requests share."""

    settings: ConsoleSettings
    session_cookie: EncryptedCookie
    # Has no token. Each request derives a client from it that shares its connections.
    shared_client: AsyncPerson
    # Set on the local stack only.
    home: Home | None
    known_callers: KnownCallers = field(default_factory=KnownCallers)


def render_page(
    template_name: str, status: int = HTTPStatus.OK, /, **variables: object
) -> Response:
    """Render `<template_name>.html`. Its variable `context` defaults to None (signed out)."""
    template = templates.get_template(f"{template_name}.html")
    return HTMLResponse(template.render({"context": None} | variables), status)


@dataclass(frozen=True)
class RequestContext:
    """One request by a signed-in person. Templates receive it as `context`."""

    request: Request
    # The API client, which sends the signed-in person's token.
    person: AsyncPerson
    caller: CallerResponse
    csrf_token: str
    is_local: bool

    def build_url(self, *segments: str, **query: object) -> str:
        """Return the URL of a page of this tenant. Omit query parameters with a false value."""
        path = "/".join(("/t", self.person.tenant, *segments))
        query_string = urlencode(
            {name: value for name, value in query.items() if value}, doseq=True
        )
        return f"{path}?{query_string}" if query_string else path

    def has_power(self, *powers: str) -> bool:
        """Return whether the person has at least one of `powers`."""
        return any(power in self.caller.powers for power in powers)

    @property
    def may_read_evidence(self) -> bool:
        """Whether the person may read other people's actions, as an auditor or a relying party."""
        return self.has_power("audit") or self.caller.is_relying_party

    def require_power(self, *powers: str) -> None:
        """Refuse a person who has none of `powers`, on a page that calls no API that would."""
        if not self.has_power(*powers):
            raise PageError(
                HTTPStatus.FORBIDDEN,
                "You do not have permission for this",
                "Ask an admin of this tenant for a role that allows it.",
            )

    def render_page(self, template_name: str, /, **variables: object) -> Response:
        """Render `<template_name>.html` for the signed-in person."""
        return render_page(template_name, context=self, **variables)

    def redirect_to(self, *segments: str, **query: object) -> Response:
        """Return a redirect to a page of this tenant."""
        return RedirectResponse(self.build_url(*segments, **query), HTTPStatus.SEE_OTHER)


def derive_session_id(csrf_token: str) -> str:
    """Return the id by which the services know a session.

    The CSRF token is random for each sign-in, so its digest identifies the session without
    disclosing the token.
    """
    return derive_id("console session", csrf_token)


async def _verify_csrf_token(request: Request, expected_token: str) -> None:
    form = await request.form()
    submitted_token = str(form.get("csrf"))
    if not hmac.compare_digest(submitted_token.encode(), expected_token.encode()):
        raise PageError(
            HTTPStatus.FORBIDDEN,
            "This form is out of date",
            "Nothing was changed. Load the page again, and repeat it.",
        )


async def _create_context(
    request: Request, tenant: str, *, accepts_last_known: bool
) -> RequestContext:
    """Check the session and, for every method but GET, the CSRF token."""
    console: ConsoleState = request.app.state.console
    session = console.session_cookie.read(request)
    if time.time() >= session.get("until", 0):
        raise SignedOutError
    csrf_token = session["csrf"]
    if request.method != "GET":
        await _verify_csrf_token(request, csrf_token)

    token = session.get("token", "")
    if console.home and "local" in session:
        token = console.home.sign_in(session["local"])
    person = console.shared_client.with_token(token, tenant)
    try:
        caller = await console.known_callers.fetch_caller(
            person, derive_session_id(csrf_token), accepts_last_known=accepts_last_known
        )
    except Refused as error:
        if error.code is ErrorCode.SESSION_ENDED:
            raise SignedOutError from None
        raise
    except Unavailable:
        raise PageError(
            HTTPStatus.SERVICE_UNAVAILABLE,
            "The authority service did not answer",
            "It checks each sign-in, so nothing was done. Try again in a moment.",
        ) from None

    context = RequestContext(request, person, caller, csrf_token, is_local=console.home is not None)
    # The error handler reads this, to render the navigation on an error page.
    request.state.context = context
    return context


async def _authenticate_request(request: Request, tenant: Name) -> RequestContext:
    return await _create_context(request, tenant, accepts_last_known=False)


async def _authenticate_emergency_request(request: Request, tenant: Name) -> RequestContext:
    return await _create_context(request, tenant, accepts_last_known=True)


RequestContextDep = Annotated[RequestContext, Depends(_authenticate_request)]
# For the pages that stop work, which must also open while the authority service is unavailable.
# They may neither show business values nor allow work.
EmergencyContextDep = Annotated[RequestContext, Depends(_authenticate_emergency_request)]
