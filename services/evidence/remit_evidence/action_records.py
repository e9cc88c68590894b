"""Reads from the log what people are shown of actions: titles, reasons and answers."""

from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from itertools import batched

from remit_contracts.action_views import Answer
from remit_contracts.disclosures import NO_DISCLOSURES, Disclosures
from remit_contracts.error_codes import ErrorCode, Reason
from remit_contracts.events import parse_event
from remit_contracts.events.summaries import StepSummary, summarize_event
from remit_evidence.answers import ANSWER_TYPES, LoggedAnswer, parse_answer
from remit_evidence.block_format import StoredEntry
from remit_evidence.repository.actions import list_undone_ids
from remit_evidence.repository.blocks import find_positions, iterate_entries
from remit_evidence.tables import ActionRow
from remit_runtime.db.connection import Connection

# This bounds the values that are in memory at once.
_ACTIONS_PER_BATCH = 25


def _select_values(values: Disclosures, prefixes: str | tuple[str, ...]) -> Disclosures:
    return values.only(name for name in values.disclosures if name.startswith(prefixes))


@dataclass
class ActionRecord:
    """An action's index row, and what its events add. Nothing here is filtered for a reader.

    `request_values` holds `params.*` and `edits`. `request_steps` are the steps that requested
    approval. `is_object_hidden` says that the mandate's permissions do not cover the object's id.
    """

    row: ActionRow
    is_undone: bool
    request_values: Disclosures = NO_DISCLOSURES
    facts_by_step: dict[int, Disclosures] = field(default_factory=dict)
    request_steps: list[int] = field(default_factory=list)
    logged_answers: list[LoggedAnswer] = field(default_factory=list)
    reason: Reason | None = None
    replacement_id: str | None = None
    is_object_hidden: bool = False

    def add_step(self, step: StepSummary, values: Disclosures) -> None:
        """Add one step, in any order."""
        if step.step == 1:
            self.request_values = _select_values(values, ("params.", "edits"))
        if step.decision:
            facts = _select_values(values, "facts.")
            if facts.disclosures:
                self.facts_by_step[step.step] = facts
            if step.state == "awaiting_approval":
                self.request_steps.append(step.step)
        if step.step == self.row.last_step:
            self.reason = step.reason
            if step.reason and step.reason.code is ErrorCode.SUPERSEDED:
                self.replacement_id = step.related
        if "object" in (step.hidden or ()):
            self.is_object_hidden = True

    def get_latest_facts(self) -> Disclosures:
        """Return the facts of the last decision that had any."""
        return self.facts_by_step.get(max(self.facts_by_step, default=0), NO_DISCLOSURES)

    def get_facts_shown_to(self, approver: str) -> Disclosures:
        """Return the facts of the last request that `approver` answered."""
        answer_steps = [
            item.step or 0 for item in self.logged_answers if item.answer.by == approver
        ]
        last_answer_step = max(answer_steps, default=0)
        shown_step = max(
            (step for step in self.request_steps if step < last_answer_step), default=0
        )
        return self.facts_by_step.get(shown_step, NO_DISCLOSURES)

    def list_answers(self) -> list[Answer]:
        """Return the answers, oldest first. A rejection after an approval is a withdrawal."""
        last_request_step = max(self.request_steps, default=0)
        answers = []
        approvers = set()
        for _, _, step, answer in sorted(self.logged_answers, key=lambda item: item.answer.at):
            changes: dict[str, object] = {}
            if answer.kind == "approved":
                approvers.add(answer.by)
                changes["is_outdated"] = step is not None and step < last_request_step
            elif answer.kind == "rejected" and answer.by in approvers:
                changes["kind"] = "withdrew"
            answers.append(answer.model_copy(update=changes))
        return answers


def _add_entry(records: dict[str, ActionRecord], entry: StoredEntry) -> None:
    event = summarize_event(entry.event)
    record = records.get(getattr(event.data, "action", ""))
    if record is None:
        return
    values = Disclosures.unpack(entry.disclosures)
    if isinstance(event.data, StepSummary):
        record.add_step(event.data, values)
    if event.type in ANSWER_TYPES and (answer := parse_answer(parse_event(entry.event), values)):
        record.logged_answers.append(answer)


async def iterate_records(
    connection: Connection, tenant: str, rows: Iterable[ActionRow]
) -> AsyncIterator[ActionRecord]:
    """Yield the record of each of `rows`, which belong to `tenant`, in their order."""
    for batch in batched(rows, _ACTIONS_PER_BATCH, strict=False):
        action_ids = [row.id for row in batch]
        undone_ids = await list_undone_ids(connection, action_ids)
        records = {row.id: ActionRecord(row, row.id in undone_ids) for row in batch}
        found = await find_positions(connection, tenant, action_ids)
        positions = found.positions_by_tenant.get(tenant, [])
        async for entry in iterate_entries(connection, tenant, positions, with_values=True):
            _add_entry(records, entry)
        for record in records.values():
            yield record


async def load_record(connection: Connection, row: ActionRow) -> ActionRecord:
    """Return the record of one action."""
    (record,) = [record async for record in iterate_records(connection, row.tenant, [row])]
    return record
