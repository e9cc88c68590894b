"""Finds budgets and limits that have no effect, because no tool spends their unit."""

from collections.abc import Iterable, Iterator

from remit_contracts.suggestions import describe_choices
from remit_contracts.tools import Tool
from remit_rules.currencies import get_minor_unit_factor


def find_unspent_units(units: Iterable[str], tools: Iterable[Tool]) -> Iterator[tuple[str, str]]:
    """Yield each of `units` that none of `tools` spends, with a message that lists valid units."""
    spent_units = {"actions", *(unit for tool in tools for unit in tool.spends)}
    # A unit such as `$params.currency` is a placeholder for any currency.
    spends_any_currency = any(unit.startswith("$") for unit in spent_units)
    for unit in units:
        valid_units = {name for name in spent_units if not name.startswith("$")}
        if spends_any_currency and get_minor_unit_factor(unit):
            valid_units.add(unit.upper())
        if unit not in valid_units:
            choices = describe_choices(unit, valid_units)
            yield unit, f"`{unit}` is not among the units that these tools spend: {choices}"
