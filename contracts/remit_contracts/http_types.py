"""The URLs, paths and header names that a configuration can hold."""

import re
from typing import Annotated
from urllib.parse import parse_qsl

from pydantic import AfterValidator, StringConstraints

CREDENTIAL_NAME = re.compile(
    r"(?i).*(authorization|cookie|secret|password"
    r"|(api|access|auth|app|subscription|functions)[-_]?key)|(.*[-_])?token"
    r"|.*(access|auth|api|session)token|x-auth"
)
# In a configured URL's query, these hold the secret of a signed or a function's URL.
_SECRET_PARAMETER_NAME = re.compile(r"(?i)sig|.*signature|code|key|auth|pass|passwd|pwd|jwt")
_RANDOM_TEXT = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*[0-9])[\w +/=-]{32,}|[0-9a-fA-F]{40,}")


def list_query_parameters(url: str) -> list[tuple[str, str]]:
    """Return the decoded names and values in the query of `url`."""
    return parse_qsl(url.partition("?")[2], keep_blank_values=True)


def _refuse_secret_in_query(url: str) -> str:
    for name, value in list_query_parameters(url):
        is_secret_name = CREDENTIAL_NAME.fullmatch(name) or _SECRET_PARAMETER_NAME.fullmatch(name)
        if is_secret_name or _RANDOM_TEXT.fullmatch(value or name):
            parameter = f"`{name}`" if is_secret_name else "a random value"
            raise ValueError(
                f"has {parameter} in its query, which looks like a secret, and the configuration "
                "is stored and shown; move it to `api_key: {query: PARAMETER, secret: NAME}`"
            )
    return url


def append_query(url: str, query: str) -> str:
    """Return `url` with the encoded `query` after any query that it already has."""
    return f"{url}{'&' if '?' in url else '?'}{query}" if query else url


def append_path(url: str, path: str) -> str:
    """Return `url` with the encoded `path` after its own path, and before its query."""
    base_url, _, query = url.partition("?")
    return append_query(base_url.rstrip("/") + path, query)


Url = Annotated[
    str,
    StringConstraints(
        pattern=r"^https?://[A-Za-z0-9.:\[\]_-]+(/[!-\"$->@-~]*)?(\?[!-\"$-~]{1,2048})?$"
    ),
    AfterValidator(_refuse_secret_in_query),
]
Path = Annotated[str, StringConstraints(pattern=r"^/[!-\"$->@-~]*$")]
Header = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_.-]{0,63}$")]
