"""Splits a configuration into the parts that decisions read, under one Merkle root.

Each part is a fragment of one JSON document, which `config_excerpt` merges again. No part contains
a URL, a header, a request template or the name of a secret. The split is a stored format: the
evidence service repeats it for old configurations, and must compute the root in their events.
"""

import hmac
from collections.abc import Iterable, Iterator

from remit_contracts import merkle
from remit_contracts.bundle import ConfigPart
from remit_contracts.canonical_json import encode_base64url, encode_canonical_json
from remit_contracts.disclosures import Disclosures
from remit_contracts.events.control import PartsCommitment
from remit_contracts.tenant_config import Provider, Role
from remit_contracts.types import Json
from remit_rules import cedar
from remit_rules.compiled_config import CompiledTenantConfig

_SALT_BYTES = 16
_DISCLOSED_TOOL_SETTINGS = ("kind", "system", "classification", "params", "history", "prepared_by")
_UNDISCLOSED_AGENT_SETTINGS = ("callback", "audience")
# Replaces a request definition. A decision reads only whether the request exists.
_WITHHELD_REQUEST = {"path": "/"}

# The name of a part, and its fragment of the configuration document.
NamedPart = tuple[str, Json]


def build_holder_part_name(section: str, issuer: str, holder: str) -> str:
    """Return the name of the part that holds the roles of a person or group.

    `section` is `people` or `groups`. The name is casefolded, because SCIM ignores case.
    """
    return f"{section}/{issuer}#{holder.casefold()}"


def _split_provider(provider: Provider, *, has_scim: bool) -> Iterator[NamedPart]:
    issuer = provider.issuer
    settings = {
        "issuer": issuer,
        "groups_max_age": provider.groups_max_age,
        "everyone": provider.everyone,
    }
    yield f"providers/{issuer}", {"providers": {issuer: settings}, "has_scim": {issuer: has_scim}}
    for section, assignments in (("people", provider.people), ("groups", provider.groups)):
        holders_by_part: dict[str, dict[str, list[str]]] = {}
        for holder, roles in assignments.items():
            part_name = build_holder_part_name(section, issuer, holder)
            holders_by_part.setdefault(part_name, {})[holder] = roles
        for part_name, holders in holders_by_part.items():
            yield part_name, {"providers": {issuer: {section: holders}}}


def _split_role(name: str, role: Role) -> Iterator[NamedPart]:
    settings = role.dump_without_defaults()
    yield f"roles/{name}", {"roles": {name: {"powers": role.powers}}}
    for tool in {*role.tools, *role.approves}:
        permissions = {
            section: {tool: settings[section][tool]}
            for section in ("tools", "approves")
            if tool in settings.get(section, ())
        }
        yield f"roles/{name}/{tool}", {"roles": {name: permissions}}


def _group_policies_by_tool(tenant_config: CompiledTenantConfig) -> dict[str, list[cedar.Policy]]:
    """Return the policies that apply to each tool, in their order."""
    groups: dict[str, list[cedar.Policy]] = {name: [] for name in tenant_config.config.tools}
    for policy in tenant_config.policies:
        for name in groups if policy.tools is None else groups.keys() & policy.tools:
            groups[name].append(policy)
    return groups


def _build_tool_part(
    tenant_config: CompiledTenantConfig, name: str, policies: list[cedar.Policy]
) -> Json:
    tool = tenant_config.config.tools[name]
    settings = tool.dump_without_defaults()
    disclosed = {key: settings[key] for key in _DISCLOSED_TOOL_SETTINGS if key in settings}
    disclosed["facts"] = [
        _WITHHELD_REQUEST | {"fields": source["fields"]} for source in settings.get("facts", ())
    ]
    accepts_by_system = tenant_config.collect_accepted_classifications(tool)
    for source, disclosed_source in zip(tool.facts, disclosed["facts"], strict=True):
        if source.system in accepts_by_system:
            disclosed_source["system"] = source.system
        if source.each:
            disclosed_source |= {"name": source.name, "each": source.each}
        if source.optional:
            disclosed_source["optional"] = True
    if tool.derived_fields:
        disclosed["derived"] = tool.dump_derived_fields()
    disclosed["undo"] = _WITHHELD_REQUEST if tool.undo else None
    return {
        "tools": {name: disclosed},
        "systems": {
            system: {"accepts": accepts_by_system.get(system)}
            for system in (tool.system, *accepts_by_system)
        },
        "tool_digests": {name: tenant_config.compute_tool_digest(name)},
        # Lets the verifier detect that an applicable policy was omitted.
        "policy_digests": {name: cedar.digest_policies(policies)},
    }


def _split_config(tenant_config: CompiledTenantConfig) -> Iterator[NamedPart]:
    config = tenant_config.config
    tenant_settings = {
        "tenant": config.tenant,
        "suspended": config.suspended,
        "retention": config.retention.dump_without_defaults(),
    }
    yield "tenant", tenant_settings | {"roles_digest": tenant_config.roles_digest}
    for provider in config.sign_in:
        yield from _split_provider(provider, has_scim=provider.issuer in tenant_config.scim_issuers)
    for name, role in config.roles.items():
        yield from _split_role(name, role)
    for name, agent in config.agents.items():
        settings = {
            key: value
            for key, value in agent.dump_without_defaults().items()
            if key not in _UNDISCLOSED_AGENT_SETTINGS
        }
        yield f"agents/{name}", {"agents": {name: settings}}
    for name, task in config.tasks.items():
        settings = {
            "purpose": task.purpose,
            "agents": task.agents,
            "max_depth": task.max_depth,
            "roles": [],
            "tools": {},
        }
        yield f"tasks/{name}", {"tasks": {name: settings}}
    for name, grant in config.grants.items():
        yield f"grants/{name}", {"grants": {name: grant.dump_without_defaults()}}
    for name, rule in config.approvals.items():
        yield f"approvals/{name}", {"approvals": {name: rule.dump_without_defaults()}}
    for name, policies in _group_policies_by_tool(tenant_config).items():
        yield f"tools/{name}", _build_tool_part(tenant_config, name, policies)
    for index, policy in enumerate(tenant_config.policies):
        source = [policy.file, policy.line, policy.text]
        yield f"policies/{index}", {"policies": {str(index): source}}


def _derive_salt(secret: bytes, part_name: str) -> str:
    return encode_base64url(hmac.digest(secret, part_name.encode(), "sha256")[:_SALT_BYTES])


class ConfigParts:
    """All parts of a configuration, and their Merkle tree.

    The salts are derived from the salt of the `config` disclosure, so they need no storage.
    """

    def __init__(self, tenant_config: CompiledTenantConfig, values: Disclosures) -> None:
        self.tenant_config = tenant_config
        self.fragments = dict(_split_config(tenant_config))
        secret = values.get_salt("config").encode()
        part_names = sorted(self.fragments)
        self._disclosures = [
            encode_canonical_json([_derive_salt(secret, name), name, self.fragments[name]])
            for name in part_names
        ]
        self._indexes = {name: index for index, name in enumerate(part_names)}
        self._tree_levels = merkle.build_levels(
            [merkle.hash_leaf(disclosure) for disclosure in self._disclosures]
        )

    @property
    def commitment(self) -> PartsCommitment:
        """The Merkle root and the number of parts."""
        (root,) = self._tree_levels[-1]
        return PartsCommitment(root=encode_base64url(root), size=len(self._disclosures))

    def _build_part(self, index: int) -> ConfigPart:
        siblings = merkle.get_inclusion_path(self._tree_levels, index)
        return ConfigPart(
            event=self.tenant_config.event_id,
            disclosure=self._disclosures[index].decode(),
            index=index,
            proof=[encode_base64url(sibling) for sibling in siblings],
        )

    def disclose(self, names: Iterable[str]) -> list[ConfigPart]:
        """Return the parts in `names` that exist, each with its inclusion proof."""
        indexes = {self._indexes[name] for name in names if name in self._indexes}
        return [self._build_part(index) for index in sorted(indexes)]
