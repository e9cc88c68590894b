"""Admits each batch from the intents topic, except for the tenants whose intents must be parked."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from aiokafka import ConsumerRecord

from remit_intent.admission import IntentAdmission, ParsedRecord, parse_record
from remit_intent.backlog import repository
from remit_intent.backlog.store import BacklogStore
from remit_intent.backlog.window import UNPARKED_SLOTS, AdmissionWindow, count_slots
from remit_runtime.clock import Clock
from remit_runtime.db.engine import Database
from remit_runtime.db.unit_of_work import UnitOfWork


class KafkaIntake:
    """Parks a tenant's intents if they exceed its slots, or if earlier ones are still parked.

    It maintains the window's `backlogged_tenants`, which keeps each task's intents in order.
    """

    def __init__(
        self,
        admission: IntentAdmission,
        window: AdmissionWindow,
        store: BacklogStore,
        database: Database,
        clock: Clock,
    ) -> None:
        self._admission = admission
        self._window = window
        self._store = store
        self._database = database
        self._clock = clock
        self._next_offsets: dict[int, int] = {}
        # Keeps a reload from missing a tenant whose first parked intents are not yet committed.
        self._backlog_lock = asyncio.Lock()

    async def reload_backlogged_tenants(self) -> None:
        """Read the window's `backlogged_tenants` from the database."""
        async with self._backlog_lock, self._database.connect() as connection:
            self._window.backlogged_tenants = await repository.list_backlogged_tenants(connection)

    async def handle_records(self, records: Sequence[ConsumerRecord]) -> None:
        """Admit or park each of `records`, in one transaction."""
        if not self._continues_last_batch(records):
            # Another replica may have parked the records in between.
            await self.reload_backlogged_tenants()
        records_by_tenant = self._group_by_proven_tenant(records)
        # An unauthenticated record is refused at once, and counts against no tenant.
        admitted_records = records_by_tenant.pop(None, [])
        tenants = list(filter(None, records_by_tenant))
        parked_tenants: list[str] = []

        async def park_intents(unit_of_work: UnitOfWork) -> None:
            for tenant in parked_tenants:
                await self._store.append_intents(unit_of_work, tenant, records_by_tenant[tenant])

        async with self._backlog_lock:
            for tenant in tenants:
                if self._must_park(tenant, records_by_tenant[tenant]):
                    self._window.backlogged_tenants.add(tenant)
                    parked_tenants.append(tenant)
                else:
                    self._window.record_activity(tenant)
                    admitted_records += records_by_tenant[tenant]
            await self._admission.admit_records(admitted_records, park_intents)
        self._next_offsets |= {record.partition: record.offset + 1 for record in records}
        if parked_tenants or any(map(self._window.is_nearly_full, tenants)):
            self._window.drain_requested.set()

    def _continues_last_batch(self, records: Sequence[ConsumerRecord]) -> bool:
        first_offsets = {record.partition: record.offset for record in reversed(records)}
        return first_offsets.items() <= self._next_offsets.items()

    def _group_by_proven_tenant(
        self, records: Sequence[ConsumerRecord]
    ) -> dict[str | None, list[ParsedRecord]]:
        current_time = self._clock()
        records_by_tenant: dict[str | None, list[ParsedRecord]] = defaultdict(list)
        for record in records:
            parsed = parse_record(record, current_time)
            records_by_tenant[self._admission.find_tenant(parsed)].append(parsed)
        return records_by_tenant

    def _must_park(self, tenant: str, parsed_records: list[ParsedRecord]) -> bool:
        if tenant in self._window.backlogged_tenants:
            return True
        slot_count = sum(count_slots(len(parsed.record.value)) for parsed in parsed_records)
        return self._window.count_held_slots(tenant) + slot_count > UNPARKED_SLOTS
