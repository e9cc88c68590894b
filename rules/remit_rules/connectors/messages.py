"""A request to another system, and its response."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from remit_contracts import limits
from remit_contracts.api_schemas import Progress
from remit_contracts.canonical_json import parse_json_floats_as_strings
from remit_contracts.error_codes import RefusalError
from remit_contracts.types import Json


class McpTool(NamedTuple):
    """A call of an MCP tool. `digest` is that of the description which the tenant pinned."""

    name: str
    digest: str
    arguments: Json


@dataclass(slots=True)
class OutboundRequest:
    """A request. `secrets_to_redact` are removed from the response, in case it echoes them.

    With `is_dry_run`, it is not sent: the response is an empty 204 once a connection is open.
    Reading the response stops early once `is_response_complete` accepts the bytes read so far.
    `on_progress` is called with each progress notification of an MCP call.
    """

    method: str
    url: str
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | None = None
    secrets_to_redact: list[str] = field(default_factory=list)
    mcp: McpTool | None = None
    is_dry_run: bool = False
    max_response_bytes: int = limits.REPLY_BYTES
    is_response_complete: Callable[[bytearray], bool] | None = None
    on_progress: Callable[[Progress], None] | None = None


@dataclass
class OutboundResponse:
    """A response, whose `body` is UTF-8 if it declared a charset. `is_tool_error` is for MCP."""

    status: int
    headers: Mapping[str, str]
    body: bytes
    cookies: str = ""
    is_tool_error: bool = False

    @cached_property
    def json(self) -> Json:
        """The parsed body, or None if it is not JSON."""
        try:
            return parse_json_floats_as_strings(self.body)
        except RefusalError:
            return None
