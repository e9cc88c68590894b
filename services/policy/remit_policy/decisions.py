"""Decides each action, either as it arrives or from the queue once its facts have been fetched."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from remit_contracts.events import SignedEvent
from remit_contracts.events.actions import OwnershipTransferEvent
from remit_policy.decided_job import DecidedJob
from remit_policy.decision_applier import DecisionApplier
from remit_policy.history import HistoryReader, attach_histories
from remit_policy.job_payloads import (
    QUEUED_PURGE_KIND,
    PolicyJob,
    PolicyJobPayload,
    is_approval_expired,
    list_scope_keys,
    replace_votes,
)
from remit_policy.recovery import apply_recovered_steps
from remit_rules.action import Action, Facts
from remit_rules.decision import evaluate_actions, needs_facts
from remit_runtime.batching import Batcher
from remit_runtime.clock import Clock
from remit_runtime.connectors.facts import are_facts_stale, fetch_facts
from remit_runtime.connectors.system_client import SystemClient
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.db.transactions import TransactionManager
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.jobs.action_job import create_action_job, get_action
from remit_runtime.jobs.repository import JobRepository
from remit_runtime.jobs.scheduler import JobScheduler

# What containment reports call an action that was refused as it arrived from Kafka.
_MESSAGE_PURGE_KIND = "messages"


class DecisionInput(NamedTuple):
    """A queued job, and the facts that were fetched for it."""

    job: PolicyJob
    facts: Facts | None


class _ReadyInput(NamedTuple):
    """A job with all that its decision reads. `action` has the task's history."""

    job: PolicyJob
    action: Action
    facts: Facts | None


class DecisionService:
    """Evaluates actions while it holds the fence lock, and stores those that must wait."""

    def __init__(
        self,
        jobs: JobRepository[PolicyJobPayload],
        scheduler: JobScheduler[PolicyJobPayload],
        applier: DecisionApplier,
        systems: SystemClient,
        history: HistoryReader,
        transactions: TransactionManager,
        control: ControlStateFollower,
        clock: Clock,
    ) -> None:
        self._jobs = jobs
        self._scheduler = scheduler
        self._applier = applier
        self._systems = systems
        self._history = history
        self._transactions = transactions
        self._control = control
        self._state = control.state
        self._clock = clock
        self._batcher: Batcher[DecisionInput, None] = Batcher(
            self._decide_batch, get_size_bytes=lambda queued: queued.job.size_bytes
        )

    async def receive_actions(
        self, unit_of_work: UnitOfWork, transfers: Iterable[SignedEvent[OwnershipTransferEvent]]
    ) -> None:
        """Decide the actions that need no facts, in the caller's fenced transaction.

        The others are queued, so that a slow business system does not block the topic.
        """
        jobs = [create_action_job(event, PolicyJobPayload, self._state) for event in transfers]
        jobs = await apply_recovered_steps(unit_of_work, jobs)
        actions = await attach_histories(unit_of_work, self._state, [*map(get_action, jobs)])
        ready_inputs = []
        queued_jobs = []
        current_time = self._clock()
        for job, action in zip(jobs, actions, strict=True):
            if needs_facts(action, self._state, current_time):
                queued_jobs.append(job)
            else:
                ready_inputs.append(_ReadyInput(job, action, None))
        decided_jobs = self._evaluate_jobs(ready_inputs, current_time)
        queued_jobs += await self._applier.apply_decisions(
            unit_of_work, decided_jobs, _MESSAGE_PURGE_KIND
        )
        await self._scheduler.enqueue_jobs(unit_of_work, queued_jobs, list_scope_keys)

    async def run_job(self, job: PolicyJob) -> None:
        """Fetch the facts of a due job, and decide it with the next batch."""
        facts = None
        if not is_approval_expired(job, self._clock()):
            # A request for facts holds the parameters, so it is not sent if history forbids that.
            action = await self._history.attach_history(get_action(job))
            facts = await fetch_facts(self._systems, self._state, action, self._clock)
        await self._batcher.submit(DecisionInput(job, facts))

    async def decide_queued_jobs(self, batch: list[DecisionInput]) -> None:
        """Decide `batch` in one transaction. Skip each job that has changed since it was read."""
        control_versions = await self._control.wait_for_barrier()
        async with self._transactions.begin_fenced(control_versions) as unit_of_work:
            unchanged_inputs = await self._lock_unchanged_jobs(unit_of_work, batch)
            actions = [get_action(job) for job, _ in unchanged_inputs]
            actions = await attach_histories(unit_of_work, self._state, actions)
            current_time = self._clock()
            ready_inputs = []
            remaining_jobs = []
            for (job, facts), action in zip(unchanged_inputs, actions, strict=True):
                if is_approval_expired(job, self._clock()):
                    await self._applier.expire_request(unit_of_work, job)
                elif are_facts_stale(facts, action, self._state, current_time):
                    remaining_jobs.append(job)
                else:
                    ready_inputs.append(_ReadyInput(job, action, facts))
            decided_jobs = self._evaluate_jobs(ready_inputs, current_time)
            remaining_jobs += await self._applier.apply_decisions(
                unit_of_work, decided_jobs, QUEUED_PURGE_KIND
            )
            await self._jobs.save_jobs(
                unit_of_work, remaining_jobs, save_disclosures=True, get_scope_keys=list_scope_keys
            )
            locked_ids = {job.id for job, _ in unchanged_inputs}
            finished_ids = locked_ids - {job.id for job in remaining_jobs}
            await self._jobs.delete_jobs(unit_of_work, list(finished_ids))

    async def _decide_batch(self, batch: list[DecisionInput]) -> list[None]:
        await self.decide_queued_jobs(batch)
        return [None] * len(batch)

    async def _lock_unchanged_jobs(
        self, unit_of_work: UnitOfWork, batch: list[DecisionInput]
    ) -> list[DecisionInput]:
        stored_versions = await self._jobs.lock_jobs(unit_of_work, [job for job, _ in batch])
        unchanged_inputs = []
        for decision_input in batch:
            job = decision_input.job
            if stored_versions.get(job.id) == job.version:
                # A job that occurs twice in the batch must be decided only once.
                del stored_versions[job.id]
                unchanged_inputs.append(decision_input)
        return unchanged_inputs

    def _evaluate_jobs(self, inputs: list[_ReadyInput], current_time: datetime) -> list[DecidedJob]:
        actions_with_facts = [(action, facts) for _, action, facts in inputs]
        results = evaluate_actions(actions_with_facts, self._state, current_time)
        return [
            self._drop_outdated_votes(DecidedJob(job, facts, decision, evaluation))
            for (job, _, facts), (decision, evaluation) in zip(inputs, results, strict=True)
        ]

    def _drop_outdated_votes(self, decided: DecidedJob) -> DecidedJob:
        """Decide a job again without its votes for any other digest, if it has such votes.

        A request that changes and then changes back must not regain its earlier votes.
        """
        consent = decided.job.payload.consent
        approval = decided.decision.approval
        if consent and approval:
            current_votes = [vote for vote in consent.votes if vote.digest == approval.digest]
            if len(current_votes) < len(consent.votes):
                job = replace_votes(decided.job, current_votes)
                action = replace(get_action(job), history=decided.decision.history)
                new_input = _ReadyInput(job, action, decided.facts)
                (decided,) = self._evaluate_jobs([new_input], decided.decision.at)
        return decided
