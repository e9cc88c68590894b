"""Indexes the business keys and approvers of the actions that an earlier release recorded."""

from remit_evidence.action_records import iterate_records
from remit_evidence.repository.actions import list_unindexed_actions, save_key_digests
from remit_evidence.repository.approvers import save_approvers
from remit_evidence.repository.logs import lock_existing_log
from remit_evidence.search_keys import list_key_digests
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.db.engine import Database
from remit_runtime.db.transactions import TransactionManager

# The tenant's recorder waits while one batch is indexed.
_ACTIONS_PER_BATCH = 100


class IndexBackfill:
    """Works from each tenant's newest action to its oldest. It can be interrupted at any time."""

    def __init__(
        self, database: Database, transactions: TransactionManager, control: ControlStateFollower
    ) -> None:
        self._database = database
        self._transactions = transactions
        self._control = control

    async def index_old_actions(self) -> None:
        """Index every action that has no `key_digests`."""
        await self._control.wait_for_barrier()
        for tenant in list(self._control.state.tenants):
            while await self._has_unindexed_actions(tenant):
                await self._index_batch(tenant)

    async def _has_unindexed_actions(self, tenant: str) -> bool:
        async with self._database.connect() as connection:
            return bool(await list_unindexed_actions(connection, tenant, limit=1))

    async def _index_batch(self, tenant: str) -> None:
        tools = self._control.get_tenant_config(tenant).config.tools
        async with self._transactions.begin() as unit_of_work:
            # With this lock, no value is erased between its being read and its digest being saved.
            await lock_existing_log(unit_of_work, tenant)
            rows = await list_unindexed_actions(unit_of_work, tenant, _ACTIONS_PER_BATCH)
            digests_by_action = {}
            answers = []
            async for record in iterate_records(unit_of_work, tenant, rows):
                tool = tools.get(record.row.tool or "")
                digests = list_key_digests(tenant, tool, record.request_values) if tool else []
                digests_by_action[record.row.id] = digests
                answers += record.logged_answers
            await save_key_digests(unit_of_work, digests_by_action)
            await save_approvers(unit_of_work, answers)
