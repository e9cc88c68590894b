"""Splits the text of Cedar policies into tokens, for work that must keep their lines."""

import re

# A string literal, a comment, a word, `&&`, `||`, or any one other character.
WORD_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|//[^\n]*|\w+|&&|\|\||\S', re.DOTALL)


def list_tokens(source: str) -> list[re.Match[str]]:
    """Return the tokens of `source`, without its comments."""
    return [token for token in WORD_TOKEN.finditer(source) if not token.group().startswith("//")]
