"""The Kafka handlers of the executor."""

from typing import Annotated

from remit_contracts import topics
from remit_contracts.events.actions import CommandIssued, RequestRejected
from remit_contracts.events.governance import ValuesErased
from remit_executor import repository
from remit_executor.command_intake import CommandIntake
from remit_executor.job_payloads import ExecutionJobRepository
from remit_executor.rejections import store_rejection
from remit_rules.budgets import build_mandate_account_range
from remit_runtime.jobs.repository import JobRepository
from remit_runtime.messaging.subscription import (
    EventsDep,
    UnitOfWorkDep,
    inject,
    select_events,
    subscribe,
)


@subscribe(topics.COMMANDS, topics.ERASURES, group_id="remit.executor", is_fenced=True)
async def handle_commands(
    events: EventsDep,
    unit_of_work: UnitOfWorkDep,
    intake: Annotated[CommandIntake, inject(CommandIntake)],
    jobs: Annotated[ExecutionJobRepository, inject(JobRepository)],
) -> None:
    """Enqueue commands, store rejections, and delete erased values."""
    commands = select_events(events, CommandIssued)
    rejections = select_events(events, RequestRejected)
    await intake.enqueue_commands(unit_of_work, commands, may_claim=not rejections)
    for rejection in rejections:
        await store_rejection(unit_of_work, jobs, rejection)
    for erasure in select_events(events, ValuesErased):
        # The balances of an ended mandate can reveal an erased amount.
        id_ranges = [build_mandate_account_range(mandate) for mandate in erasure.data.mandates]
        await repository.delete_accounts(unit_of_work, id_ranges)
        await repository.delete_compensation_snapshots(unit_of_work, erasure.data.actions)
