"""Converts exceptions to error pages, and redirects a signed-out person to the sign-in page."""

from http import HTTPStatus
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from starlette.exceptions import HTTPException

from remit import Refused, RemitError
from remit_console.dependencies import PageError, SignedOutError, render_page
from remit_contracts.error_codes import ErrorCode
from remit_rules.bundle_verification import VerificationError

HANDLED_ERRORS = (
    PageError,
    SignedOutError,
    RemitError,
    VerificationError,
    RequestValidationError,
    HTTPException,
)

# Each message is a page title and the advice under it.
_DEFAULT_REFUSAL_MESSAGE = ("Remit refused this", "Nothing was done.")
_REFUSAL_MESSAGES = {
    ErrorCode.SIGN_IN_INVALID: (
        "Your sign-in is not accepted here",
        "Check the tenant's name, and sign in again.",
    ),
    ErrorCode.FORBIDDEN: (
        "You do not have permission for this",
        "Ask an admin of this tenant for a role that allows it.",
    ),
    ErrorCode.NOT_FOUND: (
        "There is nothing here for you",
        "It may have ended, or be for somebody else. Check the link.",
    ),
    ErrorCode.CONFLICT: (
        "This has changed since you saw it",
        "Nothing was done. Reload the page, and review it again.",
    ),
}


def _convert_to_page_error(error: Exception, *, is_form: bool) -> PageError:
    if isinstance(error, PageError):
        return error
    if isinstance(error, Refused):
        title, advice = _REFUSAL_MESSAGES.get(error.code, _DEFAULT_REFUSAL_MESSAGE)
        if is_form and error.code is ErrorCode.NOT_FOUND:
            title, advice = _DEFAULT_REFUSAL_MESSAGE
        detail = error.reason.detail.replace("`", "")
        sentence = detail[:1].upper() + detail[1:].rstrip(".")
        return PageError(error.code.status, title, f"{sentence}. {advice}")
    if isinstance(error, VerificationError):
        return PageError(
            HTTPStatus.BAD_GATEWAY,
            "This evidence does not verify",
            f"{error}. Load it again; if that stays, tell your security team.",
        )
    if isinstance(error, RemitError):
        return PageError(
            HTTPStatus.SERVICE_UNAVAILABLE,
            "Remit did not answer",
            "What you asked may or may not have arrived. Load the page again.",
        )
    if isinstance(error, RequestValidationError):
        first_error = error.errors()[0]
        field_name = first_error["loc"][-1]
        return PageError(
            HTTPStatus.BAD_REQUEST,
            "That cannot be used",
            f"{field_name}: {first_error['msg']}.",
        )
    return PageError(HTTPStatus.NOT_FOUND, "There is no such page", "Check the link.")


def _get_return_path(request: Request) -> str:
    """Return the path to open after sign-in."""
    if request.method != "GET":
        # A redirect cannot repeat a form submission, so use the start page, `/t/<tenant>/`.
        return "/".join(request.url.path.split("/")[:3]) + "/"
    if request.url.query:
        return f"{request.url.path}?{request.url.query}"
    return request.url.path


async def handle_error(request: Request, error: Exception) -> Response:
    """Return the response for `error`, which is one of `HANDLED_ERRORS`."""
    if isinstance(error, SignedOutError):
        query = urlencode({"to": _get_return_path(request)})
        return RedirectResponse(f"/sign-in?{query}", HTTPStatus.SEE_OTHER)
    page_error = _convert_to_page_error(error, is_form=request.method == "POST")
    context = getattr(request.state, "context", None)
    return render_page("error", page_error.status, error=page_error, context=context)
