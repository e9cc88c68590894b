"""The status of an action: its rows and its result, in a form cheap enough for the hot path."""

from dataclasses import dataclass, fields, replace
from datetime import datetime

from remit_contracts.canonical_json import compute_digest
from remit_contracts.error_codes import Reason
from remit_contracts.intents import FINAL_STATES, RUNNING_STATES, Intent, State, is_awaiting_agent
from remit_contracts.mandates import Mandate
from remit_contracts.types import Json
from remit_rules.control_state import ControlState


@dataclass(slots=True, kw_only=True)
class ActionStep:
    """An action's `LatestStepRow`, and its `ResultRow` if it has one.

    Attributes:
        reason: The JSON of a `Reason`.
        changed_at: The time of the step.
        result: The JSON of the business system's response.
        rejection_note: The approver's note. It is stored only with the action that they rejected,
            so erasing that action also removes it from those that repeat the request.
    """

    id: str
    tenant: str
    step: int = 1
    state: State = "accepted"
    reason: str | None = None
    object_id: str | None = None
    related_action_id: str | None = None
    changed_at: datetime | None = None
    result: str | None = None
    system_message: str | None = None
    rejection_note: str | None = None
    result_stored_at: datetime | None = None

    @property
    def is_final(self) -> bool:
        """Whether the action has ended."""
        return self.state in FINAL_STATES

    @property
    def is_reportable(self) -> bool:
        """Whether the action is final, or waits for the agent or something that may take long."""
        if self.state not in RUNNING_STATES:
            return True
        return bool(self.reason and is_awaiting_agent(Reason.model_validate_json(self.reason)))

    @property
    def has_result(self) -> bool:
        """Whether there is a result, a business system's error text or an approver's note."""
        return bool(self.result or self.system_message or self.rejection_note)


_STEP_ATTRIBUTES = tuple(field.name for field in fields(ActionStep))


@dataclass(slots=True, kw_only=True)
class ActionStatus(ActionStep):
    """An `ActionRow` with its latest step.

    Attributes:
        submission_id: The id of the signed intent and token that began the action.
        fingerprint: A digest of the idempotency key and the parameters.
        mandate_ids: The action's mandate and those that it was delegated from.
        permissions_digest: For a read, a digest of the permissions that it ran with.
        intent_id: The `jti` of the intent that began the action.
        callback: The JSON of the webhook to send when the action ends, without its data.
        generation: The action's position among those of `operation_id`, counted from 1.
        write_task: The task of any action that is not a read.
        awaits_delivery: The tool is idempotent, and the final outcome has not yet been returned
            to the agent.
        result_bytes: The size of the stored result, which is known even if it was not loaded.
    """

    submission_id: str | None = None
    fingerprint: str | None = None
    mandate_ids: list[str] | None = None
    agent: str | None = None
    tool: str | None = None
    permissions_digest: str | None = None
    intent_id: str | None = None
    is_from_kafka: bool = False
    callback: str | None = None
    operation_id: str | None = None
    generation: int | None = None
    write_task: str | None = None
    awaits_delivery: bool = False
    result_bytes: int = 0

    def with_step(self, step: ActionStep) -> ActionStatus:
        """Return a copy of this status whose latest step is `step`."""
        return replace(self, **{name: getattr(step, name) for name in _STEP_ATTRIBUTES})

    @property
    def has_undelivered_outcome(self) -> bool:
        """Whether returning this status to the agent must be recorded first.

        After that record, the agent's next identical call runs again.
        """
        return self.awaits_delivery and self.is_final

    def belongs_to_mandate(self, mandate_id: str) -> bool:
        """Return whether `mandate_id` is the action's mandate or one of its ancestors."""
        return mandate_id in (self.mandate_ids or ())


def list_mandate_ids(mandate: Mandate) -> list[str]:
    """Return the id of every mandate in the delegation chain of `mandate`."""
    return [hop.mandate for hop in mandate.chain]


def compute_fingerprint(intent: Intent, params: Json) -> str:
    """Return a digest of the intent's key and `params`.

    This service stores the key nowhere else, which makes `params` harder to guess from the digest.
    """
    return compute_digest([intent.key, params])


def compute_permissions_digest(
    mandate: Mandate, tool_name: str, state: ControlState, current_time: datetime
) -> str:
    """Return a digest of the policies and permissions that decide what `mandate` may read."""
    tenant_config = state.tenants[mandate.tenant]
    compiled_tool = tenant_config.get_tool(tool_name)
    agents = tenant_config.config.agents
    subject_roles = state.resolve_roles(tenant_config, mandate.subject, current_time).roles
    role_lists = [sorted(subject_roles)]
    role_lists += [agents[hop.agent].roles for hop in mandate.chain if hop.agent in agents]
    permission_lists = []
    for roles in role_lists:
        permissions = tenant_config.get_permissions(roles, tool_name)
        permission_lists.append([permission.dump_without_defaults() for permission in permissions])
    policies_digest = compiled_tool.policies.digest if compiled_tool else None
    return compute_digest([mandate.id, policies_digest, permission_lists])


def create_accepted_status(
    action_id: str, mandate: Mandate, tool_name: str, state: ControlState, current_time: datetime
) -> ActionStatus:
    """Return the status of an action at its first step."""
    status = ActionStatus(
        id=action_id,
        tenant=mandate.tenant,
        mandate_ids=list_mandate_ids(mandate),
        agent=mandate.agent,
        tool=tool_name,
    )
    tool = state.tenants[mandate.tenant].config.tools.get(tool_name)
    if tool and tool.is_read:
        status.permissions_digest = compute_permissions_digest(
            mandate, tool_name, state, current_time
        )
    else:
        status.write_task = mandate.task
    return status
