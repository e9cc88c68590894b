"""The title of an action, as parts that keep a tenant's words apart from untrusted values."""

import unicodedata
from collections.abc import Iterable

from remit_contracts.types import Model

_RIGHT_TO_LEFT_CLASSES = ("R", "AL", "AN")
_LEFT_TO_RIGHT_MARK = "\u200e"


class TitlePart(Model):
    """A part of a title. `source` names a value, as `params.order` does, and is None otherwise."""

    text: str
    source: str | None = None


def join_title_parts(parts: Iterable[TitlePart]) -> str:
    """Return a title as plain text, in which a right-to-left value cannot reorder what follows."""
    texts = []
    for part in parts:
        texts.append(part.text)
        classes = map(unicodedata.bidirectional, part.text)
        if part.source and any(name in _RIGHT_TO_LEFT_CLASSES for name in classes):
            texts.append(_LEFT_TO_RIGHT_MARK)
    return "".join(texts)
