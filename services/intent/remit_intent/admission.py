"""Admits intents from HTTP or Kafka, in batches of one transaction each."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from aiokafka import ConsumerRecord

from remit_contracts.canonical_json import derive_id, digest_bytes
from remit_contracts.error_codes import RefusalError
from remit_contracts.types import build_timed_id
from remit_intent.action_status import ActionStatus
from remit_intent.admission_batch import AdmissionBatch
from remit_intent.backlog.window import AdmissionWindow, count_slots
from remit_intent.validation import (
    SignedIntent,
    ValidatedIntent,
    find_proven_tenant,
    parse_submission,
    validate_intent,
    verify_submission,
)
from remit_runtime.auth.mandate_tokens import MandateTokenVerifier, VerifiedToken
from remit_runtime.batching import INTAKE_LINGER_S, AdaptiveLinger, Batcher
from remit_runtime.clock import Clock
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.db.transactions import TransactionManager
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.errors import DependencyUnavailableError
from remit_runtime.messaging.record_batches import reject_placeholder
from remit_runtime.messaging.repository import insert_new_event_ids
from remit_runtime.refusal_recorder import emit_record_refusal

# The `timestamp_type` of a record whose timestamp the broker set. A producer chooses any other.
LOG_APPEND_TIME = 1


@dataclass(slots=True)
class AdmissionResult:
    """The action that an intent began or repeated, and its token if the sender holds that."""

    status: ActionStatus
    verified_token: VerifiedToken | None


class ParsedRecord(NamedTuple):
    """A record of the intents topic, with its intent or the reason why it holds none."""

    record: ConsumerRecord
    signed: SignedIntent | RefusalError


def get_arrival_time(record: ConsumerRecord, current_time: datetime) -> datetime:
    """Return when the broker appended `record`, or `current_time` if it does not say."""
    if record.timestamp_type != LOG_APPEND_TIME:
        return current_time
    return datetime.fromtimestamp(record.timestamp / 1000, UTC)


def parse_record(record: ConsumerRecord, current_time: datetime) -> ParsedRecord:
    """Verify the signature of the intent in `record`. Its token is verified at its admission."""
    try:
        reject_placeholder(record)
        submission = parse_submission(record.value or b"")
        signed = verify_submission(submission, get_arrival_time(record, current_time))
    except RefusalError as refusal:
        return ParsedRecord(record, refusal)
    return ParsedRecord(record, signed)


def _derive_record_id(record: ConsumerRecord, current_time: datetime) -> str:
    """Return the inbox id of `record`. The inbox expires ids by the time that they start with."""
    position = f"{record.partition}/{record.offset}/{record.timestamp}"
    is_plausible = record.timestamp_type == LOG_APPEND_TIME or (
        0 <= record.timestamp <= current_time.timestamp() * 1000
    )
    return build_timed_id(
        record.timestamp if is_plausible else 0,
        derive_id(position, digest_bytes(record.value or b"")),
    )


class IntentAdmission:
    """Turns signed intents into actions."""

    def __init__(
        self,
        transactions: TransactionManager,
        control: ControlStateFollower,
        mandate_tokens: MandateTokenVerifier,
        window: AdmissionWindow,
        clock: Clock,
    ) -> None:
        self._transactions = transactions
        self._control = control
        self._mandate_tokens = mandate_tokens
        self._window = window
        self._clock = clock
        self._batcher: Batcher[SignedIntent, AdmissionResult | RefusalError] = Batcher(
            self._admit_requests,
            linger=AdaptiveLinger(INTAKE_LINGER_S),
            get_size_bytes=lambda signed: signed.size_bytes,
        )

    async def admit_intent(self, signed: SignedIntent) -> AdmissionResult:
        """Admit `signed` with the next batch. Raise `RefusalError` if its sender is unknown."""
        result = await self._batcher.submit(signed)
        if isinstance(result, RefusalError):
            raise result
        self._window.record_activity(result.status.tenant)
        return result

    def find_tenant(self, parsed: ParsedRecord) -> str | None:
        """Return the tenant that the record's signer belongs to, or None if that is not proved."""
        if isinstance(parsed.signed, RefusalError):
            return None
        return find_proven_tenant(parsed.signed, self._mandate_tokens, self._control.state)

    async def admit_records(
        self,
        parsed_records: Sequence[ParsedRecord],
        update_backlog: Callable[[UnitOfWork], Awaitable[None]],
    ) -> None:
        """Admit records from Kafka, and record the refusal of each unauthenticated one.

        `update_backlog` runs in the same transaction.
        """
        intents = [parsed.signed for parsed in parsed_records]
        async with self._begin_admission(intents) as (unit_of_work, results):
            refusals = [
                (parsed.record, result)
                for parsed, result in zip(parsed_records, results, strict=True)
                if isinstance(result, RefusalError)
            ]
            if refusals:
                await self._emit_refusals(unit_of_work, refusals)
            await update_backlog(unit_of_work)
            unit_of_work.after_commit.append(lambda: self._hold_slots(parsed_records, results))

    def _hold_slots(
        self,
        parsed_records: Sequence[ParsedRecord],
        results: list[AdmissionResult | RefusalError],
    ) -> None:
        for parsed, result in zip(parsed_records, results, strict=True):
            if isinstance(result, AdmissionResult) and result.status.state == "accepted":
                slot_count = count_slots(len(parsed.record.value))
                self._window.add_action(result.status.tenant, result.status.id, slot_count)

    async def _emit_refusals(
        self, unit_of_work: UnitOfWork, refusals: list[tuple[ConsumerRecord, RefusalError]]
    ) -> None:
        """Emit each refusal once, however often Kafka delivers its record."""
        refusals_by_id = {
            _derive_record_id(record, self._clock()): (record, refusal)
            for record, refusal in refusals
        }
        new_ids = await insert_new_event_ids(unit_of_work, refusals_by_id)
        for record_id, (record, refusal) in refusals_by_id.items():
            if record_id in new_ids:
                emit_record_refusal(unit_of_work, record, refusal.reason)

    async def _admit_requests(
        self, intents: list[SignedIntent]
    ) -> list[AdmissionResult | RefusalError]:
        # A flood can block the event loop for longer than a server has to answer, which fails
        # whatever was waiting for one. A second try tells that from an outage.
        with suppress(DependencyUnavailableError):
            return await self._admit_once(intents)
        return await self._admit_once(intents)

    async def _admit_once(
        self, intents: list[SignedIntent]
    ) -> list[AdmissionResult | RefusalError]:
        async with self._begin_admission(intents) as (_, results):
            return results

    def _validate_intent(
        self, signed: SignedIntent | RefusalError, current_time: datetime
    ) -> ValidatedIntent | RefusalError:
        if isinstance(signed, RefusalError):
            return signed
        try:
            return validate_intent(signed, self._mandate_tokens, self._control.state, current_time)
        except RefusalError as refusal:
            return refusal

    @asynccontextmanager
    async def _begin_admission(
        self, intents: Sequence[SignedIntent | RefusalError]
    ) -> AsyncIterator[tuple[UnitOfWork, list[AdmissionResult | RefusalError]]]:
        """Yield the transaction that admits `intents`, and one result for each.

        If two replicas insert the same row, one violates its unique key and is retried.
        """
        control_versions = await self._control.wait_for_barrier()
        state = self._control.state
        current_time = self._clock()
        validations = [self._validate_intent(signed, current_time) for signed in intents]
        validated_intents = [
            validation for validation in validations if isinstance(validation, ValidatedIntent)
        ]

        results: list[AdmissionResult | RefusalError] = []
        async with self._transactions.begin() as unit_of_work:
            batch = AdmissionBatch(unit_of_work, state, control_versions.revocations, self._clock)
            await batch.load_existing_actions(validated_intents)
            for validation in validations:
                if isinstance(validation, RefusalError):
                    results.append(validation)
                else:
                    status = batch.resolve_intent(validation)
                    results.append(AdmissionResult(status, validation.verified_token))
            await batch.save_changes()
            yield unit_of_work, results
