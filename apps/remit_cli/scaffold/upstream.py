"""Helpers for reaching the upstream server that a draft is generated from."""


def is_http_url(source: str) -> bool:
    """Return whether `source` is an HTTP or HTTPS URL, as opposed to a path or a command."""
    return source.startswith(("http://", "https://"))


def build_auth_headers(token: str | None) -> dict[str, str]:
    """Return the headers that send `token` as a bearer token, or no headers without one."""
    if not token:
        return {}
    return {"Authorization": f"Bearer {token}"}
