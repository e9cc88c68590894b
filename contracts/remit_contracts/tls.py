"""TLS settings. A process uses one certificate both as a server and as a client."""

import ssl
from collections.abc import Iterator
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from pydantic_settings import BaseSettings, SettingsConfigDict

from remit_contracts.tls_context import create_client_context


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address or `localhost`."""
    try:
        return ip_address(host.strip("[] ")).is_loopback
    except ValueError:
        return host == "localhost"


class TlsSettings(BaseSettings):
    """The `REMIT_TLS_*` variables.

    With `tls_client_ca_file`, a server accepts only clients whose certificate that CA signed.
    """

    model_config = SettingsConfigDict(
        env_prefix="REMIT_", env_ignore_empty=True, hide_input_in_errors=True
    )

    tls_cert_file: Path | None = None
    tls_key_file: Path | None = None
    tls_ca_file: Path | None = None
    tls_client_ca_file: Path | None = None

    def create_client_context(self) -> ssl.SSLContext:
        """Create the context for outgoing connections, with any client certificate."""
        return create_client_context(self.tls_ca_file, self.tls_cert_file, self.tls_key_file)

    def build_server_options(self) -> dict[str, Any]:
        """Return the TLS keyword arguments for uvicorn."""
        if not self.tls_cert_file:
            return {}
        options: dict[str, Any] = {
            "ssl_certfile": self.tls_cert_file,
            "ssl_keyfile": self.tls_key_file,
        }
        if self.tls_client_ca_file:
            options["ssl_ca_certs"] = str(self.tls_client_ca_file)
            options["ssl_cert_reqs"] = ssl.CERT_REQUIRED
        return options

    def find_unsafe_listener_settings(self, host: str) -> Iterator[str]:
        """Yield a message if a server on `host` needs TLS and has no certificate."""
        if not self.tls_cert_file and (self.tls_client_ca_file or not is_loopback(host)):
            yield "tokens would travel without TLS; set REMIT_TLS_CERT_FILE and REMIT_TLS_KEY_FILE"
