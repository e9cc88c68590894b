"""Builds the outcome of an action, and decides how much of it a caller may see."""

from datetime import datetime

from pydantic_core import from_json

from remit_contracts import limits, topics
from remit_contracts.disclosures import NO_DISCLOSURES, Disclosures
from remit_contracts.error_codes import Reason
from remit_contracts.events.actions import OutcomeReported
from remit_contracts.intents import Outcome
from remit_contracts.types import Json
from remit_intent.action_status import ActionStatus, ActionStep, compute_permissions_digest
from remit_rules.action import Action
from remit_rules.control_state import ControlState
from remit_runtime.auth.mandate_tokens import VerifiedToken
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.jobs.deliveries import create_delivery


def _build_outcome_fields(step: ActionStep) -> dict[str, Json]:
    """Return the fields that `Outcome` and `OutcomeReported` share."""
    return {
        "action": step.id,
        "state": step.state,
        "step": step.step,
        "reason": Reason.model_validate_json(step.reason) if step.reason else None,
        "object": step.object_id,
        "related": step.related_action_id,
    }


def _collect_business_values(step: ActionStep) -> dict[str, Json]:
    """Return those of an outcome's `OUTCOME_VALUES` that `step` has."""
    business_values = {}
    if step.result and (result := from_json(step.result)) is not None:
        business_values["result"] = result
    if step.system_message is not None and step.state != "succeeded":
        business_values["system_message"] = step.system_message
    if step.rejection_note:
        business_values["rejection_note"] = step.rejection_note
    return business_values


def build_outcome(step: ActionStep, *, with_result: bool) -> Outcome:
    """Return the outcome. It holds business values only if `with_result`."""
    business_values = _collect_business_values(step) if with_result else {}
    return Outcome(**_build_outcome_fields(step), **business_values)


def may_disclose_result(
    status: ActionStatus,
    verified_token: VerifiedToken | None,
    state: ControlState,
    current_time: datetime,
) -> bool:
    """Return whether the holder of `verified_token` may see the action's result.

    The result was filtered by one mandate's permissions, and is disclosed only while they hold.
    """
    if not status.has_result or verified_token is None or not status.tool:
        return False
    mandate = verified_token.mandate
    if not status.belongs_to_mandate(mandate.id):
        return False
    # A rejected read has only an approver's note, which does not go stale as read data does.
    if status.permissions_digest and status.state != "rejected":
        stored_at = status.result_stored_at
        if stored_at and (current_time - stored_at).total_seconds() >= limits.READ_RESULT_LIFE_S:
            return False
        current_digest = compute_permissions_digest(mandate, status.tool, state, current_time)
        is_permitted = status.permissions_digest == current_digest
    else:
        tenant_config = state.tenants[mandate.tenant]
        roles = state.resolve_roles(tenant_config, mandate.subject, current_time).roles
        is_permitted = bool(tenant_config.get_permissions(roles, status.tool))
    if not is_permitted:
        return False
    return not verified_token.get_termination_reason(state, verified_token.token.key, current_time)


def emit_outcome_event(
    unit_of_work: UnitOfWork,
    step: ActionStep,
    agent: str,
    intent_id: str,
    *,
    is_repeat: bool,
    with_result: bool,
) -> None:
    """Emit the response to an intent that `agent` sent through Kafka."""
    business_values = _collect_business_values(step) if with_result else {}
    unit_of_work.emit_event(
        OutcomeReported(**_build_outcome_fields(step), intent=intent_id, repeat=is_repeat),
        step.tenant,
        step.id,
        Disclosures.bind(business_values) if business_values else NO_DISCLOSURES,
        topic=topics.OUTCOMES.get_member_name(step.tenant, agent),
    )


def serialize_callback(action: Action, state: ControlState, current_time: datetime) -> str:
    """Return the JSON of the webhook to send when `action` ends, with its data left empty."""
    delivery = create_delivery(
        action, state, "action.ended", {}, current_time, action.mandate.agent
    )
    return delivery.model_dump_json()
