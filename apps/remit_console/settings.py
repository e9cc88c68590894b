"""The console's settings, read from `REMIT_*` variables."""

from typing import Annotated, Literal

from pydantic import Field, SecretStr

from remit_contracts.tls import TlsSettings

# HTTPS, or plain HTTP on loopback only.
_SAFE_ORIGIN_PATTERN = r"^(https://[^/?#]+|http://(127\.0\.0\.1|localhost)(:[0-9]+)?)"


class ConsoleSettings(TlsSettings):
    """The listener, cookie and OIDC client settings.

    `console_secret` encrypts cookies. `console_token` selects which of the provider's tokens the
    console sends to the services.
    """

    host: str = "127.0.0.1"
    port: int = 8000
    tenant: str = ""
    console_url: Annotated[str, Field(pattern=f"{_SAFE_ORIGIN_PATTERN}$")]
    console_secret: Annotated[SecretStr, Field(min_length=32)]
    console_issuer: Annotated[str, Field(pattern=f"{_SAFE_ORIGIN_PATTERN}(/.*)?$")] | None = None
    console_client_id: str = "remit"
    console_client_secret: SecretStr | None = None
    console_scope: str = "openid profile email"
    console_token: Literal["id_token", "access_token"] = "id_token"
