"""Finds the other actions on the object of an open approval request, for its approvers."""

from dataclasses import replace
from datetime import datetime

from remit_contracts.action_views import RelatedActions
from remit_contracts.error_codes import RefusalError
from remit_contracts.events.actions import DecisionMade, OwnershipTransferEvent
from remit_contracts.identity import AuthenticatedSubject
from remit_contracts.tools import Tool
from remit_evidence.action_records import ActionRecord, iterate_records, load_record
from remit_evidence.action_views import build_status
from remit_evidence.event_loader import EventLoader
from remit_evidence.repository.action_search import list_related_candidates
from remit_evidence.search_keys import list_designated_params, list_key_texts, list_param_digests
from remit_evidence.tables import ActionRow
from remit_rules.action import Action
from remit_rules.approvals import get_eligible_roles
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.control_state import ControlState
from remit_rules.decision import evaluate_action
from remit_rules.replay import read_recorded_facts
from remit_runtime.db.connection import Connection
from remit_runtime.messaging.subscription import select_events

_MAX_CANDIDATE_COUNT = 50
_MAX_LISTED_COUNT = 10


async def may_answer_request(
    connection: Connection,
    row: ActionRow,
    person: AuthenticatedSubject,
    state: ControlState,
    current_time: datetime,
) -> bool:
    """Return whether the action waits for approval, and `person` is eligible to give it now."""
    if row.state != "awaiting_approval" or row.step_count < row.last_step:
        return False
    if state.find_approver_tombstone(row.tenant, person):
        return False
    loader = EventLoader(connection, row.tenant)
    await loader.load_actions({row.id})
    records = loader.get_records_with_values()
    transfers = [record for record in records if isinstance(record.data, OwnershipTransferEvent)]
    first_step = min(transfers, key=lambda record: record.data.step)
    requests = select_events(records, DecisionMade)
    if not requests or "mandate" not in first_step.values:
        return False
    request = max(requests, key=lambda record: record.data.step)
    decision = request.data.decision
    action = Action.from_request(
        row.id, first_step.data.request, request.data.consent, first_step.values
    )
    action = replace(action, history=decision.history)
    facts = read_recorded_facts(request, decision)
    current_decision, evaluation = evaluate_action(action, state, facts, current_time)
    if current_decision.verdict != "needs_approval":
        return False
    try:
        get_eligible_roles(evaluation, person)
    except RefusalError:
        return False
    return True


def _list_shared_params(record: ActionRecord, other: ActionRecord, names: list[str]) -> list[str]:
    """Return those of the parameters `names` in which both actions have a value in common."""
    tenant = record.row.tenant
    return [
        name
        for name in names
        if set(list_param_digests(tenant, [name], record.request_values)).intersection(
            list_param_digests(tenant, [name], other.request_values)
        )
    ]


def _may_show_title(row: ActionRow, other_row: ActionRow, *, has_same_business_key: bool) -> bool:
    """Return whether the approver needs the other action's values, to recognize a duplicate.

    That excludes other tools, and other people's actions that only share a recipient, for example.
    """
    is_same_work = has_same_business_key or other_row.subject == row.subject
    return other_row.tool == row.tool and is_same_work


async def list_related_actions(
    connection: Connection, row: ActionRow, tool: Tool, tenant_config: CompiledTenantConfig
) -> RelatedActions:
    """Return the actions that share the business key of `row`, or else a designated value.

    An action that reported such a value as its object is related too. Reads are not.
    """
    record = await load_record(connection, row)
    values = record.request_values
    texts_by_name = {
        name: texts
        for name in tool.business_key or list_designated_params(tool)
        if (texts := list_key_texts(values.get(f"params.{name}")))
    }
    names = list(texts_by_name)
    object_ids = [text for texts in texts_by_name.values() for text in texts]
    candidates = await list_related_candidates(
        connection,
        row,
        key_digests=list_param_digests(row.tenant, names, values),
        needs_all_keys=bool(tool.business_key),
        object_ids=object_ids,
        limit=_MAX_CANDIDATE_COUNT,
    )
    actions = []
    async for other in iterate_records(connection, row.tenant, candidates):
        shared_names = _list_shared_params(record, other, names)
        has_same_business_key = bool(tool.business_key) and shared_names == names
        has_same_key = has_same_business_key if tool.business_key else bool(shared_names)
        has_same_object = other.row.system == row.system and other.row.object_id in object_ids
        if has_same_key or has_same_object:
            may_show = _may_show_title(row, other.row, has_same_business_key=has_same_business_key)
            visible_values = other.request_values if may_show else None
            actions.append(build_status(other, tenant_config, visible_values))
    return RelatedActions(
        params=names,
        actions=actions[:_MAX_LISTED_COUNT],
        has_more=len(actions) > _MAX_LISTED_COUNT or len(candidates) == _MAX_CANDIDATE_COUNT,
    )
