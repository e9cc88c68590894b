"""Compiles drafts, and loads what a comparison needs of the configurations that were in force."""

import asyncio
from collections import OrderedDict
from functools import lru_cache
from typing import NamedTuple

from pydantic_core import from_json

from remit_contracts.canonical_json import compute_digest
from remit_contracts.events import SignedEvent
from remit_contracts.events.control import TenantApplied
from remit_contracts.tenant_config import TenantConfig
from remit_contracts.tools import Tool
from remit_contracts.types import Json
from remit_evidence.event_loader import EventLoader
from remit_evidence.event_lookup import build_event_lookup_id
from remit_rules.cedar import parse_policies
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.config_validation import parse_tenant_config
from remit_rules.deciding_policies import PolicyEffect, get_policy_effect
from remit_runtime.db.bulk import dump_json
from remit_runtime.db.connection import Connection
from remit_runtime.messaging.subscription import select_events

_DRAFT_EVENT_ID = "0" * 32
_CACHED_DRAFT_COUNT = 2
_CACHED_CONFIG_COUNT = 16

# Each read's classification, and whether it is untrusted, by tool name.
type ReadLabels = dict[str, tuple[str, bool]]


class RecordedConfig(NamedTuple):
    """A summary of an applied configuration. `fact_digests` are by tool and fact."""

    policy_effects: dict[str, PolicyEffect]
    fact_digests: dict[str, dict[str, str]]
    read_labels: ReadLabels


_recorded_configs: OrderedDict[tuple[str, str], RecordedConfig] = OrderedDict()


@lru_cache(maxsize=_CACHED_DRAFT_COUNT)
def _compile_config_json(config_json: str) -> CompiledTenantConfig:
    return CompiledTenantConfig(parse_tenant_config(from_json(config_json)), _DRAFT_EVENT_ID, 0)


async def compile_draft(config: Json) -> CompiledTenantConfig:
    """Compile a draft. The result is cached, because every page of a run sends the same draft."""
    return await asyncio.to_thread(_compile_config_json, dump_json(config))


def collect_read_labels(config: TenantConfig) -> ReadLabels:
    """Return the labels that each read of `config` sets."""
    return {
        name: (tool.classification, tool.untrusted)
        for name, tool in config.tools.items()
        if tool.is_read
    }


def compute_fact_digests(tool: Tool) -> dict[str, str]:
    """Return, for each fetched fact, a digest of the settings that determine its value."""
    digests = {}
    for source in tool.facts:
        request = source.model_dump(mode="json", exclude={"fields", "name", "version"})
        for name, fact in source.fact_fields.items():
            definition = fact.model_dump(mode="json", exclude={"description", "material"})
            digests[name] = compute_digest([source.system or tool.system, request, definition])
    return digests


def _summarize_config(record: SignedEvent[TenantApplied]) -> RecordedConfig:
    config = TenantConfig.model_validate(record.values["config"])
    policies = parse_policies(config.policies)
    return RecordedConfig(
        policy_effects={policy.name: get_policy_effect(policy) for policy in policies},
        fact_digests={name: compute_fact_digests(tool) for name, tool in config.tools.items()},
        read_labels=collect_read_labels(config),
    )


async def load_recorded_config(
    connection: Connection, tenant: str, event_id: str
) -> RecordedConfig | None:
    """Return the configuration that the event `event_id` applied, or None if it is not logged."""
    key = (tenant, event_id)
    if key in _recorded_configs:
        return _recorded_configs[key]
    records = await EventLoader(connection, tenant).load_events({build_event_lookup_id(event_id)})
    for record in select_events(records, TenantApplied):
        config = _recorded_configs[key] = await asyncio.to_thread(_summarize_config, record)
        if len(_recorded_configs) > _CACHED_CONFIG_COUNT:
            _recorded_configs.popitem(last=False)
        return config
    return None
