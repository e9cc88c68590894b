"""deploy/compose.yaml with the files that `remit setup` writes. No container runs."""

import json
import subprocess
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict

from remit_contracts.types import SERVICES
from remit_stack.compose import write_container_settings
from tests.helpers.constants import ROOT
from tests.helpers.prerequisites import require_executable

AWKWARD_PASSWORD = "a'b\"c$HOME\\n #d"


def load_compose_services(config_directory):
    """Return the services as Compose resolves them."""
    command = [
        require_executable("docker-compose"),
        "--file",
        ROOT / "deploy" / "compose.yaml",
        "config",
        "--format=json",
    ]
    output = subprocess.check_output(command, env={"FOLDER": str(config_directory)}, text=True)
    # Compose escapes each dollar sign, so that its output is valid input.
    return json.loads(output.replace("$$", "$"))["services"]


def find_host_path(service, container_path):
    """Return the host's path for a path in the container, which exactly one volume must cover."""
    (host_path,) = [
        Path(volume["source"], Path(container_path).relative_to(volume["target"]))
        for volume in service["volumes"]
        if Path(container_path).is_relative_to(volume["target"])
    ]
    return host_path


def test_each_container_mounts_only_its_own_files_and_all_that_its_settings_name(tmp_path):
    directory = tmp_path / "remit"
    for server in ("kafka", "postgres"):
        (tmp_path / f"{server}-ca.crt").write_text(f"{server} CA")
    for name in SERVICES:
        variables = {
            "REMIT_DATABASE_URL": f"user=remit_{name} sslrootcert={tmp_path}/postgres-ca.crt",
            "REMIT_KEY_FILE": f"{directory}/keys/{name}/key.pem",
            "REMIT_TRUST_FILE": f"{directory}/trust.json",
            "REMIT_SECRETS_DIR": f"{directory}/secrets/{name}",
            "REMIT_KAFKA": "127.0.0.1:9093",
            "REMIT_KAFKA_PASSWORD": AWKWARD_PASSWORD,
            "REMIT_KAFKA_CA_FILE": f"{tmp_path}/kafka-ca.crt",
        }
        write_container_settings(directory, name, variables)
    write_container_settings(directory, "console", {"REMIT_CONSOLE_SECRET": "secret"})
    (directory / "common.env").write_text("export REMIT_KAFKA='kafka:9093'\n")

    services = load_compose_services(directory)
    for name in SERVICES:
        service = services[name]
        environment = service["environment"]
        mounted = {
            str(Path(volume["source"]).relative_to(directory)) for volume in service["volumes"]
        }
        assert mounted == {"trust.json", "tls", "compose/ca", f"keys/{name}", f"secrets/{name}"}
        database_options = conninfo_to_dict(environment["REMIT_DATABASE_URL"])
        assert database_options["user"] == f"remit_{name}"
        assert find_host_path(service, database_options["sslrootcert"]).read_text() == "postgres CA"
        assert find_host_path(service, environment["REMIT_KAFKA_CA_FILE"]).read_text() == "kafka CA"
        for variable, relative_path in (
            ("REMIT_KEY_FILE", f"keys/{name}/key.pem"),
            ("REMIT_TRUST_FILE", "trust.json"),
            ("REMIT_SECRETS_DIR", f"secrets/{name}"),
        ):
            assert find_host_path(service, environment[variable]) == directory / relative_path
        assert environment["REMIT_KAFKA_PASSWORD"] == AWKWARD_PASSWORD
        assert environment["REMIT_KAFKA"] == "kafka:9093"
        assert (
            services["console"]["environment"][f"REMIT_{name.upper()}_URL"]
            == f"https://{name}:8000"
        )
    assert services["console"]["environment"]["REMIT_CONSOLE_SECRET"] == "secret"
