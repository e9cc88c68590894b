"""Evaluates the Cedar policies of one tool.

Cedar skips a policy that raises an error, even a forbid. This module therefore uses Cedar only to
find which policies match. `policy_check` combines the matches, and refuses on any error.
"""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import cedarpy
from pydantic_core import to_json

from remit_contracts.caching import cache_by_size
from remit_contracts.types import Json
from remit_rules.canonical_form import canonicalize_value
from remit_rules.cedar import (
    Policy,
    canonicalize_literals,
    convert_to_permit,
    digest_policies,
    select_policies,
)
from remit_rules.evaluators import Evaluator
from remit_rules.policy_slicing import (
    ContextSelection,
    GuardIndex,
    find_guard,
    iterate_context_paths,
    select_context,
)

# A context with one of these attributes rarely repeats, and the first two hold business values.
_UNCACHED_ATTRIBUTES = frozenset(("params", "facts", "now", "history"))
_CACHED_CONTEXT_CHARACTERS = 8 * 1024
_CACHED_REQUESTS = 64


class _CedarResult(NamedTuple):
    """The indexes of the policies that matched, and Cedar's error messages."""

    indexes: frozenset[int]
    errors: tuple[str, ...]


@cache
def _get_empty_entities() -> cedarpy.Entities:
    return cedarpy.Entities.from_json_str("[]")


def _evaluate_request(
    policy_set: cedarpy.PolicySet, tool_name: str, agent: str, system: str, context: bytes
) -> _CedarResult:
    request = {
        "principal": {"type": "Agent", "id": agent},
        "action": {"type": "Action", "id": tool_name},
        "resource": {"type": "System", "id": system},
        "context": context.decode(),
    }
    diagnostics = cedarpy.is_authorized(request, policy_set, _get_empty_entities()).diagnostics
    indexes = [int(policy_id.removeprefix("policy")) for policy_id in diagnostics.reasons]
    return _CedarResult(frozenset(indexes), tuple(diagnostics.errors))


class _PolicySlice:
    """Some policies of a tool, compiled as written and in canonical form."""

    def __init__(self, tool_name: str, policies: list[Policy]) -> None:
        self._policies = policies
        self.selection = select_context(
            path for policy in policies for path in iterate_context_paths(policy.tree["conditions"])
        )
        # Compiled from text, because a long `||` chain exceeds the depth limit of Cedar's JSON.
        source = "\n".join(convert_to_permit(policy.text) for policy in policies)
        canonical_source = canonicalize_literals(source)
        self._evaluate = self._compile_source(tool_name, source)
        self._evaluate_canonical = self._evaluate
        if canonical_source != source:
            self._evaluate_canonical = self._compile_source(tool_name, canonical_source)

    def _compile_source(
        self, tool_name: str, source: str
    ) -> Callable[[str, str, bytes], _CedarResult]:
        """Return a function that evaluates `source` for an agent, a system and a JSON context."""
        evaluate = partial(_evaluate_request, cedarpy.PolicySet.from_str(source), tool_name)
        if not _UNCACHED_ATTRIBUTES.isdisjoint(self.selection):
            return evaluate
        # The key is the whole request and the policies never change, so no entry becomes stale.
        create_cache = cache_by_size(
            _CACHED_CONTEXT_CHARACTERS,
            get_size=lambda _agent, _system, context: len(context),
            max_entries=_CACHED_REQUESTS,
        )
        return create_cache(evaluate)

    def _get_failed_name(self, error: str) -> str:
        """Return only the policy's name, because Cedar's messages can quote business values."""
        match = re.search(r"policy `policy([0-9]+)`", error)
        return self._policies[int(match.group(1))].name if match else "the request"

    def find_matching(
        self, agent: str, system: str, context: Json, evaluator: Evaluator
    ) -> tuple[list[Policy], list[str]]:
        """Return the matching policies, and the names of those that could not be evaluated.

        A business system may read a value literally or in canonical form. A permit must therefore
        match both forms, and a forbid matches if it matches either.
        """
        indexes, errors = self._evaluate(agent, system, to_json(context))
        if evaluator.compares_canonical_form:
            canonical_context = canonicalize_value(context)
            if canonical_context != context or self._evaluate_canonical is not self._evaluate:
                canonical = self._evaluate_canonical(agent, system, to_json(canonical_context))
                forbid_indexes = {
                    index
                    for index in indexes | canonical.indexes
                    if not self._policies[index].is_permit
                }
                indexes = (indexes & canonical.indexes) | forbid_indexes
                errors += canonical.errors
        failed_names = sorted(set(map(self._get_failed_name, errors))) if errors else []
        return [self._policies[index] for index in sorted(indexes)], failed_names


def _reads_labels(policy: Policy) -> bool:
    paths = iterate_context_paths(policy.tree["conditions"])
    return any(not path or path[0] == "labels" for path in paths)


class ToolPolicies:
    """The policies that apply to one tool, compiled once.

    The policies of other tools add nothing to the evaluation time. Nor do those that have a
    `Guard`, unless one of the guards may be true.
    """

    def __init__(self, tool_name: str, policies: list[Policy]) -> None:
        tool_policies = select_policies(tool_name, policies)
        self.digest = digest_policies(tool_policies)
        guards = []
        unguarded_policies = []
        for policy in tool_policies:
            if guard := find_guard(policy.tree):
                guards.append(guard)
            else:
                unguarded_policies.append(policy)
        self._guards = GuardIndex(guards)
        self._all = _PolicySlice(tool_name, tool_policies)
        self._unguarded = _PolicySlice(tool_name, unguarded_policies) if guards else self._all
        self.reads_labels = any(map(_reads_labels, tool_policies))
        self.shadow_names = frozenset(policy.name for policy in tool_policies if policy.is_shadow)
        self.described_permits = [
            policy
            for policy in tool_policies
            if policy.is_permit and policy.description and not policy.is_shadow
        ]

    def find_matching(
        self,
        agent: str,
        system: str,
        build_context: Callable[[ContextSelection], Json],
        evaluator: Evaluator,
    ) -> tuple[list[Policy], list[str]]:
        """Return the matching policies, and the names of those that could not be evaluated."""
        are_guards_false = self._guards.are_all_false(build_context(self._guards.selection))
        policy_slice = self._unguarded if are_guards_false else self._all
        context = build_context(policy_slice.selection)
        return policy_slice.find_matching(agent, system, context, evaluator)
