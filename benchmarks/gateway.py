"""Measures MCP calls with small and large results, through the gateway and directly over HTTP."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from benchmarks.workload import compute_percentiles
from remit import Person, SigningKey, TenantFiles
from remit_cli.scaffold.draft_secrets import add_default_credential
from remit_cli.scaffold.from_mcp import draft_tools_from_mcp
from remit_cli.scaffold.tenant_writer import AGENT_NAME, GATEWAY_URL, USER_NAME
from remit_contracts.keys import write_secret_file
from remit_contracts.types import Json
from remit_stack.stack import Stack

_SAMPLE_INTERVAL_S = 0.05
_BRIDGE_SECRET = "a-secret-for-the-bridge"
TENANT = "notes"
_READ_TOOLS = ("list_notes", "read_text", "read_rows")


class _Case(NamedTuple):
    """A tool, the size of the result to request from it, and the number of calls to time."""

    tool: str
    size_bytes: int | None = None
    sample_count: int = 9

    def build_arguments(self, index: int) -> Json:
        """Return the arguments of call number `index`. Each write has different ones."""
        if self.size_bytes:
            return {"size_bytes": self.size_bytes}
        return {} if self.tool in _READ_TOOLS else {"text": str(index)}


_CASES = {
    "read": _Case("list_notes", sample_count=30),
    "write": _Case("add_note", sample_count=30),
    "text of 100 KB": _Case("read_text", 100_000),
    "text of 900 KB": _Case("read_text", 900_000),
    "rows of 100 KB": _Case("read_rows", 100_000),
    "rows of 900 KB": _Case("read_rows", 900_000),
}


@contextmanager
def run_mcp_server(stack: Stack, subcommand: str, *arguments: str) -> Iterator[str]:
    """Run `remit <subcommand>` on a free port, and yield its MCP URL once it responds."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _, port = listener.getsockname()
    executable = Path(sys.executable).with_name("remit")
    command = [str(executable), subcommand, f"--port={port}", *arguments]
    environment = os.environ | {
        "REMIT_HOME": str(stack.home.path),
        "REMIT_TENANT": TENANT,
        "REMIT_BRIDGE_SECRET": _BRIDGE_SECRET,
    }
    with subprocess.Popen(command, env=environment) as process:
        try:
            with httpx.Client(transport=httpx.HTTPTransport(retries=6)) as client:
                client.get(f"http://127.0.0.1:{port}/healthz")
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.terminate()


def _create_tenant(stack: Stack, upstream_url: str) -> None:
    """Apply a tenant that permits every tool of the MCP server at `upstream_url`."""
    key = SigningKey.ensure(stack.home.get_agent_key_path(TENANT, AGENT_NAME))
    write_secret_file(stack.home.get_secret_path("executor", TENANT, "upstream"), _BRIDGE_SECRET)
    draft = draft_tools_from_mcp(upstream_url, _BRIDGE_SECRET)
    add_default_credential(draft, _BRIDGE_SECRET)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "tenant.yaml").write_text(draft.render_yaml(TENANT, key.id))
        Path(directory, "policies.cedar").write_text("permit (principal, action, resource);")
        config = TenantFiles(directory).document
    for tool in _READ_TOOLS:
        config["tools"][tool]["kind"] = "read"
    Person.local("admin", tenant=TENANT, home=stack.home).apply(config)


async def _measure_tool_latency(url: str, token: str, case: _Case) -> dict[str, float]:
    """Return the latency percentiles of the calls of `case`, excluding one warm-up call."""
    durations_s = []
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}) as http_client,
        Client(streamable_http_client(url, http_client=http_client)) as mcp_client,
    ):
        for index in range(case.sample_count + 1):
            await asyncio.sleep(_SAMPLE_INTERVAL_S)
            start_time = time.perf_counter()
            result = await mcp_client.call_tool(case.tool, case.build_arguments(index))
            if result.is_error:
                raise RuntimeError(f"call {index} of the tool {case.tool} failed")
            durations_s.append(time.perf_counter() - start_time)
            if len(result.model_dump_json()) < (case.size_bytes or 0) // 2:
                raise RuntimeError(f"call {index} of the tool {case.tool} lacks its result")
    return compute_percentiles(durations_s[1:])


def main() -> None:
    """Run the measurement on a temporary stack, and print the percentiles as JSON."""
    results: dict[str, Json] = {}
    server_command = [sys.executable, "-m", "benchmarks.mcp_server"]
    with (
        Stack.temporary() as stack,
        run_mcp_server(stack, "bridge", "--", *server_command) as upstream_url,
    ):
        _create_tenant(stack, upstream_url)
        with run_mcp_server(stack, "mcp", "--http") as gateway_url:
            for name, case in _CASES.items():
                direct = asyncio.run(_measure_tool_latency(upstream_url, _BRIDGE_SECRET, case))
                user_token = stack.home.sign_in(USER_NAME, audience=GATEWAY_URL)
                proxied = asyncio.run(_measure_tool_latency(gateway_url, user_token, case))
                results[name] = {"direct": direct, "through_the_gateway": proxied}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
