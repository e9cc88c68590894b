"""Checks the `tools` section of a tenant's configuration."""

from remit_contracts.tenant_config import TenantConfig
from remit_contracts.tools import Call, HttpRequest
from remit_rules.config_errors import ErrorCollector
from remit_rules.constraint_validation import validate_constraint, validate_constraint_patterns
from remit_rules.display_validation import check_display_settings
from remit_rules.fact_validation import validate_fact_source
from remit_rules.function_validation import check_function_tool
from remit_rules.json_values import JsonPath
from remit_rules.normalization import normalize_value
from remit_rules.request_validation import validate_request
from remit_rules.templates import iterate_source_placeholders
lazy from remit_rules.derived_facts import DerivedFacts

# The placeholders that a request template can use, besides `params.*` and `facts.*`.
_CALL_PLACEHOLDERS = (
    "action",
    "tenant",
    "task",
    "subject",
    "agent",
    "purpose",
    "version",
    "item",
    "deadline",
    "object",
)
_UNDO_PLACEHOLDERS = ("result", "original")
_SPENDABLE_TYPES = ("money", "decimal", "number", "integer", "list")


class ToolValidator:
    """Checks the definition of one tool, and adds its errors to `collector`."""

    def __init__(self, config: TenantConfig, tool_name: str, collector: ErrorCollector) -> None:
        self._config = config
        self._tool = config.tools[tool_name]
        self._facts = self._tool.all_fact_fields
        self._path = ("tools", tool_name)
        self._collector = collector

    def check_tool(self) -> None:
        """Run every check on the tool."""
        tool = self._tool
        path = self._path
        check_references = self._collector.check_references
        check_references((*path, "system"), [tool.system], "systems", self._config.systems)
        check_references((*path, "business_key"), tool.business_key, "parameters", tool.params)
        check_references((*path, "prepared_by"), tool.prepared_by, "facts", self._facts)
        spendable_params = [
            name for name, param in tool.params.items() if param.type in _SPENDABLE_TYPES
        ]
        check_references(
            (*path, "spends"), tool.spends.values(), "number and list parameters", spendable_params
        )
        self._check_params()
        check_function_tool(tool, path, self._collector)
        placeholders = [*_CALL_PLACEHOLDERS, "params", *(f"params.{name}" for name in tool.params)]
        self._check_calls(self._check_fact_sources(placeholders))
        check_references((*path, "prior_state"), [tool.prior_state], "facts", tool.fact_fields)
        self._check_derived_facts()
        check_display_settings(tool, path, self._collector)
        currency_params = [unit.removeprefix("$params.") for unit in tool.spends if "$" in unit]
        check_references((*path, "spends"), currency_params, "parameters", tool.params)
        has_write_method = tool.call and tool.call.method not in ("GET", "POST")
        if tool.is_read and (tool.business_key or has_write_method):
            self._collector.add_error(
                (*path, "kind"), "a read has no business key and uses GET or POST; is this a write?"
            )

    def _check_params(self) -> None:
        collector = self._collector
        collector.check_defaults((*self._path, "params"), self._tool.params)
        for name, param in self._tool.params.items():
            path = (*self._path, "params", name)
            if param.nullable and name in self._tool.spends.values():
                collector.add_error(
                    (*path, "nullable"), "a parameter in `spends` must have an amount, never null"
                )
            if param.system_default is not None:
                with collector.capture_errors((*path, "system_default")):
                    normalize_value(param, param.system_default, lenient=True)
            if param.allow:
                with collector.capture_errors((*path, "allow")):
                    validate_constraint(param.allow, param, self._facts)
                    validate_constraint_patterns(param.allow, collector.pattern_matcher)
            if param.designated:
                collector.check_references(path, [param.designated.fact], "facts", self._facts)
                collector.check_references(
                    path, [param.designated.approval], "approval rules", self._config.approvals
                )

    def _check_fact_sources(self, placeholders: list[str]) -> list[str]:
        """Check each fact source, and return `placeholders` extended with all facts.

        A source can use the facts of the sources before it.
        """
        collector = self._collector
        for index, source in enumerate(self._tool.facts):
            path = (*self._path, "facts", index)
            used_placeholders = [f"${name}" for name in iterate_source_placeholders(source)]
            collector.check_placeholders(path, used_placeholders, placeholders)
            self._check_request(path, source.system or self._tool.system, source)
            for problem in validate_fact_source(self._tool, source):
                collector.add_error((*path, *problem.location), problem.message)
            collector.check_defaults((*path, "fields"), source.fields)
            if source.name and any(other.name == source.name for other in self._tool.facts[:index]):
                collector.add_error((*path, "name"), "is already a source of this tool")
            for name in source.fact_fields:
                if f"facts.{name}" in placeholders:
                    location = ("name",) if source.each else ("fields", name)
                    collector.add_error((*path, *location), "is already a fact of this tool")
            placeholders = placeholders + [f"facts.{name}" for name in source.fact_fields]
        return placeholders

    def _check_derived_facts(self) -> None:
        tool = self._tool
        collector = self._collector
        shared_path = (*self._path, "shared_facts")
        shared_facts = self._config.shared_facts
        collector.check_references(shared_path, tool.shared_facts, "shared facts", shared_facts)
        if not tool.derived_fields:
            return
        problems = DerivedFacts(tool).problems
        fetched_facts = tool.fact_fields
        for name, fact in tool.derived_fields.items():
            is_own = name in tool.derived
            section = (*self._path, "derived") if is_own else ("shared_facts",)
            prefix = "" if is_own else f"in the tool {self._path[-1]}, "
            if name in fetched_facts or (is_own and name in tool.shared_facts):
                collector.add_error((*section, name), f"{prefix}is already a fact of this tool")
            elif name in problems:
                collector.add_error((*section, name, "expr"), prefix + problems[name])
            collector.check_defaults(section, {name: fact})

    def _check_calls(self, placeholders: list[str]) -> None:
        tool = self._tool
        calls: dict[JsonPath, Call | None] = {
            (*self._path, "call"): tool.call,
            (*self._path, "undo"): tool.undo,
            (*self._path, "doubt", "lookup"): tool.doubt.lookup,
        }
        for path, call in calls.items():
            if call is None:
                continue
            self._check_request(path, tool.system, call)
            extra_placeholders = _UNDO_PLACEHOLDERS if call is tool.undo else ()
            self._collector.check_placeholders(
                path, call.dump_without_defaults(), [*placeholders, *extra_placeholders]
            )

    def _check_request(self, path: JsonPath, system_name: str, request: HttpRequest) -> None:
        collector = self._collector
        systems = self._config.systems
        for problem in validate_request(self._tool, request):
            collector.add_error((*path, *problem.location), problem.message)
        systems_with_url = [name for name, system in systems.items() if system.url]
        collector.check_references(
            path, [system_name], "systems that have a `url`", systems_with_url
        )
        if system_name in systems_with_url:
            label = f"tools pinned in systems.{system_name}.mcp"
            collector.check_references(path, [request.mcp], label, systems[system_name].mcp)
