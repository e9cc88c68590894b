"""Describes what an action or a delegation needed from roles and from its task template."""

from remit_contracts.mandates import Mandate
from remit_contracts.usage import ActionUsage, DelegationUsage
from remit_rules.budgets import compute_spending
from remit_rules.evaluation_context import EvaluationContext


def describe_action_usage(evaluation: EvaluationContext) -> ActionUsage:
    """Describe an action whose parameters are valid."""
    action = evaluation.action
    subject_roles = evaluation.resolve_roles(action.mandate.subject).roles
    role_lists = evaluation.tenant_config.list_chain_roles(action.mandate, subject_roles)
    return ActionUsage(
        at=evaluation.now,
        task=action.request.task,
        template=action.mandate.template,
        roles=sorted({role for roles in role_lists for role in roles}),
        tool=action.request.tool,
        params=action.params,
        spending={unit: f"{amount:f}" for unit, amount in compute_spending(evaluation).items()},
    )


def describe_delegation_usage(child: Mandate, parent: Mandate | None) -> DelegationUsage:
    """Describe the request for `child`. A child that equals `parent` counts as inheriting."""
    is_inherited = parent is not None and child.permissions == parent.permissions
    tools = {
        tool_name: sorted({name for permission in alternatives for name in permission.params})
        for tool_name, alternatives in child.permissions.items()
    }
    return DelegationUsage(
        template=child.template,
        tools={} if is_inherited else tools,
        budgets=child.chain[-1].budgets,
    )
