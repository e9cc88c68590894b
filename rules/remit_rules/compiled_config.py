"""One version of a tenant's configuration, with cached data that decisions derive from it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from remit_contracts.canonical_json import compute_digest
from remit_contracts.field_types import DerivedFact, Fact
from remit_contracts.mandates import Mandate
from remit_contracts.permissions import Constraint, Permission, Permissions
from remit_contracts.systems import System
from remit_contracts.tenant_config import Provider, TenantConfig
from remit_contracts.tools import FactSource, Tool
from remit_rules import cedar
from remit_rules.constraint_validation import validate_constraint, validate_permissions
from remit_rules.multipliers import find_currency_placeholder
from remit_rules.templates import iterate_source_placeholders
from remit_rules.tool_policies import ToolPolicies
lazy from remit_rules.derived_facts import DerivedFacts


@dataclass(frozen=True)
class CompiledTool:
    """A tool definition with its system, normalized constraints and compiled policies.

    `digest` covers everything that determines what a call does: the definition with its
    shared facts, the URLs of its systems and the pinned MCP tools. `facts` has only the facts that
    are fetched. `accepted_classifications` has the `accepts` of each system that receives the
    parameters, for the call or for facts, and has that setting.
    """

    name: str
    definition: Tool
    system: System
    digest: str
    facts: dict[str, Fact]
    allow: dict[str, Constraint]
    policies: ToolPolicies
    accepted_classifications: dict[str, list[str]]

    @cached_property
    def uses_history(self) -> bool:
        """Whether a decision on this tool reads the task's history."""
        return bool(
            self.accepted_classifications
            or self.definition.history
            or self.definition.history_designations
            or self.policies.reads_labels
        )

    @cached_property
    def constrained_placeholders(self) -> frozenset[str]:
        """The parameters that are designated, or restricted to a pattern or a list of values."""
        placeholders = set()
        for name, param in self.definition.params.items():
            is_restricted = param.allow and (param.allow.pattern or param.allow.one_of)
            if param.designated or is_restricted:
                placeholders.add(f"params.{name}")
        return frozenset(placeholders)

    @cached_property
    def all_facts(self) -> dict[str, Fact | DerivedFact]:
        """The fetched and the derived facts."""
        return self.definition.all_fact_fields

    @cached_property
    def derived_facts(self) -> DerivedFacts | None:
        """The compiled derived facts. A tool that has none does not import their library."""
        return DerivedFacts(self.definition) if self.definition.derived_fields else None

    @cached_property
    def material_facts(self) -> frozenset[str]:
        """The names of the facts that an approval binds."""
        names = frozenset(name for name, fact in self.all_facts.items() if fact.material)
        return names - self.derived_facts.volatile_names if self.derived_facts else names

    @cached_property
    def source_inputs(self) -> list[frozenset[str]]:
        """For each fact source, the names of the facts that it reads."""
        return [
            frozenset(
                placeholder.split(".")[1]
                for placeholder in iterate_source_placeholders(source)
                if placeholder.startswith("facts.")
            )
            for source in self.definition.facts
        ]

    @cached_property
    def currency_placeholder(self) -> str | None:
        """The parameter or fact that holds the currency, if the tool has one."""
        return find_currency_placeholder(self.definition)


def _casefold_names(assignments: dict[str, list[str]]) -> dict[str, list[str]]:
    merged: dict[str, list[str]] = {}
    for name, roles in assignments.items():
        merged.setdefault(name.casefold(), []).extend(roles)
    return merged


class CompiledTenantConfig:
    """A tenant's configuration, as applied by the control event with the id `event_id`.

    `has_parts` is true if that event commits to the parts of `config` with a Merkle root, so that a
    bundle can disclose a subset of them.
    """

    def __init__(
        self, config: TenantConfig, event: str, version: int, *, has_parts: bool = False
    ) -> None:
        self.config = config
        self.event_id = event
        self.version = version
        self.has_parts = has_parts
        self._compiled_tools: dict[str, CompiledTool] = {}

    @cached_property
    def policies(self) -> list[cedar.Policy]:
        """The parsed policies of all files."""
        return cedar.parse_policies(self.config.policies)

    @cached_property
    def providers(self) -> dict[str, Provider]:
        """The sign-in providers, by issuer."""
        return {provider.issuer: provider for provider in self.config.sign_in}

    @cached_property
    def scim_issuers(self) -> frozenset[str]:
        """The issuers whose people a machine provisions through SCIM."""
        return frozenset(
            machine.issuer or self.config.sign_in[0].issuer
            for machine in self.config.machines.values()
            if "provision" in machine.powers
        )

    @cached_property
    def casefolded_providers(self) -> dict[str, Provider]:
        """The providers, with the names of their people and groups casefolded."""
        providers = {}
        for issuer, provider in self.providers.items():
            people = _casefold_names(provider.people)
            groups = _casefold_names(provider.groups)
            providers[issuer] = provider.model_copy(update={"people": people, "groups": groups})
        return providers

    @cached_property
    def roles_digest(self) -> str:
        """The digest of all role definitions."""
        return compute_digest(
            {name: role.dump_without_defaults() for name, role in self.config.roles.items()}
        )

    @cached_property
    def role_tools(self) -> dict[str, Permissions]:
        """The normalized permissions of each role."""
        return {
            name: validate_permissions(role.tools, self.config.tools)
            for name, role in self.config.roles.items()
        }

    @cached_property
    def row_restricted_tools(self) -> frozenset[str]:
        """The names of the tools for which a permission of some role has `rows`."""
        return frozenset(
            tool_name
            for role in self.config.roles.values()
            for tool_name, alternatives in role.tools.items()
            if any(permission.rows for permission in alternatives)
        )

    @cached_property
    def counted_params(self) -> dict[str, set[tuple[str, ...]]]:
        """For each tool that a history query counts, the groups of parameters that they compare."""
        groups: dict[str, set[tuple[str, ...]]] = {}
        for tool in self.config.tools.values():
            for query in tool.history.values():
                for name in query.tools:
                    groups.setdefault(name, set()).add(tuple(sorted(query.params)))
        return groups

    @cached_property
    def creating_tools(self) -> frozenset[str]:
        """The tools whose objects some parameter accepts as designated."""
        return frozenset(
            name
            for tool in self.config.tools.values()
            for designation in tool.history_designations.values()
            for name in designation.created_by
        )

    @cached_property
    def recorded_tools(self) -> frozenset[str]:
        """The tools whose successes add to their task's history."""
        trusted_tools = [name for name, tool in self.config.tools.items() if tool.trusted_fields]
        return self.creating_tools.union(self.counted_params, trusted_tools)

    @cached_property
    def role_approvals(self) -> dict[str, Permissions]:
        """The normalized permissions that each role may approve."""
        return {
            name: validate_permissions(role.approves, self.config.tools)
            for name, role in self.config.roles.items()
        }

    def compute_tool_digest(self, name: str) -> str:
        """Return the value of `CompiledTool.digest` for the tool `name`."""
        tool = self.config.tools[name]
        system = self.config.systems[tool.system]
        mcp_pins = []
        if tool.call and tool.call.mcp:
            mcp_pins.append(system.mcp[tool.call.mcp])
        fact_urls = []
        for source in tool.facts:
            fact_system = self.get_system(tool, source)
            fact_urls.append(fact_system.url)
            if source.mcp:
                mcp_pins.append(fact_system.mcp[source.mcp])
        definition = tool.dump_without_defaults()
        if tool.shared_facts:
            definition["derived"] = tool.dump_derived_fields()
        return compute_digest([definition, system.url, fact_urls, *mcp_pins])

    def collect_accepted_classifications(self, tool: Tool) -> dict[str, list[str]]:
        """Return the value of `CompiledTool.accepted_classifications` for `tool`."""
        system_names = [tool.system, *(source.system for source in tool.facts if source.system)]
        return {
            name: accepts
            for name in system_names
            if (accepts := self.config.systems[name].accepts) is not None
        }

    def _compile_tool(self, name: str) -> CompiledTool:
        tool = self.config.tools[name]
        return CompiledTool(
            name=name,
            definition=tool,
            system=self.config.systems[tool.system],
            digest=self.compute_tool_digest(name),
            facts=tool.fact_fields,
            allow={
                param_name: validate_constraint(param.allow, param, tool.all_fact_fields)
                for param_name, param in tool.params.items()
                if param.allow
            },
            policies=ToolPolicies(name, self.policies),
            accepted_classifications=self.collect_accepted_classifications(tool),
        )

    def get_tool(self, name: str) -> CompiledTool | None:
        """Return the tool `name`, compiling it on first use, or None if it is not defined."""
        if name not in self._compiled_tools and name in self.config.tools:
            self._compiled_tools[name] = self._compile_tool(name)
        return self._compiled_tools.get(name)

    def get_system(self, tool: Tool, source: FactSource) -> System:
        """Return the system that `source` fetches facts from, by default that of `tool`."""
        return self.config.systems[source.system or tool.system]

    def get_permissions(self, roles: Iterable[str], tool_name: str) -> list[Permission]:
        """Return the alternative permissions that `roles` have for one tool."""
        return [
            permission for role in roles for permission in self.role_tools[role].get(tool_name, ())
        ]

    def list_chain_roles(self, mandate: Mandate, subject_roles: Iterable[str]) -> list[list[str]]:
        """Return the roles of the subject, then those of each registered agent in the chain."""
        agents = self.config.agents
        agent_roles = [agents[hop.agent].roles for hop in mandate.chain if hop.agent in agents]
        return [sorted(subject_roles), *agent_roles]

    def get_powers(self, roles: Iterable[str]) -> set[str]:
        """Return the union of the powers of `roles`."""
        return {power for role in roles for power in self.config.roles[role].powers}
