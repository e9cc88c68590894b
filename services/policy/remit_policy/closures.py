"""Closes requests that an approver rejected, withdrew from or superseded.

A closed request is refused for the rest of its task.
"""

from remit_contracts.disclosures import Disclosures
from remit_contracts.error_codes import ErrorCode
from remit_contracts.events.actions import RequestRejected
from remit_contracts.identity import Subject
from remit_policy import repository
from remit_policy.job_payloads import PolicyJobPayload, build_request_scope_key
from remit_policy.request_key import RequestKey
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.jobs.repository import JobRepository


class ClosureRecorder:
    """Records closures, and requeues every waiting action that makes the same request."""

    def __init__(self, jobs: JobRepository[PolicyJobPayload]) -> None:
        self._jobs = jobs

    async def record_supersession(
        self, unit_of_work: UnitOfWork, key: RequestKey, successor_id: str
    ) -> None:
        """Close a request that the action `successor_id` replaces."""
        await self._close_request(unit_of_work, key, ErrorCode.SUPERSEDED, successor_id)

    async def record_rejection(
        self,
        unit_of_work: UnitOfWork,
        key: RequestKey,
        approver: Subject,
        withdrawal_note: str | None = None,
    ) -> None:
        """Close a rejected request, and notify the executor, which may own actions that make it.

        `withdrawal_note` is set only if the executor owns the action of `key` itself.
        """
        await self._close_request(unit_of_work, key, ErrorCode.REJECTED, key.action_id)
        is_withdrawal = withdrawal_note is not None
        disclosures = Disclosures.bind({"fingerprint": key.fingerprint})
        if is_withdrawal:
            disclosures |= Disclosures.bind({"note": withdrawal_note})
        event = RequestRejected(
            action=key.action_id,
            task=key.task,
            by=approver,
            is_withdrawal=is_withdrawal,
            expires_at=key.expires_at,
        )
        unit_of_work.emit_event(event, key.tenant, key.task, disclosures)

    async def _close_request(
        self, unit_of_work: UnitOfWork, key: RequestKey, code: ErrorCode, related_action: str
    ) -> None:
        await repository.save_closure(unit_of_work, key, code, related_action)
        scope_key = build_request_scope_key(key.fingerprint)
        duplicate_ids = await self._jobs.list_ids_by_scope(unit_of_work, scope_key)
        duplicates = await self._jobs.load_jobs(unit_of_work, duplicate_ids, lock=True)
        # Saving a loaded job makes it due at once, so that it is decided again.
        await self._jobs.save_jobs(unit_of_work, duplicates)
