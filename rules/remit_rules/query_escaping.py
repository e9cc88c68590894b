"""Escapes a value for its position in a query expression, such as `name eq '$params.name'`."""

import re
from dataclasses import dataclass

from remit_contracts.systems import QuoteEscape

# One word, number, address, path or timestamp. No common query language reads it as an operator.
_SINGLE_TERM = re.compile(r"(?!(and|or|not)$)[\w.@+/-]+|[0-9][0-9T:.Z+-]*", re.IGNORECASE)
# A system that reads backslash escapes would treat this backslash as escaping the quote after it.
_BACKSLASH_BEFORE_QUOTE = re.compile(r"\\('|\Z)")
_UNTRUSTED_ROOTS = ("params", "facts", "item")


@dataclass(frozen=True, slots=True)
class Escaping:
    """How to escape the values in one request.

    `constrained` names the placeholders whose values the tenant's configuration already restricts.
    """

    quote_escape: QuoteEscape = "double"
    constrained: frozenset[str] = frozenset()

    def is_unconstrained(self, placeholder: str) -> bool:
        """Return whether an agent or a third party can set `placeholder` to any value."""
        root, _, _ = placeholder.partition(".")
        return root in _UNTRUSTED_ROOTS and placeholder not in self.constrained

    def escape_quoted(self, text: str, quote: str) -> str | None:
        """Escape `text` for a string literal. Return None if it could end that literal."""
        if self.quote_escape == "backslash":
            return text.replace("\\", "\\\\").replace(quote, f"\\{quote}")
        if quote == "'":
            if _BACKSLASH_BEFORE_QUOTE.search(text):
                return None
            return text.replace("'", "''")
        if '"' in text or text.endswith("\\"):
            return None
        return text


DEFAULT_ESCAPING = Escaping()


def find_enclosing_quote(before: str, after: str) -> str | None:
    """Return the quote of the string literal that is open between `before` and `after`, or None."""
    open_quote = None
    for character in before:
        if character == open_quote:
            open_quote = None
        elif open_quote is None and character in "'\"":
            open_quote = character
    return open_quote if open_quote and open_quote in after else None


def is_single_term(text: str) -> bool:
    """Return whether `text` is one operand, and so is safe unquoted in a query expression."""
    return bool(_SINGLE_TERM.fullmatch(text))
