"""A table of jobs: its names in SQL, and how its rows become jobs."""

from datetime import datetime
from typing import NamedTuple

from pydantic import TypeAdapter

from remit_contracts.disclosures import Disclosures
from remit_runtime.db.columns import get_table_names
from remit_runtime.db.connection import Connection
from remit_runtime.db.tables import BaseJobRow
from remit_runtime.jobs.job import JOB_OVERHEAD_BYTES, FairnessKey, Job


class _StoredJob(NamedTuple):
    id: str
    tenant: str
    fairness_key: str
    version: int
    tag: str | None
    payload: str
    disclosures: str
    database_time: datetime


class JobTable[Payload]:
    """What `JobRepository` and `JobQueue` both need to query the table of `model`."""

    def __init__(self, payload_type: type[Payload], model: type[BaseJobRow]) -> None:
        self.payload_adapter = TypeAdapter(payload_type)
        self.model = model
        self.names = names = get_table_names(model)
        attributes = ("id", "tenant", "fairness_key", "version", "tag", "payload", "disclosures")
        self.select_list = f"{names.build_select_list(attributes)}, now() AS database_time"
        # `octet_length` does not read the value.
        self.size_sql = f"{JOB_OVERHEAD_BYTES} + octet_length({names}.{names.disclosures})"

    async def fetch_jobs(
        self, connection: Connection, sql: str, *params: object
    ) -> list[Job[Payload]]:
        """Run `sql`, which returns `select_list`."""
        return [
            Job(
                row.id,
                row.tenant,
                FairnessKey.parse(row.fairness_key),
                self.payload_adapter.validate_json(row.payload),
                Disclosures.unpack(row.disclosures.encode()),
                tag=row.tag,
                version=row.version,
                database_time=row.database_time,
            )
            for row in await connection.fetch_rows(_StoredJob, sql, *params)
        ]
