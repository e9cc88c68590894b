"""One kill switch: its report, its effects, lifting it, and undoing the effects."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Form, Response
from pydantic import AwareDatetime

from remit import AsyncPerson
from remit_console.dependencies import (
    EmergencyContextDep,
    PageError,
    RequestContext,
    RequestContextDep,
)
from remit_console.forms import FormText
from remit_console.service_calls import RESPONSE_TIMEOUT_S, call_service
from remit_contracts import limits
from remit_contracts.events.control import Revocation
from remit_contracts.operations_schemas import Effect, EffectGroup, KillSwitch
from remit_contracts.time_values import format_datetime, parse_datetime
from remit_contracts.types import Id, generate_id, get_current_time

router = APIRouter()

_EFFECTS_PER_PAGE = 25
_EFFECTS_TIMEOUT_S = 5
_PREVIEW_TIMEOUT_S = 10
_SUGGESTED_PERIODS = {
    "Last hour": timedelta(hours=1),
    "Last 24 hours": timedelta(days=1),
    f"Last {limits.COPY_LIFE_DAYS} days": timedelta(days=limits.COPY_LIFE_DAYS),
}


async def _fetch_report(context: RequestContext, tombstone: str) -> Revocation:
    with call_service(context, "revocation") as client:
        return await client.get_containment_report(tombstone)


async def _fetch_overlaps(context: RequestContext, report: Revocation) -> list[KillSwitch]:
    with call_service(context, "revocation") as client:
        in_force = await client.list_kill_switches(report.scope.kind, report.scope.id)
    return [other for other in in_force.kill_switches if other.tombstone != report.tombstone]


@router.get("/operations/{tombstone}")
async def show_report(
    context: EmergencyContextDep,
    tombstone: Id,
    group: EffectGroup | None = None,
    after: Id | None = None,
) -> Response:
    """Show a kill switch's report. Its effects are a region, because the executor has those."""
    report = await _fetch_report(context, tombstone)
    return context.render_page(
        "containment",
        report=report,
        overlaps=await _fetch_overlaps(context, report),
        pending_services=report.list_pending_services(),
        effects_url=context.build_url("operations", tombstone, "effects", group=group, after=after),
    )


@router.get("/operations/{tombstone}/effects")
async def list_effects(
    context: RequestContextDep,
    tombstone: Id,
    group: EffectGroup | None = None,
    after: Id | None = None,
) -> Response:
    """Show one page of a group. The default is `completed`, or `in_flight` if that is empty."""
    shown_group = group or "completed"
    with call_service(context, "executor", _EFFECTS_TIMEOUT_S) as client:
        page = await client.get_effects_page(
            tombstone, shown_group, after=after, limit=_EFFECTS_PER_PAGE
        )
        if group is None and not page.effects and page.totals["in_flight"]:
            shown_group = "in_flight"
            page = await client.get_effects_page(tombstone, shown_group, limit=_EFFECTS_PER_PAGE)
        effects = page.effects
        if shown_group == "irreversible":
            effects = await client.add_evidence_values(effects)
    return context.render_page(
        "effects", tombstone=tombstone, page=page, effects=effects, group=shown_group
    )


@router.post("/operations/{tombstone}/lift")
async def lift_kill_switch(
    context: RequestContextDep, tombstone: Id, note: FormText = ""
) -> Response:
    """Lift the kill switch, so that its scope accepts new work."""
    await context.person.lift(tombstone, note=note, wait=0)
    return context.redirect_to("operations", tombstone)


@dataclass(frozen=True)
class _UndoPreview:
    """The latest effects that one order can undo, and the latest of those that would remain."""

    since: datetime | None
    effects: list[Effect]
    irreversible_effects: list[Effect]
    totals: dict[EffectGroup, int]


async def _fetch_preview(
    client: AsyncPerson, tombstone: str, since: datetime | None
) -> _UndoPreview:
    page = await client.preview_compensation(tombstone, since=since)
    totals = page.totals
    effects = page.effects
    while page.next and len(effects) < limits.UNDO_ORDER_ACTIONS:
        page = await client.preview_compensation(tombstone, since=since, after=page.next)
        effects = [*effects, *page.effects]
    irreversible = []
    if totals["irreversible"]:
        page = await client.preview_compensation(tombstone, since=since, group="irreversible")
        evidence_client = client.with_timeout(RESPONSE_TIMEOUT_S)
        irreversible = await evidence_client.add_evidence_values(page.effects[:_EFFECTS_PER_PAGE])
    return _UndoPreview(since, effects[: limits.UNDO_ORDER_ACTIONS], irreversible, totals)


@router.get("/operations/{tombstone}/undo")
async def preview_undo(
    context: RequestContextDep, tombstone: Id, since: str = "", zone: str = "UTC"
) -> Response:
    """List the effects that can be undone. The form that confirms it carries exactly their ids."""
    context.require_power("compensate")
    report = await _fetch_report(context, tombstone)
    needs_period = report.scope.kind not in ("task", "mandate")
    preview = None
    start_time = None
    period_error = None
    try:
        start_time = parse_datetime(since, zone) if since else None
    except ValueError:
        period_error = "Enter a date and a time that occurs exactly once in your time zone."
    if not period_error and (start_time or not needs_period):
        with call_service(context, "executor", _PREVIEW_TIMEOUT_S) as client:
            preview = await _fetch_preview(client, tombstone, start_time)
    current_time = get_current_time().replace(microsecond=0)
    return context.render_page(
        "undo",
        report=report,
        preview=preview,
        needs_period=needs_period,
        since_text=since,
        period_error=period_error,
        suggested_starts={
            label: format_datetime(current_time - period)
            for label, period in _SUGGESTED_PERIODS.items()
        },
        # The form carries the id, so submitting it twice records one order.
        order=generate_id(),
    )


@router.post("/operations/{tombstone}/undo")
async def order_undo(
    context: RequestContextDep,
    tombstone: Id,
    order: Annotated[Id, Form()],
    actions: FormText = "",
    since: Annotated[AwareDatetime | None, Form()] = None,
) -> Response:
    """Order the undo of `actions`, which has the ids of the previewed effects."""
    if not actions.split():
        raise PageError(HTTPStatus.BAD_REQUEST, "No effect is listed", "Preview the undo again.")
    await context.person.compensate(tombstone, since=since, actions=actions.split(), order=order)
    return context.redirect_to("operations", tombstone)
