"""Formats a kill switch's containment report, and its effects, for the terminal."""

from datetime import datetime

from remit import Person, Refused, Unavailable
from remit_cli.output import get_state_style, print_line
from remit_contracts import limits
from remit_contracts import operations_wording as wording
from remit_contracts.events.control import PurgeReport, Revocation, Scope
from remit_contracts.operations_schemas import Effect, EffectGroup
from remit_contracts.wording import format_duration, get_state_label

# A service that takes longer delays neither a kill switch nor its report.
RESPONSE_TIMEOUT_S = 3
_MAX_LINES_PER_SECTION = 10
_SECTIONS: tuple[EffectGroup, ...] = (
    "in_flight",
    "completed",
    "compensated",
    "undo_failed",
    "undo_pending",
    "irreversible",
)


def format_time(time: datetime) -> str:
    """Return `time` in the local time zone."""
    return f"{time.astimezone():%Y-%m-%d %H:%M %Z}"


def format_stage_latency(revocation: Revocation, reached_at: datetime | None) -> str:
    """Describe how long `revocation` took to reach a stage. `reached_at` is None if it has not."""
    if reached_at is None:
        return "not yet"
    return f"after {format_duration(reached_at - revocation.recorded_at)}"


def format_effect(effect: Effect) -> str:
    """Return one line with the id of `effect`, what it did, and the state of its undo."""
    details = [
        effect.tool if effect.title not in (None, effect.tool) else None,
        wording.describe_amounts(effect.amounts),
        effect.object and f"object {effect.object}",
        f"for {effect.subject.id}" if effect.subject else None,
        format_time(effect.started_at),
    ]
    name = effect.title or effect.tool or "An earlier action"
    line = f"{effect.action} {name} ({'; '.join(filter(None, details))})"
    undo = effect.undo
    if undo is None:
        return f"{line}: {get_state_label(effect.state).lower()}"
    orderer = f", ordered by {undo.ordered_by.id}" if undo.ordered_by else ""
    failure = f". {wording.describe_undo_failure(undo)}" if undo.reason else ""
    return f"{line}: {wording.get_undo_label(undo).lower()}{orderer}{failure}"


def print_overlaps(
    client: Person, scope: Scope, introduction: str, own_tombstone: str | None = None
) -> None:
    """Print, to standard error, the other kill switches in force on all or part of `scope`."""
    if scope.kind == "everything":
        return
    try:
        in_force = client.with_timeout(RESPONSE_TIMEOUT_S).list_kill_switches(scope.kind, scope.id)
    except (Unavailable, Refused) as error:
        print_line(f"Other kill switches cannot be listed now: {error}", "yellow", to_stderr=True)
        return
    for other in in_force.kill_switches:
        if other.tombstone != own_tombstone:
            title = wording.describe_kill_switch(other.scope, other.quarantine)
            author = wording.describe_author(other.by)
            line = f"{introduction}: {title}, by {author} (id {other.tombstone})."
            print_line(line, "yellow", to_stderr=True)


def print_containment_report(client: Person, revocation: Revocation, *, lists_all: bool) -> None:
    """Print the stage of `revocation`, who ordered what, and the work that it affected."""
    title = wording.describe_kill_switch(revocation.scope, revocation.quarantine)
    stage = get_state_label(revocation.stage).lower()
    print_line(f"{title} is {stage}.", get_state_style(revocation.stage))
    print_line(f"  Id: {revocation.tombstone}")
    if revocation.unverified:
        scope = wording.describe_scope(revocation.scope)
        warning = f"Unverified: Remit did not confirm that {scope} exists. Check its spelling."
        print_line(f"  {warning}", "yellow")
    _print_orders(revocation)
    fence_latency = format_stage_latency(revocation, revocation.fenced_at)
    containment_latency = format_stage_latency(revocation, revocation.contained_at)
    print_line(f"  In force {fence_latency}; contained {containment_latency}.")
    cancelled_work = ", ".join(wording.describe_cancelled_work(revocation))
    print_line(f"  Cancelled: {cancelled_work or 'nothing'}.")
    _print_sections(client, revocation, lists_all=lists_all)
    if revocation.list_pending_services():
        print_line(f"  Waiting for {wording.describe_pending_work(revocation)}.", "yellow")
    print_overlaps(client, revocation.scope, "Also in force", revocation.tombstone)


def _print_orders(revocation: Revocation) -> None:
    author = wording.describe_author(revocation.by)
    note = f": {revocation.note}" if revocation.note else "."
    print_line(f"  Ordered by {author} at {format_time(revocation.recorded_at)}{note}")
    for order in revocation.orders:
        period = f" since {format_time(order.since)}" if order.since else ""
        coverage = wording.describe_undo_order(order) + period
        print_line(f"  Undo ordered by {order.by.id} at {format_time(order.at)}: {coverage}.")
    if revocation.lifted_at:
        lifter = f" by {revocation.lifted_by.id}" if revocation.lifted_by else ""
        note = f": {revocation.lift_note}" if revocation.lift_note else "."
        print_line(f"  Lifted{lifter} at {format_time(revocation.lifted_at)}{note}")


def _list_reported_ids(report: PurgeReport, group: EffectGroup) -> tuple[int, list[str]]:
    """Return the size of a group, and the ids that `report` lists in it."""
    match group:
        case "compensated" | "undo_failed" | "undo_pending":
            return report.count_undos(group), list(report.list_undos(group))
        case _:
            return report.totals.get(group, 0), list(getattr(report, group))


def _fetch_effect_lines(
    client: Person, tombstone: str, group: EffectGroup, *, lists_all: bool
) -> list[str]:
    limit = limits.PAGE_ROWS if lists_all else _MAX_LINES_PER_SECTION
    page = client.get_effects_page(tombstone, group, limit=limit)
    effects = list(page.effects)
    while lists_all and page.next:
        page = client.get_effects_page(tombstone, group, after=page.next)
        effects += page.effects
    if group == "irreversible":
        effects = client.add_evidence_values(effects)
    return [format_effect(effect) for effect in effects]


def _print_sections(client: Person, revocation: Revocation, *, lists_all: bool) -> None:
    """Print each group of actions. Without the executor's details, print the report's own ids."""
    report = revocation.services.get("executor", PurgeReport())
    bounded_client = client.with_timeout(RESPONSE_TIMEOUT_S)
    has_details = revocation.scope.kind != "everything"
    for group in _SECTIONS:
        total_count, lines = _list_reported_ids(report, group)
        if total_count and has_details:
            try:
                lines = _fetch_effect_lines(
                    bounded_client, revocation.tombstone, group, lists_all=lists_all
                )
            except (Unavailable, Refused) as error:
                print_line(f"Only ids can be listed: {error}", "yellow", to_stderr=True)
                has_details = False
        heading = f"  {wording.EFFECT_GROUP_LABELS[group]}: {total_count:,}"
        if total_count > _MAX_LINES_PER_SECTION and not lists_all:
            heading += " (ten follow; pass --all to remit revocations for the rest)"
        print_line(heading)
        for line in lines if lists_all else lines[:_MAX_LINES_PER_SECTION]:
            print_line(f"    {line}")
