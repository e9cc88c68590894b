"""Creates mandates: from a task template, from a parent, or for a person's direct action."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.identity import GRANT_ISSUER, AuthenticatedSubject
from remit_contracts.mandates import Hop, Mandate
from remit_contracts.permissions import (
    Budgets,
    Constraint,
    Permission,
    Permissions,
    sort_and_deduplicate,
)
from remit_contracts.tenant_config import TaskTemplate, TenantConfig
from remit_contracts.types import PERSON, Json, format_first_error, parse_duration
from remit_rules.constraint_validation import validate_permission_patterns, validate_permissions
from remit_rules.mandate_size import check_mandate_size
from remit_rules.narrowing import PermissionEscalationError, narrow_permissions
from remit_rules.normalization import FieldValidationError, normalize_fields, refuse_empty_strings
from remit_rules.patterns.matcher import PatternMatcher
from remit_rules.templates import render_string, render_template
from remit_rules.units import find_unspent_units

_PERMISSIONS_ADAPTER: TypeAdapter[Permissions] = TypeAdapter(Permissions)
_BUDGETS_ADAPTER: TypeAdapter[Budgets] = TypeAdapter(Budgets)
_DIRECT_MANDATE_TTL = timedelta(days=1)
# The purpose of a mandate that is built only to answer an authorization query, and never issued.
EVALUATION_PURPOSE = "evaluation"
# The purpose of a mandate for one action that a person performs without an agent.
DIRECT_PURPOSE = "direct"
# The trusted values of `designated` parameters, by tool name and parameter name.
PinnedValues = dict[str, dict[str, list[Json]]]


class DelegationViolation(NamedTuple):
    """Why a delegation chain is not allowed."""

    code: ErrorCode
    detail: str


def find_delegation_violation(config: TenantConfig, mandate: Mandate) -> DelegationViolation | None:
    """Return why `config` does not allow the chain of `mandate`, or None if it does."""
    agents = [hop.agent for hop in mandate.chain]
    if agents == [PERSON]:
        return None
    root_agent = agents[0]
    template = config.tasks.get(mandate.template or "")
    if template is None or root_agent not in template.agents:
        return DelegationViolation(
            ErrorCode.HOP_FORBIDDEN, f"the task {mandate.template} may not be given to {root_agent}"
        )
    subject = mandate.subject
    if subject.issuer == GRANT_ISSUER:
        grant = config.grants.get(subject.id)
        if grant is None or grant.agent != root_agent:
            return DelegationViolation(
                ErrorCode.HOP_FORBIDDEN, f"the grant {subject.id} is not for {root_agent}"
            )
    for delegator, delegate in pairwise(agents):
        if delegator not in config.agents or delegate not in config.agents[delegator].delegates_to:
            return DelegationViolation(
                ErrorCode.HOP_FORBIDDEN, f"{delegator} may not delegate to {delegate}"
            )
    max_depth = min(mandate.max_depth, template.max_depth)
    if len(agents) > max_depth:
        return DelegationViolation(
            ErrorCode.CHAIN_TOO_DEEP, f"the chain may hold at most {max_depth} agents"
        )
    return None


def _check_mandate(config: TenantConfig, mandate: Mandate) -> None:
    """Raise `RefusalError` if the chain of `mandate` is not allowed, or if it is too large."""
    violation = find_delegation_violation(config, mandate)
    if violation:
        raise RefusalError(violation.code, violation.detail, check="hops")
    check_mandate_size(mandate)


def _describe_value_error(error: ValueError) -> str:
    return format_first_error(error) if isinstance(error, ValidationError) else str(error)


def render_permissions(
    config: TenantConfig, template: TaskTemplate, inputs: Mapping[str, Json]
) -> Permissions:
    """Substitute `inputs` into the template's `tools`, and validate the resulting permissions."""
    permissions = _PERMISSIONS_ADAPTER.validate_python(render_template(template.tools, inputs))
    return validate_permissions(permissions, config.tools)


def render_budgets(template: TaskTemplate, inputs: Mapping[str, Json]) -> Budgets:
    """Substitute `inputs` into the template's `budgets`, and validate the resulting amounts."""
    amounts = {unit: render_string(text, inputs) for unit, text in template.budgets.items()}
    return _BUDGETS_ADAPTER.validate_python(amounts)


def _list_enumerated_values(alternatives: list[Permission], param_name: str) -> list[Json]:
    """Return the `one_of` values for a parameter, or for its items, in all `alternatives`."""
    values: list[Json] = []
    for permission in alternatives:
        constraint = permission.params.get(param_name)
        if constraint is not None:
            values += (constraint.each or constraint).one_of or ()
    return values


def _collect_pinned_values(config: TenantConfig, permissions: Permissions) -> PinnedValues:
    pinned_values: PinnedValues = {}
    for tool_name, alternatives in permissions.items():
        for param_name, param in config.tools[tool_name].params.items():
            values = _list_enumerated_values(alternatives, param_name)
            if param.designated and values:
                pinned_values.setdefault(tool_name, {})[param_name] = sort_and_deduplicate(values)
    return pinned_values


def _is_literal_constraint(template: TaskTemplate, tool_name: str, param_name: str) -> bool:
    """Return whether the template constrains a parameter without using any placeholder."""
    entry = template.tools[tool_name]
    alternatives = entry if isinstance(entry, list) else [entry]
    return all(
        isinstance(permission, dict)
        and "$" not in str(permission.get("params", {}).get(param_name))
        for permission in alternatives
    )


def _select_literal_values(pinned_values: PinnedValues, template: TaskTemplate) -> PinnedValues:
    """Return the pinned values that are literals in `template`, and so not from its inputs."""
    literal_values: PinnedValues = {}
    for tool_name, values_by_param in pinned_values.items():
        literal_values[tool_name] = {
            param_name: values
            for param_name, values in values_by_param.items()
            if _is_literal_constraint(template, tool_name, param_name)
        }
    return literal_values


def create_root_mandate(
    config: TenantConfig,
    template_name: str,
    inputs: Mapping[str, Json],
    subject: AuthenticatedSubject,
    task_id: str,
    hop: Hop,
    now: datetime,
) -> Mandate:
    """Create the first mandate of a task from a template, or raise `RefusalError`."""
    template = config.tasks[template_name]
    try:
        normalized_inputs = normalize_fields(template.inputs, dict(inputs))
        # An empty input would turn `prefix: $directory` into no constraint.
        refuse_empty_strings(template.inputs, normalized_inputs)
        permissions = render_permissions(config, template, normalized_inputs)
        validate_permission_patterns(permissions, PatternMatcher())
        budgets = render_budgets(template, normalized_inputs)
    except ValueError as error:
        detail = f"inputs: {_describe_value_error(error)}"
        raise RefusalError(ErrorCode.PARAMS_INVALID, detail) from None
    pinned_values = _collect_pinned_values(config, permissions)
    if subject.issuer == GRANT_ISSUER:
        # Under a grant the agent supplies the inputs, so values from them are not trusted.
        pinned_values = _select_literal_values(pinned_values, template)
    mandate = Mandate(
        version=1,
        tenant=config.tenant,
        task=task_id,
        template=template_name,
        purpose=template.purpose,
        subject=subject,
        chain=[hop.model_copy(update={"budgets": budgets})],
        max_depth=template.max_depth,
        permissions=permissions,
        pinned=pinned_values,
        expires_at=now + parse_duration(template.expires_in),
    )
    _check_mandate(config, mandate)
    return mandate


def create_direct_mandate(
    config: TenantConfig,
    tool_name: str,
    params: Mapping[str, Json],
    subject: AuthenticatedSubject,
    task_id: str,
    hop: Hop,
    now: datetime,
) -> Mandate:
    """Create a mandate for one action with exactly `params`, or raise `RefusalError`."""
    if tool_name not in config.tools:
        raise RefusalError(ErrorCode.TOOL_UNKNOWN)
    try:
        normalized_params = normalize_fields(config.tools[tool_name].params, dict(params))
    except FieldValidationError as error:
        raise RefusalError(ErrorCode.PARAMS_INVALID, str(error)) from None
    constraints = {name: Constraint(one_of=[value]) for name, value in normalized_params.items()}
    permissions = {tool_name: [Permission(params=constraints)]}
    mandate = Mandate(
        version=1,
        tenant=config.tenant,
        task=task_id,
        purpose=DIRECT_PURPOSE,
        subject=subject,
        chain=[hop.model_copy(update={"budgets": {"actions": "1"}})],
        max_depth=1,
        permissions=permissions,
        pinned=_collect_pinned_values(config, permissions),
        expires_at=now + _DIRECT_MANDATE_TTL,
    )
    _check_mandate(config, mandate)
    return mandate


def _check_budget_units(config: TenantConfig, budgets: Budgets) -> None:
    if not budgets:
        return
    message_by_unit = dict(find_unspent_units(budgets, config.tools.values()))
    if message_by_unit:
        first_unit = min(message_by_unit)
        raise RefusalError(ErrorCode.PARAMS_INVALID, f"budgets: {message_by_unit[first_unit]}")


def _check_budget_amounts(parent: Mandate, budgets: Budgets) -> None:
    """Raise `PermissionEscalationError` if a budget exceeds that of any ancestor."""
    for unit, amount in budgets.items():
        for ancestor in parent.chain:
            if unit in ancestor.budgets and Decimal(amount) > Decimal(ancestor.budgets[unit]):
                raise PermissionEscalationError(f"the budget in {unit}")


def create_child_mandate(
    config: TenantConfig,
    parent: Mandate,
    hop: Hop,
    requested_permissions: Permissions | None,
    expires_at: datetime | None,
    is_final: bool,
) -> Mandate:
    """Delegate `parent` to the agent of `hop`, or raise `RefusalError`.

    Without `requested_permissions`, the child inherits those of `parent`. It never expires later
    than `parent`. If `is_final` is true, it cannot be delegated again.
    """
    if len(parent.chain) >= parent.max_depth:
        raise RefusalError(
            ErrorCode.CHAIN_TOO_DEEP,
            f"the chain may hold at most {parent.max_depth} agents",
            check="hops",
        )
    _check_budget_units(config, hop.budgets)
    permissions = parent.permissions
    try:
        if requested_permissions is not None:
            validated = validate_permissions(requested_permissions, config.tools)
            validate_permission_patterns(validated, PatternMatcher())
            narrowed = narrow_permissions(parent.permissions, validated)
            permissions = _PERMISSIONS_ADAPTER.validate_python(narrowed)
        _check_budget_amounts(parent, hop.budgets)
    except PermissionEscalationError as error:
        raise RefusalError(
            ErrorCode.WIDER_THAN_PARENT, f"more than the parent holds: {error}", check="narrowing"
        ) from None
    except ValueError as error:
        raise RefusalError(ErrorCode.PARAMS_INVALID, _describe_value_error(error)) from None
    child_expires_at = min(parent.expires_at, expires_at or parent.expires_at)
    task_expires_at = parent.task_expires_at or parent.expires_at
    updates = {
        "chain": [*parent.chain, hop],
        "permissions": permissions,
        "pinned": {name: values for name, values in parent.pinned.items() if name in permissions},
        "expires_at": child_expires_at,
        "task_expires_at": task_expires_at if task_expires_at > child_expires_at else None,
        "max_depth": len(parent.chain) + 1 if is_final else parent.max_depth,
    }
    child = parent.model_copy(update=updates)
    _check_mandate(config, child)
    return child
