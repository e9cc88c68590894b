"""The checks of a decision, except policy and approval. Each returns a failure or None."""

from remit_contracts.error_codes import ErrorCode
from remit_contracts.field_types import Designation
from remit_contracts.identity import Actor
from remit_contracts.tenant_config import AgentConfig
from remit_contracts.types import PERSON
from remit_rules.approvals import is_preparer
from remit_rules.check_failure import CheckFailure
from remit_rules.constraints import (
    find_field_violation,
    format_violation,
    get_denial_reason,
)
from remit_rules.delegation import EVALUATION_PURPOSE, find_delegation_violation
from remit_rules.evaluation_context import EvaluationContext
from remit_rules.history_keys import list_designated_values
from remit_rules.json_values import coerce_to_list
from remit_rules.value_sets import ValueSet


def check_revocation(evaluation: EvaluationContext) -> CheckFailure | None:
    """Fail if a tombstone covers the action, and cite the tombstone's events as inputs."""
    tombstone = evaluation.state.find_tombstone(evaluation.action)
    if tombstone is None:
        return None
    evaluation.input_event_ids.update(tombstone.events)
    return CheckFailure(tombstone.reason.code, tombstone.reason.detail)


def check_validity(evaluation: EvaluationContext) -> CheckFailure | None:
    """Fail if the tenant is suspended, the mandate has expired or `start_by` has passed."""
    if evaluation.tenant_config.config.suspended:
        return CheckFailure(ErrorCode.TENANT_SUSPENDED)
    if evaluation.now >= evaluation.action.mandate.expires_at:
        return CheckFailure(ErrorCode.MANDATE_EXPIRED)
    start_by = evaluation.action.request.start_by
    if start_by and evaluation.now >= start_by:
        return CheckFailure(ErrorCode.ACTION_EXPIRED)
    return None


def is_registered_instance(agent: AgentConfig, actor: Actor) -> bool:
    """Return whether `agent` lists the workload of `actor`, or its key if it has no workload."""
    if actor.workload is None:
        return actor.key in agent.keys
    return any(
        workload.issuer == actor.workload.issuer and workload.subject == actor.workload.id
        for workload in agent.workloads
    )


def check_agents(evaluation: EvaluationContext) -> CheckFailure | None:
    """Require active agents in the chain, and a registered actor with approved versions."""
    actor = evaluation.action.request.actor
    agents = evaluation.tenant_config.config.agents
    if actor.agent == PERSON:
        return None
    for hop in evaluation.action.mandate.chain:
        if hop.agent not in agents or agents[hop.agent].lifecycle != "active":
            return CheckFailure(
                ErrorCode.AGENT_INACTIVE, f"{hop.agent} is not registered and active"
            )
    agent = agents[actor.agent]
    if not is_registered_instance(agent, actor):
        return CheckFailure(ErrorCode.INSTANCE_UNKNOWN)
    for kind, claimed_version, approved_versions in (
        ("model", actor.claimed.model, agent.models),
        ("prompt", actor.claimed.prompt, agent.prompts),
        ("workflow", actor.claimed.workflow, agent.workflows),
    ):
        if approved_versions and claimed_version not in approved_versions:
            return CheckFailure(
                ErrorCode.VERSION_UNAPPROVED,
                f"the {kind} version is not approved for {actor.agent}",
            )
    return None


def check_hops(evaluation: EvaluationContext) -> CheckFailure | None:
    """Fail if the current configuration does not allow the mandate's delegation chain."""
    config = evaluation.tenant_config.config
    violation = find_delegation_violation(config, evaluation.action.mandate)
    if violation is None:
        return None
    return CheckFailure(violation.code, violation.detail)


def check_scope(evaluation: EvaluationContext) -> CheckFailure | None:
    """Fail if the mandate has no permission for the tool."""
    tool_name = evaluation.action.request.tool
    if tool_name in evaluation.action.mandate.permissions:
        return None
    return CheckFailure(ErrorCode.OUTSIDE_MANDATE, f"the mandate lacks {tool_name}")


def check_history(evaluation: EvaluationContext) -> CheckFailure | None:
    """Require that each system of the tool accepts every classification that the task has read."""
    history = evaluation.action.history
    if history is None:
        return CheckFailure(ErrorCode.UNAVAILABLE, "the task's history was not loaded")
    for system_name, accepts in evaluation.tool.accepted_classifications.items():
        refused_names = [name for name in history.classifications if name not in accepts]
        if refused_names:
            detail = (
                f"this task has read {', '.join(refused_names)} data, "
                f"which {system_name} does not accept"
            )
            if evaluation.action.mandate.session:
                detail += "; the user can close this chat and start a new conversation in Remit"
            return CheckFailure(ErrorCode.DATA_NOT_ACCEPTED, detail)
    return None


def check_inputs(evaluation: EvaluationContext) -> CheckFailure | None:
    """Fail if the tool is unknown, a parameter is invalid, or a fact has no value."""
    return evaluation.input_error


def check_subject(evaluation: EvaluationContext) -> CheckFailure | None:
    """Require that the subject's current roles permit the action."""
    action = evaluation.action
    tenant_config = evaluation.tenant_config
    effective_roles = evaluation.resolve_roles(action.mandate.subject)
    is_direct = (
        action.request.actor.agent == PERSON and action.mandate.purpose != EVALUATION_PURPOSE
    )
    if is_direct and "act" not in tenant_config.get_powers(effective_roles.roles):
        return CheckFailure(ErrorCode.OUTSIDE_SUBJECT_ROLE, "the subject may not act directly")
    permissions = tenant_config.get_permissions(sorted(effective_roles.roles), action.request.tool)
    denial = get_denial_reason(permissions, action.params, evaluation.constraint_context)
    if not denial:
        return None
    if effective_roles.is_unknown:
        return CheckFailure(
            ErrorCode.OUTSIDE_SUBJECT_ROLE, "neither SCIM nor `people` knows the subject"
        )
    if effective_roles.has_stale_groups:
        return CheckFailure(ErrorCode.ROLES_STALE)
    return CheckFailure(ErrorCode.OUTSIDE_SUBJECT_ROLE, f"under the subject's roles, {denial}")


def check_mandate(evaluation: EvaluationContext) -> CheckFailure | None:
    """Require that the parameters and facts satisfy one of the mandate's permissions."""
    action = evaluation.action
    permissions = action.mandate.permissions.get(action.request.tool, ())
    denial = get_denial_reason(permissions, action.params, evaluation.constraint_context)
    if denial:
        return CheckFailure(ErrorCode.OUTSIDE_MANDATE, f"under the mandate, {denial}")
    return None


def check_agent_roles(evaluation: EvaluationContext) -> CheckFailure | None:
    """Require that the roles of every agent in the chain permit the action."""
    action = evaluation.action
    for hop in action.mandate.chain:
        agent = evaluation.tenant_config.config.agents.get(hop.agent)
        if agent is None:
            # An agent that is no longer registered has already failed `check_agents`.
            continue
        permissions = evaluation.tenant_config.get_permissions(agent.roles, action.request.tool)
        denial = get_denial_reason(permissions, action.params, evaluation.constraint_context)
        if denial:
            return CheckFailure(
                ErrorCode.OUTSIDE_AGENT_ROLE, f"under the roles of {hop.agent}, {denial}"
            )
    return None


def check_tool(evaluation: EvaluationContext) -> CheckFailure | None:
    """Enforce the system's `accepts` list and each parameter's `allow` constraint."""
    params = evaluation.action.params
    compiled_tool = evaluation.tool
    tool = compiled_tool.definition
    accepted_classifications = compiled_tool.system.accepts
    if accepted_classifications is not None and tool.classification not in accepted_classifications:
        return CheckFailure(
            ErrorCode.OUTSIDE_TOOL, f"{tool.system} does not accept {tool.classification} data"
        )
    constraints = {
        name: constraint
        for name, constraint in compiled_tool.allow.items()
        if params.get(name) is not None
    }
    violation = find_field_violation(constraints, params, evaluation.constraint_context)
    if violation:
        return CheckFailure(ErrorCode.OUTSIDE_TOOL, format_violation(f"params.{violation}"))
    return None


def _is_designated(evaluation: EvaluationContext, name: str, designation: Designation) -> bool:
    """Return whether the parameter `name`, or each item of it, comes from a trusted source."""
    action = evaluation.action
    pinned_values = action.mandate.pinned.get(action.request.tool, {}).get(name, ())
    fact = evaluation.constraint_context.facts.get(designation.fact or "")
    is_trusted = ValueSet([*pinned_values, *coerce_to_list(fact)]).contains_strictly
    value = action.params[name]
    if is_trusted(value):
        return True
    origins = action.history.origins.get(name, ()) if action.history else ()
    return all(
        is_trusted(item) or (index < len(origins) and origins[index] is not None)
        for index, item in enumerate(list_designated_values(value))
    )


def _describe_missing_designation(name: str, designation: Designation) -> str:
    sources = ["pinned by the subject"]
    if designation.fact:
        sources.append(f"found in the fact {designation.fact}")
    sources += [f"created by {tool} in this task" for tool in designation.created_by]
    sources += [
        f"read as {field} by {tool} in this task" for tool, field in designation.read_from.items()
    ]
    return f"params.{name} was not {', nor '.join(sources)}"


def check_designation(evaluation: EvaluationContext) -> CheckFailure | None:
    """Require that each `designated` parameter is pinned, equals a fact or comes from history.

    If the parameter names an approval rule, any other value requires that approval instead.
    """
    for name, param in evaluation.tool.definition.params.items():
        designation = param.designated
        if designation is None or name not in evaluation.action.params:
            continue
        if _is_designated(evaluation, name, designation):
            continue
        if designation.approval is None:
            detail = _describe_missing_designation(name, designation)
            return CheckFailure(ErrorCode.NOT_DESIGNATED, detail)
        evaluation.approval_rules.add(designation.approval)
    return None


def check_separation(evaluation: EvaluationContext) -> CheckFailure | None:
    """Fail if a `prepared_by` fact names the subject or an agent in the chain."""
    if not evaluation.tool.definition.prepared_by:
        return None
    mandate = evaluation.action.mandate
    participants = [mandate.subject.id, *(hop.agent for hop in mandate.chain)]
    if any(is_preparer(evaluation, name) for name in participants):
        return CheckFailure(
            ErrorCode.DUTIES_NOT_SEPARATE, "the subject, or an agent in the chain, prepared this"
        )
    return None
