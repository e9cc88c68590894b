"""Counts, searches and sorts the requests to which a person may respond."""

import random
from datetime import timedelta
from itertools import batched

from remit_contracts import limits
from remit_contracts.approval_inbox import (
    ApprovalCounts,
    ApprovalInbox,
    ApprovalStatus,
    InboxQuery,
)
from remit_contracts.approval_schemas import ApprovalRequest
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.identity import AuthenticatedSubject
from remit_policy import repository
from remit_policy.approval_context import authorize_approver
from remit_policy.edits import derive_replacement_id
from remit_policy.inbox_index import InboxEntry, IndexCache, IndexedJob, IndexKey, select_entries
from remit_policy.job_payloads import PolicyJob, PolicyJobPayload, has_voted
from remit_rules.control_state import ControlState
from remit_runtime.background import BackgroundLoop
from remit_runtime.batching import split_by_size
from remit_runtime.clock import Clock
from remit_runtime.db.engine import Database
from remit_runtime.jobs.repository import JobRepository

# Evaluation blocks the event loop, so decisions get a turn after this many jobs.
_JOBS_PER_STEP = 32
_MAX_FOLLOWED_EDITS = 16


def _count_entries(entries: list[InboxEntry]) -> ApprovalCounts:
    answered_count = sum(entry.is_answered for entry in entries)
    return ApprovalCounts(unanswered=len(entries) - answered_count, answered=answered_count)


class InboxService:
    """Reads approvers' inboxes. It evaluates a job again only if it changed or its entry is old."""

    def __init__(
        self,
        jobs: JobRepository[PolicyJobPayload],
        database: Database,
        state: ControlState,
        clock: Clock,
    ) -> None:
        self._jobs = jobs
        self._database = database
        self._state = state
        self._clock = clock
        self._cache = IndexCache()

    def create_loop(self) -> BackgroundLoop:
        """Return the loop that removes unused indexes, so that no ended request stays in memory."""

        async def evict_indexes() -> None:
            self._cache.evict_unused(self._clock())

        return BackgroundLoop("evicting inbox indexes", evict_indexes, limits.INBOX_ENTRY_LIFE_S)

    async def count_requests(self, tenant: str, approver: AuthenticatedSubject) -> ApprovalCounts:
        """Return the size of the approver's inbox."""
        entries, _ = await self._load_entries(tenant, approver)
        return _count_entries(entries)

    async def search_requests(
        self, tenant: str, approver: AuthenticatedSubject, query: InboxQuery
    ) -> ApprovalInbox:
        """Return one page of the inbox. Large requests make it shorter than `query.limit`."""
        entries, sizes_by_id = await self._load_entries(tenant, approver)
        matches = select_entries(entries, query)
        candidate_ids = [entry.action_id for entry in matches[query.offset :][: query.limit]]
        page_ids = next(split_by_size(candidate_ids, sizes_by_id.__getitem__), [])
        jobs = await self._load_jobs(tenant, page_ids)
        requests = [self._build_request(jobs.get(job_id), approver) for job_id in page_ids]
        next_offset = query.offset + len(page_ids)
        return ApprovalInbox(
            requests=[request for request in requests if request],
            match_count=len(matches),
            next_offset=next_offset if next_offset < len(matches) else None,
            counts=_count_entries(entries),
            tools=sorted({entry.tool for entry in entries}),
        )

    async def load_status(
        self, tenant: str, action_id: str, approver: AuthenticatedSubject
    ) -> ApprovalStatus:
        """Return the approver's part in a request. Having none is refused like an unknown id."""
        job_ids = [action_id]
        for _ in range(_MAX_FOLLOWED_EDITS):
            job_ids.append(derive_replacement_id(job_ids[-1]))
        jobs = await self._load_jobs(tenant, job_ids)
        if action_id in jobs and has_voted(jobs[action_id], approver):
            return ApprovalStatus(has_approved=True, can_withdraw=True)
        async with self._database.connect() as connection:
            row = await repository.find_approved_action(connection, tenant, action_id, approver.key)
        if row:
            return ApprovalStatus(has_approved=True, can_withdraw=not row.is_withdrawn)
        for job in jobs.values():
            if job.id != action_id and self._build_request(job, approver):
                return ApprovalStatus(replacement=job.id)
        raise RefusalError(ErrorCode.NOT_FOUND, "no such action has your approval")

    async def _load_jobs(self, tenant: str, job_ids: list[str]) -> dict[str, PolicyJob]:
        async with self._database.connect() as connection:
            jobs = await self._jobs.load_jobs(connection, job_ids)
        return {job.id: job for job in jobs if job.tenant == tenant}

    def _build_request(
        self, job: PolicyJob | None, approver: AuthenticatedSubject
    ) -> ApprovalRequest | None:
        try:
            return authorize_approver(job, approver, self._state, self._clock()).to_response()
        except RefusalError:
            return None

    def _index_job(self, job: PolicyJob, approver: AuthenticatedSubject) -> IndexedJob:
        request = self._build_request(job, approver)
        # The jitter spreads the refreshes of a large inbox over many calls.
        life = timedelta(seconds=limits.INBOX_ENTRY_LIFE_S * random.uniform(0.5, 1))
        entry = InboxEntry.from_request(request) if request else None
        return IndexedJob(job.version, self._clock() + life, entry)

    async def _load_entries(
        self, tenant: str, approver: AuthenticatedSubject
    ) -> tuple[list[InboxEntry], dict[str, int]]:
        """Update the approver's index. Return its entries, and each job's size in bytes by id."""
        current_time = self._clock()
        tenant_config = self._state.tenants.get(tenant)
        if tenant_config is None:
            return [], {}
        roles = self._state.resolve_roles(tenant_config, approver, current_time).roles
        if not roles or self._state.find_approver_tombstone(tenant, approver):
            return [], {}
        index = self._cache.get_index(IndexKey(tenant, approver.key, roles, tenant_config.version))
        async with index.lock:
            async with self._database.connect() as connection:
                rows = await repository.list_waiting_jobs(connection, tenant)
            index.jobs = {
                row.id: indexed
                for row in rows
                if (indexed := index.jobs.get(row.id))
                and indexed.version == row.version
                and current_time < indexed.refresh_at
            }
            sizes_by_id = {row.id: row.size_bytes for row in rows}
            missing_ids = [row.id for row in rows if row.id not in index.jobs]
            for batch in batched(missing_ids, _JOBS_PER_STEP, strict=False):
                for job_ids in split_by_size(batch, sizes_by_id.__getitem__):
                    for job in (await self._load_jobs(tenant, job_ids)).values():
                        index.jobs[job.id] = self._index_job(job, approver)
            return [job.entry for job in index.jobs.values() if job.entry], sizes_by_id
