"""Classifies the error codes of Slack's Web API."""

import re

from remit_runtime.errors import DependencyUnavailableError

_UNDELIVERABLE_CODES = frozenset(
    (
        "cannot_dm_bot",
        "cant_update_message",
        "channel_not_found",
        "edit_window_closed",
        "is_archived",
        "is_inactive",
        "message_not_found",
        "user_disabled",
        "user_not_found",
    )
)


class UndeliverableError(DependencyUnavailableError):
    """The user or the message is gone, so a retry would not help."""


def create_api_error(api_method: str, error_code: str) -> DependencyUnavailableError:
    """Return the exception for a response's `error`. Only a plain code is quoted."""
    description = error_code if re.fullmatch(r"[a-z_]{1,64}", error_code) else "an error"
    message = f"Slack answered {api_method} with {description}"
    if error_code in _UNDELIVERABLE_CODES:
        return UndeliverableError(message)
    return DependencyUnavailableError(message)
