"""Commands that explain, fetch and verify the evidence of one action."""

import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from remit_cli.action_lookup import find_action_id, is_full_id
from remit_cli.options import (
    JsonOption,
    LocalUserOption,
    TenantOption,
    TrustFileOption,
    create_client,
    load_trust,
    read_trust,
)
from remit_cli.output import print_json, print_line, print_result
lazy from remit import Person, Refused, RemitError, Trust
lazy from remit_contracts import limits
lazy from remit_contracts.bundle import Bundle
lazy from remit_contracts.error_codes import ErrorCode
lazy from remit_contracts.outcome_wording import format_reason
lazy from remit_contracts.types import Json
lazy from remit_contracts.wording import format_count, format_short_id, get_state_label
lazy from remit_rules.bundle_summary import needs_full_config, verify_and_summarize_bundle
lazy from remit_rules.bundle_verification import (
    VerificationError,
    authenticate_bundle,
    parse_bundle,
)
lazy from remit_rules.explanation import explain_action
lazy from remit_rules.export_verification import verify_export

_FINAL_TIMEOUT_S = 60
_FINAL_POLL_INTERVAL_S = 1
_MAX_LINE_BYTES = 2 * limits.RECORD_BYTES
# An export is told from a bundle by the key "header" within this many bytes of its start.
_EXPORT_PREFIX_BYTES = 16

ActionOrObjectArgument = Annotated[
    str,
    typer.Argument(
        metavar="ID", help="An action's full or short id, its object or its business key."
    ),
]


def show_explanation(
    id: ActionOrObjectArgument,
    trust_file: TrustFileOption = None,
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Explain from its verified bundle why an action was authorized, or why it was not."""
    client = create_client(tenant, local_user)
    try:
        bundle = fetch_bundle(client, id, full_config=False)
        trust = load_trust(trust_file, client)
        summary = verify_and_summarize_bundle(bundle, trust)
        if needs_full_config(summary):
            # Requesting it discloses nothing further, because the bundle is not written out.
            bundle = client.get_bundle(summary["event"]["action"], full_config=True)
            summary = verify_and_summarize_bundle(bundle, trust)
    except VerificationError as error:
        raise RemitError(f"the evidence does not verify: {error}") from None
    if not as_json:
        print_line(client.get_action(summary["event"]["action"]).title, "bold")
        _print_explanation(summary)
    print_result(as_json, summary | {"answers": explain_action(summary)}, _format_verdict(summary))


def download_bundle(
    id: ActionOrObjectArgument,
    output_file: Annotated[
        Path | None, typer.Option("--out", "-o", help="The output file. Default: standard output.")
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(help="Disclose only values such as params.amount or facts.*."),
    ] = None,
    full_config: Annotated[
        bool,
        typer.Option(
            "--full-config", help="Include the whole configuration, and not only what was read."
        ),
    ] = False,
    wait_until_final: Annotated[
        bool,
        typer.Option("--final", help="Wait, for a minute at most, until the action has ended."),
    ] = False,
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fetch an action's evidence, for anybody to verify offline."""
    client = create_client(tenant, local_user)
    deadline = time.monotonic() + _FINAL_TIMEOUT_S
    bundle = fetch_bundle(client, id, only, full_config=full_config)
    while wait_until_final and not authenticate_bundle(bundle, client.get_trust()).is_final:
        if time.monotonic() > deadline:
            raise RemitError("the action has not ended yet; remit why says what it waits for")
        time.sleep(_FINAL_POLL_INTERVAL_S)
        bundle = fetch_bundle(client, id, only, full_config=full_config)

    if output_file is None:
        print_json(bundle)
        return
    output_file.write_text(bundle.model_dump_json(indent=1), "utf-8")
    event_count = len(bundle.entries)
    print_result(
        as_json,
        {"file": output_file, "events": event_count},
        f"Wrote {output_file}, with {format_count(event_count, 'event')}.",
    )


def verify_file(
    file: Annotated[Path, typer.Argument(help="A bundle, or an exported period.")],
    trust_file: Annotated[Path, typer.Option("--trust", help="The only keys that are trusted.")],
    with_explanation: Annotated[
        bool, typer.Option("--why", help="Also answer the questions of `remit why`.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Verify a bundle or an export offline. Exits with 0 if it is valid, and 1 if not."""
    trust = read_trust(trust_file)
    try:
        with file.open("rb") as stream:
            lines = _read_lines(stream)
            first_line = next(lines, b"")
            if b'"header"' in first_line[:_EXPORT_PREFIX_BYTES]:
                _verify_and_report_export(chain([first_line], lines), trust, as_json=as_json)
                return
            bundle = parse_bundle(first_line + stream.read(limits.BUNDLE_BYTES))
            summary = verify_and_summarize_bundle(bundle, trust)
    except VerificationError as error:
        print_result(as_json, {"valid": False, "cause": str(error)}, f"Not valid: {error}")
        raise typer.Exit(1) from None

    if with_explanation and not as_json:
        _print_explanation(summary)
    event = summary["event"]
    outcome = summary["outcome"]
    state = get_state_label(outcome["state"]).lower()
    if not outcome["final"]:
        state += " (not final when the bundle was made)"
    print_result(
        as_json,
        summary,
        f"Valid. Action {format_short_id(event['action'])}, {event['tool']}: {state}.",
        _format_verdict(summary),
    )


def fetch_bundle(
    client: Person, action_name: str, only: list[str] | None = None, *, full_config: bool
) -> Bundle:
    """Fetch the bundle of the action with this id, or else of the one that a search finds."""
    if is_full_id(action_name):
        try:
            return client.get_bundle(action_name, only=only, full_config=full_config)
        except Refused as refusal:
            if refusal.code is not ErrorCode.NOT_FOUND:
                raise
    return client.get_bundle(
        find_action_id(client, action_name), only=only, full_config=full_config
    )


def _format_verdict(summary: dict[str, Json]) -> str:
    if summary["replayed"]:
        return "The evidence is authentic, and its decisions replay the same."
    reason = summary["not_replayed_because"]
    return format_reason(f"the evidence is authentic, and it was not replayed: {reason}")


def _print_explanation(summary: dict[str, Json]) -> None:
    event = summary["event"]
    print_line(f"Action id: {event['action']}", "dim")
    if event["task"]:
        print_line(f"Task id: {event['task']}", "dim")
    for number, section in enumerate(explain_action(summary), start=1):
        print_line(f"{number:>2}. {section['question']}", "bold")
        for line in section["answer"]:
            print_line(f"    {line}")


def _read_lines(stream: BinaryIO) -> Iterator[bytes]:
    """Yield the lines of `stream`. One longer than `_MAX_LINE_BYTES` is split, to bound memory."""
    while line := stream.readline(_MAX_LINE_BYTES):
        yield line


def _verify_and_report_export(lines: Iterator[bytes], trust: Trust, *, as_json: bool) -> None:
    header, checkpoint = verify_export(lines, trust)
    result = {
        "valid": True,
        "tenant": header.tenant,
        "since": header.since,
        "until": header.until,
        "start": header.start,
        "size": checkpoint.size,
    }
    event_count = checkpoint.size - header.start
    period = f"{header.since:%Y-%m-%d %H:%M:%S%z} to {header.until:%Y-%m-%d %H:%M:%S%z}"
    print_result(
        as_json,
        result,
        f"Valid. These {event_count} events hold all that {header.tenant} logged from {period}.",
    )
