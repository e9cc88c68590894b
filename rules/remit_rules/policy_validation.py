"""Finds the errors in policies. A condition on an undefined name is one: it can never match."""

from collections.abc import Collection, Iterator, Set
from functools import cache
from typing import NamedTuple, get_args

from remit_contracts.api_schemas import ConfigError
from remit_contracts.suggestions import describe_choices
from remit_contracts.tenant_config import TenantConfig
from remit_contracts.tools import Kind, Tool
from remit_contracts.types import PERSON
from remit_rules.cedar import Policy, PolicyError, iterate_entity_ids
from remit_rules.cedar_schema import build_context_type
from remit_rules.config_errors import ErrorCollector
from remit_rules.delegation import DIRECT_PURPOSE, EVALUATION_PURPOSE
from remit_rules.policy_syntax_errors import parse_valid_policies
from remit_rules.policy_terms import ROLES_ATTRIBUTE, iterate_comparisons, iterate_presence_tests
from remit_rules.policy_type_check import check_policy_types

_PARAMS_PREFIX = "context.params."

# The tools that a policy applies to, or None for every tool.
type _ActionScope = frozenset[str] | None


class _ValueDomain(NamedTuple):
    """Every value that an attribute can have, and a plural noun for them in messages."""

    label: str
    values: Collection[str]


class PolicyValidator:
    """Checks the string literals and field names in policies against a tenant's configuration."""

    def __init__(self, config: TenantConfig) -> None:
        self._tools = config.tools
        self._get_context_type = cache(lambda name: build_context_type(config.tools[name]))
        # Both read every tool for each policy that has no action scope.
        self._get_domain = cache(self._find_domain)
        self._get_field_names = cache(self._collect_field_names)
        classifications = {tool.classification for tool in config.tools.values()}
        for system in config.systems.values():
            classifications.update(system.accepts or ())
        purposes = {
            DIRECT_PURPOSE,
            EVALUATION_PURPOSE,
            *(task.purpose for task in config.tasks.values()),
        }
        agents = _ValueDomain("agents", {*config.agents, PERSON})
        self._domains = {
            "context.kind": _ValueDomain("kinds", get_args(Kind)),
            "context.classification": _ValueDomain("classifications", classifications),
            "context.labels.classifications": _ValueDomain("classifications", classifications),
            "context.purpose": _ValueDomain("purposes", purposes),
            "context.actor.agent": agents,
            "context.chain": agents,
            ROLES_ATTRIBUTE: _ValueDomain("roles", config.roles),
        }

    def _select_tools(self, scope: _ActionScope) -> dict[str, Tool]:
        names = scope or self._tools
        return {name: self._tools[name] for name in names if name in self._tools}

    def _find_domain(self, scope: _ActionScope, attribute: str) -> _ValueDomain | None:
        """Return the possible values of `attribute`, or None if they are not a finite set."""
        if not attribute.startswith(_PARAMS_PREFIX):
            return self._domains.get(attribute)
        name = attribute.removeprefix(_PARAMS_PREFIX)
        allowed_values: set[str] = set()
        for tool in self._select_tools(scope).values():
            param = tool.params.get(name)
            if param is None:
                continue
            if param.type != "string" or not param.allow or not param.allow.one_of:
                return None
            allowed_values.update(map(str, param.allow.one_of))
        if not allowed_values:
            return None
        return _ValueDomain(f"allowed values of `{name}`", allowed_values)

    def _collect_field_names(self, scope: _ActionScope, record: str) -> set[str]:
        """Return the fields of `record`, such as `context.params`, in all tools of `scope`."""
        field_names: set[str] = set()
        for tool_name in self._select_tools(scope):
            attributes = {"context": self._get_context_type(tool_name)}
            for segment in record.split("."):
                attributes = attributes.get(segment, {}).get("attributes", {})
            field_names.update(attributes)
        return field_names

    def find_undefined_names(self, policy: Policy) -> Iterator[str]:
        """Yield a message for each literal or field in `policy` that the tenant does not define."""
        for comparison in iterate_comparisons(policy):
            domain = self._get_domain(policy.tools, comparison.attribute)
            if domain is not None and not any(map(comparison.matches, domain.values)):
                choices = describe_choices(comparison.literal, domain.values)
                yield f"`{comparison.literal}` is not among the {domain.label}: {choices}"
        for record, name in iterate_presence_tests(policy):
            field_names = self._get_field_names(policy.tools, record)
            if name not in field_names:
                choices = describe_choices(name, field_names)
                yield f"`{name}` is not among the fields of `{record}`: {choices}"


def convert_policy_error(error: PolicyError) -> ConfigError:
    """Return `error` as an error of the configuration."""
    return ConfigError(place=["policies", error.file, error.line], message=str(error))


def validate_policies(
    config: TenantConfig, collector: ErrorCollector, omitted_names: Set[str]
) -> None:
    """Add the errors in the policies of `config` to `collector`.

    What depends on the tools among `omitted_names`, which `config` lacks, is not checked.
    """
    policies, errors = parse_valid_policies(config.policies)
    policies = [
        policy
        for policy in policies
        if omitted_names.isdisjoint(iterate_entity_ids(policy.tree, "Action"))
    ]
    if config.tools or not omitted_names:
        errors += check_policy_types(policies, config.tools)
    collector.errors += map(convert_policy_error, errors)
    seen_names: set[str] = set()
    valid_agent_names = {*config.agents, PERSON}
    policy_validator = PolicyValidator(config)
    for policy in policies:
        path = ("policies", policy.file, policy.line)
        collector.check_references(path, [policy.approval], "approval rules", config.approvals)
        # A forbid that names a misspelled agent or system would never match.
        agent_names = iterate_entity_ids(policy.tree, "Agent")
        collector.check_references(path, agent_names, "agents", valid_agent_names)
        system_names = iterate_entity_ids(policy.tree, "System")
        collector.check_references(path, system_names, "systems", config.systems)
        has_known_tools = policy.tools <= config.tools.keys() if policy.tools else not omitted_names
        if has_known_tools:
            for message in dict.fromkeys(policy_validator.find_undefined_names(policy)):
                collector.add_error(path, message)
        if policy.name in seen_names:
            collector.add_error(path, f'@id("{policy.name}") is used twice')
        seen_names.add(policy.name)
