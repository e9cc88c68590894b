"""What an approver can do with a request: read, approve, reject, withdraw from or edit it.

A response names the digest of the request that the approver saw, so a stale page approves nothing.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from remit_contracts.api_schemas import ActionStateResponse
from remit_contracts.approval_config import ApprovalChannel
from remit_contracts.approval_schemas import ApprovalPage
from remit_contracts.decisions import ControlVersions, Vote
from remit_contracts.disclosures import Disclosures
from remit_contracts.error_codes import ErrorCode, Reason, RefusalError
from remit_contracts.events.actions import ActionEdited, ApprovalClosed, ApprovalGiven
from remit_contracts.identity import AuthenticatedSubject
from remit_contracts.types import Json
from remit_policy import repository
from remit_policy.approval_context import ApprovalContext, authorize_approver
from remit_policy.closures import ClosureRecorder
from remit_policy.edits import EditValidator, build_edited_job
from remit_policy.job_payloads import (
    AWAITING_APPROVAL_TAG,
    PolicyJob,
    PolicyJobPayload,
    get_approval_action,
    get_approval_facts,
    has_voted,
    list_scope_keys,
    replace_votes,
)
from remit_policy.notifications.notifier import ApprovalNotifier
from remit_policy.notifications.updates import RequestDecided, VoteAdded
from remit_policy.request_key import RequestKey
from remit_policy.withdrawals import WithdrawalService
from remit_rules.control_state import ControlState
from remit_rules.decision import decide_action, get_final_state
from remit_rules.tombstones import build_scope_key
from remit_runtime.clock import Clock
from remit_runtime.control.repository import record_known_scopes
from remit_runtime.db.engine import Database
from remit_runtime.db.transactions import TransactionManager
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.errors import ConcurrentUpdateError
from remit_runtime.jobs.action_job import emit_step_event, get_action
from remit_runtime.jobs.repository import JobRepository
from remit_runtime.jobs.scheduler import JobScheduler


class ApprovalService:
    """Records approvers' responses. Only `DecisionService` issues the command that may follow."""

    def __init__(
        self,
        *,
        jobs: JobRepository[PolicyJobPayload],
        scheduler: JobScheduler[PolicyJobPayload],
        closures: ClosureRecorder,
        notifier: ApprovalNotifier,
        withdrawals: WithdrawalService,
        edit_validator: EditValidator,
        database: Database,
        transactions: TransactionManager,
        state: ControlState,
        clock: Clock,
    ) -> None:
        self._jobs = jobs
        self._scheduler = scheduler
        self._closures = closures
        self._notifier = notifier
        self._withdrawals = withdrawals
        self._edit_validator = edit_validator
        self._database = database
        self._transactions = transactions
        self._state = state
        self._clock = clock

    async def list_requests(
        self, tenant: str, approver: AuthenticatedSubject, after_id: str
    ) -> ApprovalPage:
        """Read one page of waiting jobs, and return those to which `approver` may respond."""
        async with self._database.connect() as connection:
            page = await self._jobs.list_by_tag(connection, tenant, AWAITING_APPROVAL_TAG, after_id)
        requests = []
        for job in page.jobs:
            with suppress(RefusalError):
                context = authorize_approver(job, approver, self._state, self._clock())
                requests.append(context.to_response())
        return ApprovalPage(requests=requests, next=page.next_cursor)

    async def load_request(
        self,
        tenant: str,
        action_id: str,
        approver: AuthenticatedSubject,
        expected_digest: str | None = None,
    ) -> ApprovalContext:
        """Return an open request. Raise `RefusalError` unless `approver` may respond to it."""
        job = await self._find_job(tenant, action_id)
        return authorize_approver(job, approver, self._state, self._clock(), expected_digest)

    async def approve_request(
        self, context: ApprovalContext, channel: ApprovalChannel = "console"
    ) -> ActionStateResponse:
        """Add the approver's vote. With a quorum, requeue the job so that it is decided again."""
        approver = context.approver
        if approver.subject in context.approval.approvers:
            return ActionStateResponse(action=context.job.id, state="awaiting_approval")
        vote = Vote(
            approver=approver,
            digest=context.pending.digest,
            at=self._clock(),
            revocations=context.control_versions.revocations,
            channel=channel,
        )
        job = replace_votes(context.job, [*context.evaluation.action.consent.votes, vote])
        facts = get_approval_facts(job)
        decision = decide_action(get_approval_action(job), self._state, facts, self._clock())
        has_quorum = decision.verdict == "allow"
        response = ActionStateResponse(
            action=job.id, state="accepted" if has_quorum else "awaiting_approval"
        )
        async with self._lock_job(context.job, context.control_versions) as unit_of_work:
            event = ApprovalGiven(
                action=job.id, step=job.payload.next_step, state=response.state, vote=vote
            )
            job = emit_step_event(unit_of_work, job, event)
            job = replace(job, tag=None if has_quorum else AWAITING_APPROVAL_TAG)
            await self._jobs.save_jobs(unit_of_work, [job], get_scope_keys=list_scope_keys)
            approver_scope_key = build_scope_key(job.tenant, "subject", approver.key)
            await record_known_scopes(unit_of_work, [approver_scope_key])
            update = VoteAdded(tenant=job.tenant, action_id=job.id)
            await self._notifier.announce_updates(unit_of_work, [update])
        return response

    async def reject_request(
        self,
        tenant: str,
        action_id: str,
        approver: AuthenticatedSubject,
        expected_digest: str | None,
        note: str,
    ) -> ActionStateResponse:
        """End the action and close its request. After the approver's vote, this is a withdrawal."""
        job = await self._find_job(tenant, action_id)
        if job is None or has_voted(job, approver):
            return await self._withdraw_vote(tenant, action_id, job, approver, note)
        context = authorize_approver(job, approver, self._state, self._clock(), expected_digest)
        return await self._reject_job(job, approver, note, context.control_versions)

    async def reject_loaded_request(
        self, context: ApprovalContext, note: str, channel: ApprovalChannel
    ) -> ActionStateResponse:
        """End the action of an open request. Unlike `reject_request`, this never withdraws."""
        return await self._reject_job(
            context.job, context.approver, note, context.control_versions, channel
        )

    async def withdraw_approval(
        self, tenant: str, action_id: str, approver: AuthenticatedSubject, note: str
    ) -> ActionStateResponse:
        """Turn the approver's vote into a rejection, whichever service owns the action."""
        job = await self._find_job(tenant, action_id)
        return await self._withdraw_vote(tenant, action_id, job, approver, note)

    async def edit_request(
        self, context: ApprovalContext, edits: dict[str, Json], note: str
    ) -> ActionStateResponse:
        """Supersede the request with an edited action.

        An edit that would be refused changes nothing, so the original request stays open.
        """
        job, changed_names = build_edited_job(context, edits, note)
        edited_action = get_action(job)
        await self._edit_validator.validate_action(edited_action)
        async with self._lock_job(context.job, context.control_versions) as unit_of_work:
            # An edit may reopen a superseded request. For a rejected one, the rollback restores
            # the deleted closure.
            fingerprint = edited_action.compute_fingerprint()
            if await repository.delete_closure(unit_of_work, fingerprint) == ErrorCode.REJECTED:
                raise RefusalError(
                    ErrorCode.REJECTED,
                    "an approver has rejected these very values in this task",
                    "approval",
                )
            event = ActionEdited(
                action=job.id,
                step=job.payload.next_step,
                state="accepted",
                related=context.job.id,
                request=edited_action.request,
                consent=edited_action.consent,
            )
            job = emit_step_event(unit_of_work, job, event, edited_action.values)
            await self._scheduler.enqueue_jobs(unit_of_work, [job], list_scope_keys)
            changed_list = ", ".join(changed_names)
            detail = f"an approver replaced this request with one that has another {changed_list}"
            reason = Reason.from_code(ErrorCode.SUPERSEDED, "approval", detail)
            return await self._close_job(
                unit_of_work, context.job, context.approver, reason, note, successor_id=job.id
            )

    async def _find_job(self, tenant: str, action_id: str) -> PolicyJob | None:
        """Return the action's job if it belongs to `tenant` and this service still owns it."""
        async with self._database.connect() as connection:
            jobs = await self._jobs.load_jobs(connection, [action_id])
        return next((job for job in jobs if job.tenant == tenant), None)

    @asynccontextmanager
    async def _lock_job(
        self, job: PolicyJob, control_versions: ControlVersions | None
    ) -> AsyncIterator[UnitOfWork]:
        """Open a transaction in which `job` is locked and unchanged.

        It is fenced unless `control_versions` is None.
        """
        if control_versions is None:
            transaction = self._transactions.begin()
        else:
            transaction = self._transactions.begin_fenced(control_versions)
        async with transaction as unit_of_work:
            if not await self._jobs.lock_if_unchanged(unit_of_work, job):
                raise ConcurrentUpdateError(f"job {job.id} changed after version {job.version}")
            yield unit_of_work

    async def _withdraw_vote(
        self,
        tenant: str,
        action_id: str,
        job: PolicyJob | None,
        approver: AuthenticatedSubject,
        note: str,
    ) -> ActionStateResponse:
        if job is None:
            return await self._withdrawals.withdraw_from_executor(
                tenant, action_id, approver.subject, note
            )
        if not has_voted(job, approver):
            raise RefusalError(ErrorCode.NOT_FOUND, "no such action has your approval")
        # The right to withdraw comes from the vote, and does not depend on the control state.
        return await self._reject_job(job, approver, note, control_versions=None)

    async def _reject_job(
        self,
        job: PolicyJob,
        approver: AuthenticatedSubject,
        note: str,
        control_versions: ControlVersions | None,
        channel: ApprovalChannel = "console",
    ) -> ActionStateResponse:
        reason = Reason.from_code(ErrorCode.REJECTED, "approval")
        async with self._lock_job(job, control_versions) as unit_of_work:
            return await self._close_job(unit_of_work, job, approver, reason, note, channel=channel)

    async def _close_job(
        self,
        unit_of_work: UnitOfWork,
        job: PolicyJob,
        approver: AuthenticatedSubject,
        reason: Reason,
        note: str,
        successor_id: str | None = None,
        channel: ApprovalChannel = "console",
    ) -> ActionStateResponse:
        """End a locked job: as superseded by `successor_id`, or as rejected if that is None."""
        final_state = get_final_state(reason)
        key = RequestKey.from_action(get_action(job), self._state, self._clock())
        event = ApprovalClosed(
            action=job.id,
            step=job.payload.next_step,
            state=final_state,
            reason=reason,
            related=successor_id,
            by=approver.subject,
            channel=channel,
        )
        emit_step_event(unit_of_work, job, event, Disclosures.bind({"note": note}))
        await self._jobs.delete_jobs(unit_of_work, [job.id])
        if successor_id:
            await self._closures.record_supersession(unit_of_work, key, successor_id)
        else:
            await self._closures.record_rejection(unit_of_work, key, approver.subject)
        update = RequestDecided(
            tenant=job.tenant,
            action_id=job.id,
            result="replaced" if successor_id else "rejected",
            by=[approver.subject],
            code=reason.code,
            replacement_id=successor_id,
        )
        await self._notifier.announce_updates(unit_of_work, [update])
        return ActionStateResponse(action=job.id, state=final_state, related=successor_id)
