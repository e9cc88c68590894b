"""Business systems: their addresses, and how Remit authenticates to them."""

import json
from typing import Annotated, Literal

from pydantic import Field

from remit_contracts.canonical_json import digest_bytes
from remit_contracts.credentials import Credential, OnBehalfOf
from remit_contracts.http_types import Header, Path, Url
from remit_contracts.mcp_listings import Instructions, McpTarget
from remit_contracts.permissions import ONE_OR_MORE
from remit_contracts.types import Duration, Json, Label, Model, Name, PublicKey

QuoteEscape = Literal["double", "backslash"]


class Csrf(Model):
    """Where to fetch a CSRF token and its cookies before a request that changes data."""

    path: Path
    query: dict[Label, Label] = {}
    header: Header = "X-CSRF-Token"


class System(Model):
    """A business system that tools call.

    The policy service uses only `read_credential`. `keys` are the public keys of the workers that
    redeem effect commands. `accepts` lists the data classifications that may be sent to the system;
    if it is absent, all may. `mcp` pins each tool of an MCP server by the digest of its description
    and input schema. `quote_escape` is how the system's query language escapes a quote inside a
    string literal. Without `redeem_within`, a command waits for a worker until its action expires.
    """

    url: Url | None = None
    credential: Credential | None = None
    read_credential: Credential | None = None
    on_behalf_of: OnBehalfOf | None = None
    mcp: dict[McpTarget, Label] = {}
    instructions: Instructions = ""
    csrf: Csrf | None = None
    permit: bool = False
    keys: Annotated[list[PublicKey], ONE_OR_MORE] = []
    redeem_within: Duration | None = None
    accepts: Annotated[list[Name], ONE_OR_MORE] | None = None
    quote_escape: QuoteEscape = "double"
    timeout: Duration = "10s"
    concurrency: Annotated[int, Field(ge=1, le=1024)] = 128


def compute_mcp_digest(description: str | None, input_schema: Json) -> str:
    """Return the digest that pins an MCP tool's description and input schema."""
    return digest_bytes(json.dumps([description or "", input_schema], sort_keys=True).encode())
