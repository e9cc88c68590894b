"""A configuration rebuilt from its disclosed parts, sufficient to replay one action."""

from collections.abc import Iterable
from functools import cached_property

from remit_contracts.identity import LOCAL_ISSUER
from remit_contracts.tenant_config import Provider, TenantConfig
from remit_contracts.types import Json
from remit_rules import cedar
from remit_rules.compiled_config import CompiledTenantConfig

_DISCLOSED_SETTINGS = (
    "tenant",
    "suspended",
    "retention",
    "roles",
    "agents",
    "grants",
    "systems",
    "tools",
    "tasks",
    "approvals",
)


def merge_fragments(fragments: Iterable[Json]) -> dict[str, Json]:
    """Merge JSON objects recursively. For a value that is not an object, the last one wins."""
    document: dict[str, Json] = {}
    for fragment in fragments:
        for name, value in fragment.items():
            if isinstance(value, dict) and name in document:
                document[name] = merge_fragments([document[name], value])
            else:
                document[name] = value
    return document


class CompiledConfigExcerpt(CompiledTenantConfig):
    """A compiled configuration built from `excerpt`, the merged parts of a bundle.

    Digests that cover undisclosed settings are read from `excerpt` instead of being computed.
    """

    def __init__(self, excerpt: dict[str, Json], event: str, version: int) -> None:
        # Placeholders for the settings that the schema requires and an excerpt may lack.
        document: dict[str, Json] = {"version": 1, "sign_in": {"issuer": LOCAL_ISSUER}, "roles": {}}
        document |= {name: excerpt[name] for name in _DISCLOSED_SETTINGS if name in excerpt}
        config = TenantConfig.model_validate(document)
        providers = [
            Provider.model_validate(provider) for provider in excerpt.get("providers", {}).values()
        ]
        super().__init__(
            config.model_copy(update={"sign_in": providers}), event, version, has_parts=True
        )
        self._excerpt = excerpt

    @cached_property
    def policies(self) -> list[cedar.Policy]:
        """The disclosed policies, in their original order."""
        sources = self._excerpt.get("policies", {})
        policies = []
        for index in sorted(sources, key=int):
            file, line, text = sources[index]
            policies.append(cedar.parse_policy(file, line, text))
        return policies

    @cached_property
    def scim_issuers(self) -> frozenset[str]:
        """The disclosed issuers whose people are provisioned through SCIM."""
        return frozenset(
            issuer for issuer, has_scim in self._excerpt.get("has_scim", {}).items() if has_scim
        )

    @cached_property
    def roles_digest(self) -> str:
        """The recorded digest of all role definitions."""
        return str(self._excerpt["roles_digest"])

    def compute_tool_digest(self, name: str) -> str:
        """Return the recorded digest of the tool `name`."""
        return str(self._excerpt["tool_digests"][name])

    def has_all_policies(self) -> bool:
        """Return whether every policy that applies to a disclosed tool is disclosed too."""
        return all(
            cedar.digest_policies(cedar.select_policies(tool, self.policies)) == expected
            for tool, expected in self._excerpt.get("policy_digests", {}).items()
        )
