"""Turns any exception into an error response, and records refusals as evidence."""

from collections.abc import Callable

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.status import HTTP_400_BAD_REQUEST, HTTP_404_NOT_FOUND, HTTP_405_METHOD_NOT_ALLOWED
from starlette.types import ASGIApp, Receive, Scope, Send

from remit_contracts.api_schemas import ErrorResponse
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_rules.config_validation import InvalidConfigError
from remit_runtime.api.dependencies import get_resources
from remit_runtime.auth.dependencies import get_sender
from remit_runtime.errors import is_transient_error, log_failure

ErrorFormatter = Callable[[Request, RefusalError], Response]

_UNRECORDED_CODES = (
    ErrorCode.NOT_FOUND,
    ErrorCode.OVERLOADED,
    ErrorCode.UNAVAILABLE,
    ErrorCode.INTERNAL_ERROR,
)


def format_error_response(request: Request, refusal: RefusalError) -> Response:
    """Return `refusal` in Remit's own error format."""
    body = ErrorResponse(
        error=refusal.code,
        error_description=refusal.reason.detail,
        reason=refusal.reason,
        mistakes=refusal.errors if isinstance(refusal, InvalidConfigError) else [],
    )
    return Response(body.model_dump_json(), refusal.code.status, media_type="application/json")


def _convert_to_refusal(error: Exception) -> RefusalError:
    if isinstance(error, RefusalError):
        return error
    if isinstance(error, RequestValidationError):
        first_error = error.errors()[0]
        path = ".".join(str(part) for part in first_error["loc"])
        return RefusalError(ErrorCode.MALFORMED, f"{path}: {first_error['msg']}")
    if isinstance(error, HTTPException):
        is_missing = error.status_code in (HTTP_404_NOT_FOUND, HTTP_405_METHOD_NOT_ALLOWED)
        return RefusalError(
            ErrorCode.NOT_FOUND if is_missing else ErrorCode.MALFORMED, error.detail
        )
    log_failure("answering a request", error)
    if is_transient_error(error):
        return RefusalError(ErrorCode.UNAVAILABLE)
    return RefusalError(ErrorCode.INTERNAL_ERROR)


async def handle_error(request: Request, error: Exception) -> Response:
    """Return the response for `error`, after recording it if it is a refusal."""
    if isinstance(error, ClientDisconnect):
        return Response(status_code=HTTP_400_BAD_REQUEST)
    refusal = _convert_to_refusal(error)
    if refusal.code not in _UNRECORDED_CODES:
        source = f"{request.method} {getattr(request.scope.get('route'), 'path', '')}"
        try:
            refusals = get_resources(request).refusals
            await refusals.record_refusal(source, refusal.reason, get_sender(request))
        except Exception as recording_error:
            log_failure("recording a refusal", recording_error)
    format_error: ErrorFormatter = request.app.state.format_error
    return format_error(request, refusal)


class UnexpectedErrorMiddleware:
    """Handles what no handler has, since Starlette would log a message that can quote a value."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Run the application, and answer in its place if it raises."""
        try:
            await self._app(scope, receive, send)
        except Exception as error:
            response = await handle_error(Request(scope), error)
            await response(scope, receive, send)
