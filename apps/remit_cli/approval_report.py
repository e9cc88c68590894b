"""Describes approval requests for a terminal."""

from datetime import datetime

from remit_contracts.approval_schemas import ApprovalRequest
from remit_contracts.types import get_current_time
from remit_contracts.wording import format_duration
from remit_rules import approval_wording
from remit_rules.approval_wording import format_request_value

LIST_HEADINGS = ("Action", "Request", "For", "Agent", "Status", "Expires in")


def summarize_request(request: ApprovalRequest) -> tuple[str, ...]:
    """Return the cells of `request` under `LIST_HEADINGS`."""
    marks = [approval_wording.describe_progress(request)]
    if request.is_answered:
        marks.append("you approved")
    if request.edits:
        marks.append(f"edited by {request.edits[-1].by.id}")
    elif request.changed:
        marks.append("changed")
    return (
        request.action,
        request.title,
        request.subject.id,
        request.actor.agent,
        ", ".join(marks),
        format_duration(request.expires_at - get_current_time()),
    )


def _format_time(time: datetime) -> str:
    offset = time - get_current_time()
    distance = format_duration(abs(offset))
    relative_time = f"in {distance}" if offset.total_seconds() > 0 else f"{distance} ago"
    return f"{time.astimezone():%Y-%m-%d %H:%M %Z} ({relative_time})"


def _describe_values(request: ApprovalRequest) -> list[tuple[str, str]]:
    """Describe the parameters and facts. Their labels have a suffix that no other label has."""
    details = []
    for name, value in request.params.items():
        text = format_request_value(request, f"params.{name}", value)
        editor_ids = [edit.by.id for edit in request.edits if name in edit.params]
        author = f" (entered by {editor_ids[-1]})" if editor_ids else ""
        details.append((f"{name} (parameter)", text + author))
    for name, value in request.facts.items():
        kind = "calculated" if request.fact_descriptions[name].is_derived else "fact"
        details.append((f"{name} ({kind})", format_request_value(request, f"facts.{name}", value)))
    if request.facts_read_at:
        details.append(("Facts read", _format_time(request.facts_read_at)))
    return details


def _describe_changes(request: ApprovalRequest) -> list[tuple[str, str]]:
    details = []
    for edit in request.edits:
        note = f", with the note: {edit.note}" if edit.note else ""
        details.append(("Edited", f"{edit.by.id} changed {', '.join(edit.params)}{note}"))
    for change in approval_wording.list_value_changes(request):
        before, after = (
            "nothing" if value is None else format_request_value(request, change.name, value)
            for value in (change.before, change.after)
        )
        details.append(("Changed", f"{change.label} was {before}, is now {after}"))
    return details + [("Changed", text) for text in approval_wording.list_setting_changes(request)]


def describe_request(request: ApprovalRequest) -> list[tuple[str, str]]:
    """Return the label and text of each detail that an approver reviews, in display order."""
    tool = f"{request.tool}: {request.description}" if request.description else request.tool
    details = [
        ("Tool", tool),
        ("For", f"{request.subject.id}, through {' → '.join(request.chain)}"),
        ("Purpose", request.purpose),
        *_describe_values(request),
        *_describe_changes(request),
    ]
    if request.start_at:
        details.append(("Starts", _format_time(request.start_at)))
    return [
        *details,
        *(("Why", text) for text in approval_wording.list_reasons(request)),
        *(("Rule", text) for text in approval_wording.describe_rule(request)),
        ("Approved by", ", ".join(person.id for person in request.approvers) or "Nobody yet"),
        ("Expires", _format_time(request.expires_at)),
    ]
