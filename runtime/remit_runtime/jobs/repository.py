"""Stores jobs. The statements that run for every batch of actions are set-based SQL."""

from collections.abc import (
    AsyncIterator,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Sequence,
)
from datetime import datetime
from itertools import batched
from typing import NamedTuple

from sqlmodel import col, func, select, update

from remit_contracts import limits
from remit_rules.tombstones import ScopeKey
from remit_runtime.batching import split_by_size
from remit_runtime.clock import Clock
from remit_runtime.db.bulk import ANY_TEXT, dump_json
from remit_runtime.db.columns import is_any_of
from remit_runtime.db.connection import Connection
from remit_runtime.db.engine import Database
from remit_runtime.db.tables import BaseJobRow, JobRow
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.jobs.job import Job, replace
from remit_runtime.jobs.queue import LEASE_DURATION, JobQueue
from remit_runtime.jobs.scope_sets import has_scope_key, store_scope_sets
from remit_runtime.jobs.table import JobTable

# Small, so that the transaction which purges one page delays no later move of the fence.
_PURGE_PAGE_SIZE = 64


class _JobVersion(NamedTuple):
    id: str
    version: int


class JobPage[Payload](NamedTuple):
    """Some jobs, and the id after which the next page starts if there may be one."""

    jobs: list[Job[Payload]]
    next_cursor: str | None


class _JobSize(NamedTuple):
    id: str
    size_bytes: int


def _split_into_pages(rows: Iterable[_JobSize]) -> Iterator[list[str]]:
    for page in split_by_size(rows, lambda row: row.size_bytes):
        yield [row.id for row in page]


async def count_jobs(connection: Connection, tag: str | None = None) -> int:
    """Return the number of actions that this service owns, or of those that have `tag`."""
    statement = select(func.count()).select_from(JobRow)
    return await connection.fetch_one(statement.where(JobRow.tag == tag) if tag else statement)


async def iterate_job_id_pages(database: Database) -> AsyncIterator[list[str]]:
    """Yield the id of every action that this service owns, in pages."""
    last_id = ""
    while True:
        statement = select(JobRow.id).where(JobRow.id > last_id).order_by(JobRow.id)
        async with database.connect() as connection:
            job_ids = await connection.fetch_all(statement.limit(limits.PAGE_ROWS))
        if not job_ids:
            return
        yield job_ids
        last_id = job_ids[-1]


class JobRepository[Payload]:
    """The jobs in one table. `queue` decides when each runs."""

    def __init__(
        self,
        payload_type: type[Payload],
        clock: Clock,
        job_model: type[BaseJobRow] = JobRow,
    ) -> None:
        self._clock = clock
        self._table = JobTable(payload_type, job_model)
        self.queue = JobQueue(self._table)

    def _build_row(self, job: Job[Payload], leased_until: datetime | None) -> dict[str, object]:
        payload = self._table.payload_adapter.dump_json(
            job.payload, exclude_defaults=True, by_alias=True
        )
        return {
            "id": job.id,
            "version": job.version,
            "due_at": job.due_at,
            "tag": job.tag,
            "leased_until": leased_until,
            "failure_count": 0,
            "payload": payload,
        }

    async def store_scope_sets(
        self, unit_of_work: UnitOfWork, key_sets: Iterable[Iterable[str]]
    ) -> list[str]:
        """Store the scope keys of several jobs, and return the id of each set."""
        return await store_scope_sets(unit_of_work, key_sets, self._clock())

    async def insert_jobs(
        self,
        unit_of_work: UnitOfWork,
        jobs: Sequence[Job[Payload]],
        scope_set_ids: Sequence[str],
        leased_ids: Collection[str],
    ) -> None:
        """Insert `jobs`, each with its set. The caller must start those that have `leased_ids`."""
        leased_until = self._clock() + LEASE_DURATION
        rows = []
        for job, scope_set_id in zip(jobs, scope_set_ids, strict=True):
            row = self._build_row(job, leased_until if job.id in leased_ids else None)
            row["tenant"] = job.tenant
            row["fairness_key"] = job.fairness_key.serialize()
            row["scope_set_id"] = scope_set_id
            row["disclosures"] = job.disclosures.serialize()
            rows.append(row)
        await unit_of_work.buffer_large_insert(self._table.model, rows, ("payload", "disclosures"))
        if len(leased_ids) < len(jobs):
            unit_of_work.after_commit.append(self.queue.rescheduled.set)

    async def lock_jobs(
        self, connection: Connection, jobs: Iterable[Job[Payload]]
    ) -> dict[str, int]:
        """Lock those of `jobs` that still exist, and return their stored versions by id."""
        names = self._table.names
        sql = f"""SELECT {names.build_select_list(_JobVersion._fields)} FROM {names}
                  WHERE {names.id} = {ANY_TEXT} ORDER BY {names.id} FOR UPDATE"""
        job_ids = dump_json([job.id for job in jobs])
        return dict(await connection.fetch_rows(_JobVersion, sql, job_ids))

    async def lock_if_unchanged(self, connection: Connection, job: Job[Payload]) -> bool:
        """Lock `job`, and return whether nobody has changed or deleted it since it was read."""
        versions = await self.lock_jobs(connection, [job])
        return versions.get(job.id) == job.version

    async def load_jobs(
        self, connection: Connection, job_ids: Sequence[str], *, lock: bool = False
    ) -> list[Job[Payload]]:
        """Return those of `job_ids` that exist, ordered by id."""
        names = self._table.names
        sql = f"""SELECT {self._table.select_list} FROM {names} WHERE {names.id} = {ANY_TEXT}
                  ORDER BY {names.id} {"FOR UPDATE" if lock else ""}"""
        return await self._table.fetch_jobs(connection, sql, dump_json(job_ids))

    async def save_jobs(
        self,
        unit_of_work: UnitOfWork,
        jobs: Sequence[Job[Payload]],
        *,
        keep_lease: bool = False,
        save_disclosures: bool = False,
        get_scope_keys: Callable[[Job[Payload]], Iterable[str]] | None = None,
    ) -> list[Job[Payload]]:
        """Write locked jobs, and return them at their next version.

        Their scope keys are rewritten only if `get_scope_keys` is given.
        """
        saved_jobs = [replace(job, version=job.version + 1) for job in jobs]
        leased_until = self._clock() + LEASE_DURATION if keep_lease else None
        rows = [self._build_row(job, leased_until) for job in saved_jobs]
        if save_disclosures:
            for row, job in zip(rows, jobs, strict=True):
                row["disclosures"] = job.disclosures.serialize()
        if get_scope_keys:
            set_ids = await self.store_scope_sets(unit_of_work, map(get_scope_keys, jobs))
            for row, set_id in zip(rows, set_ids, strict=True):
                row["scope_set_id"] = set_id
        await unit_of_work.buffer_update(self._table.model, rows)
        if jobs and not keep_lease:
            unit_of_work.after_commit.append(self.queue.rescheduled.set)
        return saved_jobs

    async def delete_jobs(self, unit_of_work: UnitOfWork, job_ids: Sequence[str]) -> None:
        """Delete locked jobs."""
        await unit_of_work.buffer_delete(self._table.model, job_ids)

    async def list_by_tag(
        self, connection: Connection, tenant: str, tag: str, after_id: str
    ) -> JobPage[Payload]:
        """Return one page of a tenant's jobs that have `tag`, ordered by id."""
        names = self._table.names
        sql = f"""SELECT {names.id} AS id, {self._table.size_sql} AS size_bytes FROM {names}
                  WHERE {names.tenant} = %s AND {names.tag} = %s AND {names.id} > %s
                  ORDER BY {names.id} LIMIT %s"""
        rows = await connection.fetch_rows(_JobSize, sql, tenant, tag, after_id, limits.PAGE_ROWS)
        job_ids = next(_split_into_pages(rows), [])
        has_more = len(job_ids) < len(rows) or len(rows) == limits.PAGE_ROWS
        jobs = [job for job in await self.load_jobs(connection, job_ids) if job.tag == tag]
        return JobPage(jobs, job_ids[-1] if has_more else None)

    async def requeue_by_tag(
        self, connection: Connection, tenants: Collection[str], tag: str
    ) -> None:
        """Make the jobs of `tenants` that have `tag` due now, without changing their versions."""
        jobs = self._table.model
        await connection.execute(
            update(jobs)
            .where(is_any_of(jobs.tenant, tenants), col(jobs.tag) == tag)
            .values(due_at=func.now())
        )

    async def list_ids_by_scope(self, connection: Connection, scope_key: ScopeKey) -> list[str]:
        """Return the id of every job that has `scope_key`."""
        jobs = self._table.model
        statement = select(jobs.id).where(has_scope_key(jobs.scope_set_id, scope_key))
        return await connection.fetch_all(statement)

    async def iterate_by_scope(
        self, database: Database, scope_key: ScopeKey
    ) -> AsyncIterator[list[Job[Payload]]]:
        """Yield every job that has `scope_key`, in small pages."""
        model = self._table.model
        statement = select(col(model.id), func.octet_length(model.disclosures)).where(
            has_scope_key(model.scope_set_id, scope_key)
        )
        async with database.connect() as connection:
            rows = [_JobSize(*row) for row in await connection.fetch_tuples(statement)]
        for batch in batched(rows, _PURGE_PAGE_SIZE, strict=False):
            for page_ids in _split_into_pages(batch):
                async with database.connect() as connection:
                    jobs = await self.load_jobs(connection, page_ids)
                yield jobs

    async def count_by_scope(
        self, connection: Connection, scope_key: ScopeKey, default_tag: str
    ) -> dict[str, int]:
        """Count the jobs that have `scope_key` by their tag, or `default_tag` if they have none."""
        jobs = self._table.model
        rows = await connection.fetch_tuples(
            select(col(jobs.tag), func.count())
            .where(has_scope_key(jobs.scope_set_id, scope_key))
            .group_by(col(jobs.tag))
        )
        counts: dict[str, int] = {}
        for tag, count in rows:
            counts[tag or default_tag] = counts.get(tag or default_tag, 0) + count
        return counts
