"""Chooses stricter conditions for one parameter, which all of its recorded values meet."""

from decimal import ROUND_CEILING, Context, Decimal

from remit_contracts.permissions import Constraint
from remit_contracts.types import Json
from remit_rules.compiled_config import CompiledTool
from remit_rules.normalization import normalize_value
from remit_rules.template_literals import has_placeholder
from remit_rules.value_sets import ValueSet

_ONE_DIGIT_UPWARDS = Context(prec=1, rounding=ROUND_CEILING)
# The range of a budget's amount, which a constraint's number also covers.
_SMALLEST_BOUND = Decimal("0.0001")
_LARGEST_BOUND = Decimal(10**13)
_LARGEST_ITEM_COUNT = 1_000_000


def suggest_upper_bound(peak: Decimal, current: str | int | None) -> int | str | None:
    """Round `peak` up to one significant digit. Return None unless that is below `current`."""
    bound = max(_ONE_DIGIT_UPWARDS.plus(peak), _SMALLEST_BOUND)
    if peak <= 0 or bound > _LARGEST_BOUND or (current is not None and bound >= Decimal(current)):
        return None
    return int(bound) if bound >= 1 else f"{bound:f}"


def _list_choices(tool: CompiledTool, name: str, current: Constraint) -> list[Json] | None:
    """Return the values that a parameter is declared to choose from, as the file spells them.

    Any other string may be free text or an id, however few of its values were seen.
    """
    param = tool.definition.params[name]
    if current.one_of is not None:
        return current.one_of
    if param.allow and param.allow.one_of is not None:
        return param.allow.one_of
    return [False, True] if param.type == "boolean" else None


def _suggest_choices(
    tool: CompiledTool, name: str, choices: list[Json], values: list[Json]
) -> dict[str, Json]:
    param = tool.definition.params[name]
    # In a task template, `one_of` would pin the values, and so trust them.
    if param.designated or has_placeholder(choices):
        return {}
    is_used = ValueSet(values).contains_strictly
    used = [choice for choice in choices if is_used(normalize_value(param, choice, lenient=True))]
    is_listed = ValueSet([normalize_value(param, item, lenient=True) for item in used])
    if len(used) == len(choices) or not all(map(is_listed.contains_strictly, values)):
        return {}
    return {"one_of": used}


def _is_quantity(tool: CompiledTool, name: str, current: Constraint) -> bool:
    """Return whether a parameter is a quantity. A plain number may be an id or a date."""
    param = tool.definition.params[name]
    if param.type not in ("integer", "number"):
        return param.type in ("money", "decimal")
    has_maximum = current.max is not None or (param.allow and param.allow.max is not None)
    return bool(has_maximum) or name in tool.definition.spends.values()


def _suggest_range(
    tool: CompiledTool, name: str, current: Constraint, values: list[Json]
) -> dict[str, Json]:
    param = tool.definition.params[name]
    numbers = [Decimal(str(value)) for value in values]
    constraints = [current, param.allow or Constraint()]
    maximums = [constraint.max for constraint in constraints if constraint.max is not None]
    maximum = suggest_upper_bound(max(numbers), min(maximums, key=Decimal, default=None))
    conditions: dict[str, Json] = {}
    allows_negative = param.type != "money" and all(
        constraint.min is None or Decimal(constraint.min) < 0 for constraint in constraints
    )
    if allows_negative and min(numbers) >= 0:
        conditions["min"] = 0
    if maximum is not None:
        conditions["max"] = maximum
    return conditions


def suggest_conditions(
    tool: CompiledTool, name: str, current: Constraint, values: list[Json]
) -> dict[str, Json]:
    """Return the conditions to set in `current`, the constraint on the parameter `name`."""
    if None in values:
        # An explicit null meets no condition.
        return {}
    choices = _list_choices(tool, name, current)
    if choices is not None:
        return _suggest_choices(tool, name, choices, values)
    if tool.definition.params[name].type == "list":
        limit = _LARGEST_ITEM_COUNT if current.max_items is None else current.max_items
        item_count = suggest_upper_bound(Decimal(max(map(len, values))), limit)
        return {} if item_count is None else {"max_items": item_count}
    if _is_quantity(tool, name, current):
        return _suggest_range(tool, name, current, values)
    return {}
