"""Parses and type-checks a tenant's Cedar policies. `tool_policies` evaluates them."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import cedarpy

from remit_contracts import limits
from remit_contracts.caching import cache_by_size
from remit_contracts.canonical_json import digest_bytes
from remit_contracts.cedar_tokens import WORD_TOKEN
from remit_contracts.tools import Tool
from remit_contracts.types import Json
from remit_rules.canonical_form import canonicalize_text
from remit_rules.cedar_schema import build_schema
from remit_rules.json_values import get_children
from remit_rules.policy_type_errors import describe_type_errors

# A string literal, a comment, or any one other character.
_CHARACTER_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|//[^\n]*|\S', re.DOTALL)
_OPERATORS = frozenset(("&&", "||", "+", "-", "*", "!", ".", "[", "if", "when", "unless"))
_ANNOTATION_NAMES = frozenset(("id", "approval", "description", "shadow"))
_CACHED_POLICY_CHARACTERS = 512 * 1024


class PolicyError(ValueError):
    """An invalid policy, with the file and line at which it starts."""

    def __init__(self, file: str, line: int, message: str) -> None:
        super().__init__(message)
        self.file = file
        self.line = line


class PolicySyntaxError(PolicyError):
    """A text that Cedar cannot parse."""


class Statement(NamedTuple):
    """The text of one policy, and where it starts in its file."""

    line: int
    offset: int
    text: str


@dataclass(frozen=True)
class Policy:
    """One parsed Cedar policy."""

    name: str
    file: str
    line: int
    text: str
    # The syntax tree, in Cedar's JSON policy format.
    tree: Json
    digest: str
    is_permit: bool
    # The name of the approval rule that overrides this forbid.
    approval: str | None
    # The rule in words, on one line, for whoever it stops.
    description: str
    # The policy is evaluated and recorded, but does not bind.
    is_shadow: bool
    # None if the policy applies to every tool.
    tools: frozenset[str] | None

    def applies_to(self, tool_name: str | None) -> bool:
        """Return whether the policy's action scope includes `tool_name`."""
        return self.tools is None or tool_name in self.tools


def split_statements(source: str) -> Iterator[Statement]:
    """Yield each policy in `source` separately, because Cedar's errors give no line."""
    start_offset = None
    line = 1
    counted_offset = 0
    for token in _CHARACTER_TOKEN.finditer(source):
        if start_offset is None and not token.group().startswith("//"):
            start_offset = token.start()
            line += source.count("\n", counted_offset, start_offset)
            counted_offset = start_offset
        if start_offset is not None and token.group() == ";":
            yield Statement(line, start_offset, source[start_offset : token.end()])
            start_offset = None
    if start_offset is not None:
        yield Statement(line, start_offset, source[start_offset:])


def _check_policy_size(file: str, line: int, text: str) -> None:
    """Reject a policy that could overflow the stack of Cedar's parser and crash the process."""
    depth = 0
    max_depth = 0
    operator_count = 0
    for token in WORD_TOKEN.findall(text):
        if token in ("(", "[", "{"):
            depth += 1
            max_depth = max(max_depth, depth)
        elif token in (")", "]", "}"):
            depth -= 1
        if token in _OPERATORS:
            operator_count += 1
    if max_depth > limits.POLICY_NESTING_LEVELS or operator_count > limits.POLICY_OPERATORS:
        raise PolicyError(
            file,
            line,
            f"a policy may have {limits.POLICY_NESTING_LEVELS} levels of brackets and "
            f"{limits.POLICY_OPERATORS} operators; split this one, or use a set with `contains`",
        )


def _parse_syntax_tree(file: str, line: int, text: str) -> Json:
    try:
        (tree,) = json.loads(cedarpy.policies_to_json_str(text))["staticPolicies"].values()
    except ValueError as error:
        cause = str(error)
        # A template has a `?slot`, and leaves no static policy to unpack.
        if "?" in text and "unpack" in cause:
            cause = "policy templates are not supported"
        raise PolicySyntaxError(file, line, f"this policy is not valid Cedar: {cause}") from None
    return tree


def _get_scope_tools(action_scope: Json) -> frozenset[str] | None:
    """Return the tool names in a policy's action scope, or None if it is unconstrained."""
    if "entity" in action_scope:
        return frozenset([action_scope["entity"]["id"]])
    entities = action_scope.get("entities")
    if entities is None:
        return None
    return frozenset(entity["id"] for entity in entities)


@cache_by_size(_CACHED_POLICY_CHARACTERS, get_size=lambda file, _line, text: len(file) + len(text))
def parse_policy(file: str, line: int, text: str) -> Policy:
    """Parse the text of one policy. Raise `PolicyError` if it is invalid or too large."""
    _check_policy_size(file, line, text)
    tree = _parse_syntax_tree(file, line, text)
    is_permit = tree["effect"] == "permit"
    annotations = tree.get("annotations", {})
    unknown_names = set(annotations) - _ANNOTATION_NAMES
    if unknown_names:
        raise PolicyError(
            file,
            line,
            f"@{unknown_names.pop()} is unknown; use @id, @description, @approval or @shadow",
        )
    if annotations.get("shadow"):
        raise PolicyError(file, line, "@shadow takes no value; remove it to enforce the policy")
    if "approval" in annotations and (is_permit or not annotations["approval"]):
        raise PolicyError(
            file, line, '@approval("rule") goes on a forbid, which that approval then lifts'
        )
    return Policy(
        name=annotations.get("id") or f"{file}:{line}",
        file=file,
        line=line,
        text=text,
        tree=tree,
        digest=digest_bytes(json.dumps(tree, sort_keys=True).encode()),
        is_permit=is_permit,
        approval=annotations.get("approval"),
        description=" ".join((annotations.get("description") or "").split()),
        is_shadow="shadow" in annotations,
        tools=_get_scope_tools(tree["action"]),
    )


def parse_policies(files: Mapping[str, str]) -> list[Policy]:
    """Parse every policy in `files`, which maps file names to source text, in file name order."""
    return [
        parse_policy(file, line, text)
        for file in sorted(files)
        for line, _, text in split_statements(files[file])
    ]


def iterate_entity_ids(tree: Json, entity_type: str) -> Iterator[str]:
    """Yield the id of each entity of `entity_type` that a syntax tree names."""
    is_entity = isinstance(tree, dict) and isinstance(tree.get("id"), str)
    if is_entity and tree.get("type") == entity_type:
        yield tree["id"]
    for child in get_children(tree):
        yield from iterate_entity_ids(child, entity_type)


def find_type_errors(
    policies: list[Policy], tools: Mapping[str, Tool], all_tools: Mapping[str, Tool] | None = None
) -> list[PolicyError]:
    """Type-check `policies` against `tools`. A remedy may refer to any of `all_tools`."""
    source = "\n".join(policy.text for policy in policies)
    result = cedarpy.validate_policies(source, build_schema(tools), release_gil=True)
    messages_by_index: dict[int, list[str]] = {}
    for error in result.errors:
        # Cedar names the policies `policy0`, `policy1` and so on, in source order.
        index = int(error.policy_id.removeprefix("policy") or 0)
        messages_by_index.setdefault(index, []).append(error.error)
    errors = []
    for index, messages in messages_by_index.items():
        policy = policies[index]
        descriptions = describe_type_errors(policy.tree, messages, all_tools or tools)
        errors += [PolicyError(policy.file, policy.line, text) for text in descriptions]
    return errors


def convert_to_permit(text: str) -> str:
    """Rewrite a policy as a permit, so that Cedar reports it whenever it matches."""
    effect = next(
        token for token in WORD_TOKEN.finditer(text) if token.group() in ("permit", "forbid")
    )
    return f"permit{text[effect.end() :]}"


def _canonicalize_literal(match: re.Match[str]) -> str:
    """Canonicalize a string literal, unless that could change its end or its wildcard count."""
    token = match.group()
    if not token.startswith('"') or "\\" in token:
        return token
    literal = f'"{canonicalize_text(token[1:-1])}"'
    has_same_syntax = all(
        literal.count(character) == token.count(character) for character in '"\\*'
    )
    return literal if has_same_syntax else token


def canonicalize_literals(source: str) -> str:
    """Return the policies in `source` with their string literals in canonical form."""
    return _CHARACTER_TOKEN.sub(_canonicalize_literal, source)


def select_policies(tool_name: str, policies: list[Policy]) -> list[Policy]:
    """Return the policies whose action scope includes `tool_name`."""
    return [policy for policy in policies if policy.applies_to(tool_name)]


def digest_policies(policies: list[Policy]) -> str:
    """Return one digest of `policies`. It depends on their order."""
    return digest_bytes(" ".join(policy.digest for policy in policies).encode())
