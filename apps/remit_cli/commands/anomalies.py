"""Commands that list and acknowledge anomalies."""

from datetime import UTC
from typing import Annotated

import typer

from remit_cli.options import JsonOption, LocalUserOption, TenantOption, create_client
from remit_cli.output import print_json, print_line, print_result, print_table
lazy from remit_contracts import limits
lazy from remit_contracts.anomaly_schemas import Anomaly
lazy from remit_contracts.wording import format_count, format_short_id


def list_anomalies(
    include_acknowledged: Annotated[
        bool, typer.Option("--all", help="Also list the acknowledged ones.")
    ] = False,
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the open anomalies, newest first."""
    client = create_client(tenant, local_user)
    anomalies: list[Anomaly] = []
    cursor = None
    while True:
        page = client.list_anomalies(
            include_acknowledged=include_acknowledged, after=cursor, limit=limits.PAGE_ROWS
        )
        anomalies += page.anomalies
        cursor = page.next
        if cursor is None:
            break
    if as_json:
        print_json(anomalies)
        return
    if anomalies:
        headings = ["Anomaly", "Last seen (UTC)", "Severity", "What", "Agent", "Count", "State"]
        print_table(headings, map(_build_row, anomalies))
    print_line(f"{format_count(page.open_count, 'open anomaly', 'open anomalies')}.")


def acknowledge_anomalies(
    anomaly_ids: Annotated[
        list[str], typer.Argument(metavar="ANOMALY...", help="Ids from remit anomalies.")
    ],
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Acknowledge anomalies. One that continues opens again."""
    client = create_client(tenant, local_user)
    for anomaly_id in anomaly_ids:
        anomaly = client.acknowledge_anomaly(anomaly_id)
        name = f"Anomaly {format_short_id(anomaly.id)} ({anomaly.title})"
        print_result(as_json, anomaly, f"{name}: {_describe_state(anomaly)}.")


def _describe_state(anomaly: Anomaly) -> str:
    acknowledgment = anomaly.acknowledgment
    if acknowledgment is None:
        return "Open"
    if anomaly.is_open:
        return f"Open again, {anomaly.count - acknowledgment.count:,} more since acknowledged"
    return f"Acknowledged by {acknowledgment.by.id}"


def _build_row(anomaly: Anomaly) -> list[str | None]:
    return [
        format_short_id(anomaly.id),
        f"{anomaly.last_seen_at.astimezone(UTC):%Y-%m-%d %H:%M:%S}",
        anomaly.severity.capitalize(),
        anomaly.title,
        anomaly.agent,
        f"{anomaly.count:,}",
        _describe_state(anomaly),
    ]
