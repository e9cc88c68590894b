"""Reads tasks, and the tree of mandates under each."""

from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.events import SignedEvent
from remit_contracts.events.audit import MandateIssued
from remit_contracts.evidence_schemas import TaskPage, TaskSummary, TaskTree
from remit_contracts.mandates import Mandate
from remit_evidence.event_loader import EventLoader
from remit_evidence.repository import mandates
from remit_evidence.tables import MandateRow
from remit_rules.bundle_summary import summarize_hop
from remit_rules.control_state import ControlState
from remit_rules.tombstones import build_mandate_scopes, select_effective_tombstone
from remit_runtime.clock import Clock
from remit_runtime.db.engine import Database

_PAGE_SIZE = 50


def _summarize_task(root: MandateRow, goal: str | None) -> TaskSummary:
    return TaskSummary(
        task=root.task,
        at=root.issued_at,
        subject=root.subject,
        agent=root.agent,
        purpose=root.purpose,
        goal=goal,
    )


class TaskReader:
    """Reads tasks from the index of mandates and from the log."""

    def __init__(self, database: Database, state: ControlState, clock: Clock) -> None:
        self._database = database
        self._state = state
        self._clock = clock

    async def list_tasks(self, tenant: str, after_task_id: str, subject: str | None) -> TaskPage:
        """Return one page of tasks, newest first. None in `subject` allows any."""
        async with self._database.connect() as connection:
            roots = await mandates.list_root_mandates(
                connection, tenant, subject, after_task_id, limit=_PAGE_SIZE + 1
            )
            page_roots = roots[:_PAGE_SIZE]
            loader = EventLoader(connection, tenant)
            issuances = await loader.load_events({root.id for root in page_roots})
        goals = {issuance.data.task: issuance.values.get("goal") for issuance in issuances}
        tasks = [_summarize_task(root, goals.get(root.task)) for root in page_roots]
        return TaskPage(tasks=tasks, next=tasks[-1].task if len(roots) > _PAGE_SIZE else None)

    async def get_task_tree(self, tenant: str, task_id: str) -> TaskTree:
        """Return a task with its mandates, the root first."""
        async with self._database.connect() as connection:
            root = await mandates.find_root_mandate(connection, tenant, task_id)
            if root is None:
                raise RefusalError(ErrorCode.NOT_FOUND, "there is no evidence of such a task")
            page = await mandates.list_task_mandate_ids(connection, task_id)
            issuances = await EventLoader(connection, tenant).load_events(page.ids)
        issuances.sort(key=lambda issuance: (issuance.data.parent is not None, issuance.event.time))
        summaries = [
            summarize_hop(issuance) | {"ended": self._find_end_reason(issuance)}
            for issuance in issuances
        ]
        return TaskTree(
            **_summarize_task(root, issuances[0].values.get("goal")).model_dump(),
            mandates=summaries,
            total=page.total_count,
        )

    def _find_end_reason(self, issuance: SignedEvent[MandateIssued]) -> str | None:
        """Return why a mandate has ended, or None if it can still be used."""
        mandate_value = issuance.values.get("mandate")
        if mandate_value is None:
            return "erased"
        scopes = build_mandate_scopes(Mandate.model_validate(mandate_value))
        tombstones = self._state.tombstones.find_matching(scopes)
        tombstone = select_effective_tombstone(tombstones, is_read=False)
        if tombstone:
            return tombstone.reason.code
        return "expired" if self._clock() >= issuance.data.expires_at else None
