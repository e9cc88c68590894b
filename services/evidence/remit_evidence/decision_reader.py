"""Reads what an approver has decided, and what relates to a request that they may answer."""

from remit_contracts.action_views import DecidedAction, DecisionPage, RelatedActions, TaskGoal
from remit_contracts.identity import AuthenticatedSubject
from remit_evidence.action_records import ActionRecord, iterate_records, load_record
from remit_evidence.action_views import build_decided_action
from remit_evidence.event_loader import EventLoader
from remit_evidence.related_actions import list_related_actions, may_answer_request
from remit_evidence.repository.actions import find_action
from remit_evidence.repository.approvers import find_answered_action, list_answered_actions
from remit_evidence.repository.mandates import find_root_mandate
from remit_evidence.tables import ActionRow
from remit_rules.control_state import ControlState
from remit_runtime.clock import Clock
from remit_runtime.db.connection import Connection
from remit_runtime.db.engine import Database

_PAGE_SIZE = 25


class DecisionReader:
    """Reads decisions from the index of approvers and from the log."""

    def __init__(self, database: Database, state: ControlState, clock: Clock) -> None:
        self._database = database
        self._state = state
        self._clock = clock

    async def list_decisions(self, tenant: str, approver: str, after_id: str) -> DecisionPage:
        """Return one page of the actions that `approver` answered, latest answer first."""
        async with self._database.connect() as connection:
            rows = await list_answered_actions(
                connection, tenant, approver, after_id, _PAGE_SIZE + 1
            )
            decisions = [
                await self._build_decision(connection, record, approver)
                async for record in iterate_records(connection, tenant, rows[:_PAGE_SIZE])
            ]
        next_cursor = decisions[-1].action if len(rows) > _PAGE_SIZE else None
        return DecisionPage(decisions=decisions, next=next_cursor)

    async def find_decision(
        self, tenant: str, approver: str, action_id: str
    ) -> DecidedAction | None:
        """Return an action, or None unless an answer to it by `approver` is recorded."""
        async with self._database.connect() as connection:
            row = await find_answered_action(connection, tenant, approver, action_id)
            if row is None:
                return None
            return await self._build_decision(
                connection, await load_record(connection, row), approver
            )

    async def find_related_actions(
        self, tenant: str, person: AuthenticatedSubject, action_id: str
    ) -> RelatedActions | None:
        """Return the actions that relate to a request, or None unless `person` may answer it."""
        async with self._database.connect() as connection:
            row = await self._find_open_request(connection, tenant, person, action_id)
            if row is None:
                return None
            tenant_config = self._state.tenants[tenant]
            tool = tenant_config.config.tools.get(row.tool or "")
            return (
                await list_related_actions(connection, row, tool, tenant_config) if tool else None
            )

    async def find_task_goal(
        self, tenant: str, person: AuthenticatedSubject, action_id: str
    ) -> TaskGoal | None:
        """Return the goal of a request's task, or None unless `person` may answer the request."""
        async with self._database.connect() as connection:
            row = await self._find_open_request(connection, tenant, person, action_id)
            if row is None:
                return None
            root = await find_root_mandate(connection, tenant, row.task or "")
            if root is None:
                return None
            issuances = await EventLoader(connection, tenant).load_events({root.id})
        return TaskGoal(goal=issuances[0].values.get("goal") or None)

    async def _find_open_request(
        self, connection: Connection, tenant: str, person: AuthenticatedSubject, action_id: str
    ) -> ActionRow | None:
        """Return the row of a request, or None unless `person` may answer it now."""
        row = await find_action(connection, tenant, action_id)
        if row and await may_answer_request(connection, row, person, self._state, self._clock()):
            return row
        return None

    async def _build_decision(
        self, connection: Connection, record: ActionRecord, approver: str
    ) -> DecidedAction:
        tenant = record.row.tenant
        replacement = None
        if record.replacement_id:
            replacement_row = await find_action(connection, tenant, record.replacement_id)
            if replacement_row:
                replacement = await load_record(connection, replacement_row)
        return build_decided_action(record, replacement, self._state.tenants[tenant], approver)
