"""The operations page, the lists of kill switches, and the preview and use of a kill switch."""

import re
from collections import Counter
from http import HTTPStatus
from typing import Annotated, get_args

from fastapi import APIRouter, Form, Response

from remit import Refused, Unavailable
from remit_console.dependencies import EmergencyContextDep, PageError, RequestContextDep
from remit_console.forms import FormText
from remit_console.service_calls import RESPONSE_TIMEOUT_S, call_concurrently, call_service
from remit_contracts import topics
from remit_contracts.error_codes import ErrorCode
from remit_contracts.events.control import Scope
from remit_contracts.operations_schemas import KILL_SWITCH_POWERS
from remit_contracts.operations_wording import ALLOW_UNKNOWN_ADVICE, describe_work, format_sentence
from remit_contracts.scope_kinds import ScopeKind
from remit_contracts.types import Id, Text, generate_id

router = APIRouter()

_SELECTABLE_SCOPE_KINDS = [kind for kind in get_args(ScopeKind) if kind != "everything"]
_ISSUER_PREFIX = re.compile(r"(?<=`)[^`#]+#")


@router.get("/operations")
async def show_operations(context: EmergencyContextDep, settled: Id | None = None) -> Response:
    """Show the kill switch's form. The lists are regions, so the form waits for no service."""
    context.require_power("settle", *KILL_SWITCH_POWERS)
    return context.render_page(
        "operations", scope_kinds=_SELECTABLE_SCOPE_KINDS, settled_action=settled
    )


@router.get("/operations/kill-switches")
async def list_kill_switches(context: EmergencyContextDep) -> Response:
    """List the kill switches that are in force."""
    with call_service(context, "revocation") as client:
        in_force = await client.list_kill_switches()
    return context.render_page("kill_switches", in_force=in_force)


@router.get("/operations/history")
async def list_history(context: RequestContextDep, after: str | None = None) -> Response:
    """List every kill switch, the latest first."""
    with call_service(context, "revocation") as client:
        page = await client.get_revocations_page(after)
    return context.render_page("kill_switch_history", page=page)


@router.get("/operations/kill")
async def preview_kill_switch(
    context: EmergencyContextDep, kind: ScopeKind, id: Text = "", quarantine: bool = False
) -> Response:
    """Show the form that confirms a kill switch. What it would stop is a region."""
    context.require_power("revoke")
    scope = Scope(kind=kind, id="" if kind == "tenant" else id.strip())
    overlaps = None
    scope_error = None
    try:
        client = context.person.with_timeout(RESPONSE_TIMEOUT_S)
        overlaps = (await client.list_kill_switches(kind, id.strip())).kill_switches
    except Refused as refusal:
        scope_error = format_sentence(refusal.reason.detail)
    except Unavailable:
        # The page says so. The confirmation is retried on every replica.
        pass
    return context.render_page(
        "kill",
        scope=scope,
        scope_kinds=_SELECTABLE_SCOPE_KINDS,
        scope_error=scope_error,
        quarantine=quarantine,
        overlaps=overlaps,
        # The form carries the id, so submitting it twice records one tombstone.
        tombstone=generate_id(),
    )


@router.get("/operations/kill/impact")
async def show_impact(context: EmergencyContextDep, kind: ScopeKind, id: Text = "") -> Response:
    """Count the work that a kill switch would stop, in each service that answers."""
    client = context.person.with_timeout(RESPONSE_TIMEOUT_S)
    counts_by_service, silent_services = await call_concurrently(
        topics.PURGING_SERVICES,
        lambda service: client.preview_revocation(kind, id, service=service),
    )
    counts = sum(map(Counter, counts_by_service.values()), Counter[str]())
    return context.render_page(
        "kill_impact", work=describe_work(counts), silent_services=silent_services
    )


@router.post("/operations/kill")
async def record_kill_switch(
    context: EmergencyContextDep,
    kind: Annotated[ScopeKind, Form()],
    tombstone: Annotated[Id, Form()],
    id: FormText = "",
    note: FormText = "",
    quarantine: Annotated[bool, Form()] = False,
    allow_unknown: Annotated[bool, Form()] = False,
) -> Response:
    """Record a kill switch, and redirect to its report, which shows when it is in force."""
    try:
        await context.person.revoke(
            kind,
            id,
            quarantine=quarantine,
            note=note,
            allow_unknown=allow_unknown,
            tombstone=tombstone,
            wait=0,
        )
    except Refused as refusal:
        detail = refusal.reason.detail
        if refusal.code is not ErrorCode.NOT_FOUND or not detail.endswith(ALLOW_UNKNOWN_ADVICE):
            raise
        problem = _ISSUER_PREFIX.sub("", detail.removesuffix(ALLOW_UNKNOWN_ADVICE))
        advice = f"{problem.replace('`', '')} To stop it anyway, tick the box above."
        raise PageError(HTTPStatus.NOT_FOUND, "Check the spelling", advice) from None
    return context.redirect_to("operations", tombstone)
