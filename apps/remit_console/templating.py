"""Configures the Jinja environment and its filters.

Every rendered value is HTML-escaped, and its invisible characters are shown as code points.
"""

import json
import operator
from datetime import UTC, datetime
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from remit_console.forms import normalize_line_breaks
from remit_contracts import operations_wording, outcome_wording, wording
from remit_contracts.operations_schemas import KILL_SWITCH_POWERS, OPERATOR_POWERS
from remit_contracts.types import Json, escape_invisible_characters
from remit_rules import approval_wording
from remit_rules.permission_wording import describe_permissions

# The states that each CSS class colors. Every other state has the class "bad".
_STATES_BY_CSS_CLASS = {
    "good": ("succeeded", "contained", "pass", "active", "allow"),
    "wait": (
        "accepted",
        "awaiting_approval",
        "executing",
        "unknown",
        "recorded",
        "fenced",
        "wait",
        "quarantined",
    ),
    "idle": ("lifted", "skip", "expired", "erased", "retired"),
}
CHECK_TITLES = {
    "token": "The token is Remit's, and was issued to this agent",
    "revocation": "No kill switch covers it",
    "validity": "The tenant is active and the mandate has not expired",
    "agents": "Every agent is registered, active and an approved version",
    "hops": "Each agent may delegate to the next",
    "scope": "The mandate names this tool",
    "history": "The system accepts the data that the task has read",
    "inputs": "The parameters and facts are complete and well typed",
    "subject": "The person may do this themselves, now",
    "mandate": "The values are inside the mandate's limits",
    "agent_roles": "Every agent's own role allows it",
    "tool": "The tool accepts these values",
    "designation": "The target came from the person, the business system or the task's own work",
    "policy": "The tenant's policies permit it",
    "separation": "Whoever prepared it is not the one who releases it",
    "approval": "Any approval that it needs is given for exactly this",
}


def _format_code_point(character: str) -> str:
    return character if character == "\n" else f"⟨U+{ord(character):04X}⟩"


def make_visible(text: str) -> str:
    """Return `text` as a page shows it: with LF line breaks, and code points for the invisible."""
    return escape_invisible_characters(normalize_line_breaks(text), _format_code_point)


def _finalize_output(value: object) -> object:
    """Make the invisible characters of a rendered value visible. Render None as empty text."""
    if isinstance(value, Markup):
        return value
    return "" if value is None else make_visible(str(value))


def format_value(value: Json) -> str:
    """Return a string unchanged, None as "(withheld)", and any other value as JSON."""
    if isinstance(value, str):
        return value
    if value is None:
        return "(withheld)"
    return json.dumps(value, ensure_ascii=False)


def _format_param(value: Json) -> str:
    """Format a disclosed parameter, so that an approver can see a null or an empty string."""
    if value is None:
        return "(null: clears the field)"
    return format_value(value) or "(empty)"


def _parse_time(value: datetime | str | int) -> datetime:
    """Return a datetime, an ISO 8601 string or Unix milliseconds as a time in UTC."""
    if isinstance(value, datetime):
        return value.astimezone(UTC)
    if isinstance(value, str):
        return datetime.fromisoformat(value).astimezone(UTC)
    return datetime.fromtimestamp(value / 1000, UTC)


def _format_time(value: datetime | str | int) -> str:
    return f"{_parse_time(value):%Y-%m-%d %H:%M:%S}"


def _format_iso_time(value: datetime | str | int) -> str:
    return f"{_parse_time(value):%Y-%m-%dT%H:%M:%SZ}"


def _get_css_class(state: str) -> str:
    for css_class, states in _STATES_BY_CSS_CLASS.items():
        if state in states:
            return css_class
    return "bad"


templates = Environment(
    loader=PackageLoader("remit_console"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_finalize_output,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.filters |= {
    "format_value": format_value,
    "format_param": _format_param,
    "format_time": _format_time,
    "format_iso_time": _format_iso_time,
    "describe_permissions": describe_permissions,
    "humanize": wording.humanize_name,
    "state_label": wording.get_state_label,
    "outcome_label": outcome_wording.get_outcome_label,
    "code_label": outcome_wording.get_code_label,
    "reason": outcome_wording.format_reason,
    "channel": outcome_wording.format_channel,
    "count_of": wording.format_count,
    "duration": wording.format_duration,
    "person": wording.format_person,
    "short_id": wording.format_short_id,
    "css_class": _get_css_class,
}
templates.globals["approval_wording"] = approval_wording
templates.tests["includes"] = operator.contains
templates.globals |= {
    "ops_wording": operations_wording,
    "KILL_SWITCH_POWERS": KILL_SWITCH_POWERS,
    "OPERATOR_POWERS": OPERATOR_POWERS,
}
# The shared stylesheets come first, so that those of the pages override them.
templates.globals["stylesheets"] = sorted(
    (path.name for path in Path(__file__).with_name("static").glob("*.css")),
    key=lambda name: (name not in ("base.css", "components.css"), name),
)
