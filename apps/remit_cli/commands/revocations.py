"""Commands for operators: use a kill switch, lift it, and undo the effects under it."""

import sys
from collections import Counter
from datetime import datetime
from typing import Annotated

import typer

from remit_cli.options import (
    JsonOption,
    LocalUserOption,
    NoteOption,
    TenantOption,
    TimeOption,
    YesOption,
    create_client,
)
from remit_cli.output import (
    print_json,
    print_line,
    print_result,
    print_table,
    require_confirmation,
)
from remit_contracts.scope_kinds import ScopeKind
lazy from remit import Person, RemitError, Unavailable
lazy from remit_cli.containment_report import (
    RESPONSE_TIMEOUT_S,
    format_stage_latency,
    format_time,
    print_containment_report,
    print_overlaps,
)
lazy from remit_cli.undo_preview import confirm_and_order_undo, preview_undo
lazy from remit_contracts import topics
lazy from remit_contracts.events.control import Revocation, Scope
lazy from remit_contracts.operations_wording import describe_author, describe_work, get_scope_noun
lazy from remit_contracts.types import PLATFORM
lazy from remit_contracts.wording import format_person, get_state_label

_DEFAULT_CONTAINMENT_TIMEOUT_S = 30

ScopeIdArgument = Annotated[
    str, typer.Argument(help="Its id or name. Omit it for `tenant` and `everything`.")
]
KillSwitchArgument = Annotated[str, typer.Argument(help="The id of the kill switch.")]
QuarantineOption = Annotated[bool, typer.Option("--quarantine", help="Still allow reads.")]
CompensateOption = Annotated[
    bool,
    typer.Option(
        "--compensate",
        help="Also undo a task's or mandate's effects, or any scope's --since a time.",
    ),
]
AllowUnknownOption = Annotated[
    bool, typer.Option("--allow-unknown", help="Accept an id that Remit has never seen.")
]
ContainmentTimeoutOption = Annotated[
    float, typer.Option("--wait", min=0, help="Seconds to wait for containment.")
]


def revoke_scope(
    kind: ScopeKind,
    id: ScopeIdArgument = "",
    quarantine: QuarantineOption = False,
    compensate: CompensateOption = False,
    since: TimeOption = None,
    note: NoteOption = "",
    allow_unknown: AllowUnknownOption = False,
    timeout_s: ContainmentTimeoutOption = _DEFAULT_CONTAINMENT_TIMEOUT_S,
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Use a kill switch on a scope, without asking for confirmation."""
    _validate_since(since, compensate=compensate)
    client = _create_scope_client(kind, tenant, local_user)
    revocation = client.revoke(
        kind,
        id,
        quarantine=quarantine,
        compensate=since or compensate,
        note=note,
        allow_unknown=allow_unknown,
    )
    _wait_and_report_containment(client, revocation, timeout_s, as_json=as_json)


def confirm_and_revoke_scope(
    kind: ScopeKind,
    id: ScopeIdArgument = "",
    quarantine: QuarantineOption = False,
    compensate: CompensateOption = False,
    since: TimeOption = None,
    note: NoteOption = "",
    allow_unknown: AllowUnknownOption = False,
    timeout_s: ContainmentTimeoutOption = _DEFAULT_CONTAINMENT_TIMEOUT_S,
    is_confirmed: YesOption = False,
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Preview a kill switch, ask for confirmation, and wait until its scope is contained.

    With --compensate, the effects are then listed, and undone after a second confirmation.
    """
    _validate_since(since, compensate=compensate)
    client = _create_scope_client(kind, tenant, local_user)
    if not is_confirmed:
        _print_revocation_preview(client, Scope(kind=kind, id=id))
    require_confirmation("Continue?", is_confirmed=is_confirmed)
    revocation = client.revoke(
        kind,
        id,
        quarantine=quarantine,
        compensate=is_confirmed and (since or compensate),
        note=note,
        allow_unknown=allow_unknown,
    )
    if compensate and not is_confirmed:
        # The list of effects is final only once the attempts in flight have ended.
        print_line(f"The kill switch has the id {revocation.tombstone}.", to_stderr=True)
        client.get_containment_report(revocation.tombstone, wait=timeout_s)
        confirm_and_order_undo(client, revocation.tombstone, since)
    _wait_and_report_containment(client, revocation, timeout_s, as_json=as_json)


def show_revocations(
    tombstone: Annotated[str | None, typer.Argument(help="The id of one kill switch.")] = None,
    lists_all: Annotated[
        bool, typer.Option("--all", help="List every action in the report, not ten of each kind.")
    ] = False,
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the kill switches, or show the containment report of one."""
    client = create_client(tenant, local_user)
    if tombstone:
        revocation = client.get_containment_report(tombstone)
        _print_revocation(client, revocation, as_json=as_json, lists_all=lists_all)
        return
    revocations = client.list_revocations()
    if as_json:
        print_json({"revocations": revocations})
        return
    rows = [_format_revocation_row(revocation) for revocation in revocations]
    print_table(["Kill switch", "Recorded", "Scope", "Stage", "By", "Why"], rows)


def lift_tombstone(
    tombstone: KillSwitchArgument,
    note: NoteOption = "",
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Lift a kill switch, which allows new work. Work that it ended is not restored."""
    client = create_client(tenant, local_user)
    revocation = client.lift(tombstone, note=note)
    print_result(as_json, revocation, "Lifted. It does not stop tasks opened from now on.")
    print_overlaps(client, revocation.scope, "Still in force", tombstone)


def compensate_effects(
    tombstone: KillSwitchArgument,
    since: TimeOption = None,
    is_dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list what would be undone.")
    ] = False,
    is_confirmed: YesOption = False,
    timeout_s: ContainmentTimeoutOption = _DEFAULT_CONTAINMENT_TIMEOUT_S,
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Undo the confirmed effects under a kill switch, in reverse order within each task.

    On a terminal, the effects are listed first, and only those are undone once you confirm.
    """
    client = create_client(tenant, local_user)
    if is_dry_run:
        effects = preview_undo(client, tombstone, since)
        print_result(as_json, {"effects": effects}, "Nothing was undone.")
        return
    if is_confirmed or not sys.stdin.isatty():
        revocation = client.compensate(tombstone, since=since)
    else:
        confirm_and_order_undo(client, tombstone, since)
        revocation = client.get_containment_report(tombstone)
    _wait_and_report_containment(client, revocation, timeout_s, as_json=as_json)


def _validate_since(since: datetime | None, *, compensate: bool) -> None:
    if since and not compensate:
        raise RemitError("--since says how far back to undo, so it needs --compensate")


def _create_scope_client(kind: ScopeKind, tenant: str | None, local_user: str | None) -> Person:
    """Create a client for the tenant that owns a scope. The platform owns `everything`."""
    return create_client(PLATFORM if kind == "everything" else tenant, local_user)


def _print_revocation_preview(client: Person, scope: Scope) -> None:
    bounded_client = client.with_timeout(RESPONSE_TIMEOUT_S)
    counts: Counter[str] = Counter()
    for service in topics.PURGING_SERVICES:
        try:
            counts.update(bounded_client.preview_revocation(scope.kind, scope.id, service=service))
        except Unavailable:
            warning = f"The {service} service did not answer, so its work is not counted."
            print_line(warning, "yellow", to_stderr=True)
    affected_work = "".join(f"{description}, " for description in describe_work(counts))
    later_work = "and all later work" if affected_work else "all later work"
    print_line(f"This would affect {affected_work}{later_work} under it.", to_stderr=True)
    print_overlaps(client, scope, "Already in force")


def _wait_and_report_containment(
    client: Person, revocation: Revocation, timeout_s: float, *, as_json: bool
) -> None:
    """Wait up to `timeout_s` for containment, and print the report.

    Exits with 1 if the tombstone is not fenced yet, so that a script cannot assume it is in force.
    """
    if revocation.fenced_at:
        latency = format_stage_latency(revocation, revocation.fenced_at)
        print_line(f"In force {latency}: no attempt under it can start.", to_stderr=True)
    else:
        print_line("Recorded, but not in force yet.", to_stderr=True)

    revocation = client.get_containment_report(revocation.tombstone, wait=timeout_s)
    _print_revocation(client, revocation, as_json=as_json)
    if revocation.stage == "recorded":
        raise typer.Exit(1)


def _print_revocation(
    client: Person, revocation: Revocation, *, as_json: bool, lists_all: bool = False
) -> None:
    if as_json:
        print_json(revocation)
    else:
        print_containment_report(client, revocation, lists_all=lists_all)


def _format_revocation_row(revocation: Revocation) -> tuple[object, ...]:
    scope_id = format_person(revocation.scope.id) or revocation.scope.id
    scope = f"{get_scope_noun(revocation.scope.kind)} {scope_id}"
    if revocation.quarantine:
        scope += " (quarantine)"
    if revocation.unverified:
        scope += " (unverified)"
    stage = get_state_label("lifted" if revocation.lifted_at else revocation.stage)
    recorded_at = format_time(revocation.recorded_at)
    author = describe_author(revocation.by)
    return (revocation.tombstone, recorded_at, scope, stage, author, revocation.note)
