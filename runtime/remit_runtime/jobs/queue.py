"""Leases the jobs that are due, and postpones those that fail."""

import asyncio
from collections.abc import (
    Mapping,
    Sequence,
)
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlmodel import col, func, select, update

from remit_runtime.db.bulk import ANY_TEXT, dump_json
from remit_runtime.db.connection import Connection
from remit_runtime.jobs.job import FairnessKey, Job
from remit_runtime.jobs.table import JobTable

LEASE_DURATION = timedelta(seconds=5)
_FIRST_BACKOFF = timedelta(milliseconds=100)
_MAX_BACKOFF = timedelta(seconds=30)
_BACKOFF_FACTOR = 1.5
_MAX_FAILURE_COUNT = 16
# A job that waits for a circuit breaker is requeued when that closes, so it seldom needs to check.
_BREAKER_BACKOFF = timedelta(minutes=2.5)


class Quota(NamedTuple):
    """How much a fairness key may lease. The job that reaches `size_bytes` is still included."""

    job_count: int
    size_bytes: int


class _QueueHead(NamedTuple):
    fairness_key: str
    wait_s: float


class JobQueue[Payload]:
    """The due times and leases in `table`. `rescheduled` is set when a job may have become due."""

    def __init__(self, table: JobTable[Payload]) -> None:
        self.rescheduled = asyncio.Event()
        self._table = table

    async def postpone_failed_job(
        self,
        connection: Connection,
        job: Job[Payload],
        latest_time: datetime | None,
        *,
        waits_for_breaker: bool,
    ) -> None:
        """Release an unchanged job, and delay it with jitter, but not beyond `latest_time`."""
        jobs = self._table.model
        exponential_backoff_s = func.least(
            _FIRST_BACKOFF.total_seconds() * func.power(_BACKOFF_FACTOR, jobs.failure_count),
            _MAX_BACKOFF.total_seconds(),
        )
        backoff_s = _BREAKER_BACKOFF.total_seconds() if waits_for_breaker else exponential_backoff_s
        due_at = func.now() + func.make_interval(0, 0, 0, 0, 0, 0, (1 + func.random()) * backoff_s)
        await connection.execute(
            update(jobs)
            .where(col(jobs.id) == job.id, col(jobs.version) == job.version)
            .values(
                leased_until=None,
                failure_count=func.least(jobs.failure_count + 1, _MAX_FAILURE_COUNT),
                due_at=func.least(due_at, latest_time) if latest_time else due_at,
            )
        )

    async def requeue_postponed_jobs(
        self, connection: Connection, tenant: str, resource: str, max_count: int | None
    ) -> None:
        """Make postponed jobs of one `resource` due now. Those that failed least come first."""
        names = self._table.names
        # "0" is the character after "/", so the bounds select the keys that have this prefix.
        prefix = f"{tenant}/{resource}"
        sql = f"""UPDATE {names} SET {names.due_at} = now() WHERE {names.id} = ANY(ARRAY(
                      SELECT {names.id} FROM {names}
                      WHERE {names.fairness_key} >= %s AND {names.fairness_key} < %s
                          AND {names.due_at} > now() AND {names.failure_count} > 0
                      ORDER BY {names.failure_count}, {names.due_at} LIMIT %s
                      FOR UPDATE SKIP LOCKED))"""
        if await connection.execute_sql(sql, f"{prefix}/", f"{prefix}0", max_count):
            self.rescheduled.set()

    async def requeue_all_postponed_jobs(self, connection: Connection) -> None:
        """Make every postponed job due now."""
        jobs = self._table.model
        is_postponed = (col(jobs.failure_count) > 0) & (col(jobs.due_at) > func.now())
        unlocked_ids = select(jobs.id).where(is_postponed).with_for_update(skip_locked=True)
        await connection.execute(
            update(jobs).where(col(jobs.id).in_(unlocked_ids)).values(due_at=func.now())
        )
        self.rescheduled.set()

    async def get_wait_times(self, connection: Connection) -> dict[FairnessKey, float]:
        """Return the seconds until each fairness key's first job is due, up to one minute."""
        names = self._table.names
        key = names.fairness_key
        first_job = f"SELECT {key}, {names.due_at} FROM {names}"
        ordering = f"ORDER BY {key}, {names.due_at} LIMIT 1"
        # The recursion skips through the index, so its cost does not depend on the backlog.
        sql = f"""WITH RECURSIVE heads AS (
                      ({first_job} {ordering})
                      UNION ALL SELECT next.* FROM heads,
                      LATERAL ({first_job} WHERE {key} > heads.{key} {ordering}) next)
                  SELECT {key} AS fairness_key,
                      date_part('epoch', least({names.due_at}, now() + '1 min') - now()) AS wait_s
                  FROM heads"""
        heads = await connection.fetch_rows(_QueueHead, sql)
        return {FairnessKey.parse(head.fairness_key): head.wait_s for head in heads}

    async def lease_due_jobs(
        self, connection: Connection, quotas: Mapping[FairnessKey, Quota], max_bytes: int
    ) -> list[Job[Payload]]:
        """Lease and return the oldest due jobs of each fairness key, up to its quota.

        All keys together get `max_bytes`, and each gets its first job before any gets a second.
        """
        names = self._table.names
        sql = f"""WITH candidates AS (
                      SELECT free.*, quota.size_bytes AS quota_bytes,
                          sum(free.size) OVER (PARTITION BY quota.key ORDER BY free.due, free.id)
                          - free.size AS key_offset
                      FROM json_to_recordset(%s::json)
                          AS quota(key text, job_count integer, size_bytes integer), LATERAL (
                          SELECT {names.id} AS id, {names.due_at} AS due,
                              {self._table.size_sql} AS size
                          FROM {names}
                          WHERE {names.fairness_key} = quota.key AND {names.due_at} <= now()
                              AND ({names.leased_until} IS NULL OR {names.leased_until} < now())
                          ORDER BY {names.due_at} LIMIT quota.job_count
                          FOR UPDATE SKIP LOCKED) free),
                  within_quota AS (
                      SELECT id,
                          sum(size) OVER (ORDER BY key_offset, due, id) - size AS total_offset
                      FROM candidates WHERE key_offset < quota_bytes)
                  UPDATE {names} SET {names.leased_until} = now() + %s
                  WHERE {names.id} = ANY(ARRAY(SELECT id FROM within_quota WHERE total_offset < %s))
                  RETURNING {self._table.select_list}"""
        rows = [{"key": key.serialize()} | quota._asdict() for key, quota in quotas.items()]
        return await self._table.fetch_jobs(
            connection, sql, dump_json(rows), LEASE_DURATION, max_bytes
        )

    async def renew_leases(self, connection: Connection, job_ids: Sequence[str]) -> None:
        """Extend each lease of which a quarter has passed, unless its row is locked."""
        names = self._table.names
        sql = f"""UPDATE {names} SET {names.leased_until} = now() + %s WHERE {names.id} = ANY(ARRAY(
                      SELECT {names.id} FROM {names}
                      WHERE {names.id} = {ANY_TEXT} AND {names.leased_until} < now() + %s
                      FOR UPDATE SKIP LOCKED))"""
        await connection.execute_sql(sql, LEASE_DURATION, dump_json(job_ids), LEASE_DURATION * 0.75)
