"""Sends an action's outcome to each intent on Kafka that repeated the action while it ran.

An action can have any number of such duplicates, and each outcome holds a copy of the result. The
transaction that stores a step therefore only marks them, and they are answered here in batches.
"""

import asyncio

from remit_intent.outcomes import emit_outcome_event
from remit_intent.repository import actions as action_repository
from remit_intent.repository import duplicates as duplicate_repository
from remit_intent.repository.duplicates import DuplicateIntent
from remit_runtime.background import wait_for_event
from remit_runtime.batching import split_by_size
from remit_runtime.db.transactions import TransactionManager
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.retry import RETRY_DELAY_S

# The poll finds the duplicates that a replica marked before it crashed.
_POLL_INTERVAL_S = 5


async def _emit_outcomes(
    unit_of_work: UnitOfWork, duplicates: list[DuplicateIntent]
) -> list[DuplicateIntent]:
    """Answer the first of `duplicates` whose results fit into `BATCH_BYTES`, and return those."""
    action_ids = list({duplicate.action_id for duplicate in duplicates})
    statuses = await action_repository.load_statuses(unit_of_work, action_ids, with_results=False)
    statuses_by_id = {status.id: status for status in statuses}
    batch = next(
        split_by_size(
            duplicates, lambda duplicate: statuses_by_id[duplicate.action_id].result_bytes
        )
    )
    results = await action_repository.load_results(
        unit_of_work, {duplicate.action_id for duplicate in batch}
    )
    for duplicate in batch:
        status = statuses_by_id[duplicate.action_id]
        status.result = results.get(status.id)
        # An action that is running again marks its duplicates at its next reportable step.
        if status.is_reportable and duplicate.kafka_intent_id is not None:
            emit_outcome_event(
                unit_of_work,
                status,
                duplicate.agent,
                duplicate.kafka_intent_id,
                is_repeat=duplicate.kafka_intent_id != status.intent_id,
                with_result=status.belongs_to_mandate(duplicate.mandate_id),
            )
    return batch


class DuplicateResponder:
    """Answers the marked duplicates, in a round robin over their actions."""

    def __init__(self, transactions: TransactionManager) -> None:
        self._transactions = transactions
        self._duplicates_marked = asyncio.Event()
        self._last_action_id = ""

    async def schedule_outcomes(self, unit_of_work: UnitOfWork, action_ids: list[str]) -> None:
        """Have the Kafka duplicates of `action_ids` answered once `unit_of_work` commits."""
        if action_ids and await duplicate_repository.mark_kafka_duplicates(
            unit_of_work, action_ids
        ):
            unit_of_work.after_commit.append(self._duplicates_marked.set)

    async def respond_to_batch(self) -> None:
        """Answer one batch of duplicates, or wait if none is marked."""
        self._duplicates_marked.clear()
        async with self._transactions.begin() as unit_of_work:
            duplicates = await duplicate_repository.lock_marked_duplicates(
                unit_of_work, self._last_action_id
            )
            if duplicates:
                duplicates = await _emit_outcomes(unit_of_work, duplicates)
                await duplicate_repository.unmark_duplicates(unit_of_work, duplicates)

        if not duplicates and not self._last_action_id:
            await wait_for_event(self._duplicates_marked, _POLL_INTERVAL_S)
        self._last_action_id = duplicates[-1].action_id if duplicates else ""
        if unit_of_work.messages:
            # Backpressure: the next batch waits for Kafka, and slows down while Kafka fails.
            is_published = False
            if unit_of_work.publish_task is not None:
                is_published = await asyncio.shield(unit_of_work.publish_task)
            if not is_published:
                await asyncio.sleep(RETRY_DELAY_S)
