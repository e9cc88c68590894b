"""The result of a check that did not pass."""

from dataclasses import dataclass

from remit_contracts.error_codes import ErrorCode, Reason


@dataclass(frozen=True, slots=True)
class CheckFailure:
    """Why a check did not pass. An empty `detail` selects the default message of `code`."""

    code: ErrorCode
    detail: str = ""

    def to_reason(self, check_name: str) -> Reason:
        """Return the reason that a decision records for this failure."""
        return Reason.from_code(self.code, check_name, self.detail)
