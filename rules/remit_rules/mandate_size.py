"""Checks that a mandate fits in a token, and in the events of each of its actions."""

from remit_contracts import limits
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.mandates import Mandate, Token
from remit_contracts.tool_sets import join_tool_names


def _check_size(label: str, size_bytes: int, limit_name: str, limit_bytes: int) -> None:
    if size_bytes > limit_bytes:
        raise RefusalError(
            ErrorCode.TOO_LARGE,
            f"{label} would take {size_bytes} bytes, and {limit_name} is {limit_bytes}",
        )


def check_mandate_size(mandate: Mandate) -> None:
    """Raise `RefusalError` if `mandate` or its token exceeds a limit."""
    compressed_tools, other_permissions = mandate.split_permissions()
    remainder = mandate.model_copy(update={"permissions": other_permissions})
    _check_size(
        "the mandate, apart from its tools without constraints,",
        len(remainder.model_dump_json(exclude_defaults=True)),
        "MANDATE_BYTES",
        limits.MANDATE_BYTES,
    )
    _check_size(
        "the names of the mandate's tools",
        len(join_tool_names(compressed_tools)),
        "MANDATE_TOOL_NAME_BYTES",
        limits.MANDATE_TOOL_NAME_BYTES,
    )
    claims = Token.issue(mandate, "", None, 0).model_dump_json(exclude_defaults=True).encode()
    # Base64 writes three bytes as four.
    _check_size("the mandate's token", len(claims) * 4 // 3, "TOKEN_BYTES", limits.TOKEN_BYTES)
