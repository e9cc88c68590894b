"""Reports how roles and task templates were used, so that narrower ones can be drafted."""

from remit_contracts import limits
from remit_contracts.decisions import Decision
from remit_contracts.error_codes import ErrorCode
from remit_contracts.events.audit import MandateIssued
from remit_contracts.mandates import Mandate
from remit_contracts.usage import (
    ActionUsage,
    DelegationPage,
    DelegationUsage,
    UsagePage,
    UsagePeriod,
)
from remit_evidence.event_loader import EventLoader
from remit_evidence.repository.mandates import list_child_mandate_ids
from remit_evidence.rollout.recorded_actions import (
    DecisionInputs,
    RecordedPage,
    build_draft_state,
    normalize_action,
)
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.evaluation_context import EvaluationContext
from remit_rules.suggestion.usage import describe_action_usage, describe_delegation_usage
from remit_runtime.db.connection import Connection
from remit_runtime.messaging.subscription import select_events


def _describe_usage(
    decision: Decision, inputs: DecisionInputs, draft: CompiledTenantConfig
) -> ActionUsage | None:
    """Return None if the action's parameters are not valid under `draft`."""
    action = normalize_action(inputs.action, draft)
    state = build_draft_state(inputs, draft)
    evaluation = EvaluationContext.create(action, state, None, decision.at)
    error = evaluation.input_error
    if error and error.code in (ErrorCode.TOOL_UNKNOWN, ErrorCode.PARAMS_INVALID):
        return None
    return describe_action_usage(evaluation)


def collect_usage(page: RecordedPage, draft: CompiledTenantConfig) -> UsagePage:
    """Describe each action of `page` whose first decision was not a refusal."""
    actions = []
    for row, decision, inputs in page.actions:
        if decision and decision.verdict == "refuse":
            continue
        usage = _describe_usage(decision, inputs, draft) if decision and inputs else None
        if usage:
            actions.append(usage)
        elif row.task and row.tool:
            actions.append(
                ActionUsage(at=row.created_at, task=row.task, tool=row.tool, is_unknowable=True)
            )
    return UsagePage(
        actions=actions,
        examined=len(page.actions),
        total=page.total_count,
        next=page.next_cursor,
    )


async def load_delegation_page(
    connection: Connection, tenant: str, period: UsagePeriod
) -> DelegationPage:
    """Describe one page of the child mandates that were issued in `period`, without duplicates."""
    child_ids = await list_child_mandate_ids(connection, tenant, period)
    loader = EventLoader(connection, tenant)
    children = select_events(await loader.load_events(set(child_ids)), MandateIssued)
    await loader.load_events({child.data.parent for child in children if child.data.parent})
    mandates = {
        record.data.mandate: Mandate.model_validate(record.values["mandate"])
        for record in select_events(loader.get_records_with_values(), MandateIssued)
        if "mandate" in record.values
    }
    delegations: list[DelegationUsage] = []
    for record in children:
        if child := mandates.get(record.data.mandate):
            usage = describe_delegation_usage(child, mandates.get(record.data.parent or ""))
            if usage not in delegations:
                delegations.append(usage)
    next_cursor = child_ids[-1] if len(child_ids) == limits.PAGE_ROWS else None
    return DelegationPage(delegations=delegations, next=next_cursor)
