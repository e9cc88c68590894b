"""The procedure in docs/deploying.md, with default settings and TLS on every connection."""

import asyncio
import json
import re
import ssl
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import jwt
import pytest
from aiokafka.admin import AIOKafkaAdminClient

import remit
from remit_cli.scaffold import tenant_writer
from remit_contracts import topics
from remit_contracts.keys import Jwk, SigningKey
from remit_contracts.types import SERVICES
from remit_examples.systems.shop import Shop
from remit_rules.bundle_summary import verify_and_summarize_bundle
from tests.helpers.constants import REMIT_EXECUTABLE
from tests.helpers.kafka import read_topic
from tests.helpers.mock_server import MockHttpServer
from tests.helpers.polling import wait_until
from tests.helpers.processes import find_free_port, run_cli, run_cli_server, run_server
from tests.operations.tls_cluster import run_tls_servers, write_certificates

GATEWAY_URL = "https://mcp.example.com/mcp"


def try_cli_command(*command):
    """Run a `remit` command, and return whether it succeeded."""
    process = subprocess.run([REMIT_EXECUTABLE, *map(str, command)], capture_output=True)
    return process.returncode == 0


def build_service_command(settings_directory, service, command):
    """Return a shell command that loads the service's settings and runs `remit command`."""
    return [
        "sh",
        "-c",
        f'. "$0/{service}.env" && exec "$1" {command} {service}',
        settings_directory,
        REMIT_EXECUTABLE,
    ]


@pytest.fixture(scope="module")
def deployment():
    """The six services on TLS servers, with the tenant `acme` applied."""
    with ExitStack() as exit_stack:
        root_directory = Path(exit_stack.enter_context(tempfile.TemporaryDirectory()))
        monkeypatch = exit_stack.enter_context(pytest.MonkeyPatch.context())
        servers = exit_stack.enter_context(run_tls_servers(root_directory))
        settings_directory = root_directory / "remit"
        key = SigningKey()
        provider = MockHttpServer({"/keys": {"keys": [Jwk.from_key_id(key.id).model_dump()]}})
        shop = Shop(allow_anonymous=True)
        for server in (provider, shop):
            server.start()
            exit_stack.callback(server.stop)
        provider.responses["/.well-known/openid-configuration"] = {
            "issuer": provider.url,
            "jwks_uri": f"{provider.url}/keys",
            "authorization_endpoint": f"{provider.url}/authorize",
            "token_endpoint": f"{provider.url}/token",
        }
        ports = {name: (find_free_port(), find_free_port()) for name in SERVICES}
        shared_variables = {
            f"REMIT_{name.upper()}_URL": f"https://127.0.0.1:{port}"
            for name, (port, _) in ports.items()
        } | {
            "REMIT_HOME": root_directory / "home",
            "REMIT_TENANT": "acme",
            "REMIT_TLS_CERT_FILE": root_directory / "tls.pem",
            "REMIT_TLS_CA_FILE": root_directory / "ca.crt",
            "REMIT_TLS_CLIENT_CA_FILE": root_directory / "ca.crt",
            "REMIT_ALLOW_NETWORKS": "127.0.0.0/8",
            "REMIT_ADMIN_ISSUER": provider.url,
            "REMIT_ADMIN_SUBJECTS": "admin",
        }
        for name, value in (shared_variables | servers.variables).items():
            monkeypatch.setenv(name, str(value))
        wait_until(lambda: try_cli_command("setup", settings_directory), timeout_s=120)
        for name, (port, health_port) in ports.items():
            command = build_service_command(settings_directory, name, "serve")
            exit_stack.enter_context(
                run_server(port, command, REMIT_PORT=str(port), REMIT_HEALTH_PORT=str(health_port))
            )
        wait_until(lambda: try_cli_command("doctor"), timeout_s=120)

        def issue_token(name, **overrides):
            claims = {"iss": provider.url, "aud": "remit", "sub": name, "iat": int(time.time())}
            return jwt.encode(claims | {"exp": time.time() + 600} | overrides, key.for_jws)

        tenant_directory = root_directory / "acme"
        run_cli(root_directory / "home", "init", tenant_directory)
        tenant_yaml = (
            (tenant_directory / "tenant.yaml")
            .read_text()
            .replace("http://127.0.0.1:8077", shop.url)
        )
        tenant_yaml = tenant_yaml.replace(tenant_writer.GATEWAY_URL, GATEWAY_URL)
        (tenant_directory / "tenant.yaml").write_text(
            tenant_yaml.replace("issuer: local", f"issuer: {provider.url}")
        )
        output = run_cli(
            root_directory / "home",
            "apply",
            tenant_directory,
            "--json",
            REMIT_TOKEN=issue_token("admin"),
        )
        assert output["status"] == "in_force"

        yield SimpleNamespace(
            root_directory=root_directory,
            settings_directory=settings_directory,
            servers=servers,
            provider=provider,
            shop=shop,
            ports=ports,
            issue_token=issue_token,
        )


def describe_first_partition(topic):
    """Return the leader and the replicas of the topic's first partition."""

    async def describe():
        client = AIOKafkaAdminClient(**remit.KafkaSettings().build_client_options())
        await client.start()
        (description,) = await client.describe_topics([topic])
        await client.close()
        return description["partitions"][0]

    return asyncio.run(describe())


def test_setup_is_safe_to_repeat(deployment):
    def read_settings_files():
        return {
            path: path.read_bytes()
            for path in deployment.settings_directory.rglob("*")
            if path.is_file()
        }

    original_files = read_settings_files()
    run_cli(deployment.root_directory, "setup", deployment.settings_directory)
    run_cli(deployment.root_directory, "setup", deployment.settings_directory, "--only", "servers")
    assert read_settings_files() == original_files
    assert not any(path.stat().st_mode & 0o077 for path in original_files)

    output = run_cli(deployment.root_directory, "doctor", "--json")
    assert output == {"problems": []}


def test_the_api_requires_a_client_certificate_and_the_health_port_does_not(deployment, tmp_path):
    write_certificates(tmp_path)
    port, health_port = deployment.ports["authority"]
    for certificate in (None, tmp_path / "tls.pem"):
        context = ssl.create_default_context(cafile=deployment.root_directory / "ca.crt")
        if certificate:
            context.load_cert_chain(certificate)
        with pytest.raises(httpx.TransportError):
            httpx.get(f"https://127.0.0.1:{port}/v1/keys", verify=context)
    readiness_response = httpx.get(f"http://127.0.0.1:{health_port}/readyz")
    api_response = httpx.get(f"http://127.0.0.1:{health_port}/v1/keys")
    assert readiness_response.status_code == 200
    assert api_response.status_code == 404

    output = run_cli(deployment.root_directory, "doctor", status=1, REMIT_TLS_CERT_FILE="")
    assert "REMIT_TLS_*" in output


@pytest.mark.parametrize(
    ("change", "expected_advice"),
    [
        ("true", "Nothing is wrong"),
        ("REMIT_KAFKA_PASSWORD=wrong", "check REMIT_KAFKA, its user, password and CA file"),
        ("REMIT_KAFKA_CA_FILE=", "check REMIT_KAFKA, its user, password and CA file"),
        ('REMIT_DATABASE_URL="$REMIT_DATABASE_URL sslmode=disable"', "check REMIT_DATABASE_URL"),
        ("REMIT_KEY_FILE=$0/keys/policy/key.pem", "as a key of executor"),
        (
            "REMIT_KAFKA_USER=admin REMIT_KAFKA_PASSWORD=kafka-secret",
            "give each service its own user",
        ),
    ],
)
def test_the_doctor_names_what_is_wrong(deployment, change, expected_advice):
    command = [
        "sh",
        "-c",
        f'. "$0/executor.env"; {change}; exec "$1" doctor executor',
        deployment.settings_directory,
        REMIT_EXECUTABLE,
    ]
    process = subprocess.run(command, capture_output=True, text=True)
    assert expected_advice in process.stdout, process.stdout
    assert process.stderr == "", process.stdout
    assert process.returncode == (0 if change == "true" else 1), process.stdout


def test_a_bus_user_gets_settings_that_read_its_own_topic(deployment):
    variables = run_cli(deployment.root_directory, "bus-user", "soc", "splunk", "--json")
    kafka = remit.KafkaSettings(
        **{name.removeprefix("REMIT_").lower(): value for name, value in variables.items()}
    )
    assert kafka.kafka_user == "soc.acme.splunk"
    assert read_topic(kafka, topics.SOC_ANOMALIES.get_member_name("acme")) == []


def test_a_service_refuses_to_start_as_a_superuser(deployment):
    script = (
        '. "$0/policy.env"; '
        'REMIT_DATABASE_URL="$2 options=-csearch_path=remit_policy" exec "$1" serve policy'
    )
    superuser_url = deployment.servers.variables["REMIT_DATABASE_URL"]
    process = subprocess.run(
        ["sh", "-c", script, deployment.settings_directory, REMIT_EXECUTABLE, superuser_url],
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert process.returncode == 1
    assert "use the one that `remit setup` made" in process.stderr


@contextmanager
def run_public_server(deployment, port, *command, **variables):
    """Run the console or the gateway, and yield an HTTP client that has no certificate."""
    variables |= {"REMIT_PORT": str(port), "REMIT_TLS_CLIENT_CA_FILE": ""}
    context = ssl.create_default_context(cafile=deployment.root_directory / "ca.crt")
    with (
        run_cli_server(deployment.root_directory / "home", port, *command, **variables),
        httpx.Client(base_url=f"https://127.0.0.1:{port}", verify=context, timeout=40) as client,
    ):
        yield client


def test_the_console_signs_in_over_tls_and_reaches_services_that_demand_a_certificate(deployment):
    port = find_free_port()
    url = f"https://127.0.0.1:{port}"
    settings = {"URL": url, "SECRET": "s" * 32, "ISSUER": deployment.provider.url}
    variables = {f"REMIT_CONSOLE_{name}": value for name, value in settings.items()}
    with run_public_server(deployment, port, "serve", "console", **variables) as browser:
        redirect = browser.get(
            "/sign-in/provider", params={"tenant": "acme", "to": "/t/acme/agents"}
        )
        flow = dict(re.findall(r"(state|nonce)=([\w-]+)", redirect.text))
        deployment.provider.responses["/token"] = {
            "id_token": deployment.issue_token("admin", nonce=flow["nonce"])
        }
        page = browser.get(
            "/signed-in", params={"state": flow["state"], "code": "any"}, follow_redirects=True
        )
        assert page.status_code == 200
        assert page.url.path == "/t/acme/agents"
        assert "support-team" in page.text
        assert "shop.refund" in browser.get("/t/acme/agents?agent=operations").text

        (cookie,) = browser.cookies.jar
        assert cookie.name == "__Host-remit-session-0"
        assert cookie.secure is True


def test_the_gateway_serves_over_tls_under_its_public_name_and_refuses_other_sites(deployment):
    command = (
        "mcp",
        "--http",
        "--url",
        GATEWAY_URL,
        "--agent",
        "operations",
        "--task",
        "refund",
        "--input",
        "order=o-77",
    )
    call = {"name": "shop.refund", "arguments": {"order": "o-77", "amount": "5"}}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
    headers = {
        "Host": "mcp.example.com",
        "Accept": "application/json, text/event-stream",
        "Authorization": f"Bearer {deployment.issue_token('c-104', aud=GATEWAY_URL)}",
    }
    with run_public_server(deployment, find_free_port(), *command) as client:
        foreign_origin_response, same_origin_response = (
            client.post("/mcp", json=request, headers=headers | {"Origin": origin})
            for origin in ("https://example.org", "https://mcp.example.com")
        )
    assert foreign_origin_response.status_code == 403
    assert same_origin_response.status_code == 200

    (event_data,) = re.findall(r"(?m)^data: (\{.*)", same_origin_response.text)
    action_id = json.loads(event_data)["result"]["_meta"]["remit"]["action"]
    assert [refund["reference"] for refund in deployment.shop.refunds.values()] == [action_id]


def test_no_effect_repeats_and_none_is_lost_when_the_leader_of_three_brokers_is_killed(deployment):
    shop = deployment.shop
    shop.refunds.clear()
    admin, customer = (remit.Person(deployment.issue_token(name)) for name in ("admin", "c-104"))
    agent = remit.Agent.from_env("operations")
    outcomes = []
    for client in (admin, customer, agent):
        client.retry_timeout_s = 120
    partition = describe_first_partition(topics.REVOCATIONS.name)
    assert len(partition["replicas"]) == 3

    for index in range(60):
        order = f"o-{index}"
        wait_s = 30 if index == 0 else 0
        shop.orders[order] = shop.orders["o-77"]
        mandate = customer.open_task("refund", agent="operations", order=order)
        outcomes.append(
            agent.act(mandate, "shop.refund", {"order": order, "amount": "10"}, wait=wait_s)
        )
        if index == 30:
            deployment.servers.brokers[partition["leader"]].process.kill()
    states = {outcome.wait(150).state for outcome in outcomes}
    assert states == {"succeeded"}

    references = [refund["reference"] for refund in shop.refunds.values()]
    assert sorted(references) == sorted(outcome.action for outcome in outcomes)

    revocation = admin.revoke("agent", "operations")
    assert admin.get_containment_report(revocation.tombstone, wait=60).complete

    for outcome in outcomes[28:34]:
        summary = verify_and_summarize_bundle(admin.get_bundle(outcome), admin.get_trust())
        assert summary["replayed"]
