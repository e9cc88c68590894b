"""A configuration and its digests, as a released version wrote them. Never regenerate them."""

import json

from remit_contracts.canonical_json import compute_digest
from remit_contracts.tenant_config import TenantConfig
from remit_rules.compiled_config import CompiledTenantConfig
from tests.helpers.constants import ROOT

STORED = json.loads((ROOT / "tests/fixtures/format-1/config-digests.json").read_bytes())


def test_stored_tools_and_systems_keep_their_digests():
    config = TenantConfig.model_validate(STORED["config"])
    compiled_config = CompiledTenantConfig(config, "event", 1)

    assert compute_digest(config.dump_without_defaults()) == STORED["config_digest"]
    tool_digests = {name: compiled_config.get_tool(name).digest for name in config.tools}
    assert tool_digests == STORED["tool_digests"]
