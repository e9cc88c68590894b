"""Reduces an action's record to what one reader may see of it."""

from contextlib import suppress

from remit_contracts.action_views import (
    ActionDetails,
    ActionOutcome,
    ActionStatus,
    Answer,
    DecidedAction,
)
from remit_contracts.disclosures import Disclosures
from remit_contracts.wording import format_person, format_short_id
from remit_evidence.access import Reader
from remit_evidence.action_records import ActionRecord
from remit_evidence.disclosure import DisclosureRules
from remit_evidence.tables import ActionRow
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.titles import render_title
lazy from remit_rules.derived_facts import DerivedFactError


def _render_title(
    row: ActionRow, tenant_config: CompiledTenantConfig, values: Disclosures, *, may_derive: bool
) -> str:
    tool_name = row.tool or "Unknown tool"
    if row.compensated_action_id:
        return f"Undo action {format_short_id(row.compensated_action_id)} ({tool_name})"
    tool = tenant_config.config.tools.get(tool_name)
    params = values.get_by_prefix("params.")
    facts = values.get_by_prefix("facts.")
    if may_derive and tool and any(name in (tool.title or "") for name in tool.derived_fields):
        compiled_tool = tenant_config.get_tool(tool_name)
        if compiled_tool and compiled_tool.derived_facts and row.erased_by is None:
            subject_id = format_person(row.subject)
            # The values are those of the definition at the time, which may have changed since.
            with suppress(DerivedFactError):
                facts = compiled_tool.derived_facts.add_values(
                    params, facts, subject_id, row.created_at
                )
    return render_title(tool_name, tool, params, facts)


def build_status(
    record: ActionRecord,
    tenant_config: CompiledTenantConfig,
    values: Disclosures | None,
    *,
    may_derive: bool = False,
) -> ActionStatus:
    """Return the action's state, with a title that uses only the parameters and facts `values`.

    Without `values`, the title is the tool's name. `may_derive` also allows derived facts.
    """
    row = record.row
    title = row.tool or ""
    if values is not None:
        title = _render_title(row, tenant_config, values, may_derive=may_derive)
    return ActionStatus(
        action=row.id,
        title=title,
        at=row.created_at,
        state=row.state,
        code=row.code,
        is_undone=record.is_undone,
        has_missing_steps=row.step_count < row.last_step,
    )


def _build_outcome(
    record: ActionRecord, status: ActionStatus, answers: list[Answer]
) -> ActionOutcome:
    row = record.row
    return ActionOutcome(
        **dict(status),
        subject=row.subject,
        agent=row.agent,
        reason=record.reason,
        answers=answers,
        is_erased=row.erased_by is not None,
    )


def _create_rules(record: ActionRecord, reader: Reader) -> DisclosureRules:
    return DisclosureRules([reader.list_value_patterns(record.row.system)], is_full_config=False)


def _select_visible_values(record: ActionRecord, reader: Reader) -> Disclosures:
    """Return the parameters and the latest facts that `reader` may see."""
    values = record.request_values | record.get_latest_facts()
    return values.only(filter(_create_rules(record, reader).matches_patterns, values.disclosures))


def build_visible_status(
    record: ActionRecord, tenant_config: CompiledTenantConfig, reader: Reader
) -> ActionStatus:
    """Return the action's state, with a title made of the values that `reader` may see."""
    is_auditor = not (reader.is_own_only or reader.is_relying_party)
    return build_status(
        record, tenant_config, _select_visible_values(record, reader), may_derive=is_auditor
    )


def get_visible_object(record: ActionRecord, reader: Reader) -> str | None:
    """Return the object's id, unless `reader` is the subject, whose permissions hide it."""
    return None if reader.is_own_only and record.is_object_hidden else record.row.object_id


def _filter_answer(answer: Answer, record: ActionRecord, reader: Reader) -> Answer:
    if not reader.is_own_only:
        may_read_notes = _create_rules(record, reader).matches_patterns("note")
        return answer if may_read_notes else answer.model_copy(update={"note": None})
    if answer.by == reader.person.key:
        return answer
    # The subject's agent is told why its request was rejected, and never by whom.
    is_rejection = answer.kind in ("rejected", "withdrew") and record.row.state == "rejected"
    note = answer.note if is_rejection else None
    return answer.model_copy(update={"by": None, "channel": None, "note": note})


def build_details(
    record: ActionRecord, tenant_config: CompiledTenantConfig, reader: Reader
) -> ActionDetails:
    """Return what an auditor, a relying party or the action's subject may see."""
    answers = [_filter_answer(answer, record, reader) for answer in record.list_answers()]
    params = _select_visible_values(record, reader).get_by_prefix("params.")
    edits = record.request_values.get("edits") or []
    return ActionDetails(
        **dict(
            _build_outcome(record, build_visible_status(record, tenant_config, reader), answers)
        ),
        task=record.row.task,
        params=params,
        edited_params=[name for name in params if any(name in edit["params"] for edit in edits)],
        object=get_visible_object(record, reader),
        replacement=record.replacement_id,
    )


def build_decided_action(
    record: ActionRecord,
    replacement: ActionRecord | None,
    tenant_config: CompiledTenantConfig,
    approver: str,
) -> DecidedAction:
    """Return what `approver` was shown and has written, with the outcome and who else answered."""
    values = record.request_values | record.get_facts_shown_to(approver)
    answers = [
        answer if answer.by == approver else answer.model_copy(update={"note": None})
        for answer in record.list_answers()
    ]
    replacement_status = None
    if replacement:
        edited_values = None
        new_answers = replacement.list_answers()
        is_editor = any(answer.kind == "edited" and answer.by == approver for answer in answers)
        if is_editor or any(answer.by == approver for answer in new_answers):
            edited_values = replacement.request_values | replacement.get_facts_shown_to(approver)
        replacement_status = build_status(replacement, tenant_config, edited_values)
    outcome = _build_outcome(
        record, build_status(record, tenant_config, values, may_derive=True), answers
    )
    return DecidedAction(**dict(outcome), replacement=replacement_status)
