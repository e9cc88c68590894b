"""Reads the JSON-RPC response and its progress from a JSON body or from server-sent events."""

import json
import re
import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

from remit_contracts import limits
from remit_contracts.api_schemas import Progress
from remit_contracts.types import Json
from remit_rules.connectors.messages import OutboundResponse
from remit_rules.templates import get_by_path
from remit_runtime.connectors.redaction import redact_secrets, sanitize_system_message

EVENT_STREAM_TYPE = "text/event-stream"
_EVENT_END = re.compile(rb"\r?\n\r?\n")
_MAX_EVENT_END_BYTES = 4
_DEFAULT_RETRY_MS = 1000
_MIN_RETRY_MS = 50


class ResumePoint(NamedTuple):
    """Where a closed stream can be continued, and how long the server asked the client to wait."""

    last_event_id: str
    delay_s: float


def _is_event_stream(response: OutboundResponse) -> bool:
    return response.headers.get("Content-Type", "").startswith(EVENT_STREAM_TYPE)


def _extract_data(event: bytes) -> bytes:
    return b"\n".join(re.findall(rb"(?m)^data:(.*)$", event))


def _parse_message(text: bytes) -> Json:
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return None


def _find_message(texts: Iterable[bytes], request_id: str) -> Json:
    for message in map(_parse_message, texts):
        if get_by_path(message, "id") == request_id:
            return message
    return None


def parse_rpc_response(response: OutboundResponse, request_id: str) -> Json:
    """Return the message that answers `request_id`, or None if `response` has none."""
    if _is_event_stream(response):
        return _find_message(map(_extract_data, _EVENT_END.split(response.body)), request_id)
    return _find_message([response.body], request_id)


def find_resume_point(response: OutboundResponse) -> ResumePoint | None:
    """Return where to continue the stream in `response`, or None if no whole event has an id."""
    if not _is_event_stream(response):
        return None
    whole_events = b"\n".join(_EVENT_END.split(response.body)[:-1])
    event_ids = re.findall(rb"(?m)^id: ?([!-~][ -~]*)\r?$", whole_events)
    if not event_ids:
        return None
    delays_ms = re.findall(rb"(?m)^retry: ?([0-9]{1,9})\r?$", whole_events) or [_DEFAULT_RETRY_MS]
    return ResumePoint(event_ids[-1].decode(), max(int(delays_ms[-1]), _MIN_RETRY_MS) / 1000)


def _convert_number(value: Json) -> float | None:
    """Return `value` as a float, or None if it is not a finite number."""
    is_finite = type(value) in (int, float) and abs(value) <= sys.float_info.max
    return float(value) if is_finite else None


def parse_progress(params: Json, secrets: Iterable[str]) -> Progress | None:
    """Return the progress in a notification's `params`, without credentials, or None if invalid."""
    progress = _convert_number(get_by_path(params, "progress"))
    if progress is None:
        return None
    message = None
    if isinstance(text := get_by_path(params, "message"), str):
        redacted = redact_secrets(text.encode(errors="replace"), secrets)
        message = sanitize_system_message(redacted.decode(errors="replace"))
    total = _convert_number(get_by_path(params, "total"))
    return Progress(progress=progress, total=total, message=message)


class AnswerDetector:
    """Tells when a growing stream holds the answer, since a server need not close it then.

    `on_progress` gets the `params` of each progress notification whose token is `request_id`.
    """

    def __init__(self, request_id: str, on_progress: Callable[[Json], None] | None = None) -> None:
        self._request_id = request_id
        self._on_progress = on_progress
        self._event_start = 0
        self._scanned_bytes = 0
        self._last_progress_event = slice(0, 0)
        self._discarded_bytes = 0

    def has_answer(self, body: bytearray) -> bool:
        """Return whether an event that was completed since the last call is the answer.

        Superseded progress events are removed from `body`.
        """
        scan_start = max(self._event_start, self._scanned_bytes - _MAX_EVENT_END_BYTES)
        while event_end := _EVENT_END.search(body, scan_start):
            event = slice(self._event_start, event_end.end())
            message = _parse_message(_extract_data(bytes(body[event.start : event_end.start()])))
            self._event_start = event.stop
            if get_by_path(message, "id") == self._request_id:
                return True
            if self._on_progress and self._is_own_progress(message):
                self._on_progress(message["params"])
                self._discard_previous_progress(body, event)
            scan_start = self._event_start
        self._scanned_bytes = len(body)
        return False

    def _is_own_progress(self, message: Json) -> bool:
        return bool(
            get_by_path(message, "method") == "notifications/progress"
            and get_by_path(message, "params.progressToken") == self._request_id
        )

    def _discard_previous_progress(self, body: bytearray, event: slice) -> None:
        """Keep only the latest progress `event`, whose id may be needed to resume the stream.

        A long call would otherwise hold a part of the budget for large responses until it ends.
        Discarding stops after `MCP_REPLY_BYTES`, so that an endless stream becomes too large.
        """
        if self._discarded_bytes >= limits.MCP_REPLY_BYTES:
            return
        size_bytes = self._last_progress_event.stop - self._last_progress_event.start
        del body[self._last_progress_event]
        self._discarded_bytes += size_bytes
        self._event_start -= size_bytes
        self._last_progress_event = slice(event.start - size_bytes, event.stop - size_bytes)
