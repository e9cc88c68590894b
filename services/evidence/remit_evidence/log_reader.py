"""Serves a log's latest checkpoint, and exports periods of the log."""

from collections.abc import AsyncIterator
from datetime import datetime

from pydantic_core import to_json

from remit_contracts import limits, merkle
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.evidence_schemas import ExportHeader, LogHeadResponse
from remit_evidence.merkle_log import build_proofs, get_node_span
from remit_evidence.repository import logs
from remit_evidence.repository.blocks import iterate_entries
from remit_runtime.auth.keyring import Keyring
from remit_runtime.clock import Clock
from remit_runtime.db.engine import Database

_EXPORT_BATCH_ROWS = 1000


class LogReader:
    """Reads logs without their values."""

    def __init__(self, database: Database, keyring: Keyring, clock: Clock) -> None:
        self._database = database
        self._keyring = keyring
        self._clock = clock

    async def get_head(self, tenant: str, since_size: int) -> LogHeadResponse:
        """Return the latest checkpoint, with its consistency proof from `since_size`."""
        async with self._database.connect() as connection:
            size = await logs.get_log_size(connection, tenant)
            spans = merkle.list_consistency_spans(since_size, size) if since_size <= size else []
            checkpoint, (proof,) = await build_proofs(
                connection, tenant, size, [spans], self._keyring.key
            )
        return LogHeadResponse(checkpoint=checkpoint, consistency=proof)

    async def prepare_export(
        self, tenant: str, since: datetime, until: datetime | None
    ) -> AsyncIterator[bytes]:
        """Return the JSON lines of a period, extended to the time marks that enclose it."""
        current_time = self._clock()
        until = min(until or current_time, current_time)
        if since >= until:
            raise RefusalError(
                ErrorCode.MALFORMED, "`since` must be before `until`, and in the past"
            )
        async with self._database.connect() as connection:
            size = await logs.get_log_size(connection, tenant)
            start = await logs.find_mark_position_before(connection, tenant, since) or 0
            end_mark_position = await logs.find_mark_position_after(connection, tenant, until)
            end = size if end_mark_position is None else end_mark_position + 1
            prefix_spans = [get_node_span(node) for node in merkle.list_span_nodes((0, start))]
            checkpoint, (prefix_hashes,) = await build_proofs(
                connection, tenant, end, [prefix_spans], self._keyring.key
            )
        header = ExportHeader(
            version=1,
            tenant=tenant,
            since=since,
            until=until,
            at=current_time,
            start=start,
            before=prefix_hashes,
            checkpoint=checkpoint,
            to_the_end=end_mark_position is None,
        )
        return self._stream_lines(header, end)

    async def _stream_lines(self, header: ExportHeader, end: int) -> AsyncIterator[bytes]:
        yield to_json({"header": header.sign(self._keyring.key)}) + b"\n"
        batch_start = header.start
        while batch_start < end:
            positions = range(batch_start, min(batch_start + _EXPORT_BATCH_ROWS, end))
            # The connection is returned before each yield, so a slow client does not hold one.
            lines = await self._read_lines(header.tenant, positions)
            batch_start += len(lines)
            yield b"".join(lines)

    async def _read_lines(self, tenant: str, positions: range) -> list[bytes]:
        """Return a line for each of `positions`. The list ends early once it has `BATCH_BYTES`."""
        lines = []
        size_bytes = 0
        async with self._database.connect() as connection:
            async for entry in iterate_entries(connection, tenant, positions, with_values=False):
                lines.append(to_json({"event": entry.event, "seal": entry.seal}) + b"\n")
                size_bytes += len(entry.event)
                if size_bytes >= limits.BATCH_BYTES:
                    break
        return lines
