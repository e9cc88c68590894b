"""Generates a kustomization with which `kubectl apply -k` gives each service its own secrets."""

import json
from pathlib import Path

from remit_contracts.keys import write_secret_file
from remit_contracts.types import SERVICES, Json


def write_kustomization(config_directory: Path) -> None:
    """Write `kustomization.yaml` for the keys and passwords in `config_directory`.

    It must be written again after a key rotation, which adds a key file.
    """
    password_files = _list_files(config_directory, "passwords/postgres-*", "passwords/kafka-*")
    secret_generators: list[Json] = [
        {"name": "remit-passwords", "files": password_files},
        {"name": "remit-env-console", "files": ["REMIT_CONSOLE_SECRET=passwords/console-cookies"]},
    ]
    for service in SERVICES:
        variable_files = [
            f"PGPASSWORD=passwords/postgres-{service}",
            f"REMIT_KAFKA_PASSWORD=passwords/kafka-{service}",
        ]
        key_files = _list_files(config_directory, f"keys/{service}/key*.pem")
        secret_generators.append({"name": f"remit-env-{service}", "files": variable_files})
        secret_generators.append({"name": f"remit-keys-{service}", "files": key_files})
    kustomization = {
        "namespace": "remit",
        "generatorOptions": {"disableNameSuffixHash": True},
        "configMapGenerator": [{"name": "remit-trust", "files": ["trust.json"]}],
        "secretGenerator": secret_generators,
    }
    write_secret_file(config_directory / "kustomization.yaml", json.dumps(kustomization, indent=1))


def _list_files(directory: Path, *patterns: str) -> list[str]:
    """Return the sorted paths, relative to `directory`, that match any of the glob `patterns`."""
    paths = [path for pattern in patterns for path in directory.glob(pattern)]
    return sorted(str(path.relative_to(directory)) for path in paths)
