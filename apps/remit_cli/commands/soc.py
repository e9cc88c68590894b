"""Commands that consume the event streams for a security operations center (SOC)."""

import json
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

import typer
lazy import httpx

from remit_cli.options import LocalUserOption, TenantOption, create_client
from remit_cli.output import print_json, print_line
lazy from remit import Person, RemitError, Unavailable
lazy from remit.local_stack import get_setting
lazy from remit_cli.soc_destinations import (
    DeliveryError,
    Destination,
    SplunkDestination,
    WebhookDestination,
    get_timestamp_s,
)
lazy from remit_contracts import limits
lazy from remit_contracts.evidence_schemas import SocFeedPage
lazy from remit_contracts.keys import write_secret_file
lazy from remit_contracts.types import Json
lazy from remit_contracts.wording import format_short_id
lazy from remit_rules.templates import get_by_path

_DELIVERY_TIMEOUT_S = 30
_INITIAL_BACKOFF_S = 1
_MAX_BACKOFF_S = 30
_REFUSAL_FIELD_PATHS = ("status_code", "actor.app_name", "api.operation")

DestinationKind = Literal["splunk", "webhook"]
StreamOption = Annotated[
    Literal["denials", "anomalies"] | None, typer.Option(help="Default: both streams.")
]
OnceOption = Annotated[
    bool, typer.Option("--once", help="Stop at the end of the stream, instead of waiting.")
]


def watch_events(
    stream: StreamOption = None,
    from_start: Annotated[
        bool, typer.Option("--all", help="Begin with past events, instead of only new ones.")
    ] = False,
    stop_at_end: OnceOption = False,
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print each OCSF event on a line.")
    ] = False,
) -> None:
    """Print refusals and anomalies as they happen."""
    client = create_client(tenant, local_user)
    # Without a position, the feed responds with its current end.
    position = 0 if from_start or stop_at_end else client.get_soc_feed(None).next
    for page in _poll_feed(client, position, stream, stop_at_end=stop_at_end):
        for event in page.events:
            if as_json:
                print_json(event)
            else:
                _print_event(event)


def forward_events(
    to: DestinationKind,
    url: Annotated[str, typer.Argument(help="For Splunk, ending in /services/collector/event.")],
    cursor_file: Annotated[
        Path,
        typer.Option(
            "--cursor", help="A file that stores the position, so that a restart loses no event."
        ),
    ],
    stream: StreamOption = None,
    stop_at_end: OnceOption = False,
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
) -> None:
    """Forward the streams to Splunk or a webhook, each event at least once.

    REMIT_FORWARD_SECRET is the Splunk token or the webhook's signing secret.
    """
    client = create_client(tenant, local_user)
    secret = get_setting("REMIT_FORWARD_SECRET")
    destination_class = SplunkDestination if to == "splunk" else WebhookDestination
    feed_identity = {"tenant": client.tenant, "stream": stream}
    try:
        cursor: Json = feed_identity | {"after": 0}
        if cursor_file.exists():
            cursor = json.loads(cursor_file.read_bytes())
        position = int(cursor.pop("after"))
        destination = destination_class(url, secret)
    except ValueError, LookupError, TypeError, AttributeError, httpx.InvalidURL:
        raise RemitError(
            "the cursor file, the URL or the secret (`whsec_` and base64, for a webhook) "
            "is malformed"
        ) from None
    if cursor != feed_identity:
        raise RemitError(
            f"{cursor_file} stores the position in another tenant or stream; use a file for each"
        )

    with httpx.Client(timeout=_DELIVERY_TIMEOUT_S) as http_client:
        for page in _poll_feed(client, position, stream, stop_at_end=stop_at_end):
            if page.events:
                _deliver_events(http_client, destination, page.events, retry=not stop_at_end)
            # The cursor advances only after delivery, so a crash can repeat events but lose none.
            write_secret_file(cursor_file, json.dumps(feed_identity | {"after": page.next}))


def _poll_feed(
    client: Person, position: int, stream: str | None, *, stop_at_end: bool
) -> Iterator[SocFeedPage]:
    """Yield the pages after `position`. Unless `stop_at_end` is set, retry through outages."""
    wait_s = 0 if stop_at_end else limits.WAIT_S
    while True:
        try:
            page = client.get_soc_feed(position, stream=stream, wait=wait_s)
        except Unavailable as error:
            if stop_at_end:
                raise
            print_line(error, "yellow", to_stderr=True)
            continue
        if stop_at_end and not page.events:
            return
        position = page.next
        yield page


def _deliver_events(
    http_client: httpx.Client, destination: Destination, events: list[Json], *, retry: bool
) -> None:
    """Send `events`. On failure, retry with exponential backoff if `retry` is set, or raise."""
    backoff_s = _INITIAL_BACKOFF_S
    while True:
        try:
            destination.deliver_events(http_client, events)
            return
        except DeliveryError as error:
            if not retry:
                message = f"could not deliver: {error}. Nothing is lost; run this again."
                raise RemitError(message) from None
            print_line(f"Could not deliver: {error}. Trying again.", "yellow", to_stderr=True)
        time.sleep(backoff_s)
        backoff_s = min(2 * backoff_s, _MAX_BACKOFF_S)


def _print_event(event: Json) -> None:
    event_time = f"{datetime.fromtimestamp(get_timestamp_s(event), UTC):%Y-%m-%d %H:%M:%S}"
    anomaly_rule = get_by_path(event, "finding_info.analytic.name")
    if anomaly_rule:
        agent = get_by_path(event, "evidences.0.actor.app_name") or ""
        print_line(f"{event_time}  anomaly  {anomaly_rule}  {agent}  {event['message']}", "red")
    else:
        values = [get_by_path(event, path) or "" for path in _REFUSAL_FIELD_PATHS]
        kind = "cancelled" if get_by_path(event, "unmapped.cancelled") else "refusal"
        action_id = get_by_path(event, "api.request.uid")
        action = [f"action {format_short_id(action_id)}"] if action_id else []
        print_line("  ".join([event_time, kind, *values, *action]))
