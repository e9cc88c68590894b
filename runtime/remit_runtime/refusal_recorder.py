"""Records refused inputs as evidence. One from an unproven sender goes to the platform's log."""

from dataclasses import dataclass
from typing import NamedTuple

from aiokafka import ConsumerRecord

from remit_contracts.canonical_json import digest_bytes
from remit_contracts.error_codes import Reason
from remit_contracts.events.audit import InputRefused
from remit_contracts.types import PLATFORM, generate_id
from remit_runtime.batching import Batcher
from remit_runtime.db.transactions import TransactionManager
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.metrics import INPUTS_REFUSED


@dataclass(frozen=True, slots=True)
class AuthenticatedSender:
    """A caller who has proved their identity, and the tenant that they proved it to."""

    tenant: str
    caller: str
    agent: str | None = None


class _Refusal(NamedTuple):
    source: str
    reason: Reason
    sender: AuthenticatedSender | None = None
    content: bytes = b""


def _emit_refusal(unit_of_work: UnitOfWork, refusal: _Refusal) -> None:
    INPUTS_REFUSED.labels(refusal.reason.code).inc()
    sender = refusal.sender
    event = InputRefused(
        where=refusal.source,
        reason=refusal.reason,
        caller=sender.caller if sender else None,
        agent=sender.agent if sender else None,
        content_digest=digest_bytes(refusal.content) if refusal.content else None,
    )
    unit_of_work.emit_event(event, sender.tenant if sender else PLATFORM, generate_id())


def emit_refusal(
    unit_of_work: UnitOfWork, source: str, reason: Reason, sender: AuthenticatedSender
) -> None:
    """Emit a refusal in the caller's transaction."""
    _emit_refusal(unit_of_work, _Refusal(source, reason, sender))


def emit_record_refusal(unit_of_work: UnitOfWork, record: ConsumerRecord, reason: Reason) -> None:
    """Emit the refusal of a Kafka record whose sender is not proven."""
    source = f"{record.topic}/{record.partition}/{record.offset}"
    _emit_refusal(unit_of_work, _Refusal(source, reason, content=record.value or b""))


class RefusalRecorder:
    """Records refusals that have no transaction of their own, in batches."""

    def __init__(self, transactions: TransactionManager) -> None:
        self._transactions = transactions
        self._batcher = Batcher(self._store_refusals)

    async def record_refusal(
        self, source: str, reason: Reason, sender: AuthenticatedSender | None = None
    ) -> None:
        """Return when the refusal is committed. `source` is the route or the partition."""
        await self._batcher.submit(_Refusal(source, reason, sender))

    async def _store_refusals(self, refusals: list[_Refusal]) -> list[None]:
        async with self._transactions.begin() as unit_of_work:
            for refusal in refusals:
                _emit_refusal(unit_of_work, refusal)
        return [None] * len(refusals)
