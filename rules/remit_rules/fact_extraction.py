"""Interprets one response of a fact source: its facts, its version, or the absence of a record."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus
from typing import Self

from remit_contracts.tools import AbsenceRule, FactSource
from remit_contracts.types import Json
from remit_rules.connectors.messages import OutboundResponse
from remit_rules.normalization import drop_undeclared_fields, is_absent_fact, normalize_fields
from remit_rules.paths import select_path
from remit_rules.templates import get_by_path
from remit_rules.value_sets import ValueSet

_MAX_VERSION_CHARACTERS = 255


@dataclass(frozen=True, slots=True)
class FactResponse:
    """A response. `json` is None if the body is not JSON, and `is_tool_error` is for MCP."""

    status: int
    json: Json
    received_at: datetime
    etag: str | None = None
    is_tool_error: bool = False
    is_body_empty: bool = False

    @classmethod
    def from_response(cls, response: OutboundResponse, received_at: datetime) -> Self:
        """Return the parts of `response` that facts depend on."""
        return cls(
            status=response.status,
            json=response.json,
            received_at=received_at,
            etag=response.headers.get("ETag"),
            is_tool_error=response.is_tool_error,
            is_body_empty=not response.body,
        )


def shows_absence(rule: AbsenceRule, response: FactResponse) -> bool:
    """Return whether `response` is the one by which the system says that it has no such record."""
    if response.status not in rule.status:
        return False
    if response.json is None:
        has_no_content = int(response.status) == HTTPStatus.NO_CONTENT
        return response.is_body_empty and (rule.empty_body or has_no_content)
    return all(
        ValueSet([expected]).contains_untyped(get_by_path(response.json, path))
        for path, expected in rule.when.items()
    )


def extract_values(
    source: FactSource, response: FactResponse, template_values: Mapping[str, Json]
) -> dict[str, Json]:
    """Return the normalized `fields` of `source`, or raise `FieldValidationError`."""
    values = {}
    for name, fact in source.fields.items():
        value = select_path(response.json, fact.path or name, template_values)
        if not is_absent_fact(fact, value):
            values[name] = drop_undeclared_fields(fact, value)
    return normalize_fields(source.fields, values, lenient=True)


def extract_version(source: FactSource, response: FactResponse) -> str | None:
    """Return the version of the record, if it has a printable one."""
    version = get_by_path(response.json, source.version) if source.version else response.etag
    if version is None or not str(version).isprintable():
        return None
    return str(version)[:_MAX_VERSION_CHARACTERS]
