"""Reads stored control records, a bounded number of bytes at a time."""

from collections.abc import AsyncIterator, Iterable

from remit_contracts import topics
from remit_contracts.error_codes import RefusalError
from remit_contracts.events import SignedEvent, verify_record
from remit_contracts.events.control import ControlEvent
from remit_contracts.keys import Trust
from remit_runtime.batching import split_by_size
from remit_runtime.control import record_repository
from remit_runtime.control.record_repository import RecordSize
from remit_runtime.db.engine import Database
from remit_runtime.db.tables import ControlRecordRow
from remit_runtime.errors import DependencyUnavailableError

# Also bounds how long verifying one page blocks the event loop.
_PAGE_BYTES = 256 * 1024


async def iterate_pages(
    database: Database, topic: topics.Topic, records: Iterable[RecordSize]
) -> AsyncIterator[list[ControlRecordRow]]:
    """Yield the rows of `records`, in pages."""
    for page in split_by_size(records, lambda record: record.size, _PAGE_BYTES):
        versions = [record.version for record in page]
        async with database.connect() as connection:
            rows = await record_repository.load_records(connection, topic, versions)
        if len(rows) != len(versions):
            raise DependencyUnavailableError(f"the stored records of {topic.name} have changed")
        yield rows


def verify_row(
    row: ControlRecordRow, topic: topics.Topic, trust: Trust
) -> SignedEvent[ControlEvent]:
    """Return the change in `row`. Raise if it is not authentic, since none may be skipped."""
    arrived_ms = int(row.arrived_at.timestamp() * 1000)
    try:
        change = verify_record(
            row.value.encode(), row.seal, row.disclosures.encode(), trust, arrived_ms
        )
    except RefusalError as refusal:
        raise DependencyUnavailableError(
            f"the stored version {row.version} of {topic.name} is refused ({refusal.code}); "
            "check that trust.json is the latest"
        ) from None
    if change.data.TOPIC is not topic or change.data.version != row.version:
        raise DependencyUnavailableError(
            f"the stored version {row.version} of {topic.name} holds another change"
        )
    return change
