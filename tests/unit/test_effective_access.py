"""Effective access, compared with what the real rules allow in seeded random tenants."""

import random
from datetime import UTC, datetime, timedelta
from itertools import combinations

import pytest

from remit_contracts.error_codes import RefusalError
from remit_contracts.events.control import Scope
from remit_contracts.identity import GRANT_ISSUER, LOCAL_ISSUER, AuthenticatedSubject
from remit_contracts.tenant_config import TenantConfig
from remit_contracts.types import generate_id
from remit_rules.action import Facts
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.decision import decide_action
from remit_rules.effective_access import compute_agent_access, summarize_agent, summarize_usage
from remit_rules.simulation.mandates import PLACEHOLDER_KEY, SimulatedAuthority
from remit_rules.tombstones import Tombstone, TombstoneIndex

NOW = datetime(2030, 1, 1, tzinfo=UTC)
AGENTS = ["a", "b", "c", "d"]
ROLES = ["r1", "r2", "r3", "r4"]
TOOLS = {"look": "read", "pay": "write", "mail": "send"}
GROUPS = ["g1", "g2"]
SCOPES = [
    *(Scope(kind="agent", id=agent) for agent in AGENTS),
    *(Scope(kind="tool", id=tool) for tool in TOOLS),
    Scope(kind="system", id="pay-system"),
    Scope(kind="tenant"),
]


def generate_document(rng):
    """Return a random tenant, in which only roles, tasks, grants and delegation limit access."""

    def sample(values, min_count, max_count):
        return rng.sample(list(values), rng.randint(min_count, max_count))

    def sample_tools():
        return {tool: {} for tool in sample(TOOLS, 1, 3)}

    return {
        "version": 1,
        "tenant": "t",
        "sign_in": {
            "issuer": "local",
            "people": {name: sample(ROLES, 1, 1) for name in ("ann", "bob")},
            "groups": {group: sample(ROLES, 1, 1) for group in sample(GROUPS, 0, 2)},
        },
        "roles": {role: {"tools": sample_tools()} for role in ROLES},
        "agents": {
            agent: {
                "owner": "team",
                "keys": PLACEHOLDER_KEY,
                "roles": sample(ROLES, 1, 2),
                "delegates_to": sample(AGENTS, 0, 2),
                "lifecycle": rng.choices(["active", "suspended", "retired"], [12, 1, 1])[0],
            }
            for agent in AGENTS
        },
        "systems": {f"{tool}-system": {"url": "https://system.invalid"} for tool in TOOLS},
        "tools": {tool: {"kind": kind, "system": f"{tool}-system"} for tool, kind in TOOLS.items()},
        "tasks": {
            name: {
                "purpose": name,
                "roles": sample(ROLES, 1, 2),
                "agents": sample(AGENTS, 1, 2),
                "tools": sample_tools(),
                "max_depth": rng.randint(1, 4),
            }
            for name in ("first", "second")
        },
        "grants": {
            "nightly": {
                "agent": rng.choice(AGENTS),
                "roles": sample(ROLES, 1, 2),
                "expires_at": NOW + timedelta(days=rng.choice([-1, 1, 1])),
            }
        },
        "policies": {"all": "permit (principal, action, resource);"},
    }


def compile_document(document):
    return CompiledTenantConfig(TenantConfig.model_validate(document), generate_id(), 1)


def create_tombstone(scope, quarantine):
    return Tombstone(generate_id(), "t", scope, quarantine, 1, NOW, [generate_id()])


def iterate_descendants(authority, mandate):
    """Yield `mandate`, and every mandate that can be delegated from it."""
    yield mandate
    for agent in AGENTS:
        try:
            child = authority.delegate_mandate(mandate, agent)
        except RefusalError:
            continue
        yield from iterate_descendants(authority, child)


def iterate_mandates(authority):
    """Yield every mandate that any person, in any groups, or the grant can cause."""
    subjects = [AuthenticatedSubject(issuer=GRANT_ISSUER, id="nightly", at=NOW)] + [
        AuthenticatedSubject(issuer=LOCAL_ISSUER, id=name, groups=list(groups), at=NOW)
        for name in ("ann", "bob", "stranger")
        for group_count in range(len(GROUPS) + 1)
        for groups in combinations(GROUPS, group_count)
    ]
    for subject in subjects:
        for template in authority.tenant_config.config.tasks:
            for agent in AGENTS:
                try:
                    root = authority.open_task(template, subject, agent, {})
                except RefusalError:
                    continue
                yield from iterate_descendants(authority, root)


def collect_allowed_uses(tenant_config, tombstones=()):
    """Return the task template, the chain and the tool of each action that the rules allow."""
    authority = SimulatedAuthority(tenant_config, NOW)
    for tombstone in tombstones:
        authority.state.tombstones.add(tombstone)
    uses = set()
    for mandate in iterate_mandates(authority):
        for tool in mandate.permissions:
            use = (mandate.template, tuple(hop.agent for hop in mandate.chain), tool)
            if use in uses:
                continue
            action = authority.build_action(mandate, mandate.agent, tool, {})
            facts = Facts({}, [], tenant_config.get_tool(tool).digest)
            if decide_action(action, authority.state, facts, NOW).verdict == "allow":
                uses.add(use)
    return uses


@pytest.mark.parametrize("seed", range(40))
def test_effective_access_is_exactly_what_the_rules_allow(seed):
    rng = random.Random(seed)
    document = generate_document(rng)
    tenant_config = compile_document(document)
    tombstones = [
        create_tombstone(scope, rng.random() < 0.5) for scope in rng.sample(SCOPES, seed % 3)
    ]
    index = TombstoneIndex()
    for tombstone in tombstones:
        index.add(tombstone)
    present_uses = collect_allowed_uses(tenant_config, tombstones)
    for agent in document["agents"].values():
        agent["lifecycle"] = agent["lifecycle"].replace("suspended", "active")
    uses = collect_allowed_uses(compile_document(document))

    for agent in AGENTS:
        reach = compute_agent_access(tenant_config, index, agent, NOW).reach
        assert {(task, tool) for tool in reach for task in reach[tool].tasks} == {
            (task, tool) for task, chain, tool in uses if chain[-1] == agent
        }
        assert {(delegate, tool) for tool in reach for delegate in reach[tool].delegates} == {
            (chain[-1], tool) for _, chain, tool in uses if agent in chain and chain[-1] != agent
        }
        assert {tool for tool in reach if not reach[tool].is_blocked} == {
            tool for _, chain, tool in present_uses if chain[-1] == agent
        }


@pytest.mark.parametrize("seed", range(15))
def test_a_tool_that_any_allowed_action_needed_is_not_unused(seed):
    tenant_config = compile_document(generate_document(random.Random(seed)))
    for _, chain, tool in collect_allowed_uses(tenant_config):
        for agent in chain:
            reach = compute_agent_access(tenant_config, TombstoneIndex(), agent, NOW).reach
            usage = summarize_usage(agent, reach, {chain[-1]: {tool: NOW}})
            assert usage.unused == [name for name in reach if name != tool]


def test_the_random_tenants_allow_long_chains():
    tenant_configs = [
        compile_document(generate_document(random.Random(seed))) for seed in range(15)
    ]
    chain_lengths = {
        len(chain) for config in tenant_configs for _, chain, _ in collect_allowed_uses(config)
    }
    assert chain_lengths == {1, 2, 3, 4}


@pytest.mark.parametrize(
    ("lifecycle", "scopes", "expected_state"),
    [
        ("active", [], "active"),
        ("active", [("agent", "b", False)], "active"),
        ("active", [("agent", "a", False)], "stopped"),
        ("active", [("agent", "a", True)], "quarantined"),
        ("active", [("agent", "a", True), ("tenant", "", False)], "stopped"),
        ("active", [("everything", "", False)], "stopped"),
        ("suspended", [("agent", "a", True)], "suspended"),
        ("retired", [("agent", "a", False)], "retired"),
    ],
)
def test_the_state_is_the_most_restrictive_one(lifecycle, scopes, expected_state):
    document = generate_document(random.Random(0))
    document["agents"]["a"]["lifecycle"] = lifecycle
    index = TombstoneIndex()
    for kind, scope_id, quarantine in scopes:
        index.add(create_tombstone(Scope(kind=kind, id=scope_id), quarantine))
    assert (
        summarize_agent(TenantConfig.model_validate(document), index, "a").state == expected_state
    )
