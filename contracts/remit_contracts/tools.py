"""Tool definitions: their parameters, HTTP calls, undo and reconciliation."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, PrivateAttr, field_validator, model_validator

from remit_contracts import limits
from remit_contracts.field_types import DerivedFact, Designation, Fact, Param
from remit_contracts.history import HistoryQuery, ParamPlaceholder
from remit_contracts.http_types import Header, Path
from remit_contracts.mcp_listings import ListingText, McpTarget
from remit_contracts.permissions import ONE_OR_MORE, Unit
from remit_contracts.types import Duration, FieldName, Json, Label, Model, Name, Text

Kind = Literal["read", "draft", "write", "send"]
# `failed` and `not_applied` both mean that nothing changed. Only `not_applied` is retried.
AttemptStatus = Literal["succeeded", "failed", "not_applied", "pending", "unknown"]
# How a list or an object is written in a URL, a header or a form.
Style = Literal["repeat", "comma", "space", "pipe", "tab", "fields", "deep_object", "json"]
Statuses = Annotated[list[Annotated[int, Field(ge=200, le=599)]], ONE_OR_MORE]


class HttpRequest(Model):
    """A template for a request to a business system.

    In its strings, a placeholder such as `$params.order` is replaced by a value, which is always
    treated as data. With `mcp` instead of `path`, it calls that tool of an MCP server with
    `arguments`.
    """

    path: Path | None = None
    query: dict[Label, str] = {}
    headers: dict[Header, str] = {}
    styles: dict[FieldName, Style] = {}
    mcp: McpTarget | None = None
    arguments: Json = "$params"

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        if (self.path is None) == (self.mcp is None):
            raise ValueError("give `path`, or else `mcp` with the name of an MCP server's tool")
        if self.mcp:
            target_field = "mcp"
            unused_fields = {"query", "styles", "method", "body", "encoding", "etag_from"}
        else:
            target_field = "path"
            unused_fields = {"arguments"}
        misplaced_fields = self.model_fields_set & unused_fields
        if misplaced_fields:
            raise ValueError(f"`{min(misplaced_fields)}` does nothing beside `{target_field}`")
        return self


class AbsenceRule(Model):
    """The response by which a system says that it has no such record.

    It has one of the statuses and a JSON body, with the given value at each path in `when`. With
    `empty_body`, a response without a body also matches.
    """

    status: Annotated[list[Literal[200, 204, 400, 404, 410, 422]], ONE_OR_MORE] = [404, 410]
    when: dict[Label, Json] = {}
    empty_body: bool = False

    @model_validator(mode="after")
    def _check_errors_cannot_match(self) -> Self:
        ambiguous_statuses = set(self.status) - {204, 404, 410}
        if ambiguous_statuses and (self.empty_body or not self.when):
            raise ValueError(
                f"the status {min(ambiguous_statuses)} has other meanings, "
                "so it needs `when` and cannot have `empty_body`"
            )
        if None in self.when.values():
            raise ValueError("`when` cannot expect null, which any body without that path has")
        return self


class FactSource(HttpRequest):
    """A GET request that reads facts.

    `version` is a dotted path into the response. If it is absent, the ETag is the version. With
    `each`, the request is sent for each distinct `$item` of a list, and gives one fact called
    `name`: a map from the item to its `fields`. With `optional`, the record need not exist.
    """

    name: FieldName | None = None
    system: Name | None = None
    each: Annotated[Label, Field(pattern=r"^\$(params|facts)\.[^\x00-\x1f]+$")] | None = None
    optional: AbsenceRule | None = None
    fields: Annotated[dict[FieldName, Fact], Field(min_length=1)]
    version: Label | None = None

    @field_validator("optional", mode="before", json_schema_input_type=AbsenceRule | bool | None)
    @classmethod
    def _expand_boolean(cls, value: Json) -> Json:
        if isinstance(value, bool):
            return {} if value else None
        return value

    @model_validator(mode="after")
    def _check_each(self) -> Self:
        if self.each and not self.name:
            raise ValueError("`each` needs `name`, which names the fact that holds the records")
        if self.each and self.version:
            raise ValueError("`version` does nothing beside `each`")
        return self

    @property
    def label(self) -> str:
        """What messages call this source."""
        return self.name or self.path or self.mcp or ""

    @property
    def fact_fields(self) -> dict[str, Fact]:
        """The facts that this source gives, by name."""
        if self.each:
            record = {"type": "object", "fields": self.fields}
            return {self.label: Fact.model_validate({"type": "map", "values": record})}
        if self.optional:
            update = {"optional": True}
            return {name: fact.model_copy(update=update) for name, fact in self.fields.items()}
        return self.fields

    def is_item(self, placeholder: str) -> bool:
        """Return whether `placeholder` names the current item of `each`."""
        return self.each is not None and placeholder == "item"


class ResponseRule(Model):
    """A rule that gives matching responses the attempt status `means`.

    `when` maps dotted paths to accepted values. Without `status`, the rule applies to 2xx
    responses.
    """

    status: Statuses = []
    when: dict[Label, Annotated[list[Json], ONE_OR_MORE]] = {}
    means: AttemptStatus


class Call(HttpRequest):
    """The request that executes a tool.

    `object`, `result` and `resulting_state` are dotted paths into the response. The path `.` is the
    whole response.
    """

    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "POST"
    body: Json = None
    encoding: Literal["json", "form"] = "json"
    etag_from: Path | None = None
    answers: Annotated[list[ResponseRule], ONE_OR_MORE] = []
    object: Label | None = None
    result: Label | None = None
    resulting_state: Label | None = None


class Undo(Call):
    """The request that reverses a tool's effect. With `each`, it is sent once per `$item`."""

    each: str | None = None


class Lookup(Call):
    """A request that finds out whether an attempt was applied.

    The effect is absent if the list at the path `matches` is empty, or if the status is in
    `absent_status`. `next_page` is the path of a continuation marker, for a system whose marker has
    an unusual name.
    """

    method: Literal["GET", "POST"] = "GET"
    matches: Label | None = None
    next_page: Label | None = None
    absent_status: Statuses = []
    closes: bool = False

    @model_validator(mode="after")
    def _check_absence_is_detectable(self) -> Self:
        if not self.matches and not self.absent_status:
            raise ValueError(
                "say how absence shows: `matches` (the path of a list) or `absent_status`"
            )
        return self


class ReconciliationConfig(Model):
    """How an attempt that got no response is settled."""

    mode: Literal["none", "idempotent", "lookup"] = "none"
    key_window: Duration | None = None
    key_header: Header = "Idempotency-Key"
    lookup: Lookup | None = None
    settles_in: Duration | None = None

    @model_validator(mode="after")
    def _check_mode_settings(self) -> Self:
        if self.mode == "idempotent" and not self.key_window:
            raise ValueError("`idempotent` needs `key_window`: how long the target remembers a key")
        if self.mode == "lookup" and not (self.lookup and (self.settles_in or self.lookup.closes)):
            raise ValueError(
                "`lookup` needs a `lookup` and, unless that `closes` the attempt, `settles_in`"
            )
        if self.mode == "none" and (self.lookup or self.key_window):
            raise ValueError("set `mode` to `lookup` or `idempotent`, or these settings do nothing")
        return self


class Tool(Model):
    """An operation of a business system that agents can request.

    `title` is a template for what people call one action, such as `Refund $params.order`.

    Without `call`, the tool's commands are published to Kafka for one of the system's workers to
    redeem. `idempotent` declares that running the same call twice leaves the same state as running
    it once. `untrusted` declares that outsiders can write what this tool reads, and
    `trusted_fields` names the paths into its result that they cannot. `shared_facts` names the
    tenant's definitions that this tool computes in addition to its own `derived` facts. `listing`
    is the JSON text of the entry in an MCP server's list, which the gateway relays.

    With `runs_in: agent`, the requesting agent's own process redeems the action and carries it out,
    so that process holds the tool's credentials.
    """

    kind: Kind
    idempotent: bool = False
    system: Name
    title: Label | None = None
    description: Text = ""
    classification: Name = "internal"
    untrusted: bool = False
    trusted_fields: dict[FieldName, Label] = {}
    params: dict[FieldName, Param] = {}
    history: dict[FieldName, HistoryQuery] = {}
    facts: Annotated[list[FactSource], ONE_OR_MORE] = []
    derived: Annotated[dict[FieldName, DerivedFact], Field(max_length=limits.DERIVED_FACTS)] = {}
    shared_facts: Annotated[
        list[FieldName], ONE_OR_MORE, Field(max_length=limits.DERIVED_FACTS)
    ] = []
    prior_state: FieldName | None = None
    runs_in: Literal["agent"] | None = None
    call: Call | None = None
    undo: Undo | None = None
    doubt: ReconciliationConfig = ReconciliationConfig()
    attempts: Annotated[int, Field(ge=1, le=20)] = 8
    business_key: Annotated[list[FieldName], ONE_OR_MORE] = []
    spends: dict[Unit | ParamPlaceholder, FieldName] = {}
    prepared_by: Annotated[list[FieldName], ONE_OR_MORE] = []
    listing: ListingText | None = None

    # The definitions of `shared_facts`. They are compared, but only the tenant stores them.
    _shared_definitions: dict[str, DerivedFact] = PrivateAttr(default_factory=dict)

    def resolve_shared_facts(self, definitions: Mapping[str, DerivedFact]) -> Self:
        """Return a copy that has those of the tenant's `definitions` that `shared_facts` names."""
        tool = self.model_copy()
        tool._shared_definitions = {
            name: definitions[name] for name in self.shared_facts if name in definitions
        }
        return tool

    @property
    def is_read(self) -> bool:
        """Whether the tool only reads, and so has no effect on the target system."""
        return self.kind == "read"

    @property
    def history_designations(self) -> dict[str, Designation]:
        """The designations that accept a value from the task's history, by parameter name."""
        return {
            name: param.designated
            for name, param in self.params.items()
            if param.designated and (param.designated.created_by or param.designated.read_from)
        }

    @property
    def fact_fields(self) -> dict[str, Fact]:
        """The facts that the tool's sources fetch, by name."""
        return {name: fact for source in self.facts for name, fact in source.fact_fields.items()}

    @property
    def derived_fields(self) -> dict[str, DerivedFact]:
        """The facts that the tool computes, its own and the shared ones, by name."""
        return self._shared_definitions | self.derived if self.shared_facts else self.derived

    @property
    def all_fact_fields(self) -> dict[str, Fact | DerivedFact]:
        """The facts that policies and constraints can read, by name."""
        return {**self.fact_fields, **self.derived_fields}

    def dump_derived_fields(self) -> dict[str, Json]:
        """Return `derived_fields` as JSON data without default values."""
        return {name: fact.dump_without_defaults() for name, fact in self.derived_fields.items()}
