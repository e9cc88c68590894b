"""Shows the effects that an undo would cover, and orders exactly those once it is confirmed."""

from datetime import datetime
from itertools import batched

from remit import Person
from remit_cli.containment_report import format_effect
from remit_cli.output import print_line, require_confirmation
from remit_contracts import limits
from remit_contracts.operations_schemas import Effect
from remit_contracts.wording import format_count


def preview_undo(client: Person, tombstone: str, since: datetime | None) -> list[Effect]:
    """Print, to standard error, every effect that can be undone. Return them, the latest first."""
    page = client.preview_compensation(tombstone, since=since)
    remaining_count = page.totals["irreversible"]
    effects = list(page.effects)
    while page.next:
        page = client.preview_compensation(tombstone, since=since, after=page.next)
        effects += page.effects
    print_line(f"This would undo {format_count(len(effects), 'effect')}.", to_stderr=True)
    for effect in effects:
        print_line(f"  {format_effect(effect)}", to_stderr=True)
    if remaining_count:
        remaining = format_count(remaining_count, "other effect")
        print_line(f"{remaining} cannot be undone.", "yellow", to_stderr=True)
    return effects


def confirm_and_order_undo(client: Person, tombstone: str, since: datetime | None) -> None:
    """Preview an undo and ask for confirmation. An effect that was not shown is never undone."""
    effects = preview_undo(client, tombstone, since)
    if not effects:
        return
    require_confirmation(f"Undo {format_count(len(effects), 'effect')}?", is_confirmed=False)
    for batch in batched(effects, limits.UNDO_ORDER_ACTIONS, strict=False):
        client.compensate(tombstone, since=since, actions=[effect.action for effect in batch])
