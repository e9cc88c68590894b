"""Commands for auditors: search and export the log, and check that it is complete."""

import csv
import sys
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from remit_cli.options import (
    JsonOption,
    LocalUserOption,
    TenantOption,
    TimeOption,
    TrustFileOption,
    create_client,
    load_trust,
    parse_time,
)
from remit_cli.output import format_cell, print_json, print_line, print_result, print_table
lazy from remit import RemitError
lazy from remit_cli.object_id_reader import read_object_ids
lazy from remit_contracts import limits, merkle
lazy from remit_contracts.canonical_json import decode_base64url
lazy from remit_contracts.checkpoint import Checkpoint
lazy from remit_contracts.error_codes import RefusalError
lazy from remit_contracts.evidence_schemas import ActionSummary
lazy from remit_contracts.keys import write_secret_file
lazy from remit_contracts.outcome_wording import get_code_label, get_outcome_label
lazy from remit_contracts.wording import format_count, format_person, format_short_id
lazy from remit_rules.bundle_verification import VerificationError
lazy from remit_rules.export_verification import verify_export

_DEFAULT_SEARCH_LIMIT = 50
_FORMULA_PREFIXES = ("=", "+", "-", "@")
_CSV_FIELDS = (
    "action",
    "at",
    "state",
    "task",
    "subject",
    "agent",
    "tool",
    "object",
    "code",
    "shadow_verdict",
    "shadow_policies",
)


def search_actions(
    text: Annotated[
        str | None,
        typer.Argument(help="A business key, an object, a person, an approver, or a short id."),
    ] = None,
    key: Annotated[str | None, typer.Option(help="A business key or a designated value.")] = None,
    approver: Annotated[str | None, typer.Option(help="Who approved, rejected or edited.")] = None,
    object_id: Annotated[str | None, typer.Option("--object")] = None,
    task: str | None = None,
    subject: str | None = None,
    agent: str | None = None,
    tool: str | None = None,
    outcome: Annotated[str | None, typer.Option(help="A state, such as refused.")] = None,
    code: Annotated[str | None, typer.Option(help="A reason, such as already_done.")] = None,
    mine: Annotated[bool, typer.Option("--mine", help="Your own actions. Needs no power.")] = False,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Only actions that shadow policies would have changed.")
    ] = False,
    shadow_policy: Annotated[
        str | None, typer.Option(help="Like --shadow, for the policy with this @id.")
    ] = None,
    since: TimeOption = None,
    until: TimeOption = None,
    limit: Annotated[int, typer.Option(min=1)] = _DEFAULT_SEARCH_LIMIT,
    cursor: Annotated[
        str | None, typer.Option("--after", help="Continue from an earlier search's `next`.")
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find actions, newest first."""
    client = create_client(tenant, local_user)
    summaries: list[ActionSummary] = []
    while len(summaries) < limit:
        page = client.search_actions(
            text,
            key=key,
            approver=approver,
            code=code,
            mine=mine,
            titles=not (as_json or as_csv),
            object=object_id,
            task=task,
            subject=subject,
            agent=agent,
            tool=tool,
            state=outcome,
            shadow=shadow,
            shadow_policy=shadow_policy,
            since=since,
            until=until,
            after=cursor,
            limit=min(limit - len(summaries), limits.PAGE_ROWS),
        )
        summaries += page.actions
        cursor = page.next
        if not cursor:
            break

    if as_json:
        print_json({"actions": summaries, "next": cursor})
        return
    if as_csv:
        _print_actions_csv(summaries)
    else:
        _print_actions_table(summaries)
    if cursor:
        print_line(f"There are more: --after {cursor}", "dim", to_stderr=True)


def export_period(
    out: Path,
    since: Annotated[datetime, typer.Option(parser=parse_time, metavar="TIME")],
    until: TimeOption = None,
    trust_file: TrustFileOption = None,
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write every event of a period, with the proof that none was omitted."""
    client = create_client(tenant, local_user)
    # `out` is replaced only by an export that is complete and verified.
    temporary_file = out.with_name(f"{out.name}.part")
    try:
        with temporary_file.open("w+b") as stream:
            client.export(stream, since, until)
            stream.seek(0)
            header, checkpoint = verify_export(stream, load_trust(trust_file, client))
        temporary_file.replace(out)
    except VerificationError as error:
        raise RemitError(f"the export does not verify: {error}") from None
    finally:
        temporary_file.unlink(missing_ok=True)
    event_count = checkpoint.size - header.start
    message = f"Wrote {out}, with {format_count(event_count, 'event')}. It verifies."
    print_result(as_json, {"file": out, "events": event_count}, message)


def update_checkpoint(
    file: Annotated[
        Path, typer.Argument(help="The file of the last checkpoint, which Remit cannot access.")
    ],
    trust_file: TrustFileOption = None,
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check that the log extends the checkpoint in a file, and store the new checkpoint there."""
    client = create_client(tenant, local_user)
    trust = load_trust(trust_file, client)
    previous: Checkpoint | None = None
    try:
        if file.exists():
            # A key that has since been retired may have signed the stored checkpoint.
            all_key_ids = trust.get_all_key_ids("evidence")
            previous = Checkpoint.verify(file.read_text("utf-8-sig"), client.tenant, all_key_ids)
        log_head = client.get_log_head(previous.size if previous else 0)
        active_key_ids = trust.get_active_key_ids("evidence")
        latest = Checkpoint.verify(log_head.checkpoint, client.tenant, active_key_ids)
        proof = [decode_base64url(node) for node in log_head.consistency]
    except (RefusalError, ValueError) as error:
        raise RemitError(
            f"a checkpoint, in {file} or from the log, does not verify: {error}"
        ) from None

    if previous and not _is_extension(previous, latest, proof):
        conflict_file = file.with_name(f"{file.name}.conflicting")
        write_secret_file(conflict_file, log_head.checkpoint)
        raise RemitError(
            f"the log was rewritten or forked: it does not extend {file}. "
            f"Keep that and {conflict_file} as proof."
        )

    write_secret_file(file, log_head.checkpoint)
    message = f"The log has {format_count(latest.size, 'entry', 'entries')}."
    if previous:
        message += f" It extends the {previous.size} that you had."
    print_result(
        as_json, {"size": latest.size, "extends": previous.size if previous else None}, message
    )


def reconcile_objects(
    file: Annotated[Path, typer.Argument(help="The system's own list: one id per line, or CSV.")],
    system: Annotated[str, typer.Option()],
    column: Annotated[str | None, typer.Option(help="The CSV column that holds the ids.")] = None,
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """List a system's objects that no action accounts for. Exits with 1 if there are any."""
    object_ids = read_object_ids(file, column)
    if not object_ids:
        raise RemitError(f"{file} lists no objects")
    unaccounted_ids = create_client(tenant, local_user).find_unaccounted(system, object_ids)
    print_result(
        as_json,
        {"objects": len(object_ids), "unaccounted": unaccounted_ids},
        *unaccounted_ids,
        f"{len(unaccounted_ids)} of {len(object_ids)} objects have no action.",
    )
    if unaccounted_ids:
        raise typer.Exit(1)


def _is_extension(previous: Checkpoint, latest: Checkpoint, proof: list[bytes]) -> bool:
    """Return whether `proof` shows that `latest` extends `previous`. An empty log needs none."""
    if previous.size == 0:
        return True
    return merkle.is_consistent(previous.size, previous.root, latest.size, latest.root, proof)


def _print_actions_table(summaries: list[ActionSummary]) -> None:
    headings = ["Action", "UTC", "Title", "For", "Agent", "Outcome", "Object or reason"]
    rows = [
        [
            format_short_id(summary.action),
            f"{summary.at:%Y-%m-%d %H:%M:%S}",
            summary.title,
            format_person(summary.subject),
            summary.agent,
            "Undone" if summary.is_undone else get_outcome_label(summary.state, summary.code),
            get_code_label(summary.code) if summary.code else summary.object,
        ]
        for summary in summaries
    ]
    if any(summary.shadow_verdict for summary in summaries):
        headings += ["Shadow verdict", "Shadow policies"]
        for row, summary in zip(rows, summaries, strict=True):
            row += [summary.shadow_verdict, ", ".join(summary.shadow_policies)]
    print_table(headings, rows)


def _print_actions_csv(summaries: list[ActionSummary]) -> None:
    writer = csv.writer(sys.stdout)
    writer.writerow(_CSV_FIELDS)
    for summary in summaries:
        writer.writerow([_format_csv_cell(getattr(summary, name)) for name in _CSV_FIELDS])


def _format_csv_cell(value: object) -> str:
    """Format a cell, with a leading quote if a spreadsheet would evaluate it as a formula."""
    text = format_cell(", ".join(value) if isinstance(value, list) else value)
    if text.lstrip().startswith(_FORMULA_PREFIXES):
        return f"'{text}"
    return text
