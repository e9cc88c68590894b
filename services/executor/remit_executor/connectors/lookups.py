"""Interprets the response to a lookup: an attempt applied, it is absent, or nothing is proven."""

import re
from collections.abc import Iterator
from dataclasses import replace
from http import HTTPStatus

from remit_contracts.error_codes import ErrorCode, Reason
from remit_contracts.tools import Lookup
from remit_contracts.types import Json
from remit_executor.attempts import AttemptResult
from remit_executor.connectors.responses import build_attempt_result
from remit_rules.connectors.messages import OutboundResponse
from remit_rules.connectors.outcomes import build_outcome
from remit_rules.connectors.requests import TemplateContext
from remit_rules.connectors.responses import Content, classify_response, parse_content
from remit_rules.evaluators import CURRENT_EVALUATOR
from remit_rules.templates import find_mappings, get_by_path, iterate_placeholders, render_template
from remit_rules.value_sets import ValueSet

# Keys, in lower case and without punctuation, whose value is set if a listing has further pages.
_CONTINUATION_KEY = re.compile(
    "next|hasmore|moreresults|morerecords|continuation|incomplete|truncated|lastevaluatedkey"
)
# Keys whose value is false while it has further pages.
_COMPLETION_KEYS = ("done", "islast", "islastpage", "last")
_NEXT_LINK = re.compile(r"""rel\s*=\s*["']?[^"',;]*\bnext\b""", re.IGNORECASE)
_BUSINESS_ROOTS = ("params", "facts", "object")


def _has_continuation_marker(document: Json) -> bool:
    if isinstance(document, list):
        return any(
            get_by_path(item, "rel") == "next" or get_by_path(item, "relation") == "next"
            for item in document
        )
    if not isinstance(document, dict):
        return False
    for name, value in document.items():
        key = re.sub("[^a-z]", "", name.lower())
        if value and _CONTINUATION_KEY.search(key):
            return True
        if value is False and key in _COMPLETION_KEYS:
            return True
        if _has_continuation_marker(value):
            return True
    return False


def _has_further_pages(lookup: Lookup, response: OutboundResponse, document: Json) -> bool:
    links = [value for name, value in response.headers.items() if name.lower() == "link"]
    declared_marker = get_by_path(document, lookup.next_page) if lookup.next_page else None
    return (
        bool(declared_marker)
        or any(map(_NEXT_LINK.search, links))
        or _has_continuation_marker(document)
    )


def _iterate_scalars(document: Json) -> Iterator[Json]:
    if isinstance(document, dict):
        yield from _iterate_scalars(list(document.values()))
    elif isinstance(document, list):
        for item in document:
            yield from _iterate_scalars(item)
    elif document is not None:
        yield document


def _carries_reference(lookup: Lookup, record: Json, context: TemplateContext) -> bool:
    """Return whether `record` holds the action's id or business values that were filtered by.

    A system may ignore a filter that it does not know. It cannot ignore the path, so the values
    in that need not be in the record.
    """
    filters = [lookup.query, lookup.headers, lookup.arguments if lookup.mcp else lookup.body]
    names = set(iterate_placeholders(filters))
    scalars = list(_iterate_scalars(record))
    if "action" in names:
        return any(context["action"] in str(scalar).lower() for scalar in scalars)
    converted = [*find_mappings("$number", filters), *find_mappings("$minor_units", filters)]
    references = [render_template(directive, context) for directive in converted]
    references += [
        get_by_path(context, name)
        for name in names - set(iterate_placeholders(converted))
        if name.partition(".")[0] in _BUSINESS_ROOTS
    ]
    record_values = ValueSet(scalars)
    return all(
        record_values.contains_loosely(reference, CURRENT_EVALUATOR)
        for reference in _iterate_scalars(references)
    )


def _build_absent_result() -> AttemptResult:
    detail = "a lookup found that nothing had applied"
    reason = Reason.from_code(ErrorCode.SYSTEM_UNAVAILABLE, "system", detail)
    return AttemptResult("not_applied", "lookup", reason)


def parse_lookup_response(
    lookup: Lookup, response: OutboundResponse, context: TemplateContext
) -> AttemptResult:
    """Return what a lookup proves. `not_applied` means absent now; the attempt may still arrive."""
    if response.status in lookup.absent_status:
        return _build_absent_result()
    inconclusive_result = AttemptResult("unknown", "lookup")
    content = parse_content(response)
    if response.status != HTTPStatus.OK or response.is_tool_error or not content.is_json:
        return inconclusive_result
    document = content.document
    records = get_by_path(document, lookup.matches) if lookup.matches else [document]
    if not isinstance(records, list):
        return inconclusive_result
    if not records:
        if _has_further_pages(lookup, response, document):
            return inconclusive_result
        return _build_absent_result()

    matching_records = [
        record
        for record in records
        if record is not None and _carries_reference(lookup, record, context)
    ]
    if len(matching_records) != 1:
        return inconclusive_result
    (record,) = matching_records
    classification = classify_response(lookup, HTTPStatus.OK.value, Content(record, is_json=True))
    if classification.status == "not_applied":
        return _build_absent_result()
    outcome = build_outcome(lookup, record, classification)
    return replace(build_attempt_result(lookup, outcome), source="lookup")
