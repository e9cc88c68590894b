"""The page of one action: from its verified bundle, or in brief for the person it was done for."""

import asyncio
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Response

from remit import Refused
from remit_console.action_trace import build_trace
from remit_console.dependencies import RequestContext, RequestContextDep
from remit_console.forms import FormText
from remit_contracts.canonical_json import derive_id
from remit_contracts.error_codes import ErrorCode
from remit_contracts.types import Id, generate_id
from remit_rules.bundle_summary import needs_full_config, verify_and_summarize_bundle
from remit_rules.explanation import describe_shadow_results, explain_action

router = APIRouter()


async def _render_evidence(
    context: RequestContext, action_id: str, expected_note_count: int
) -> Response:
    person = context.person
    # The bundle comes first, because its request waits for an action that has just begun.
    bundle, trust = await asyncio.gather(person.get_bundle(action_id), person.get_trust())
    summary = verify_and_summarize_bundle(bundle, trust)
    if needs_full_config(summary):
        bundle = await person.get_bundle(action_id, full_config=True)
        summary = verify_and_summarize_bundle(bundle, trust)
    details = await person.get_action(action_id)
    return context.render_page(
        "action",
        **summary,
        title=details.title,
        trace=build_trace(summary),
        shadow_results=describe_shadow_results(summary),
        explanations=explain_action(summary),
        expected_note_count=expected_note_count,
        form_id=generate_id(),
    )


@router.get("/actions/{action}")
async def show_action(context: RequestContextDep, action: Id, notes: int = 0) -> Response:
    """Show an action. After a note is added, `notes` is the number that its bundle will have."""
    if context.may_read_evidence:
        try:
            return await _render_evidence(context, action, notes)
        except Refused as refusal:
            # A relying party can have actions of their own in other systems.
            if refusal.code is not ErrorCode.NOT_FOUND or context.has_power("audit"):
                raise
    details = await context.person.get_action(action, mine=True)
    return context.render_page("own_action", action=details)


@router.get("/actions/{action}/bundle")
async def download_bundle(context: RequestContextDep, action: Id) -> Response:
    """Return the action's bundle as a JSON attachment."""
    bundle = await context.person.get_bundle(action)
    return Response(
        bundle.model_dump_json(indent=1),
        headers={"Content-Disposition": f'attachment; filename="{action}.bundle.json"'},
        media_type="application/json",
    )


@router.post("/actions/{action}/notes")
async def add_note(
    context: RequestContextDep,
    action: Id,
    kind: Annotated[Literal["challenge", "correction"], Form()],
    note: FormText,
    form_id: Annotated[Id, Form()],
    note_count: Annotated[int, Form()],
) -> Response:
    """Record a challenge or a correction, once however often the same form is sent."""
    # Another text is another note, even from a form that the browser's Back button restored.
    note_id = derive_id("console note", form_id, kind, note)
    if kind == "challenge":
        await context.person.challenge(action, note, id=note_id)
    else:
        await context.person.correct(action, note, id=note_id)
    return context.redirect_to("actions", action, notes=note_count + 1)
