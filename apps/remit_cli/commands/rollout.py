"""Commands that compare a tenant's files with its recorded actions."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from remit_cli.commands.tenants import ConfigPathArgument
from remit_cli.options import JsonOption, LocalUserOption, TimeOption, create_client
from remit_cli.output import print_json, print_line, print_table
lazy from remit import RemitError
lazy from remit_cli.recorded_history import compare_with_history
lazy from remit_cli.suggest.draft_writer import write_narrower_draft
lazy from remit_cli.tenant_validation import load_tenant_files
lazy from remit_contracts.evidence_schemas import ChangedDecision, WhatIfPage
lazy from remit_contracts.outcome_wording import format_reason
lazy from remit_contracts.wording import format_count

_DEFAULT_MIN_ACTIONS = 20
_MESSAGES_BY_MISSING_INPUT = {
    "values": "values were erased",
    "facts": "the draft needs facts that were not fetched",
    "history": "the task history cannot be rebuilt",
}


def simulate_config(
    file: ConfigPathArgument = Path(),
    since: TimeOption = None,
    until: TimeOption = None,
    fail_on_change: Annotated[
        bool, typer.Option("--fail-on-change", help="Exit with 1 if a decision would change.")
    ] = False,
    fail_on_unknowable: Annotated[
        bool,
        typer.Option("--fail-on-unknowable", help="Exit with 1 if a decision cannot be repeated."),
    ] = False,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Re-evaluate recorded actions under draft files, and list the decisions that would change."""
    config = load_tenant_files(file)
    result = compare_with_history(create_client(config.tenant, local_user), config, since, until)
    if as_json:
        print_json(result.model_dump(exclude={"total", "next"}))
    else:
        _print_comparison(result)
    if (fail_on_change and result.changes) or (fail_on_unknowable and result.unknowable):
        raise typer.Exit(1)


def suggest_config(
    file: ConfigPathArgument = Path(),
    since: TimeOption = None,
    output_file: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", help="A file in the same directory. Default: tenant.suggested.yaml."
        ),
    ] = None,
    may_overwrite: Annotated[
        bool, typer.Option("--force", help="Overwrite the output file if it exists.")
    ] = False,
    min_actions: Annotated[
        int, typer.Option(min=1, help="The fewest actions, values or tasks behind a change.")
    ] = _DEFAULT_MIN_ACTIONS,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Draft narrower roles and task templates that still admit every recorded action."""
    config = load_tenant_files(file)
    output_file = output_file or config.path.with_suffix(f".suggested{config.path.suffix}")
    if output_file.parent.resolve() != config.path.parent.resolve() or output_file.is_dir():
        raise RemitError(
            f"--out must be a file in the directory of {config.path}, "
            "because the draft names the same policy files"
        )
    if output_file.exists() and not may_overwrite:
        raise RemitError(f"{output_file} exists already; pass --force, or another --out")
    client = create_client(config.tenant, local_user)
    report = write_narrower_draft(
        client, config, output_file, since, min_actions, may_overwrite=may_overwrite
    )
    if as_json:
        print_json(report)
        return
    for title, findings in (("Change", report.changes), ("Left as it is", report.omissions)):
        if findings:
            print_table(["Where", title], [(finding.place, finding.detail) for finding in findings])
            print_line()
    examined = format_count(report.examined, "action")
    if report.file is None:
        print_line(f"No change follows from {examined}. Nothing was written.")
        return
    print_line(f"Wrote {report.file}. It widens nothing, and admits {examined} as before.")
    if report.unknowable:
        print_line(f"{report.unknowable} of their decisions could not be repeated to confirm that.")
    print_line(f"Next: remit plan {report.file}")


def _print_changes(changes: list[ChangedDecision], before_title: str, after_title: str) -> None:
    rows = [
        (
            change.action,
            change.agent,
            change.tool,
            change.before,
            ", ".join(change.before_policies) or format_reason(change.before_detail or ""),
            change.after,
            ", ".join(change.after_policies) or format_reason(change.after_detail or ""),
        )
        for change in changes
    ]
    headings = ["Action", "Agent", "Tool", before_title, "Decided by", after_title, "Decided by"]
    print_table(headings, rows)


def _print_comparison(result: WhatIfPage) -> None:
    if result.shadow_changes:
        _print_changes(result.shadow_changes, "With the draft", "If enforced")
        counts = Counter(name for change in result.shadow_changes for name in change.after_policies)
        by_policy = ", ".join(f"{name} {count}" for name, count in counts.most_common())
        print_line(
            f"Shadow policies would change {format_count(len(result.shadow_changes), 'decision')} "
            f"if they were enforced: {by_policy}."
        )
        print_line()
    if result.changes:
        _print_changes(result.changes, "Was", "Would be")
    examined = format_count(result.examined, "decision")
    print_line(f"{len(result.changes):,} of {examined} would change.")
    for missing_input, count in result.missing_inputs.items():
        cause = _MESSAGES_BY_MISSING_INPUT[missing_input]
        print_line(f"{format_count(count, 'decision')} cannot be repeated, because {cause}.")
