"""Checks the settings of a tool that determine how people see its actions."""

from collections.abc import Iterator, Mapping

from remit_contracts.field_types import Field
from remit_contracts.tools import Tool
from remit_rules.config_errors import ErrorCollector
from remit_rules.currencies import get_minor_unit_factor
from remit_rules.json_values import JsonPath
from remit_rules.templates import iterate_placeholders
lazy from remit_rules.derived_facts import DerivedFacts


def _iterate_value_names(prefix: str, fields: Mapping[str, Field]) -> Iterator[str]:
    """Yield the placeholder of each of `fields`, or of its members if it is an object."""
    for name, field in fields.items():
        if field.fields:
            yield from _iterate_value_names(f"{prefix}.{name}", field.fields)
        else:
            yield f"{prefix}.{name}"


def _list_bound_values(tool: Tool) -> list[str]:
    """Return the placeholders of the values that cannot change without voiding an approval."""
    volatile_names = DerivedFacts(tool).volatile_names if tool.derived_fields else frozenset()
    material_facts = {
        name: fact
        for name, fact in tool.all_fact_fields.items()
        if fact.material and name not in volatile_names
    }
    return [
        *_iterate_value_names("params", tool.params),
        *_iterate_value_names("facts", material_facts),
    ]


def check_display_settings(tool: Tool, path: JsonPath, collector: ErrorCollector) -> None:
    """Add the errors in the tool's `title`, and in each `currency`, to `collector`."""
    templates: dict[JsonPath, str] = {(*path, "title"): tool.title} if tool.title else {}
    for section, fields in (("params", tool.params), ("facts", tool.all_fact_fields)):
        for name, field in fields.items():
            if field.currency is None:
                continue
            location = (*path, section, name, "currency") if section == "params" else path
            if field.currency.startswith("$"):
                templates[location] = f"{templates.get(location, '')} {field.currency}"
            elif get_minor_unit_factor(field.currency) is None:
                message = f"the `currency` of {section}.{name} is not an ISO 4217 code"
                collector.add_error(location, message)
    valid_names = _list_bound_values(tool) if templates else []
    for location, template in templates.items():
        collector.check_references(
            location, iterate_placeholders(template), "parameters and material facts", valid_names
        )
