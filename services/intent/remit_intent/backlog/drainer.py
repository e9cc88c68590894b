"""Admits parked intents, with an equal share of the window for each tenant's backlog."""

import time
from collections.abc import Callable

from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.types import generate_id
from remit_intent.admission import IntentAdmission
from remit_intent.backlog import repository
from remit_intent.backlog.intake import KafkaIntake
from remit_intent.backlog.repository import Lease
from remit_intent.backlog.store import BacklogStore, ParkedIntent
from remit_intent.backlog.window import AdmissionWindow
from remit_intent.repository.steps import list_progressed_action_ids
from remit_runtime.background import wait_for_event
from remit_runtime.db.engine import Database
from remit_runtime.db.write_buffer import BufferedConnection
from remit_runtime.errors import is_transient_error, log_bug
from remit_runtime.messaging.dead_letters import DeadLetterStore
from remit_runtime.retry import retry_on_conflict

_REFRESH_INTERVAL_S = 0.5
_IDLE_INTERVAL_S = 2
# A larger window takes longer to empty, so its progress is polled less often.
_POLL_INTERVAL_PER_SLOT_S = 0.0005
_MAX_POLL_INTERVAL_S = 0.1


class BacklogDrainer:
    """Runs in every replica, of which the one that holds the lease admits parked intents.

    A parked intent is decided as if it had just been read from Kafka, and leaves its batch in the
    same transaction. If two replicas drain at once, both start from the oldest intent, and the
    later admission of an intent is a redelivery.
    """

    def __init__(
        self,
        admission: IntentAdmission,
        intake: KafkaIntake,
        window: AdmissionWindow,
        store: BacklogStore,
        database: Database,
        dead_letters: DeadLetterStore,
    ) -> None:
        self._admission = admission
        self._intake = intake
        self._window = window
        self._store = store
        self._database = database
        self._dead_letters = dead_letters
        self._replica_id = generate_id()
        self._lease = Lease()
        self._next_refresh_at = 0.0

    async def admit_parked_intents(self, sees_all_steps: Callable[[], bool]) -> None:
        """Fill the free slots from each backlog, and wait until it is time to look again.

        Unless this replica `sees_all_steps`, it polls for the progress that others have stored.
        """
        window = self._window
        window.drain_requested.clear()
        if time.monotonic() >= self._next_refresh_at:
            await self._refresh_lease()
        if not sees_all_steps():
            await self._poll_progress()
        window.release_expired_slots()
        tenants = sorted(window.backlogged_tenants)
        window.resize(is_contended_elsewhere=self._lease.is_contended)

        if self._lease.is_held:
            for tenant in tenants:
                await self._fill_share(tenant)
            interval_s = min(window.size * _POLL_INTERVAL_PER_SLOT_S, _MAX_POLL_INTERVAL_S)
        else:
            interval_s = _REFRESH_INTERVAL_S if tenants else _IDLE_INTERVAL_S
        await wait_for_event(window.drain_requested, interval_s)
        if not tenants and window.backlogged_tenants:
            self._next_refresh_at = 0

    async def _refresh_lease(self) -> None:
        """Hold the lease, or report contention to its holder, while there is a backlog."""
        await self._intake.reload_backlogged_tenants()
        if self._window.backlogged_tenants:
            async with self._database.connect() as connection:
                self._lease = await repository.acquire_lease(connection, self._replica_id)
                if not self._lease.is_held and self._window.is_contended():
                    await repository.report_contention(connection)
            admitted_tenants = self._window.backlogged_tenants if self._lease.is_held else set()
            self._store.cache.retain_tenants(admitted_tenants)
        else:
            self._store.cache.retain_tenants(())
            if self._lease.is_held:
                self._lease = Lease()
                async with self._database.connect() as connection:
                    await repository.release_lease(connection, self._replica_id)
        self._next_refresh_at = time.monotonic() + _REFRESH_INTERVAL_S

    async def _poll_progress(self) -> None:
        action_ids = self._window.list_polled_actions()
        if action_ids:
            async with self._database.connect() as connection:
                progressed_ids = await list_progressed_action_ids(connection, action_ids)
            self._window.record_progress(progressed_ids)

    async def _fill_share(self, tenant: str) -> None:
        slot_count = self._window.compute_quota(tenant)
        if not slot_count:
            return
        intents = await self._store.load_oldest_intents(tenant, slot_count)
        if not intents:
            self._next_refresh_at = 0
            return
        await self._admit_or_bisect(intents)
        # One batch can be less than the share. Refusals hold no slot, so they wait for the timer.
        if self._window.count_held_slots(tenant) >= slot_count and self._window.compute_quota(
            tenant
        ):
            self._window.drain_requested.set()

    async def _admit_or_bisect(self, intents: list[ParkedIntent]) -> None:
        """Admit `intents` in order. One that a bug stops becomes a dead letter."""
        try:
            await retry_on_conflict(lambda: self._admit_batch(intents))
            return
        except Exception as error:
            if is_transient_error(error):
                raise
            if len(intents) == 1:
                log_bug("admitting a parked intent", error)
                await self._store_dead_letter(intents[0])
                return
        middle = len(intents) // 2
        await self._admit_or_bisect(intents[:middle])
        await self._admit_or_bisect(intents[middle:])

    async def _admit_batch(self, intents: list[ParkedIntent]) -> None:
        await self._admission.admit_records(
            [parked.parsed for parked in intents],
            lambda unit_of_work: self._store.remove_intents(unit_of_work, intents),
        )

    async def _store_dead_letter(self, parked: ParkedIntent) -> None:
        failure = (parked.parsed.record, RefusalError(ErrorCode.INTERNAL_ERROR))
        await self._dead_letters.store_records([failure])
        async with self._database.borrow_connection(BufferedConnection) as connection:
            await self._store.remove_intents(connection, [parked])
            await connection.flush()
