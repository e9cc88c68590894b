"""Keeps the progress of a running MCP call in PostgreSQL, where every replica can read it.

Progress is not evidence. It is in no event, and failing to store it never affects the call.
"""

import asyncio

from remit_contracts import limits
from remit_contracts.api_schemas import Progress
from remit_contracts.types import get_current_time
from remit_executor import repository
from remit_executor.job_payloads import ExecutionJob
from remit_executor.tables import ProgressRow
from remit_runtime.background import create_background_task, wait_for_event
from remit_runtime.db.engine import Database
from remit_runtime.errors import log_failure


class ProgressWriter:
    """Stores one attempt's latest progress, at most once in `PROGRESS_WRITE_INTERVAL_S`.

    A call that reports no progress, or ends within that interval, causes no query.
    """

    def __init__(self, database: Database, job: ExecutionJob) -> None:
        self._database = database
        self._job = job
        self._latest: Progress | None = None
        self._closed = asyncio.Event()

    def record_progress(self, progress: Progress) -> None:
        """Make `progress` the next one to be stored. This never waits for the database."""
        if self._latest is None:
            create_background_task(self._write_until_closed())
        self._latest = progress

    def close(self) -> None:
        """Stop storing progress, and delete what was stored."""
        self._closed.set()

    async def _write_until_closed(self) -> None:
        written = None
        while True:
            await wait_for_event(self._closed, limits.PROGRESS_WRITE_INTERVAL_S)
            if self._closed.is_set():
                break
            if self._latest != written:
                written = self._latest
                await self._write_progress(written)
        if written:
            await self._write_progress(None)

    async def _write_progress(self, progress: Progress | None) -> None:
        """Store `progress`, or with None delete the attempt's row. A failure is only logged."""
        action_id = self._job.id
        payload = self._job.payload
        try:
            async with self._database.connect() as connection:
                if progress is None:
                    await repository.delete_progress(connection, action_id, payload.attempt)
                    return
                row = ProgressRow(
                    action=action_id,
                    attempt=payload.attempt,
                    progress=progress.model_dump_json(),
                    expires_at=payload.deadline or get_current_time(),
                )
                await repository.save_progress(connection, row)
        except Exception as error:
            log_failure("storing a call's progress", error)
