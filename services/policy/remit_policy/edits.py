"""Builds and validates the action that replaces a request when an approver edits it."""

from typing import NamedTuple

from remit_contracts.canonical_json import derive_id
from remit_contracts.decisions import ApprovalState, EditRecord
from remit_contracts.disclosures import Disclosures, generate_salt
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.types import Json
from remit_policy.approval_context import ApprovalContext
from remit_policy.history import HistoryReader
from remit_policy.job_payloads import PolicyJob, PolicyJobPayload
from remit_rules.action import Action, list_edits
from remit_rules.approvals import build_approval_binding, can_be_approved
from remit_rules.control_state import ControlState
from remit_rules.decision import evaluate_action
from remit_rules.normalization import FieldValidationError, normalize_fields
from remit_runtime.clock import Clock
from remit_runtime.connectors.facts import fetch_facts
from remit_runtime.connectors.system_client import SystemClient
from remit_runtime.jobs.job import Job


class EditedJob(NamedTuple):
    """The job that replaces an open request, and the names of the parameters that differ."""

    job: PolicyJob
    changed_names: list[str]


def derive_replacement_id(action_id: str) -> str:
    """Return the id of the action that an edit of `action_id` creates."""
    return derive_id("edit", action_id)


def build_edited_job(context: ApprovalContext, edits: dict[str, Json], note: str) -> EditedJob:
    """Apply `edits` to the request's parameters. Refuse edits that are invalid or change none."""
    original = context.evaluation.action
    editor = context.approver.subject
    declared_params = context.evaluation.tool.definition.params
    try:
        params = normalize_fields(declared_params, original.params | edits, lenient=True)
    except FieldValidationError as error:
        raise RefusalError(ErrorCode.PARAMS_INVALID, f"params.{error}") from None
    changed_names = [
        name
        for name in params
        if name not in original.params or params[name] != original.params[name]
    ]
    if not changed_names:
        raise RefusalError(ErrorCode.PARAMS_INVALID, "the edit changes nothing")

    history = list_edits(original.request, original.values, original.params)
    history.append(EditRecord(original=original.id, by=editor, params=changed_names, note=note))
    binding = build_approval_binding(context.evaluation)
    disclosures = original.values.only(["mandate"]) | Disclosures.bind(params, "params.")
    disclosures |= Disclosures.bind(
        {
            "salt": generate_salt(),
            "edits": [edit.dump_without_defaults() for edit in history],
            "binding": binding,
            "first_binding": context.job.disclosures.get("first_binding") or binding,
        }
    )
    payload = PolicyJobPayload(
        request=original.request.model_copy(
            update={"editors": [*original.request.editors, editor]}
        ),
        consent=ApprovalState(demanded=context.approval.rules),
        trace=context.job.payload.trace,
        step=0,
    )
    job_id = derive_replacement_id(original.id)
    job = Job(job_id, original.tenant, context.job.fairness_key, payload, disclosures)
    return EditedJob(job, changed_names)


class EditValidator:
    """Evaluates an edited action with current facts, before it replaces the original."""

    def __init__(
        self, systems: SystemClient, history: HistoryReader, state: ControlState, clock: Clock
    ) -> None:
        self._systems = systems
        self._history = history
        self._state = state
        self._clock = clock

    async def validate_action(self, action: Action) -> None:
        """Raise `RefusalError` if `action` would be refused, or if nobody could approve it."""
        action = await self._history.attach_history(action)
        facts = await fetch_facts(self._systems, self._state, action, self._clock)
        decision, evaluation = evaluate_action(action, self._state, facts, self._clock())
        if decision.verdict == "refuse":
            reason = decision.reasons[0]
            raise RefusalError(reason.code, reason.detail, reason.check)
        if not can_be_approved(evaluation):
            raise RefusalError(
                ErrorCode.FORBIDDEN,
                f"nobody could approve the edited request: it {decision.reasons[0].detail}, "
                "other than its editor and with `approves` for the new values",
                "approval",
            )
