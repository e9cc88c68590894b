"""The part of a configuration that matches the schema, so that the rest of it can be checked.

An entry with a schema error, such as one tool, is left out. The errors that its absence could
cause elsewhere are not reported.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

from pydantic import ValidationError

from remit_contracts.api_schemas import ConfigError
from remit_contracts.suggestions import find_nearest_name
from remit_contracts.tenant_config import TenantConfig
from remit_contracts.types import Json

# Valid values for the settings that have no default.
_PLACEHOLDERS: dict[str, Json] = {
    "version": 1,
    "tenant": "placeholder",
    "sign_in": {"issuer": "local"},
    "roles": {},
}
# The sections whose entries other settings name.
_REFERENCED_SECTIONS = frozenset(
    ("roles", "agents", "systems", "tools", "shared_facts", "approvals")
)
_SECTIONS = _REFERENCED_SECTIONS | {"machines", "grants", "tasks", "limits", "policies"}
# The sections that define the values which a policy can compare with.
_SECTIONS_BY_DOMAIN = {"purposes": {"tasks"}, "classifications": {"tools", "systems"}}


@dataclass(frozen=True)
class PartialConfig:
    """A configuration without the entries `omitted_names`, and with `changed_settings` altered."""

    config: TenantConfig
    omitted_names: frozenset[str]
    changed_settings: frozenset[str]

    def may_be_consequence(self, error: ConfigError) -> bool:
        """Return whether `error`, which is about `config`, may be due to what was left out."""
        place = error.place
        quoted_names = re.split('[`"]', error.message)
        field_names = [name.rpartition(".")[2] for name in quoted_names if "." in name]
        if not self.omitted_names.isdisjoint([*place[2:], *quoted_names, *field_names]):
            return True
        match place:
            case ["roles"] | ["approvals", _, "needs"]:
                return self._has_changed({"roles", "sign_in"})
            case ["machines", *_]:
                return self._has_changed({"sign_in"})
            case ["tasks", name, "budgets", *_]:
                return not self.omitted_names.isdisjoint(self.config.tasks[str(name)].tools)
            case ["limits", name, "max", *_]:
                return not self.omitted_names.isdisjoint(self.config.limits[str(name)].tools)
        return any(
            f"among the {domain}" in error.message and self._has_changed(sections)
            for domain, sections in _SECTIONS_BY_DOMAIN.items()
        )

    def _has_changed(self, settings: Collection[str]) -> bool:
        return not self.changed_settings.isdisjoint(settings)


def build_partial_config(document: Json, errors: list[ConfigError]) -> PartialConfig | None:
    """Leave out what has schema `errors`. Return None if that is a whole referenced section."""
    if not isinstance(document, dict):
        return None
    remaining = {
        name: dict(value) if isinstance(value, dict) else value for name, value in document.items()
    }
    omitted_names = set()
    changed_settings = set()
    for error in errors:
        setting, *path = map(str, error.place or [""])
        changed_settings.add(setting)
        if setting in _SECTIONS and path:
            remaining[setting].pop(path[0], None)
            omitted_names.add(path[0])
            continue
        remaining.pop(setting, None)
        if setting not in TenantConfig.model_fields:
            # It may be a misspelled section, or an entry that has lost its indentation.
            omitted_names.add(setting)
            setting = find_nearest_name(setting, TenantConfig.model_fields.keys() - document) or ""
            changed_settings.add(setting)
        if setting in _REFERENCED_SECTIONS:
            return None
    try:
        config = TenantConfig.model_validate(_PLACEHOLDERS | remaining)
    except ValidationError:
        return None
    return PartialConfig(config, frozenset(omitted_names), frozenset(changed_settings))
