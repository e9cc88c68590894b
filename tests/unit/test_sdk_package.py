"""The SDK's own distribution: its dependencies, its imports and its extras."""

import ast
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from remit._extras import MODULES_BY_EXTRA
from tests.helpers.constants import ROOT
from tests.helpers.processes import find_free_port

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PRODUCT = PYPROJECT["project"]
SDK = tomllib.loads((ROOT / "sdk" / "pyproject.toml").read_text())["project"]
SDK_EXTRAS = SDK["optional-dependencies"]
MAX_PACKAGE_COUNT = 20
# Hides the top-level modules in the first argument, as if they were not installed.
HIDE_MODULES = """
import sys
sys.modules |= dict.fromkeys(sys.argv[1].split(","))
"""


def list_distributions(requirements):
    """Return the names of the installed distributions that `requirements` need, transitively."""
    names = set()
    pending = [Requirement(text) for text in requirements]
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        is_needed = requirement.marker is None or requirement.marker.evaluate({"extra": ""})
        if is_needed and name not in names:
            names.add(name)
            pending += map(Requirement, requires(name) or ())
    return names


@pytest.fixture(scope="module")
def distributions_by_module():
    return {
        module: set(map(canonicalize_name, names))
        for module, names in packages_distributions().items()
    }


@pytest.fixture(scope="module")
def run_without_extras(distributions_by_module):
    """A function that runs code which can import only the SDK and its required dependencies."""
    allowed = list_distributions(SDK["dependencies"])
    hidden = {name for name, owners in distributions_by_module.items() if not owners & allowed}
    hidden |= set(PYPROJECT["tool"]["importlinter"]["root_packages"])
    hidden -= {"remit", "remit_contracts", *sys.stdlib_module_names}

    def run(code):
        command = [sys.executable, "-c", HIDE_MODULES + code, ",".join(hidden)]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def test_the_sdk_has_the_version_and_the_requirements_of_the_product():
    for field in ("version", "requires-python", "license"):
        assert SDK[field] == PRODUCT[field]
    assert set(SDK["dependencies"]) <= set(PRODUCT["dependencies"])
    for extra, requirements in SDK_EXTRAS.items():
        available = PRODUCT["optional-dependencies"].get(extra, PRODUCT["dependencies"])
        assert set(requirements) <= set(available), extra
    assert PRODUCT["optional-dependencies"].keys() - {"dev"} <= SDK_EXTRAS.keys()
    assert MODULES_BY_EXTRA.keys() == SDK_EXTRAS.keys()


def test_the_sdk_needs_few_packages():
    assert len({SDK["name"], *list_distributions(SDK["dependencies"])}) <= MAX_PACKAGE_COUNT


def test_the_sdk_imports_only_its_dependencies_and_its_extras(distributions_by_module):
    required = list_distributions(SDK["dependencies"])
    known_modules = {"remit", "remit_contracts", *sys.stdlib_module_names}
    known_modules.update(*MODULES_BY_EXTRA.values())
    for path in (ROOT / "sdk" / "remit").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = getattr(node, "module", node.names[0].name).partition(".")[0]
                is_required = distributions_by_module.get(module, set()) & required
                assert is_required or module in known_modules, (path.name, module)


def test_without_extras_every_other_name_resolves_and_clients_connect(run_without_extras):
    output = run_without_extras(f"""
import asyncio, remit
for name in set(remit.__all__) - {{"Bus", "KafkaSettings"}}:
    getattr(remit, name)
endpoints = remit.Endpoints({{"intent": "https://127.0.0.1:{find_free_port()}"}})
options = {{"tenant": "acme", "endpoints": endpoints, "retry_timeout_s": 0}}
for agent_class in (remit.Agent, remit.AsyncAgent):
    try:
        asyncio.run(agent_class("a", remit.SigningKey(), **options).act(None, "t", {{}}))
    except remit.Unavailable as error:
        print(error)
""")
    assert output.count("did not answer: ") == output.count("ConnectError") == 2


def test_a_missing_extra_is_named(run_without_extras):
    extra_by_statement = {
        "remit.Bus": "bus",
        "remit.KafkaSettings": "bus",
        "remit.Worker('depot', remit.SigningKey(), tenant='acme')": "bus",
        "remit.TenantFiles('.')": "yaml",
        "import remit.langgraph": "langgraph",
        "import remit.a2a": "a2a",
        "import remit.pydantic_ai": "pydantic-ai",
        "import remit.openai_agents": "openai-agents",
    }
    output = run_without_extras(f"""
import remit
for statement in {list(extra_by_statement)}:
    try:
        exec(statement)
    except ModuleNotFoundError as error:
        print(error)
""")
    for message, extra in zip(output.splitlines(), extra_by_statement.values(), strict=True):
        assert f'pip install "./sdk[{extra}]"' in message
