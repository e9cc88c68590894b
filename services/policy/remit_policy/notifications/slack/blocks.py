"""Builds Slack's messages and dialogs in Block Kit.

Variable text goes only into the `text` elements of rich text, which Slack does not parse for
mentions, links, emoji or formatting. A message's fallback `text` is parsed, so it is a constant.
"""

import html
from datetime import UTC, datetime
from typing import TypedDict

from remit_contracts.types import Json
from remit_contracts.wording import format_count
from remit_policy.notifications.slack.content import RequestContent, ShownValue
from remit_policy.notifications.slack.payloads import (
    APPROVE_ACTION,
    NOTE_INPUT,
    REJECT_ACTION,
    ShownRequest,
)

# The most that Slack accepts in an input.
_MAX_NOTE_CHARACTERS = 3000


class Message(TypedDict):
    """A message's content. Slack shows `text` in notifications."""

    text: str
    blocks: list[Json]


def _build_label(text: str) -> Json:
    return {"type": "plain_text", "text": text, "emoji": False}


def _build_text(text: str, style: str | None = None) -> Json:
    return {"type": "text", "text": text} | ({"style": {style: True}} if style else {})


def _build_time(time: datetime) -> Json:
    """Return an element that Slack shows in the reader's time zone."""
    return {
        "type": "date",
        "timestamp": int(time.timestamp()),
        "format": "{date_short} {time}",
        "fallback": f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC",
    }


def _build_lines(*lines: list[Json]) -> Json:
    sections = [{"type": "rich_text_section", "elements": elements} for elements in lines]
    return {"type": "rich_text", "elements": sections}


def _build_button(label: str, action_id: str, **fields: Json) -> Json:
    return {"type": "button", "text": _build_label(label), "action_id": action_id, **fields}


def _build_actions(buttons: list[Json], console_url: str | None) -> list[Json]:
    if console_url:
        buttons = [*buttons, _build_button("Open in Remit", "open", url=console_url)]
    return [{"type": "actions", "elements": buttons}] if buttons else []


def _build_value_line(value: ShownValue) -> list[Json]:
    label = _build_text(f"{value.label}: ")
    if value.text is None:
        return [label, _build_text("too long to show here", "italic")]
    origin = [_build_text(f" {value.origin}", "italic")] if value.origin else []
    return [label, _build_text(value.text, "code"), *origin]


def _list_status_sentences(content: RequestContent, *, has_voted: bool) -> list[str]:
    sentences = []
    if content.is_changed:
        sentences.append("This request has changed. Earlier approvals do not count.")
    if content.approvers:
        sentences.append(f"Approved by {', '.join(content.approvers)}.")
    if content.required_count > 1:
        required_text = format_count(content.required_count, "approval")
        sentences.append(f"It has {len(content.approvers)} of {required_text}.")
    if has_voted:
        return [*sentences, "You have approved it. You can withdraw that in Remit."]
    if not content.is_complete:
        sentences.append("A value is too long for Slack, so you can approve this only in Remit.")
    elif content.has_hidden_values:
        sentences.append("Some of its values are shown only in Remit.")
    return sentences


def _build_vote_buttons(content: RequestContent) -> list[Json]:
    value = ShownRequest(action_id=content.action_id, digest=content.digest).model_dump_json()
    approve_button = _build_button("Approve", APPROVE_ACTION, style="primary", value=value)
    if content.is_changed:
        # The message is replaced in place, perhaps just as its reader is about to click.
        approve_button["confirm"] = {
            "title": _build_label("This request has changed"),
            "text": _build_label("Approve it only if you have read it as it is now."),
            "confirm": _build_label("Approve"),
            "deny": _build_label("Cancel"),
        }
    reject_button = _build_button("Reject", REJECT_ACTION, style="danger", value=value)
    return [approve_button, reject_button] if content.is_complete else [reject_button]


def build_request_message(
    content: RequestContent, console_url: str | None, *, has_voted: bool
) -> Message:
    """Return the message of an open request, with buttons unless its reader has voted."""
    detail_lines = [[_build_text(f"Agent: {content.agent}")]]
    detail_lines += map(_build_value_line, content.values)
    if content.start_at:
        detail_lines.append([_build_text("Starts: "), _build_time(content.start_at)])
    detail_lines.append([_build_text("Expires: "), _build_time(content.expires_at)])
    blocks = [_build_lines([_build_text(content.title, "bold")]), _build_lines(*detail_lines)]
    if sentences := _list_status_sentences(content, has_voted=has_voted):
        blocks.append(_build_lines([_build_text(" ".join(sentences))]))
    blocks += _build_actions([] if has_voted else _build_vote_buttons(content), console_url)
    return Message(text="A request waits for your approval", blocks=blocks)


def build_closed_message(title: str | None, status: str, console_url: str | None) -> Message:
    """Return the message of a request that its reader can no longer answer."""
    lines = _build_lines([_build_text(title or "Approval request", "bold")], [_build_text(status)])
    blocks = [lines, *_build_actions([], console_url)]
    return Message(text="A request no longer waits for your approval", blocks=blocks)


def build_notice(text: str, console_url: str | None = None) -> Message:
    """Return a message of Remit's own words. `text` must hold nothing from an agent."""
    blocks = [_build_lines([_build_text(text)]), *_build_actions([], console_url)]
    return Message(text=html.escape(text, quote=False), blocks=blocks)


def build_rejection_dialog(content: RequestContent) -> Json:
    """Return the modal that asks for the reason for a rejection."""
    shown_request = ShownRequest(action_id=content.action_id, digest=content.digest)
    note_input = {
        "type": "input",
        "block_id": NOTE_INPUT,
        "label": _build_label("Reason"),
        "hint": _build_label("The agent is given this reason."),
        "element": {
            "type": "plain_text_input",
            "action_id": NOTE_INPUT,
            "multiline": True,
            "max_length": _MAX_NOTE_CHARACTERS,
        },
    }
    return {
        "type": "modal",
        "private_metadata": shown_request.model_dump_json(),
        "title": _build_label("Reject this request"),
        "submit": _build_label("Reject"),
        "close": _build_label("Cancel"),
        "blocks": [_build_lines([_build_text(content.title, "bold")]), note_input],
    }
