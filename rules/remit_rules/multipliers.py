"""Detects a template that multiplies an amount by a constant although the currency varies."""

from collections.abc import Iterable
from decimal import Decimal, InvalidOperation

from remit_contracts.tools import Call, Tool
from remit_contracts.types import Json
from remit_rules.currencies import get_minor_unit_factor
from remit_rules.templates import find_mappings

_MINOR_UNIT_FACTORS = (100, 1000, 10_000)


def find_currency_placeholder(tool: Tool) -> str | None:
    """Return the parameter or fact that holds the tool's currency, such as `params.currency`."""
    for unit in tool.spends:
        if unit.startswith("$"):
            return unit.removeprefix("$")
    for root, fields in (("params", tool.params), ("facts", tool.fact_fields)):
        for name in fields:
            if "currency" in name.lower():
                return f"{root}.{name}"
    return None


def _list_fixed_factors(call: Call) -> list[Decimal]:
    """Return each `times` in `call` that equals the minor-unit factor of some currency."""
    factors = []
    for directive in find_mappings("$number", [call.body, call.arguments]):
        try:
            factors.append(Decimal(str(directive.get("times", 1))))
        except InvalidOperation:
            continue
    return [factor for factor in factors if factor in _MINOR_UNIT_FACTORS]


def has_wrong_factor(call: Call, currencies: Iterable[Json]) -> bool:
    """Return whether a fixed `times` in `call` differs from the factor of any of `currencies`."""
    return any(
        factor != get_minor_unit_factor(code)
        for factor in _list_fixed_factors(call)
        for code in currencies
    )
