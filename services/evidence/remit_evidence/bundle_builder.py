"""Builds an action's bundle: its events, their inclusion proofs and the permitted values."""

import asyncio
import time
from dataclasses import dataclass
from datetime import datetime, timedelta

from remit_contracts import limits, merkle
from remit_contracts.bundle import Bundle, Entry, Manifest
from remit_contracts.error_codes import RefusalError
from remit_contracts.events.actions import ActionEvent, OwnershipTransferEvent
from remit_contracts.intents import RUNNING_STATES
from remit_evidence.access import Reader, get_indexed_action
from remit_evidence.disclosure import DisclosureRules
from remit_evidence.event_loader import EventLoader
from remit_evidence.event_lookup import build_duplicate_lookup_id, build_event_lookup_id
from remit_evidence.merkle_log import build_proofs
from remit_evidence.repository.actions import list_compensation_ids
from remit_evidence.repository.holds import list_covering_hold_ids
from remit_evidence.repository.logs import get_log_size
from remit_evidence.tables import ActionRow
from remit_rules.action import Action
from remit_rules.bundle_verification import compute_contents_digest
from remit_rules.control_state import ControlState
from remit_runtime.auth.keyring import Keyring
from remit_runtime.clock import Clock
from remit_runtime.connectors.response_budget import Reservation, ResponseBudget
from remit_runtime.db.connection import Connection
from remit_runtime.db.engine import Database

_MAX_DUPLICATE_INTENT_COUNT = 100
_POLL_INTERVAL_S = 0.03
# The log lags behind the other services, so an action that it shows as running may have ended.
_RECENT_STEP_AGE = timedelta(seconds=3)
# A build holds several copies of an action's values, and of each configuration that it cites.
_MAX_CONCURRENT_BUILDS = 2


@dataclass(frozen=True, kw_only=True)
class BundleRequest:
    """What a reader requests. `value_patterns` can only narrow what `reader` may see."""

    tenant: str
    action_id: str
    reader: Reader
    min_step_count: int
    value_patterns: list[str]
    is_full_config: bool


def _is_complete(loader: EventLoader, request: BundleRequest, current_time: datetime) -> bool:
    """Return False if an event is missing, or if the action's next step is probably on its way."""
    steps = [
        entry.record.event
        for entry in loader.entries.values()
        if isinstance(entry.record.data, ActionEvent)
        and entry.record.data.action == request.action_id
    ]
    if loader.has_missing_events:
        return False
    if not steps:
        return request.min_step_count <= 0
    last_step = max(steps, key=lambda step: step.data.step)
    is_progressing = (
        last_step.data.state in RUNNING_STATES and current_time - last_step.time < _RECENT_STEP_AGE
    )
    return not is_progressing and len(steps) >= max(last_step.data.step, request.min_step_count)


class BundleBuilder:
    """Builds and signs bundles."""

    def __init__(
        self, database: Database, keyring: Keyring, state: ControlState, clock: Clock
    ) -> None:
        self._database = database
        self._keyring = keyring
        self._state = state
        self._clock = clock
        self._build_semaphore = asyncio.Semaphore(_MAX_CONCURRENT_BUILDS)
        self._budget = ResponseBudget(limits.RUNNING_BUNDLES_BYTES)

    async def build_bundle(
        self, request: BundleRequest, reservation: Reservation, timeout_s: float
    ) -> Bundle:
        """Return the bundle once it is complete or, after `timeout_s`, with what the log has.

        Its size is added to `reservation`, which the caller releases when it has sent the bundle.
        """
        deadline = time.monotonic() + timeout_s
        while True:
            is_last_attempt = time.monotonic() >= deadline
            bundle = await self._attempt_build(
                request, reservation, is_last_attempt=is_last_attempt
            )
            if bundle is not None:
                return bundle
            await asyncio.sleep(_POLL_INTERVAL_S)

    async def _attempt_build(
        self, request: BundleRequest, reservation: Reservation, *, is_last_attempt: bool
    ) -> Bundle | None:
        reader = request.reader
        try:
            action = await get_indexed_action(
                self._database, request.tenant, request.action_id, reader
            )
        except RefusalError:
            if is_last_attempt:
                raise
            return None
        async with self._build_semaphore, self._database.connect() as connection:
            loader = await self._load_events(connection, action)
            if not is_last_attempt and not _is_complete(loader, request, self._clock()):
                return None
            # Waiting inside the semaphore keeps further requests from loading their events.
            await reservation.grow(self._budget, loader.size_bytes)
            rules = DisclosureRules(
                pattern_lists=[reader.list_value_patterns(action.system), request.value_patterns],
                # A relying party reads its own actions, never the tenant's whole configuration.
                is_full_config=request.is_full_config and not reader.is_relying_party,
            )
            return await self._assemble_bundle(connection, action, loader, rules)

    async def _load_events(self, connection: Connection, action: ActionRow) -> EventLoader:
        loader = EventLoader(connection, action.tenant)
        await loader.load_actions({action.id})
        related_ids = self._collect_tombstone_ids(action, loader)
        related_ids.update(await list_compensation_ids(connection, action.id))
        related_ids.update(await list_covering_hold_ids(connection, action))
        await loader.load_events(related_ids)
        duplicate_lookup_id = build_duplicate_lookup_id(action.id)
        await loader.load_events({duplicate_lookup_id}, limit=_MAX_DUPLICATE_INTENT_COUNT)
        if action.erased_by is not None:
            await loader.load_events({build_event_lookup_id(action.erased_by)}, is_required=True)
        return loader

    def _collect_tombstone_ids(self, action: ActionRow, loader: EventLoader) -> set[str]:
        """Return the tombstones that the loaded events name, or that match the action's scopes."""
        tombstone_ids: set[str] = set()
        for record in loader.get_records_with_values():
            payload = record.data
            if hasattr(payload, "tombstone"):
                tombstone_ids.add(payload.tombstone)
            is_first_step = isinstance(payload, OwnershipTransferEvent) and payload.step == 1
            if is_first_step and "mandate" in record.values:
                request = payload.request
                requested_action = Action.from_request(payload.action, request, None, record.values)
                scopes = requested_action.build_scope_keys(action.system)
                tombstones = self._state.tombstones.find_matching(scopes, request.signed_at)
                tombstone_ids.update(tombstone.id for tombstone in tombstones)
        return tombstone_ids

    async def _assemble_bundle(
        self, connection: Connection, action: ActionRow, loader: EventLoader, rules: DisclosureRules
    ) -> Bundle:
        key = self._keyring.key
        entries = []
        checkpoints = {}
        log_entries = sorted(loader.entries.values(), key=lambda entry: entry.position)
        for tenant in sorted({entry.record.event.tenant for entry in log_entries}):
            tenant_entries = [entry for entry in log_entries if entry.record.event.tenant == tenant]
            size = await get_log_size(connection, tenant)
            spans = [merkle.list_inclusion_spans(entry.position, size) for entry in tenant_entries]
            proof_set = await build_proofs(connection, tenant, size, spans, key)
            checkpoints[tenant] = proof_set.checkpoint
            entries += [
                Entry(
                    event=entry.record.raw.decode(),
                    seal=entry.record.seal,
                    index=entry.position,
                    proof=proof,
                )
                for entry, proof in zip(tenant_entries, proof_set.proofs, strict=True)
            ]
        records = loader.get_records_with_values()
        values = rules.select_values(records)
        config_parts = await asyncio.to_thread(rules.select_config_parts, action.id, records)
        contents_digest = compute_contents_digest(entries, checkpoints, values, config_parts)
        manifest = Manifest(
            tenant=action.tenant, action=action.id, at=self._clock(), contents=contents_digest
        )
        return Bundle(
            version=2 if config_parts else 1,
            entries=entries,
            checkpoints=checkpoints,
            values=values,
            config_parts=config_parts,
            manifest=manifest.sign(key),
        )
