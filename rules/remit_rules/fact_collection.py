"""Decides which requests fetch a tool's facts, and collects the facts from their responses.

It does no I/O. A driver sends the requests of each round, in any order or concurrently:

    collector = FactCollector(compiled_tool, template_values, now)
    while requests := collector.start_round():
        for request in requests:
            collector.add_response(request, send(request))
    facts = collector.build_facts()
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus

from pydantic_core import to_json

from remit_contracts import limits
from remit_contracts.decisions import FactOrigin
from remit_contracts.tools import FactSource
from remit_contracts.types import Json
from remit_rules.action import Facts
from remit_rules.compiled_config import CompiledTool
from remit_rules.fact_extraction import FactResponse, extract_values, extract_version, shows_absence
from remit_rules.normalization import FieldValidationError, normalize_fields
from remit_rules.paths import format_key
from remit_rules.templates import get_by_path, iterate_placeholders

__all__ = ["FactCollector", "FactRequest", "FactResponse", "FactSourceUnavailableError"]

_MISSING_RECORD_STATUSES = (400, 404, 410, 422)
_EPOCH = datetime.fromtimestamp(0, UTC)


class FactSourceUnavailableError(Exception):
    """A response shows an outage, so the facts must be fetched again later."""


@dataclass(frozen=True, slots=True, eq=False)
class FactRequest:
    """One request to the system named `system`: `source`, rendered with `template_values`."""

    source: FactSource
    system: str
    template_values: Mapping[str, Json]


@dataclass(slots=True, eq=False)
class _SourceState:
    """The progress of one source. With `each`, `values` has a record for each key."""

    source: FactSource
    system: str
    input_facts: frozenset[str]
    is_started: bool = False
    is_absent: bool = False
    values: dict[str, Json] = field(default_factory=dict)
    received_times: list[datetime] = field(default_factory=list)
    version: str | None = None
    problems: list[str] = field(default_factory=list)

    def add_problem(self, cause: str, field_name: str = "") -> None:
        """Record why the source gives no facts. Without `field_name`, all fields are affected."""
        names = field_name or ", ".join(sorted(self.source.fields))
        self.problems.append(f"the source {self.source.label} did not give {names}: {cause}")

    def build_values(self) -> dict[str, Json]:
        """Return the source's facts. Those of an absent record have only their defaults."""
        if self.source.each:
            return {self.source.label: dict(sorted(self.values.items()))}
        return normalize_fields(self.source.fact_fields, {}) if self.is_absent else self.values

    def build_origin(self, started_at: datetime) -> FactOrigin:
        """Return the one origin of all of the source's responses, with the time of the oldest."""
        return FactOrigin(
            system=self.system,
            path=self.source.path or self.source.mcp or "",
            at=min(self.received_times, default=started_at),
            version=self.version,
        )


class FactCollector:
    """Collects the facts of one action. `template_values` has `params`, `subject` and so on.

    `started_at` is the time in the origin of a source that needs no request.
    """

    def __init__(
        self,
        compiled_tool: CompiledTool,
        template_values: Mapping[str, Json],
        started_at: datetime = _EPOCH,
    ) -> None:
        self._tool = compiled_tool
        self._template_values = template_values
        self._started_at = started_at
        definition = compiled_tool.definition
        self._states = [
            _SourceState(source, source.system or definition.system, input_facts)
            for source, input_facts in zip(
                definition.facts, compiled_tool.source_inputs, strict=True
            )
        ]
        self._unanswered: dict[FactRequest, _SourceState] = {}
        self._lookup_count = 0
        self._lookup_bytes = 0

    def start_round(self) -> list[FactRequest]:
        """Return the next requests, which are independent of each other. None remain at the end.

        Each needs `add_response` or `add_failure` before the next round.
        """
        self._check_all_answered()
        while not self._unanswered and not self._find_problem():
            waiting = [state for state in self._states if not state.is_started]
            if not waiting:
                break
            template_values = {**self._template_values, "facts": self._merge_values()}
            pending_facts: set[str] = set()
            for state in waiting:
                if state.input_facts.isdisjoint(pending_facts):
                    self._start_source(state, template_values)
                pending_facts.update(state.source.fact_fields)
        if self._find_problem():
            self._unanswered.clear()
        return list(self._unanswered)

    def add_response(self, request: FactRequest, response: FactResponse) -> dict[str, Json]:
        """Return the values that are kept of `response`, or raise `FactSourceUnavailableError`."""
        source = request.source
        state = self._unanswered[request]
        state.received_times.append(response.received_at)
        values = {}
        if source.optional and shows_absence(source.optional, response):
            state.is_absent = not source.each
        elif response.is_tool_error:
            state.add_problem(f"{state.system} answered with an error")
        elif response.status in _MISSING_RECORD_STATUSES:
            remark = ", but not as `optional` describes absence" if source.optional else ""
            state.add_problem(f"{state.system} answered {response.status}{remark}")
        elif response.status != HTTPStatus.OK or response.json is None:
            raise FactSourceUnavailableError(
                f"the fact source {source.label} of {self._tool.name} answered {response.status}, "
                "and not with JSON facts"
            )
        else:
            values = self._store_values(state, request, response)
        del self._unanswered[request]
        return values

    def add_failure(self, request: FactRequest, cause: str) -> None:
        """Record that `request` cannot be rendered, or that its response cannot be read.

        `cause` must hold no business value.
        """
        self._unanswered.pop(request).add_problem(cause)

    def build_facts(self) -> Facts:
        """Return the facts, after the last round."""
        self._check_all_answered()
        if problem := self._find_problem():
            return Facts.create_absent(self._tool.digest, problem)
        if not all(state.is_started for state in self._states):
            raise RuntimeError("build_facts was called before the last round")
        origins = [state.build_origin(self._started_at) for state in self._states]
        return Facts(self._merge_values(), origins, self._tool.digest)

    def _check_all_answered(self) -> None:
        if self._unanswered:
            raise RuntimeError(f"{len(self._unanswered)} fact requests have no response")

    def _find_problem(self) -> str:
        """Return one problem, which does not depend on the order of the responses, or ""."""
        if self._lookup_bytes > limits.FACT_LOOKUP_BYTES:
            names = ", ".join(state.source.label for state in self._states if state.source.each)
            return f"{names}: more bytes than FACT_LOOKUP_BYTES, {limits.FACT_LOOKUP_BYTES}"
        return next((min(state.problems) for state in self._states if state.problems), "")

    def _merge_values(self) -> dict[str, Json]:
        values: dict[str, Json] = {}
        for state in self._states:
            if state.is_started:
                values |= state.build_values()
        return values

    def _find_absent_input(self, state: _SourceState, values: Mapping[str, Json]) -> str | None:
        """Return an absent value without which the request would identify another record.

        Other absent values are left out of a request, as optional filters.
        """
        source = state.source
        names = [name for name in iterate_placeholders(source.path) if not source.is_item(name)]
        if source.each:
            names.append(source.each.removeprefix("$"))
        for other in self._states:
            if other.is_absent:
                unknown_facts = state.input_facts.intersection(other.source.fact_fields)
                names += [f"facts.{name}" for name in sorted(unknown_facts)]
        return next((name for name in names if get_by_path(values, name) is None), None)

    def _start_source(self, state: _SourceState, values: Mapping[str, Json]) -> None:
        source = state.source
        state.is_started = True
        absent_input = self._find_absent_input(state, values)
        if absent_input and source.optional:
            state.is_absent = True
        elif absent_input:
            state.add_problem(f"${absent_input} is absent")
        elif source.each:
            self._start_lookups(state, get_by_path(values, source.each.removeprefix("$")), values)
        else:
            self._unanswered[FactRequest(source, state.system, values)] = state

    def _start_lookups(self, state: _SourceState, items: Json, values: Mapping[str, Json]) -> None:
        source = state.source
        if not isinstance(items, list) or None in map(format_key, items):
            state.add_problem(f"{source.each} must be a list of strings or integers")
            return
        distinct_items = dict.fromkeys(items)
        self._lookup_count += len(distinct_items)
        if self._lookup_count > limits.FACT_LOOKUPS:
            state.add_problem(
                f"{source.each} needs more requests than FACT_LOOKUPS, {limits.FACT_LOOKUPS}"
            )
            return
        for item in distinct_items:
            self._unanswered[FactRequest(source, state.system, {**values, "item": item})] = state

    def _store_values(
        self, state: _SourceState, request: FactRequest, response: FactResponse
    ) -> dict[str, Json]:
        try:
            values = extract_values(state.source, response, request.template_values)
        except FieldValidationError as error:
            state.add_problem(str(error), str(error.path[0]))
            return {}
        if not state.source.each:
            state.values = values
            state.version = extract_version(state.source, response)
            return values
        self._lookup_bytes += len(to_json(values))
        if self._lookup_bytes > limits.FACT_LOOKUP_BYTES:
            return {}
        state.values[str(request.template_values["item"])] = values
        return values
