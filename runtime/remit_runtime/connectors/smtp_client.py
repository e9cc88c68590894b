"""Sends e-mail by SMTP, within the address rules of every other outgoing connection."""

import asyncio
import ssl
from email.message import EmailMessage
from functools import cached_property

lazy import aiosmtplib

from remit_contracts.approval_config import EmailSettings
from remit_runtime.auth.secret_store import SecretStore
from remit_runtime.connectors.http_client import RestrictedHttpClient
from remit_runtime.errors import DependencyUnavailableError


def _describe_error(error: Exception) -> str:
    """Describe `error` without the server's text, which can quote an address or a password."""
    if isinstance(error, aiosmtplib.SMTPRecipientsRefused):
        return f"it refused the recipient with the code {error.recipients[0].code}"
    if isinstance(error, aiosmtplib.SMTPResponseException):
        return f"it answered with the code {error.code}"
    return str(error) or type(error).__name__


class SmtpClient:
    """Opens one connection for each message."""

    def __init__(self, http_client: RestrictedHttpClient, secrets: SecretStore) -> None:
        self._http_client = http_client
        self._secrets = secrets

    @cached_property
    def _tls_context(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    async def send_message(
        self, tenant: str, settings: EmailSettings, message: EmailMessage, timeout_s: float
    ) -> None:
        """Send `message`. Raise `DependencyUnavailableError` unless the server accepts it."""
        password = None
        if settings.secret:
            password = self._secrets.get(tenant, settings.secret, min_length=1)
        try:
            async with asyncio.timeout(timeout_s):
                with await self._http_client.open_socket(settings.host, settings.port) as sock:
                    await aiosmtplib.send(
                        message,
                        sock=sock,
                        hostname=settings.host,
                        username=settings.username,
                        password=password,
                        use_tls=settings.security == "tls",
                        start_tls=settings.security == "starttls",
                        tls_context=self._tls_context,
                    )
        except (aiosmtplib.SMTPException, OSError) as error:
            raise DependencyUnavailableError(
                f"the SMTP server {settings.host}:{settings.port}: {_describe_error(error)}"
            ) from None
