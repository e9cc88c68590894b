"""The SMTP client against a real server: TLS, passwords and the address rules."""

import asyncio
import ssl
from email.message import EmailMessage
from ipaddress import ip_network

import pytest
import trustme
from aiosmtpd.smtp import AuthResult

from remit_contracts.approval_config import EmailSettings
from remit_runtime.auth.secret_store import SecretStore
from remit_runtime.connectors.http_client import RestrictedHttpClient
from remit_runtime.connectors.smtp_client import SmtpClient
from remit_runtime.errors import DependencyUnavailableError
from tests.helpers.smtp import serve_smtp

LOGIN = {"username": "remit", "secret": "smtp"}
# aiosmtpd warns about its own attributes, and about passwords over TLS that it did not start.
pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data", "ignore:Requiring AUTH")


@pytest.fixture
def authority(tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return authority


@pytest.fixture
def send_message(tmp_path):
    (tmp_path / "acme.smtp").write_text("pa55")

    async def send(port, allowed_networks, options):
        settings = EmailSettings(host="127.0.0.1", port=port, sender="remit@a.test", **options)
        message = EmailMessage()
        message["From"] = settings.sender
        message["To"] = "ann@a.test"
        http_client = RestrictedHttpClient([ip_network(network) for network in allowed_networks])
        client = SmtpClient(http_client, SecretStore(tmp_path))
        try:
            await client.send_message("acme", settings, message, 10)
        finally:
            await http_client.close()

    return lambda mailbox, allowed_networks=("127.0.0.1",), **options: asyncio.run(
        send(mailbox.port, allowed_networks, options)
    )


def create_server_context(authority, host_name):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(host_name).configure_cert(context)
    return context


def check_password(_server, _session, _envelope, _mechanism, credentials):
    return AuthResult(success=tuple(credentials) == (b"remit", b"pa55"), handled=False)


@pytest.mark.parametrize(
    ("security", "server_option"), [("starttls", "tls_context"), ("tls", "ssl_context")]
)
def test_a_password_is_sent_over_tls(authority, send_message, security, server_option):
    with serve_smtp(
        authenticator=check_password,
        auth_required=True,
        auth_require_tls=security == "starttls",
        **{server_option: create_server_context(authority, "127.0.0.1")},
    ) as mailbox:
        send_message(mailbox, security=security, **LOGIN)
        with pytest.raises(DependencyUnavailableError, match="code 535"):
            send_message(mailbox, security=security, username="other", secret="smtp")
    assert len(mailbox.messages) == 1


def test_nothing_is_sent_to_a_server_without_starttls(send_message):
    with serve_smtp() as mailbox, pytest.raises(DependencyUnavailableError, match="STARTTLS"):
        send_message(mailbox)
    assert mailbox.messages == []


def test_nothing_is_sent_to_a_server_with_another_name(authority, send_message):
    with (
        serve_smtp(tls_context=create_server_context(authority, "other.test")) as mailbox,
        pytest.raises(DependencyUnavailableError, match="certificate"),
    ):
        send_message(mailbox)
    assert mailbox.messages == []


def test_a_private_address_must_be_allowed(send_message):
    with (
        serve_smtp() as mailbox,
        pytest.raises(DependencyUnavailableError, match="REMIT_ALLOW_NETWORKS"),
    ):
        send_message(mailbox, allowed_networks=(), security="none")
    assert mailbox.messages == []


def test_an_error_has_the_servers_code_and_no_address(send_message):
    with serve_smtp() as mailbox:
        mailbox.refused_addresses.add("ann@a.test")
        with pytest.raises(DependencyUnavailableError, match="code 550") as exc_info:
            send_message(mailbox, security="none")
    assert "ann@" not in str(exc_info.value)
