"""Finds the one action that a command's argument names."""

import re

lazy from remit import Person, RemitError
lazy from remit_contracts.outcome_wording import get_outcome_label
lazy from remit_contracts.wording import format_short_id

_MAX_LISTED_COUNT = 20


def is_full_id(text: str) -> bool:
    """Return whether `text` has the form of an action's full id."""
    return re.fullmatch("[0-9a-f]{32}", text) is not None


def find_action_id(client: Person, text: str) -> str:
    """Return the id of the only action on the object `text`, or else that a search for it finds.

    Raise `RemitError` for none or several.
    """
    page = client.search_actions(object=text, limit=_MAX_LISTED_COUNT, titles=True)
    if not page.actions:
        page = client.search_actions(text, limit=_MAX_LISTED_COUNT, titles=True)
    if not page.actions:
        raise RemitError(f"no action has the id, the object or the business key {text}")
    if len(page.actions) == 1:
        return page.actions[0].action
    lines = [f"several actions match {text}; name one:"]
    for summary in page.actions:
        outcome = get_outcome_label(summary.state, summary.code)
        short_id = format_short_id(summary.action)
        lines.append(f"{short_id}  {summary.at:%Y-%m-%d %H:%M}  {summary.title}  {outcome}")
    if page.next:
        lines.append("There are more, which remit search lists.")
    raise RemitError("\n".join(lines))


def resolve_action_id(client: Person, text: str) -> str:
    """Return `text` if it is a full id, which needs no right to search, or else look it up."""
    return text if is_full_id(text) else find_action_id(client, text)
