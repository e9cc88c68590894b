"""Separates what a task template says for every task from what depends on its inputs."""

from remit_contracts.permissions import Permission
from remit_contracts.tenant_config import TenantConfig
from remit_contracts.types import Json
from remit_rules.constraint_validation import validate_permissions


def has_placeholder(value: Json) -> bool:
    """Return whether rendering could change `value`."""
    return "$" in str(value)


def list_alternatives(entry: Json) -> list[Json]:
    """Return a tool's permissions as a file has them, in which a single one may be bare."""
    return entry if isinstance(entry, list) else [entry]


def get_param_constraints(permission: Json) -> dict[str, Json] | None:
    """Return the unparsed `params` of `permission`, or None if only rendering gives its shape."""
    if not isinstance(permission, dict) or has_placeholder(list(permission)):
        return None
    constraints = permission.get("params", {})
    if not isinstance(constraints, dict) or has_placeholder(list(constraints)):
        return None
    return constraints


def extract_literal_permissions(
    config: TenantConfig, template_name: str
) -> dict[str, list[Permission]]:
    """Return a template's permissions, with only the `params` constraints that use no input."""
    permissions: dict[str, list[Permission]] = {}
    for tool_name, entry in config.tasks[template_name].tools.items():
        for alternative in list_alternatives(entry):
            constraints = get_param_constraints(alternative) or {}
            params = {
                name: value for name, value in constraints.items() if not has_placeholder(value)
            }
            permissions.setdefault(tool_name, []).append(Permission(params=params))
    return validate_permissions(permissions, config.tools)
