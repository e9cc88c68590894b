"""Selects what Slack may show of a request. No other business value leaves this module."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from remit_contracts.approval_schemas import ApprovalRequest
from remit_contracts.limits import SLACK_VALUE_CHARACTERS
from remit_contracts.tools import Tool
from remit_contracts.types import Json, escape_invisible_characters
from remit_contracts.wording import humanize_name
from remit_rules.currencies import find_currencies
from remit_rules.titles import render_title


class ShownValue(NamedTuple):
    """One value and who supplied it. `text` is None if it is too long to show."""

    label: str
    text: str | None
    origin: str


@dataclass(frozen=True, kw_only=True)
class RequestContent:
    """An open request, reduced to the values that the tenant allows in Slack."""

    action_id: str
    digest: str
    title: str
    agent: str
    values: list[ShownValue]
    has_hidden_values: bool
    is_changed: bool
    approvers: list[str]
    required_count: int
    start_at: datetime | None
    expires_at: datetime

    @property
    def is_complete(self) -> bool:
        """Whether every allowed value is shown, without which Slack offers no approval."""
        return all(value.text is not None for value in self.values)


def _format_value(value: Json, currency: str | None) -> str | None:
    text = value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)
    # This includes line breaks, so that a value cannot imitate the next one.
    text = escape_invisible_characters(text, lambda character: f"⟨U+{ord(character):04X}⟩")
    if len(text) > SLACK_VALUE_CHARACTERS:
        return None
    return f"{text} {currency}" if currency else text


def _select_allowed(
    section: str, values: Mapping[str, Json], allowed_names: Collection[str]
) -> dict[str, Json]:
    return {name: value for name, value in values.items() if f"{section}.{name}" in allowed_names}


def _get_param_origin(request: ApprovalRequest, name: str) -> str:
    editors = [edit.by.id for edit in request.edits if name in edit.params]
    return f"entered by {editors[-1]}" if editors else "from the agent"


def select_content(
    request: ApprovalRequest, tool: Tool, allowed_names: Collection[str]
) -> RequestContent:
    """Return `request` with only the values in `allowed_names`, in its title too."""
    params = _select_allowed("params", request.params, allowed_names)
    facts = _select_allowed("facts", request.facts, allowed_names)
    currencies = find_currencies(tool, params, facts)
    values = []
    if "subject" in allowed_names:
        values.append(ShownValue("For", _format_value(request.subject.id, None), ""))
    for section, section_values in (("params", params), ("facts", facts)):
        for name, value in section_values.items():
            text = _format_value(value, currencies.get(f"{section}.{name}"))
            origin = _get_param_origin(request, name) if section == "params" else "from the system"
            values.append(ShownValue(humanize_name(name).capitalize(), text, origin))
    return RequestContent(
        action_id=request.action,
        digest=request.digest,
        title=render_title(request.tool, tool, params, facts),
        agent=request.actor.agent,
        values=values,
        has_hidden_values=len(params) + len(facts) < len(request.params) + len(request.facts),
        is_changed=bool(request.changed),
        approvers=[approver.id for approver in request.approvers],
        required_count=sum(request.needs.values()),
        start_at=request.start_at,
        expires_at=request.expires_at,
    )
