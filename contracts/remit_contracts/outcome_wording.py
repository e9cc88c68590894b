"""Describes an action's outcome for people, in the console and in commands."""

import re

from remit_contracts.wording import format_short_id, get_state_label

# A reason's detail is written for programmers and agents, and signed, so it keeps their terms.
_PLAIN_TERMS = {
    "tombstone": "kill switch",
    "holds this business key": "with the same business key has run or is running",
    "the subject": "the person",
    "the intent": "the request",
    "an intent": "a request",
}
_TECHNICAL_TERM = re.compile(rf"\b(?:{'|'.join(_PLAIN_TERMS)})\b", re.IGNORECASE)
_CODE_WORDS = {
    "subject": "person's",
    "intent": "request",
    "denied": "refused",
    "params": "parameters",
}
_FULL_ID = re.compile(r"\b[0-9a-f]{32}\b")


def get_outcome_label(state: str, code: str | None) -> str:
    """Return the label of an action's state. An action that an edit superseded is "Replaced"."""
    return "Replaced" if code == "superseded" else get_state_label(state)


def get_code_label(code: str) -> str:
    """Return an error code in words, such as "Outside person's role"."""
    return " ".join(_CODE_WORDS.get(word, word) for word in code.split("_")).capitalize()


def format_channel(channel: str) -> str:
    """Return where an approval request was answered, such as "in Slack"."""
    return "in Slack" if channel == "slack" else "in the console or the API"


def format_reason(detail: str) -> str:
    """Return the detail of a `Reason` as a sentence, in plain terms and with short ids."""
    text = _TECHNICAL_TERM.sub(lambda match: _PLAIN_TERMS[match[0].lower()], detail)
    text = _FULL_ID.sub(lambda match: format_short_id(match[0]), text).replace("`", "")
    # A name such as `params.order` keeps its case.
    if text.partition(" ")[0].isalpha():
        text = text[0].upper() + text[1:]
    return text if not text or text.endswith((".", "!", "?")) else f"{text}."
