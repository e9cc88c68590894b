"""Reads the rate-limit headers of a response."""

from http import HTTPStatus

from remit_rules.connectors.messages import OutboundResponse


def get_rate_limit_header(response: OutboundResponse, name: str) -> str:
    """Return the header `X-RateLimit-NAME` or `RateLimit-NAME`, or "" if there is neither."""
    standard_value = response.headers.get(f"RateLimit-{name}", "")
    return response.headers.get(f"X-RateLimit-{name}", standard_value).strip()


def is_quota_exhausted(response: OutboundResponse) -> bool:
    """Return whether the headers say that no request remains."""
    return get_rate_limit_header(response, "Remaining") == "0"


def is_rate_limit_refusal(response: OutboundResponse) -> bool:
    """Return whether `response` is a 403 that is about the rate, and not about permission."""
    if response.status != HTTPStatus.FORBIDDEN:
        return False
    return "Retry-After" in response.headers or is_quota_exhausted(response)
