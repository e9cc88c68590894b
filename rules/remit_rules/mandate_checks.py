"""Checks that a mandate may be issued or exchanged, apart from tombstones."""

from datetime import datetime

from remit_contracts.error_codes import ErrorCode, Reason, RefusalError
from remit_contracts.mandates import Mandate
from remit_contracts.tenant_config import TenantConfig
from remit_rules.control_state import ControlState


def find_termination_reason(config: TenantConfig, mandate: Mandate, now: datetime) -> Reason | None:
    """Return why `mandate` can no longer be used at all, or None if it can."""
    if config.suspended:
        return Reason.from_code(ErrorCode.TENANT_SUSPENDED, "validity")
    if now >= mandate.expires_at:
        return Reason.from_code(ErrorCode.MANDATE_EXPIRED, "validity")
    if not mandate.template:
        # A person's direct action has no agent.
        return None
    for hop in mandate.chain:
        agent = config.agents.get(hop.agent)
        if agent is None or agent.lifecycle != "active":
            detail = f"{hop.agent} is not registered and active"
            return Reason.from_code(ErrorCode.AGENT_INACTIVE, "agents", detail)
    return None


def check_task_roles(state: ControlState, mandate: Mandate, now: datetime) -> None:
    """Raise `RefusalError` unless the subject has a role of the template, or may act directly."""
    tenant_config = state.tenants[mandate.tenant]
    effective_roles = state.resolve_roles(tenant_config, mandate.subject, now)
    template = tenant_config.config.tasks.get(mandate.template or "")
    if template:
        is_authorized = not effective_roles.roles.isdisjoint(template.roles)
    else:
        is_authorized = "act" in tenant_config.get_powers(effective_roles.roles)
    if is_authorized:
        return
    if effective_roles.has_stale_groups:
        raise RefusalError(ErrorCode.ROLES_STALE, check="subject")
    raise RefusalError(
        ErrorCode.OUTSIDE_SUBJECT_ROLE, "the subject has no role for this task", "subject"
    )
