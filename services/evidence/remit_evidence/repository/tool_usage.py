"""Queries on the tools that agents have used."""

from datetime import datetime

from sqlmodel import col, select

from remit_evidence.tables import ToolUsageRow
from remit_runtime.db.connection import Connection


async def load_last_use_times(
    connection: Connection, tenant: str, agents: set[str]
) -> dict[str, dict[str, datetime]]:
    """Return when each of `agents` last used each tool successfully, by agent and then by tool."""
    rows = await connection.fetch_all(
        select(ToolUsageRow).where(
            ToolUsageRow.tenant == tenant, col(ToolUsageRow.agent).in_(agents)
        )
    )
    last_use_times: dict[str, dict[str, datetime]] = {}
    for row in rows:
        last_use_times.setdefault(row.agent, {})[row.tool] = row.used_at
    return last_use_times
