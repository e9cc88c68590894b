"""The SDK's exceptions. A refused action is not an exception: it is an outcome."""

from collections.abc import Sequence

lazy from remit_contracts.api_schemas import ConfigError
lazy from remit_contracts.error_codes import Reason


class RemitError(Exception):
    """The base class of the errors that the SDK raises."""


class NotConfigured(RemitError):
    """A setting is missing or unusable. The message names it."""


class Unavailable(RemitError):
    """Remit did not respond in time.

    The request may have arrived. An intent is safe to send again with the same key.
    """


class Refused(RemitError):
    """Remit refused the request.

    `reason` has the code, the check that refused and the detail, and `code` is short for
    `reason.code`. For an invalid configuration, `mistakes` lists each error with its location.
    """

    def __init__(self, reason: Reason, mistakes: Sequence[ConfigError] = ()) -> None:
        super().__init__(reason, mistakes)
        self.reason = reason
        self.code = reason.code
        self.mistakes = list(mistakes)

    def __str__(self) -> str:
        lines = [f"{self.code}: {self.reason.detail}"]
        for error in self.mistakes:
            location = ".".join(map(str, error.place))
            lines.append(f"{location}: {error.message}")
        return "\n".join(lines)
