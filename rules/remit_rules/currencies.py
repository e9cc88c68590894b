"""ISO 4217 currencies and their minor units."""

from collections.abc import Mapping

lazy import iso4217

from remit_contracts.tools import Tool
from remit_contracts.types import Json
from remit_rules.paths import select_path


def get_minor_unit_factor(code: object) -> int | None:
    """Return the number of minor units in one unit of a currency: 100 for EUR, 1 for JPY.

    Return None if `code` is not an ISO 4217 currency that has minor units.
    """
    try:
        exponent = iso4217.Currency(str(code).upper()).exponent
    except ValueError:
        return None
    return None if exponent is None else int(10**exponent)


def find_currencies(
    tool: Tool, params: Mapping[str, Json], facts: Mapping[str, Json]
) -> dict[str, str]:
    """Return the ISO 4217 code of each amount that has one, by a name such as `params.amount`.

    It is the field's `currency`, or else the unit in which the tool `spends` the parameter.
    """
    units = {
        f"params.{name}": unit
        for unit, name in tool.spends.items()
        if unit.isupper() or unit.startswith("$")
    }
    for section, fields in (("params", tool.params), ("facts", tool.all_fact_fields)):
        for name, field in fields.items():
            if field.currency:
                units[f"{section}.{name}"] = field.currency
    values = {"params": params, "facts": facts}
    currencies = {}
    for name, unit in units.items():
        code = select_path(values, unit[1:], {}) if unit.startswith("$") else unit
        if get_minor_unit_factor(code):
            currencies[name] = code.upper()
    return currencies
