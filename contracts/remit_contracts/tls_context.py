"""The TLS context for outgoing connections. The SDK uses it without pydantic-settings."""

import ssl
from pathlib import Path

type FilePath = Path | str | None


def create_client_context(
    ca_file: FilePath, cert_file: FilePath, key_file: FilePath
) -> ssl.SSLContext:
    """Create a context that trusts `ca_file`, or else the system's CAs, with any certificate."""
    context = ssl.create_default_context(cafile=ca_file)
    if cert_file:
        context.load_cert_chain(cert_file, key_file)
    return context
