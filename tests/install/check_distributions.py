"""Installs the SDK and the whole product as users do, each in a new virtual environment.

`make test-install` runs this file. It needs a package index, and the git URL has only what is
committed.
"""

import json
import os
import subprocess
import sys

import pytest

from tests.helpers.actions import create_agent_with_mandate
from tests.helpers.agent_processes import build_agent_environment
from tests.helpers.constants import ROOT

MAX_SDK_PACKAGE_COUNT = 20
MAX_SDK_BYTES = 50_000_000
GOVERNED_CALLS = """
import asyncio, os, remit

mandate = os.environ["REMIT_MANDATE"]
with remit.Agent.from_env() as agent:
    print(remit.Toolbox(agent, mandate).call("shop.refund", {"order": "o-77", "amount": 20}).state)

async def read_orders():
    async with remit.AsyncAgent.from_env() as agent:
        print((await agent.act(mandate, "shop.orders", {})).state)

asyncio.run(read_orders())
"""

pytestmark = pytest.mark.timeout(900)


def run_command(*command, **options):
    """Run `command`, require success, and return its standard output."""
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_requirement(project, source, output_directory):
    """Return what pip is given to install the project in the directory `project` from `source`."""
    if source == "directory":
        return project
    if source == "git":
        return f"git+{ROOT.as_uri()}@{get_commit()}#subdirectory={project.relative_to(ROOT)}"
    run_command(sys.executable, "-m", "build", f"--{source}", "-o", output_directory, project)
    (distribution,) = output_directory.iterdir()
    return distribution


def get_commit():
    """Return the id of the commit that is checked out."""
    return run_command("git", "rev-parse", "HEAD", cwd=ROOT).strip()


def install_project(project, source, directory):
    """Install `project` in a new environment without pip, and return that environment's path."""
    environment = directory / "venv"
    run_command(sys.executable, "-m", "venv", "--without-pip", environment)
    requirement = build_requirement(project, source, directory / "dist")
    python = environment / "bin" / "python"
    run_command(sys.executable, "-m", "pip", "--python", python, "install", requirement)
    return environment


@pytest.mark.parametrize("source", ["directory", "sdist", "wheel", "git"])
def test_the_sdk_alone_is_small_and_makes_governed_calls(source, shop, tmp_path):
    environment = install_project(ROOT / "sdk", source, tmp_path)
    (site_packages,) = environment.glob("lib/*/site-packages")
    package_count = len(list(site_packages.glob("*.dist-info")))
    size_bytes = sum(path.stat().st_size for path in site_packages.rglob("*") if path.is_file())
    print(f"{source}: {package_count} packages, {size_bytes} bytes")
    assert package_count <= MAX_SDK_PACKAGE_COUNT
    assert size_bytes <= MAX_SDK_BYTES

    _, mandate = create_agent_with_mandate(shop)
    variables = build_agent_environment(shop, mandate)
    output = run_command(
        environment / "bin" / "python", "-c", GOVERNED_CALLS, cwd=tmp_path, env=variables
    )
    assert output.split() == ["succeeded", "succeeded"]
    assert shop.backend.effect_count == 1


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_whole_product_runs_the_demo(source, tmp_path):
    environment = install_project(ROOT, source, tmp_path)
    variables = os.environ | {"REMIT_HOME": str(tmp_path / "home")}
    output = run_command(
        environment / "bin" / "remit", "demo", "--json", cwd=tmp_path, env=variables
    )
    scenarios = json.loads(output)["scenarios"]
    assert {"succeeded", "refused"} <= {scenario["outcome"] for scenario in scenarios}
