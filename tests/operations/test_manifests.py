"""The manifests against a real kube-apiserver. No image is built and no pod runs."""

import json
import subprocess

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from ruamel.yaml import YAML

from remit_contracts.types import SERVICES
from tests.helpers.constants import ROOT
from tests.helpers.polling import wait_until
from tests.helpers.prerequisites import require_executable
from tests.helpers.processes import find_free_port, run_cli, run_server

DEPLOY = ROOT / "deploy"
COMPONENTS = {*SERVICES, "console", "gateway"}


def build_manifests(directory):
    """Return the objects that kustomize builds from the directory."""
    text = subprocess.run(
        [require_executable("kubectl"), "kustomize", directory],
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    return list(YAML(typ="safe").load_all(text))


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """A function that runs kubectl against a new API server, with `items` as its input."""
    directory = tmp_path_factory.mktemp("kubernetes")
    etcd_port, etcd_peer_port, port = (find_free_port() for _ in range(3))
    pem_format = (
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    key_path = directory / "key.pem"
    key_path.write_bytes(ec.generate_private_key(ec.SECP256R1()).private_bytes(*pem_format))
    (directory / "tokens.csv").write_text("secret,admin,1,system:masters\n")
    url = f"http://127.0.0.1:{etcd_port}"
    etcd_command = [
        require_executable("etcd"),
        f"--data-dir={directory}/data",
        f"--listen-client-urls={url}",
        f"--advertise-client-urls={url}",
    ]
    server_command = [
        require_executable("kube-apiserver"),
        f"--etcd-servers={url}",
        f"--cert-dir={directory}",
        f"--secure-port={port}",
    ]
    server_command += [
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
    ]
    server_command += [
        f"--service-account-key-file={key_path}",
        f"--service-account-signing-key-file={key_path}",
    ]
    server_command += ["--service-account-issuer=test", f"--token-auth-file={directory}/tokens.csv"]
    client_command = [
        require_executable("kubectl"),
        f"--server=https://127.0.0.1:{port}",
        "--token=secret",
        f"--cache-dir={directory}",
    ]
    client_command += [
        f"--certificate-authority={directory}/apiserver.crt",
        "--kubeconfig=/dev/null",
        "--warnings-as-errors",
    ]

    def run_kubectl(*arguments, items=()):
        input_json = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        return subprocess.run(
            [*client_command, *arguments], input=input_json, capture_output=True, text=True
        )

    with (
        run_server(
            etcd_port, [*etcd_command, f"--listen-peer-urls=http://127.0.0.1:{etcd_peer_port}"]
        ),
        run_server(port, server_command) as process,
    ):
        wait_until(lambda: run_kubectl("get", "--raw=/readyz").returncode == 0, timeout_s=90)
        yield run_kubectl
        process.kill()


def validate_manifests(kubectl, items):
    """Apply `items` as a server-side dry run, and return the error output."""
    kubectl("apply", "--filename=-", items=[item for item in items if item["kind"] == "Namespace"])
    return kubectl(
        "apply", "--dry-run=server", "--validate=strict", "--filename=-", items=items
    ).stderr


@pytest.mark.parametrize("name", ["base", "agents", "strimzi-cnpg"])
def test_the_api_server_accepts_every_object_that_needs_no_operator(kubectl, name):
    items = [
        item
        for item in build_manifests(DEPLOY / "k8s" / name)
        if not any(operator in item["apiVersion"] for operator in ("strimzi", "cnpg"))
    ]
    assert items

    errors = validate_manifests(kubectl, items)
    assert errors == ""


@pytest.mark.parametrize(
    ("fault", "expected_error"),
    [({"hostNetwork": True}, "PodSecurity"), ({"volume": []}, "unknown field")],
)
def test_the_api_server_rejects_an_invalid_manifest(kubectl, fault, expected_error):
    items = build_manifests(DEPLOY / "k8s" / "base")
    deployment = next(item for item in items if item["kind"] == "Deployment")
    deployment["spec"]["template"]["spec"].update(fault)
    errors = validate_manifests(kubectl, items)
    assert expected_error in errors


def test_each_component_has_two_replicas_its_own_selectors_and_only_its_own_secrets(
    kubectl, tmp_path
):
    items = build_manifests(DEPLOY / "k8s" / "base")
    for component in COMPONENTS:
        specs = {
            item["kind"]: item["spec"]
            for item in items
            if item["metadata"]["name"] == f"remit-{component}"
        }
        pod = specs["Deployment"]["template"]["spec"]
        labels = {"app.kubernetes.io/component": component}
        secrets = [
            volume["secret"]["secretName"] for volume in pod["volumes"] if "secret" in volume
        ]
        secrets += [
            source["secretRef"]["name"]
            for source in pod["containers"][0]["envFrom"]
            if "secretRef" in source
        ]
        assert secrets == [
            f"remit-{kind}-{component}" for kind in ("keys", "tls", "tenants", "env")
        ]
        assert specs["Service"]["selector"] == labels
        assert specs["PodDisruptionBudget"]["selector"]["matchLabels"] == labels
        assert specs["HorizontalPodAutoscaler"]["scaleTargetRef"]["name"] == f"remit-{component}"
        assert specs["Deployment"]["replicas"] == 2
    run_cli(tmp_path, "setup", tmp_path, "--only", "secrets")
    run_cli(tmp_path, "rotate", "policy", "--folder", tmp_path)
    secret_manifests = build_manifests(tmp_path)
    files_by_secret = {
        secret["metadata"]["name"]: sorted(secret["data"]) for secret in secret_manifests
    }
    assert files_by_secret["remit-keys-intent"] == ["key.pem"]
    assert files_by_secret["remit-keys-policy"] == ["key.next.pem", "key.pem"]

    errors = validate_manifests(kubectl, items + secret_manifests)
    assert errors == ""
