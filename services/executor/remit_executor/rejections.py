"""Rejections that arrive after the action, or an identical one, has reached the executor.

The gate refuses those actions.
"""

from collections.abc import Iterable
from dataclasses import replace

from remit_contracts.disclosures import Disclosures
from remit_contracts.events import SignedEvent
from remit_contracts.events.actions import RequestRejected, WithdrawalAnswered
from remit_executor import repository
from remit_executor.job_payloads import ExecutionJobRepository
from remit_executor.state_machine import is_stoppable
from remit_executor.write_batch import reschedule_locked_job
from remit_rules.action import Action
from remit_runtime.db.unit_of_work import UnitOfWork


async def _stop_withdrawn_action(
    unit_of_work: UnitOfWork, jobs: ExecutionJobRepository, action_id: str, note: Disclosures
) -> bool:
    """Send the action to the gate, and return whether it is certain to have no effect.

    The job's lock orders this with the gate, which reads the rejections while it holds that lock.
    The job keeps `note` for its last event, which takes it to the agent.
    """
    locked_jobs = await jobs.load_jobs(unit_of_work, [action_id], lock=True)
    if not locked_jobs:
        return await repository.find_claim(unit_of_work, action_id) is None
    (job,) = locked_jobs
    if not is_stoppable(job.payload):
        return False
    job = job.with_payload(replace(job.payload, is_withdrawn=True))
    job = replace(job, disclosures=job.disclosures | note)
    (job,) = await jobs.save_jobs(unit_of_work, [job], save_disclosures=True)
    await reschedule_locked_job(unit_of_work, jobs, job, "now")
    return True


async def store_rejection(
    unit_of_work: UnitOfWork, jobs: ExecutionJobRepository, event: SignedEvent[RequestRejected]
) -> None:
    """Store a rejection, and respond to it if it withdraws an approval."""
    rejection = event.data
    await repository.insert_rejection(unit_of_work, rejection, event.values["fingerprint"])
    if rejection.is_withdrawal:
        note = event.values.only(["note"])
        is_stopped = await _stop_withdrawn_action(unit_of_work, jobs, rejection.action, note)
        response = WithdrawalAnswered(action=rejection.action, is_stopped=is_stopped)
        unit_of_work.emit_event(response, event.event.tenant, rejection.task)


async def find_rejections(unit_of_work: UnitOfWork, actions: Iterable[Action]) -> dict[str, str]:
    """Map the id of each rejected one of `actions` to the action that the approver rejected."""
    actions_by_task: dict[str, list[Action]] = {}
    for action in actions:
        actions_by_task.setdefault(action.request.task, []).append(action)
    rows = await repository.list_rejections(unit_of_work, list(actions_by_task))
    rejected_ids_by_fingerprint = {row.fingerprint: row.action for row in rows}
    rejected_ids = {}
    for task_id in {row.task for row in rows}:
        for action in actions_by_task[task_id]:
            fingerprint = action.compute_fingerprint()
            if fingerprint in rejected_ids_by_fingerprint:
                rejected_ids[action.id] = rejected_ids_by_fingerprint[fingerprint]
    return rejected_ids
