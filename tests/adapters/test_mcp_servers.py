"""The MCP project's own servers in one tenant, compared with a direct connection."""

import shlex
from functools import partial
from types import SimpleNamespace

import httpx
import pytest

import remit
from remit_stack.bridges import load_bridge_specs
from tests.adapters.mcp_clients import RequestError, open_python_client, open_typescript_client
from tests.helpers.constants import REMIT_EXECUTABLE
from tests.helpers.polling import wait_until
from tests.helpers.processes import run_cli

TENANT = "reference"
LARGE_TEXT = '0123456789 é"\n' * 40_000
DOCUMENT_URI = "demo://resource/static/document/features.md"


@pytest.fixture(scope="module")
def servers(stack, node_directory, tmp_path_factory):
    """The unedited drafts of three servers, applied, and the command of each and of the gateway."""
    directory = tmp_path_factory.mktemp("reference")
    files = directory / "files"
    files.mkdir()
    (files / "large.txt").write_text(LARGE_TEXT)
    program = str(node_directory / "node_modules/.bin/mcp-server-")
    commands = {
        "filesystem": [f"{program}filesystem", str(files)],
        "memory": [f"{program}memory"],
        "everything": [f"{program}everything"],
    }
    for name, command in commands.items():
        arguments = ["init"] if name == "filesystem" else ["add", "--system", name]
        arguments += ["--trust-read-only", "--from-mcp", shlex.join(command)]
        run_cli(stack.home.path, *arguments, cwd=directory, REMIT_TENANT=TENANT)
    run_cli(stack.home.path, "apply", cwd=directory)
    environment = {"REMIT_HOME": str(stack.home.path), "REMIT_TENANT": TENANT}
    yield SimpleNamespace(
        files=files,
        direct={name: {"command": line[0], "args": line[1:]} for name, line in commands.items()},
        gateway={"command": REMIT_EXECUTABLE, "args": ["mcp"], "env": environment},
    )
    for path in (stack.home.path / "bridges").glob(f"{TENANT}.*"):
        path.unlink()


@pytest.fixture(params=[open_python_client, open_typescript_client])
def open_client(request, node_directory):
    """A function that connects one of the official clients to a server."""
    return partial(request.param, node_directory=node_directory)


def build_call(name, **arguments):
    return ["callTool", {"name": name, "arguments": arguments}]


def list_requests(servers):
    """Return reads for each server, as methods and parameters of the TypeScript client."""
    return {
        "filesystem": [
            build_call("read_text_file", path=str(servers.files / "large.txt")),
            build_call("list_allowed_directories"),
        ],
        "memory": [
            build_call("search_nodes", query="none"),
            ["readResource", {"uri": "memory://knowledge-graph"}],
        ],
        "everything": [
            build_call("get-sum", a=0.1, b=2),
            build_call("get-tiny-image"),
            build_call("get-annotated-message", messageType="error"),
            build_call("get-structured-content", location="Chicago"),
            build_call("get-resource-links"),
            ["getPrompt", {"name": "args-prompt", "arguments": {"city": "Oslo"}}],
            ["readResource", {"uri": DOCUMENT_URI}],
            ["listPrompts"],
            ["listResourceTemplates"],
            ["getInstructions"],
        ],
    }


def send_requests(open_client, server, requests):
    with open_client(server) as send_request:
        return [send_request(*request) for request in requests]


def normalize_result(result):
    """Remove Remit's metadata and a false `isError`, and ignore the order of prompts."""
    if not isinstance(result, dict):
        return result
    if "prompts" in result:
        return sorted(result["prompts"], key=lambda prompt: prompt["name"])
    return {key: value for key, value in result.items() if key != "_meta" and value is not False}


def normalize_tool(tool):
    """Remove what Remit adds to a write, and `execution`, whose value is MCP's default."""
    if not tool["annotations"].get("readOnlyHint"):
        tool["inputSchema"]["properties"].pop("remit_again", None)
        tool.get("outputSchema", {}).get("properties", {}).pop("remit", None)
    return {key: value for key, value in tool.items() if key != "execution"}


def test_lists_and_results_equal_those_of_a_direct_connection(servers, open_client):
    requests_by_server = list_requests(servers)
    direct_tools = {}
    direct_resources = []
    direct_results = []
    for name, requests in requests_by_server.items():
        lists = [["listTools"]] if name == "filesystem" else [["listTools"], ["listResources"]]
        results = send_requests(open_client, servers.direct[name], lists + requests)
        direct_tools |= {tool["name"]: normalize_tool(tool) for tool in results[0]["tools"]}
        direct_resources += results[len(lists) - 1].get("resources", [])
        direct_results += results[len(lists) :]
    # It runs only as an MCP task.
    del direct_tools["simulate-research-query"]

    requests = [request for requests in requests_by_server.values() for request in requests]
    tool_list, resource_list, *results = send_requests(
        open_client, servers.gateway, [["listTools"], ["listResources"], *requests]
    )

    assert {tool["name"]: normalize_tool(tool) for tool in tool_list["tools"][:-1]} == direct_tools
    assert sorted(resource_list["resources"], key=str) == sorted(direct_resources, key=str)
    assert len(results[0]["structuredContent"]["content"].encode()) == 600_000
    for request, result, expected in zip(requests, results, direct_results, strict=True):
        is_equal = normalize_result(result) == normalize_result(expected)
        assert is_equal, f"{request}: {result!s:.1000} differs from {expected!s:.1000}"


def get_state(result):
    return result["_meta"]["remit"]["state"]


def run_write_scenario(call_tool, path):
    """Return the result of each call, by step. `path` does not exist before or afterwards."""
    results = {"missing": call_tool("read_text_file", path=str(path))}
    for index, content in enumerate(("é", "B", "é", "")):
        results["write", index] = call_tool("write_file", path=str(path), content=content)
        assert path.read_text() == content
        results["read", index] = call_tool("read_text_file", path=str(path))
        assert results["read", index]["structuredContent"] == {"content": content}
    path.unlink()
    results["denied"] = call_tool("write_file", path=str(path.parents[1] / path.name), content="x")
    return results


def test_writes_and_errors_equal_those_of_a_direct_connection(servers, stack, open_client):
    client_name = open_client.func.__name__
    path = servers.files / f"{client_name}.txt"
    with open_client(servers.direct["filesystem"]) as send_request:
        send_request("listTools")
        expected_results = run_write_scenario(
            lambda tool, **arguments: send_request(*build_call(tool, **arguments)), path
        )

    approver = remit.Person.local("approver", tenant=TENANT, home=stack.home)
    with approver, open_client(servers.gateway) as send_request:

        def call_and_approve(tool, **arguments):
            result = send_request(*build_call(tool, **arguments))
            if tool == "read_text_file":
                return result
            assert get_state(result) == "awaiting_approval"
            action = result["_meta"]["remit"]["action"]
            approver.approve(approver.get_approval(action))
            return send_request(*build_call("remit_status", action=action, wait=30))

        # The clients check results against the output schemas that they have listed.
        send_request("listTools")
        results = run_write_scenario(call_and_approve, path)

        entities = [{"name": client_name, "entityType": "person", "observations": []}]
        call_and_approve("create_entities", entities=entities)
        repeat = send_request(*build_call("create_entities", entities=entities))
        assert repeat["structuredContent"]["entities"] == entities
        assert repeat["structuredContent"]["remit"]["repeat"] is True

        dynamic = send_request("readResource", {"uri": "demo://resource/dynamic/text/1"})
        assert get_state(dynamic) == "succeeded"
        with pytest.raises(RequestError, match="not found"):
            send_request("readResource", {"uri": "demo://resource/missing"})

        progress = []
        send_request(*build_call("trigger-long-running-operation", duration=5, steps=10), progress)
        assert any(value >= 1 and total == 10 for value, total in progress)

    for step, expected in expected_results.items():
        result = results[step]
        if step in ("missing", "denied"):
            # Remit adds its own explanation to the server's error text.
            assert (result["isError"], expected["isError"]) == (True, True)
            assert get_state(result) == "failed"
            assert expected["content"][0]["text"] in "".join(
                block["text"] for block in result["content"]
            )
        else:
            assert normalize_result(result) == normalize_result(expected), step


def test_the_stack_restarts_a_server_that_exits(servers, stack):
    name = f"bridge.{TENANT}.memory"
    port = load_bridge_specs(stack.home)[stack.home.path / "bridges" / f"{TENANT}.memory.json"].port

    def is_serving():
        try:
            return httpx.post(f"http://127.0.0.1:{port}/mcp", json={}).status_code == 401
        except httpx.TransportError:
            return False

    wait_until(is_serving)
    bridge = stack.get_processes()[name]
    (server_process,) = bridge.children()
    server_process.kill()

    wait_until(lambda: stack.get_processes().get(name, bridge) != bridge)
    wait_until(is_serving)
    assert "has exited" in (stack.home.path / "logs" / f"{name}.log").read_text()
