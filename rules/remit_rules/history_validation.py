"""Checks the settings of a tool that refer to its task's history."""

from remit_contracts.field_types import Designation, Field
from remit_contracts.history import HistoryQuery
from remit_contracts.tenant_config import TenantConfig
from remit_contracts.types import Json
from remit_rules.config_errors import ErrorCollector
from remit_rules.json_values import JsonPath
from remit_rules.paths import KeyPlaceholder, split_path
from remit_rules.request_validation import find_path_problem

_IDENTIFIER_TYPES = ("string", "integer", "email", "url")


def _describe_normal_form(field: Field) -> Json:
    """Return what must be equal for two fields to write equal values in the same way."""
    members = {name: _describe_normal_form(member) for name, member in field.fields.items()}
    return field.type, field.scale, field.element and _describe_normal_form(field.element), members


class HistoryValidator:
    """Checks one tool's labels, queries and designations, and adds its errors to `collector`."""

    def __init__(self, config: TenantConfig, tool_name: str, collector: ErrorCollector) -> None:
        self._tools = config.tools
        self._tool = config.tools[tool_name]
        self._path = ("tools", tool_name)
        self._collector = collector

    def check_tool(self) -> None:
        """Run every check on the tool."""
        tool = self._tool
        for setting in ("untrusted", "trusted_fields"):
            if getattr(tool, setting) and not tool.is_read:
                self._collector.add_error(
                    (*self._path, setting), "describes what is read, so it needs `kind: read`"
                )
        for name, result_path in tool.trusted_fields.items():
            self._check_trusted_path((*self._path, "trusted_fields", name), result_path)
        for name, query in tool.history.items():
            self._check_query((*self._path, "history", name), query)
        for name, designation in tool.history_designations.items():
            path = (*self._path, "params", name, "designated")
            param = tool.params[name]
            if (param.items or param).type not in _IDENTIFIER_TYPES:
                self._collector.add_error(
                    path, f"history can designate only: {', '.join(_IDENTIFIER_TYPES)}, or a list"
                )
            self._check_designation(path, designation)

    def _check_trusted_path(self, path: JsonPath, result_path: str) -> None:
        call = self._tool.call
        is_mcp_result = bool(call and call.mcp and call.result in (None, "."))
        problem = find_path_problem(result_path, is_mcp_result=is_mcp_result)
        if any(isinstance(segment, KeyPlaceholder) for segment in split_path(result_path)):
            problem = "has a placeholder, which only a fact's `from` may have"
        elif call and not call.mcp and not call.result:
            problem = "is a path into the result, so the tool's `call` needs `result`"
        if problem:
            self._collector.add_error(path, problem)

    def _check_query(self, path: JsonPath, query: HistoryQuery) -> None:
        collector = self._collector
        collector.check_references((*path, "tools"), query.tools, "tools", self._tools)
        for name, placeholder in query.params.items():
            param_path = (*path, "params", name)
            own_name = placeholder.removeprefix("$params.")
            collector.check_references(param_path, [own_name], "parameters", self._tool.params)
            own_param = self._tool.params.get(own_name)
            for tool_name in filter(self._tools.__contains__, query.tools):
                params = self._tools[tool_name].params
                collector.check_references(param_path, [name], f"parameters of {tool_name}", params)
                if not own_param or name not in params:
                    continue
                if _describe_normal_form(own_param) != _describe_normal_form(params[name]):
                    collector.add_error(
                        param_path,
                        f"has another type or scale in {tool_name} than {placeholder} has here, "
                        "so the two might never be equal",
                    )

    def _check_designation(self, path: JsonPath, designation: Designation) -> None:
        collector = self._collector
        # A tool without a `call` has a worker, which can report an object. An agent's own
        # report cannot vouch for a value.
        creating_tools = [
            name
            for name, tool in self._tools.items()
            if not (tool.is_read or tool.runs_in) and (tool.call is None or tool.call.object)
        ]
        collector.check_references(
            (*path, "created_by"),
            designation.created_by,
            "tools that are not reads and report an `object`, and do not run in the agent",
            creating_tools,
        )
        collector.check_references(
            (*path, "read_from"), designation.read_from, "tools", self._tools
        )
        for tool_name, field_name in designation.read_from.items():
            if tool_name in self._tools:
                collector.check_references(
                    (*path, "read_from", tool_name),
                    [field_name],
                    f"`trusted_fields` of {tool_name}",
                    self._tools[tool_name].trusted_fields,
                )
