"""Writes the first test of a draft tenant."""

from collections.abc import Mapping

from remit_cli.scaffold.tenant_writer import APPROVER_NAME, TASK_NAME, USER_NAME
from remit_cli.yaml_output import dump_yaml
from remit_contracts.field_types import Field, Param
from remit_contracts.tools import Tool
from remit_contracts.types import Json
from remit_rules.normalization import build_example_value

_HEADER = "# Run these with `remit test`. They need no server.\n"


def _is_required(field: Field) -> bool:
    return not field.optional and field.default is None


def _build_example_params(tool: Tool) -> dict[str, Json] | None:
    """Return values for the required parameters, or None if one needs a value that is unknown."""
    params: dict[str, Json] = {}
    required_params: dict[str, Param] = {
        name: param for name, param in tool.params.items() if _is_required(param)
    }
    for name, param in required_params.items():
        if param.allow is None:
            params[name] = build_example_value(param)
        elif param.allow.one_of and param.allow.model_fields_set == {"one_of"}:
            params[name] = param.allow.one_of[0]
        else:
            return None
    return params


def render_example_tests(tools: Mapping[str, Tool]) -> str:
    """Return a test file that passes under the policies of a draft."""
    open_step = {"open": TASK_NAME, "subject": USER_NAME}
    tests: list[Json] = [
        {"name": "the user can open a task", "steps": [open_step | {"expect": "succeeded"}]}
    ]
    for name, tool in tools.items():
        params = _build_example_params(tool)
        if params is not None:
            steps = [
                open_step,
                {"call": name, "params": params, "expect": "awaiting_approval"},
                {"reject": APPROVER_NAME, "expect": "rejected"},
            ]
            tests.append({"name": "a change waits for approval", "steps": steps})
            break
    return _HEADER + dump_yaml({"tests": tests})
