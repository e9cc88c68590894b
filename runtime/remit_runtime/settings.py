"""A service's settings, read from `REMIT_*` variables."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, IPvAnyNetwork, SecretStr
from pydantic_settings import NoDecode
from yarl import URL

from remit_contracts.kafka_settings import COMMA_SEPARATED, KafkaSettings
from remit_contracts.tls import TlsSettings


def _check_proxy_url(value: SecretStr | None) -> SecretStr | None:
    if not value:
        return None
    with suppress(ValueError):
        url = URL(value.get_secret_value())
        if url.scheme in ("http", "https") and url.host and url.path_qs == "/":
            return value
    raise ValueError("must have the form http://[USER:PASSWORD@]HOST:PORT, or https://")


class Settings(KafkaSettings, TlsSettings):
    """The settings of one service's process.

    Attributes:
        instance: Names this replica across restarts, so that it resumes without a rebalance.
        health_port: Serves only probes and metrics, without TLS, for callers with no certificate.
        authority_url: With `policy_url`, where the revocation service looks up a kill switch's id.
    """

    database_url: SecretStr
    key_file: Path
    trust_file: Path
    secrets_dir: Path | None = None
    host: str = "127.0.0.1"
    port: int = 8000
    health_port: int | None = None
    instance: str | None = None
    allow_networks: Annotated[list[IPvAnyNetwork], NoDecode, COMMA_SEPARATED] = []
    egress_proxy: Annotated[SecretStr | None, AfterValidator(_check_proxy_url)] = None
    egress_direct_networks: Annotated[list[IPvAnyNetwork], NoDecode, COMMA_SEPARATED] = []
    egress_proxy_by_name: bool = False
    authority_url: Annotated[list[str], NoDecode, COMMA_SEPARATED] = []
    policy_url: Annotated[list[str], NoDecode, COMMA_SEPARATED] = []
    admin_issuer: Annotated[str, Field(pattern=r"^https?://")] | None = None
    admin_audience: str = "remit"
    admin_subjects: Annotated[list[str], NoDecode, COMMA_SEPARATED] = []
    break_glass_sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")] | None = None
