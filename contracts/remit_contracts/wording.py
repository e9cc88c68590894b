"""The terms and formats that people read in the console, in commands and in notifications."""

from datetime import timedelta

SHORT_ID_LENGTH = 8

# The label of every other state is its name.
_STATE_LABELS = {
    "awaiting_approval": "Waiting for approval",
    "executing": "Running",
    "unknown": "In doubt",
    "fenced": "In force",
}
# Each unit with its length, from the longest.
_DURATION_UNITS = {
    "day": timedelta(days=1),
    "hour": timedelta(hours=1),
    "minute": timedelta(minutes=1),
    "second": timedelta(seconds=1),
}


def humanize_name(name: str) -> str:
    """Replace the underscores in `name` with spaces."""
    return name.replace("_", " ")


def get_state_label(state: str) -> str:
    """Return the label of the state of an action, an agent, a mandate or a kill switch."""
    return _STATE_LABELS.get(state) or humanize_name(state).capitalize()


def format_count(count: int, noun: str, plural_noun: str | None = None) -> str:
    """Return text such as "1 mandate" or "1,200 mandates". The default plural adds an "s"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {plural_noun or noun + 's'}"


def format_duration(duration: timedelta) -> str:
    """Return text such as "40 ms", "2.5 seconds" or "1 minute 48 seconds". Negative means 0."""
    milliseconds = max(round(duration / timedelta(milliseconds=1)), 0)
    if milliseconds < 1000:
        return f"{milliseconds} ms"
    seconds = round(milliseconds / 1000, 1)
    if seconds < 10 and not seconds.is_integer():
        return f"{seconds} seconds"
    remainder = timedelta(seconds=round(seconds))
    counts: list[tuple[int, str]] = []
    for unit, length in _DURATION_UNITS.items():
        count, remainder = divmod(remainder, length)
        if count or counts:
            counts.append((count, unit))
    return " ".join(format_count(count, unit) for count, unit in counts[:2] if count)


def format_person(subject_key: str | None) -> str:
    """Return the id from a subject key of the form `<issuer>#<id>`."""
    _, _, subject_id = (subject_key or "").partition("#")
    return subject_id


def format_short_id(full_id: str) -> str:
    """Return the end of an action's, a task's or a tombstone's id, whose start can be a time."""
    return full_id[-SHORT_ID_LENGTH:]
