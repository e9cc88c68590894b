"""Reads from a response whether its system is unavailable, and for how long."""

import time
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from http import HTTPStatus

from remit_rules.connectors.messages import OutboundResponse
from remit_rules.connectors.rate_limits import (
    get_rate_limit_header,
    is_quota_exhausted,
    is_rate_limit_refusal,
)
from remit_rules.connectors.responses import PROXY_TIMEOUT_STATUSES
from remit_runtime.connectors.circuit_breaker import CallFailure
from remit_runtime.connectors.http_client import RequestNotSentError, ResponseTooLargeError
from remit_runtime.errors import DependencyUnavailableError


def get_retry_after_s(response: OutboundResponse) -> float:
    """Return the delay that the headers ask for, which is not positive if they ask for none."""
    retry_after = response.headers.get("Retry-After", "").strip()
    if not retry_after and not is_quota_exhausted(response):
        return 0
    unix_time = time.time()
    with suppress(ValueError, TypeError, OverflowError):
        if not retry_after:
            # Some systems give a Unix time and others a delay, which is never half as large.
            reset_s = float(int(get_rate_limit_header(response, "Reset")))
            return reset_s - unix_time if reset_s > unix_time / 2 else reset_s
        if retry_after.isdecimal():
            return float(int(retry_after))
        retry_at = parsedate_to_datetime(retry_after)
        # An HTTP date is in UTC even in the form that names no zone (RFC 9110, section 5.6.7).
        return retry_at.replace(tzinfo=retry_at.tzinfo or UTC).timestamp() - unix_time
    return 0


def classify_outage_response(response: OutboundResponse) -> CallFailure | None:
    """Return the failure that `response` shows, or None if it is an answer to the request."""
    is_outage = (
        response.status >= HTTPStatus.INTERNAL_SERVER_ERROR
        or response.status in (HTTPStatus.TOO_MANY_REQUESTS, *PROXY_TIMEOUT_STATUSES)
        or is_rate_limit_refusal(response)
    )
    if not is_outage or response.is_tool_error:
        return None
    cause = f"the system answered {response.status}"
    return CallFailure(cause, retry_after_s=get_retry_after_s(response))


def classify_outage_error(error: DependencyUnavailableError) -> CallFailure | None:
    """Return the failure that a client's `error` shows, or None if the system did answer."""
    if isinstance(error, ResponseTooLargeError):
        return None
    if isinstance(error, RequestNotSentError):
        retry_after_s = get_retry_after_s(error.response) if error.response else 0
        return CallFailure(str(error), is_sent=False, retry_after_s=retry_after_s)
    return CallFailure(str(error))
