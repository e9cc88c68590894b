"""Selects the values, and the parts of the configuration, that a bundle discloses."""

import fnmatch
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from remit_contracts.bundle import ConfigPart
from remit_contracts.disclosures import Disclosures
from remit_contracts.events import SignedEvent
from remit_contracts.events.control import TenantApplied
from remit_contracts.tenant_config import TenantConfig
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.config_parts import ConfigParts
from remit_rules.config_selection import find_participants, select_part_names

_CACHED_CONFIG_COUNT = 8


@lru_cache(maxsize=_CACHED_CONFIG_COUNT)
def _split_stored_config(event_id: str, disclosure: bytes) -> ConfigParts:
    values = Disclosures.unpack(disclosure)
    config = TenantConfig.model_validate(values["config"])
    return ConfigParts(CompiledTenantConfig(config, event_id, 0), values)


@dataclass(frozen=True)
class DisclosureRules:
    """Discloses a value if its name matches a pattern in each of `pattern_lists`.

    The value `config` also needs `is_full_config`.
    """

    pattern_lists: list[list[str]]
    is_full_config: bool

    @cached_property
    def _compiled_pattern_lists(self) -> list[list[re.Pattern[str]]]:
        # `fnmatchcase` would keep 32,768 of the callers' patterns, and `re` keeps 512.
        return [
            [re.compile(fnmatch.translate(pattern)) for pattern in patterns]
            for patterns in self.pattern_lists
        ]

    def matches_patterns(self, name: str) -> bool:
        """Return whether the value called `name` matches a pattern in each list."""
        return all(
            any(pattern.match(name) for pattern in patterns)
            for patterns in self._compiled_pattern_lists
        )

    def select_values(self, records: list[SignedEvent[Any]]) -> list[str]:
        """Return the permitted disclosures of `records`, sorted and without duplicates."""
        disclosures = set()
        for record in records:
            for name, disclosure in record.values.disclosures.items():
                if self.matches_patterns(name) and (self.is_full_config or name != "config"):
                    disclosures.add(disclosure.decode())
        return sorted(disclosures)

    def select_config_parts(
        self, action_id: str, records: list[SignedEvent[Any]]
    ) -> list[ConfigPart]:
        """Return the parts of each configuration in `records` that the action's decisions read."""
        if self.is_full_config or not self.matches_patterns("config"):
            return []
        participants = find_participants(action_id, records)
        selected_parts = []
        for record in records:
            if isinstance(record.data, TenantApplied) and record.data.parts:
                parts = _split_stored_config(record.event.id, record.values.disclosures["config"])
                if parts.commitment != record.data.parts:
                    raise RuntimeError(
                        f"the configuration parts of event {record.event.id} "
                        "do not match its commitment"
                    )
                selected_parts += parts.disclose(select_part_names(parts, participants))
        return selected_parts
