"""Parses the keys of `replies`, such as `GET /orders/*`, and matches requests against them."""

import re
from collections.abc import Iterator, Set
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from remit_contracts.tenant_config import TenantConfig
from remit_contracts.tools import Call, HttpRequest
from remit_rules.templates import PLACEHOLDER

MCP_METHOD = "MCP"
WORKER_METHOD = "WORKER"
_WILDCARD = "*"
_KEY = re.compile(
    r"(?:(?P<system>[a-z0-9-]+)\s+)?"
    r"(?P<method>(?:GET|POST|PUT|PATCH|DELETE)(?=\s+/)|MCP|WORKER)\s+(?P<target>\S.*)"
)
_CACHED_KEY_COUNT = 4096


@dataclass(frozen=True, slots=True)
class RequestPattern:
    """A request, or a set of them. `segments` are those of the decoded path, or a tool's name."""

    system: str | None
    method: str
    segments: tuple[str, ...]
    query: frozenset[tuple[str, str]]

    @classmethod
    def from_target(cls, system: str | None, method: str, target: str) -> RequestPattern:
        """Parse `target`, which is a path with its query, or the name of a tool."""
        path, _, query = target.partition("?")
        segments = tuple(map(unquote, path.split("/")))
        # In a rendered query, a space is `%20`, so `+` stands for itself.
        query_pairs = parse_qsl(query.replace("+", "%2B"), keep_blank_values=True)
        return cls(system, method, segments, frozenset(query_pairs))

    @property
    def specificity(self) -> tuple[int, int, bool]:
        """A key that is greater for a pattern that says more about its requests."""
        return -self.segments.count(_WILDCARD), len(self.query), self.system is not None

    def matches(self, request: RequestPattern) -> bool:
        """Return whether this pattern covers `request`, which may have further query values."""
        return (
            self.method == request.method
            and self.system in (None, request.system)
            and len(self.segments) == len(request.segments)
            and all(
                segment in (_WILDCARD, actual)
                for segment, actual in zip(self.segments, request.segments, strict=True)
            )
            and self.query <= request.query
        )


@lru_cache(_CACHED_KEY_COUNT)
def parse_reply_key(key: str) -> RequestPattern:
    """Parse a key of `replies`, or raise `ValueError`."""
    match = _KEY.fullmatch(key.strip())
    if match is None:
        raise ValueError(
            "does not name a request; write `GET /path`, `POST /path`, `MCP tool` or `WORKER tool`"
        )
    return RequestPattern.from_target(*match.group("system", "method", "target"))


def build_reply_key(request: HttpRequest) -> str:
    """Return the key of `replies` that covers everything that `request` renders."""
    if request.mcp:
        return f"{MCP_METHOD} {request.mcp}"
    method = request.method if isinstance(request, Call) else "GET"
    segments = [_WILDCARD if "$" in part else part for part in str(request.path).split("/")]
    return f"{method} {'/'.join(segments)}"


class _RequestTemplate(NamedTuple):
    key: str
    system: str
    method: str
    segment_regexes: list[re.Pattern[str]]
    query_names: Set[str]


def _build_template(system: str, key: str, target: str, query_names: Set[str]) -> _RequestTemplate:
    regexes = []
    for segment in target.split("/"):
        literals = PLACEHOLDER.sub("\0", segment).split("\0")
        regexes.append(re.compile(".*".join(re.escape(unquote(text)) for text in literals), re.S))
    return _RequestTemplate(key, system, parse_reply_key(key).method, regexes, query_names)


def _iterate_templates(config: TenantConfig) -> Iterator[_RequestTemplate]:
    for name, tool in config.tools.items():
        requests: list[tuple[str, HttpRequest]] = [
            (source.system or tool.system, source) for source in tool.facts
        ]
        if tool.call:
            requests.append((tool.system, tool.call))
        else:
            yield _build_template(tool.system, f"{WORKER_METHOD} {name}", name, set())
        for system, request in requests:
            target = request.mcp or str(request.path)
            yield _build_template(system, build_reply_key(request), target, request.query.keys())


def _can_render(template: _RequestTemplate, pattern: RequestPattern) -> bool:
    return (
        pattern.method == template.method
        and pattern.system in (None, template.system)
        and len(pattern.segments) == len(template.segment_regexes)
        and all(
            segment == _WILDCARD or regex.fullmatch(segment)
            for segment, regex in zip(pattern.segments, template.segment_regexes, strict=True)
        )
        and dict(pattern.query).keys() <= template.query_names
    )


class RequestCatalog:
    """The requests that a tenant's tools can make for their facts and their calls."""

    def __init__(self, config: TenantConfig) -> None:
        self._templates = list(_iterate_templates(config))
        self.keys = {template.key for template in self._templates}

    def can_match(self, pattern: RequestPattern) -> bool:
        """Return whether some tool can make a request that `pattern` covers."""
        return any(_can_render(template, pattern) for template in self._templates)
