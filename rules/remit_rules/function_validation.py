"""Checks a tool that runs in the agent's process, whose result is only the agent's claim."""

from remit_contracts.tools import Tool
from remit_rules.config_errors import ErrorCollector
from remit_rules.json_values import JsonPath


def check_function_tool(tool: Tool, path: JsonPath, collector: ErrorCollector) -> None:
    """Add an error for each setting that cannot be combined with `runs_in: agent`."""
    if tool.runs_in != "agent":
        return
    conflicts = (
        ("call", tool.call, "the agent's function carries the tool out"),
        ("undo", tool.undo, "the agent's report would direct a request that Remit makes"),
        ("trusted_fields", tool.trusted_fields, "the agent writes the tool's result"),
        ("doubt", tool.doubt.mode == "idempotent", "a function gets no idempotency key"),
    )
    for setting, is_set, cause in conflicts:
        if is_set:
            collector.add_error((*path, setting), f"cannot be used with `runs_in: agent`: {cause}")
