"""Classifies a business system's response. If its meaning is not clear, it is `unknown`."""

import re
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple

from remit_contracts.canonical_json import parse_json_lossless
from remit_contracts.error_codes import RefusalError
from remit_contracts.tools import AttemptStatus, Call, ResponseRule
from remit_contracts.types import Json
from remit_rules.connectors.messages import OutboundResponse
from remit_rules.templates import get_by_path
from remit_rules.value_sets import parse_number

# Proxies send these when they stop waiting for the system.
PROXY_TIMEOUT_STATUSES = (408, 499)
_SUCCESS_STATUSES = range(200, 300)
_CLIENT_ERROR_STATUSES = range(400, 500)
# Refused before any work, for a temporary cause: a credential, a changed ETag, a lock, the rate.
_NOT_APPLIED_STATUSES = (401, 412, 423, 425, 429)
_MAX_OBJECT_CHARACTERS = 255
_HTML_START = re.compile(r"\s*<(!doctype html|html|head|body)\b", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Content:
    """A response body. `document` is its JSON value or its text, or None if empty or binary."""

    document: Json
    is_json: bool
    is_html: bool = False
    is_binary: bool = False


class Classification(NamedTuple):
    """What a response means, and a description of it that holds no business value."""

    status: AttemptStatus
    description: str


def parse_content(response: OutboundResponse) -> Content:
    """Decode the body of `response`."""
    media_type = response.headers.get("Content-Type", "").lower()
    with suppress(RefusalError):
        document = parse_json_lossless(response.body)
        # As plain text or CSV, `12.50` is five characters and not a number.
        if isinstance(document, dict | list) or not media_type.startswith("text/"):
            return Content(document, is_json=True)
    try:
        text = response.body.decode("utf-8-sig")
    except UnicodeError:
        return Content(None, is_json=False, is_html="html" in media_type, is_binary=True)
    is_html = bool(text.strip()) and ("html" in media_type or bool(_HTML_START.match(text)))
    return Content(text or None, is_json=False, is_html=is_html)


def _matches_status(rule: ResponseRule, status: int) -> bool:
    return status in (rule.status or _SUCCESS_STATUSES)


def _format_value(value: Json) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _is_expected(value: Json, expected: Json) -> bool:
    if type(value) is float:
        return parse_number(value) == parse_number(expected)
    return _format_value(value) == _format_value(expected)


def _matches_document(rule: ResponseRule, document: Json) -> bool:
    for path, expected_values in rule.when.items():
        value = get_by_path(document, path)
        if not any(_is_expected(value, expected) for expected in expected_values):
            return False
    return True


def find_response_rule(call: Call, status: int, document: Json) -> ResponseRule | None:
    """Return the first entry of the call's `answers` that matches a response."""
    for rule in call.answers:
        if _matches_status(rule, status) and _matches_document(rule, document):
            return rule
    return None


def extract_object_id(call: Call, document: Json) -> str | None:
    """Return the id at the call's `object` path, or None if there is no usable one."""
    value = get_by_path(document, call.object) if call.object else None
    if type(value) is float and value.is_integer():
        value = int(value)
    if type(value) not in (str, int, float) or not str(value).isprintable():
        return None
    return str(value)[:_MAX_OBJECT_CHARACTERS] or None


def _is_unexpected_html(call: Call, content: Content) -> bool:
    accept_values = (value for name, value in call.headers.items() if name.lower() == "accept")
    return content.is_html and "html" not in next(accept_values, "")


def _find_missing_proof(call: Call, status: int, content: Content, *, is_read: bool) -> str | None:
    """Return why a 2xx response that matches no rule does not prove success, or None if it does."""
    if _is_unexpected_html(call, content):
        return "with an HTML page"
    rules = [rule for rule in call.answers if _matches_status(rule, status)]
    required_paths = [path for rule in rules if rule.means != "failed" for path in rule.when]
    if (
        any(get_by_path(content.document, path) is None for path in required_paths)
        or (rules and not content.is_json)
        or any(rule.means == "succeeded" for rule in call.answers)
    ):
        return "with a body that no entry of `answers` matches"
    is_object_required = bool(call.object) and status != HTTPStatus.ACCEPTED and not is_read
    if is_object_required and extract_object_id(call, content.document) is None:
        return f"without the object at `{call.object}`"
    return None


def _classify_status(status: int) -> AttemptStatus:
    if status == HTTPStatus.ACCEPTED:
        return "pending"
    if status in _SUCCESS_STATUSES and status != HTTPStatus.MULTI_STATUS:
        return "succeeded"
    if status in _NOT_APPLIED_STATUSES:
        return "not_applied"
    if status in _CLIENT_ERROR_STATUSES and status not in PROXY_TIMEOUT_STATUSES:
        return "failed"
    return "unknown"


def classify_response(
    call: Call, status: int, content: Content, *, is_read: bool = False
) -> Classification:
    """Classify a response by the call's `answers`, or else by its status."""
    description = f"the system answered {status}"
    rule = find_response_rule(call, status, content.document)
    if rule:
        is_success_by_status = (
            rule.means == "succeeded" and not rule.when and status < HTTPStatus.MULTIPLE_CHOICES
        )
        if is_success_by_status and _is_unexpected_html(call, content):
            return Classification("unknown", f"{description} with an HTML page")
        return Classification(rule.means, description)
    if status in _SUCCESS_STATUSES:
        missing_proof = _find_missing_proof(call, status, content, is_read=is_read)
        if missing_proof:
            return Classification("unknown", f"{description} {missing_proof}")
    return Classification(_classify_status(status), description)
