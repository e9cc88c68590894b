"""The SDK and the command line start quickly, because they import only what they use."""

import subprocess
import sys

import pytest
from typer.testing import CliRunner

import remit
from remit_cli.main import _COMMANDS_BY_HELP_PANEL, create_app
from tests.helpers.rule_tests import OFFICE

SERVER_MODULES = {
    "aiohttp",
    "aiokafka",
    "fastapi",
    "faststream",
    "mcp",
    "psycopg",
    "pydantic_settings",
    "remit_runtime",
    "remit_stack",
    "sqlalchemy",
}
CLIENT_MODULES = {
    "asyncio",
    "cedarpy",
    "cryptography",
    "httpx",
    "jwt",
    "remit_contracts.events",
    "ruamel",
}
UNUSED_FEATURE_MODULES = {"click", "markdown_it", "pygments"}
PRINT_MODULES_AT_EXIT = """
import atexit, sys
atexit.register(lambda: print("\\n", *(name for name, module in sys.modules.items() if module)))
"""
RUN_CLI = "from remit_cli.main import main; main()"


def run_python(code, *arguments):
    """Run `code` in a new interpreter, and return its output and the modules that it imported."""
    command = [sys.executable, "-c", PRINT_MODULES_AT_EXIT + code, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    *output_lines, module_line = result.stdout.splitlines()
    return "\n".join([*output_lines, result.stderr]), set(module_line.split())


def test_importing_the_sdk_imports_no_library():
    _, modules = run_python("import remit")

    assert "remit" in modules
    assert not modules & (SERVER_MODULES | CLIENT_MODULES | {"pydantic"})


def test_every_public_name_of_the_sdk_resolves():
    for name in remit.__all__:
        assert callable(getattr(remit, name))


def test_listing_the_commands_imports_no_library_of_a_command():
    output, modules = run_python(RUN_CLI, "--help")

    assert "Usage:" in output
    assert not modules & (SERVER_MODULES | CLIENT_MODULES | UNUSED_FEATURE_MODULES | {"pydantic"})


@pytest.mark.parametrize("command", ["kill", "why"])
def test_a_commands_help_imports_no_client(command):
    output, modules = run_python(RUN_CLI, command, "--help")

    assert "Usage:" in output
    assert not modules & (SERVER_MODULES | CLIENT_MODULES | UNUSED_FEATURE_MODULES)


def test_a_query_imports_only_an_http_client_and_the_contracts(monkeypatch, tmp_path):
    monkeypatch.setenv("REMIT_HOME", str(tmp_path))
    monkeypatch.setenv("REMIT_TOKEN", "a-token")
    monkeypatch.delenv("REMIT_EVIDENCE_URL", raising=False)

    output, modules = run_python(RUN_CLI, "search", "--tenant", "acme")

    assert "evidence service is not known" in output
    assert not modules & (SERVER_MODULES | UNUSED_FEATURE_MODULES)
    assert not modules & {"cedarpy", "jwt", "remit_cli.commands.tenants", "ruamel"}


@pytest.mark.parametrize("command", ["validate", "test"])
def test_an_offline_command_imports_no_server_or_client(command):
    output, modules = run_python(RUN_CLI, command, OFFICE)

    assert "is valid" in output or " 0 failed" in output
    assert not modules & (SERVER_MODULES | UNUSED_FEATURE_MODULES | {"asyncio", "httpx"})


def test_every_command_is_listed_and_has_help():
    runner = CliRunner()
    listing = runner.invoke(create_app(["--help"]), ["--help"]).output

    for references in _COMMANDS_BY_HELP_PANEL.values():
        for name in references:
            arguments = [name, "--help"]
            assert f" {name} " in listing
            assert runner.invoke(create_app(arguments), arguments).exit_code == 0


def test_a_mistyped_command_gets_a_suggestion():
    result = CliRunner().invoke(create_app(["serch"]), ["serch"])

    assert result.exit_code == 2
    assert "search" in result.output
