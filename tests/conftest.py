"""Fixtures and options for the whole test suite."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from remit_examples.example_tenant import ExampleTenant
from remit_examples.systems.shop import Shop
from remit_stack.stack import Stack
from tests.helpers.constants import BREAK_GLASS_SHA256, ROOT
from tests.helpers.logs import list_logged_bugs
from tests.helpers.mock_server import MockHttpServer
from tests.helpers.processes import find_free_port, run_server

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    """Add the options --containers, --all-protections and --fuzz."""
    parser.addoption(
        "--containers", action="store_true", help="take Kafka and PostgreSQL from testcontainers"
    )
    parser.addoption(
        "--all-protections",
        action="store_true",
        help="test the fault checker against each disabled protection",
    )
    parser.addoption("--fuzz", type=int, default=150, help="damaged inputs for each parser")


def start_containers(exit_stack):
    """Start Kafka and PostgreSQL in containers, and return the variables that name them."""
    if (
        not shutil.which("docker")
        or subprocess.run(["docker", "info"], capture_output=True).returncode
    ):
        pytest.exit("--containers needs a Docker engine", 2)
    from testcontainers.kafka import KafkaContainer
    from testcontainers.postgres import PostgresContainer

    kafka = exit_stack.enter_context(KafkaContainer().with_kraft())
    postgres = exit_stack.enter_context(PostgresContainer("postgres:17", driver=None))
    return {
        "REMIT_KAFKA": kafka.get_bootstrap_server(),
        "REMIT_KAFKA_SECURITY": "PLAINTEXT",
        "REMIT_KAFKA_REPLICAS": "1",
        "REMIT_DATABASE_URL": postgres.get_connection_url(),
    }


@pytest.fixture(scope="session", autouse=True)
def clear_remit_variables():
    """Remove the developer's REMIT_* variables, except those that locate downloads."""
    for name in list(os.environ):
        if name.startswith("REMIT_") and name not in (
            "REMIT_CACHE",
            "REMIT_MAVEN_MIRROR",
            "REMIT_CONDA_MIRROR",
            "REMIT_PROGRAMS",
        ):
            del os.environ[name]


@pytest.fixture(scope="session")
def stack(request):
    """A running stack that the tests of one worker share. No service may log a bug."""
    with ExitStack() as exit_stack:
        server_variables = (
            start_containers(exit_stack) if request.config.getoption("--containers") else {}
        )
        stack = exit_stack.enter_context(
            Stack.temporary(
                variables=server_variables | {"REMIT_BREAK_GLASS_SHA256": BREAK_GLASS_SHA256},
                console=True,
            )
        )
        yield stack
        assert list_logged_bugs(stack) == []


@pytest.fixture
def with_acls(stack):
    """Skip the test if the stack's Kafka has no ACLs."""
    if stack.kafka_admin.kafka_security == "PLAINTEXT":
        pytest.skip("the container's Kafka has no users or ACLs")


@pytest.fixture
def create_tenant(stack):
    """A function that creates a new tenant from an example and an edit to its configuration."""
    with ExitStack() as exit_stack:

        def create(edit=None, example="shop", backend=None):
            return exit_stack.enter_context(ExampleTenant(stack, example, backend or Shop(), edit))

        yield create


@pytest.fixture
def shop(create_tenant):
    """A new tenant with the unchanged shop example."""
    return create_tenant()


@pytest.fixture(scope="session")
def node_directory(tmp_path_factory):
    """A copy of tests/node, with its packages installed."""
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip("this needs Node.js and npm")
    directory = shutil.copytree(
        ROOT / "tests" / "node", tmp_path_factory.mktemp("node"), dirs_exist_ok=True
    )
    subprocess.run(
        ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"],
        cwd=directory,
        check=True,
        capture_output=True,
    )
    return directory


@pytest.fixture
def mock_server():
    """A running `MockHttpServer`."""
    server = MockHttpServer()
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def outside_provider():
    """The URL of oidc-provider-mock, a third-party OpenID provider."""
    port = find_free_port()
    user_claims = '{"sub": "c-104", "groups": ["shoppers", "unrelated"]}'
    with run_server(
        port,
        [
            Path(sys.executable).with_name("oidc-provider-mock"),
            "--port",
            port,
            "--user-claims",
            user_claims,
        ],
    ):
        yield f"http://127.0.0.1:{port}"
