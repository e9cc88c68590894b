"""Installs and runs Keycloak. `python -m tests.helpers.keycloak` installs it."""

import os
import secrets
import shutil
import subprocess
import tarfile
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from filelock import FileLock

from remit_stack.downloads import download_maven_artifact, get_cache_directory
from remit_stack.executables import find_java
from tests.helpers.polling import wait_until
from tests.helpers.processes import find_free_port, run_server

VERSION = "26.7.3"
SHA256 = "77657f30b7e90d70f727712ce1c967f430fd6a5e9f458d32d8c6df0635345f47"
INSTALL_COMMAND = "python -m tests.helpers.keycloak"
_TIMEOUT_S = 240
# Only the legacy token exchange accepts another issuer's JWT, and it needs the legacy permissions.
_FEATURES = "token-exchange:v1,admin-fine-grained-authz:v1"


def get_launcher_path():
    """Return the path of `kc.sh`, which exists only once Keycloak is completely installed."""
    return get_cache_directory() / f"keycloak-{SHA256[:12]}-legacy-exchange" / "bin" / "kc.sh"


def _build_java_variables():
    # The process is short-lived, so the optimizing compiler would cost more than it saves.
    return {
        "JAVA": str(find_java()),
        "JAVA_OPTS_APPEND": "-XX:TieredStopAtLevel=1",
        "JAVA_OPTS_KC_HEAP": "-Xms256m -Xmx768m",
    }


def install_keycloak():
    """Download and verify Keycloak, and build it for an in-memory database, unless it is cached."""
    home = get_launcher_path().parents[1]
    with FileLock(f"{home}.lock"), tempfile.TemporaryDirectory(dir=home.parent) as directory:
        if home.exists():
            return
        archive_path = Path(directory, "keycloak.tar.gz")
        coordinates = f"org.keycloak:keycloak-quarkus-dist:{VERSION}"
        download_maven_artifact(coordinates, "tar.gz", SHA256, archive_path)
        with tarfile.open(archive_path) as archive:
            archive.extractall(directory, filter="data")
        staged_home = Path(directory, f"keycloak-{VERSION}")
        command = [
            staged_home / "bin" / "kc.sh",
            "build",
            "--db=dev-mem",
            f"--features={_FEATURES}",
        ]
        subprocess.run(command, env=os.environ | _build_java_variables(), check=True)
        shutil.move(staged_home, home)


class Keycloak:
    """A client of a running Keycloak."""

    def __init__(self, url, admin_password):
        self.url = url
        self._admin_password = admin_password

    def get_issuer(self, realm):
        """Return the issuer of the tokens of `realm`."""
        return f"{self.url}/realms/{realm}"

    def fetch_token(self, realm, **form):
        """Send `form` to the token endpoint of `realm`, and return the access token."""
        url = f"{self.get_issuer(realm)}/protocol/openid-connect/token"
        response = httpx.post(url, data=form, timeout=_TIMEOUT_S)
        assert response.is_success, response.text
        return response.json()["access_token"]

    def call_admin_api(self, method, path, body=None):
        """Send a request to `/admin/realms<path>`, and return any JSON in the response."""
        token = self.fetch_token(
            "master",
            grant_type="password",
            client_id="admin-cli",
            username="admin",
            password=self._admin_password,
        )
        headers = {"Authorization": f"Bearer {token}"}
        url = f"{self.url}/admin/realms{path}"
        response = httpx.request(method, url, json=body, headers=headers, timeout=_TIMEOUT_S)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def is_ready(self):
        """Return whether the start has finished. The port opens before that."""
        with suppress(httpx.TransportError):
            return httpx.get(self.get_issuer("master")).is_success
        return False


@contextmanager
def run_keycloak():
    """Yield a `Keycloak` that listens on loopback, and keeps its data in memory."""
    port = find_free_port()
    password = secrets.token_hex()
    url = f"http://127.0.0.1:{port}"
    command = [get_launcher_path(), "start", "--optimized", "--cache=local", f"--hostname={url}"]
    command += ["--http-enabled=true", "--http-host=127.0.0.1", f"--http-port={port}"]
    admin = {"KC_BOOTSTRAP_ADMIN_USERNAME": "admin", "KC_BOOTSTRAP_ADMIN_PASSWORD": password}
    with run_server(port, command, **admin, **_build_java_variables()):
        keycloak = Keycloak(url, password)
        wait_until(keycloak.is_ready, _TIMEOUT_S)
        yield keycloak


if __name__ == "__main__":
    install_keycloak()
