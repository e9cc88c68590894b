"""Kafka connection settings, shared by services, agents and workers."""

import ssl
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

_REQUEST_TIMEOUT_MS = 15_000

ManagedResource = Literal["users", "acls", "topic-settings"]


def _split_list(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


COMMA_SEPARATED = BeforeValidator(_split_list)


class KafkaSettings(BaseSettings):
    """Kafka connection settings.

    A field that is not passed is read from the environment: `kafka_user` from `REMIT_KAFKA_USER`,
    and so on. `kafka` is a comma-separated list of bootstrap servers, and is required.
    `kafka_partitions` and `kafka_replicas` apply to the topics that Remit creates. `kafka_managed`
    lists what Remit leaves to the provider: any of `users`, `acls` and `topic-settings`.

    Raises:
        pydantic.ValidationError: A setting is missing or invalid.
    """

    model_config = SettingsConfigDict(
        env_prefix="REMIT_", env_ignore_empty=True, hide_input_in_errors=True
    )

    kafka: str
    kafka_security: Literal["SASL_SSL", "SASL_PLAINTEXT", "PLAINTEXT"] = "SASL_SSL"
    kafka_mechanism: Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"] = "SCRAM-SHA-512"
    kafka_user: str | None = None
    kafka_password: SecretStr = SecretStr("")
    kafka_ca_file: Path | None = None
    kafka_partitions: Annotated[int, Field(ge=1)] = 6
    kafka_replicas: Annotated[int, Field(ge=1)] = 3
    kafka_managed: Annotated[list[ManagedResource], NoDecode, COMMA_SEPARATED] = []

    def build_client_options(self) -> dict[str, Any]:
        """Return the connection keyword arguments for any aiokafka client."""
        ssl_context = None
        if self.kafka_security == "SASL_SSL":
            ssl_context = ssl.create_default_context(cafile=self.kafka_ca_file)
        return {
            "bootstrap_servers": self.kafka.split(","),
            "security_protocol": self.kafka_security,
            "sasl_mechanism": self.kafka_mechanism,
            "sasl_plain_username": self.kafka_user,
            "sasl_plain_password": self.kafka_password.get_secret_value(),
            "ssl_context": ssl_context,
            "request_timeout_ms": _REQUEST_TIMEOUT_MS,
        }

    def to_environment(self) -> dict[str, str]:
        """Return these settings as `REMIT_*` variables, with the password in plain text."""
        values = self.model_dump(exclude_none=True)
        values["kafka_password"] = self.kafka_password.get_secret_value()
        if values.pop("kafka_managed"):
            values["kafka_managed"] = ",".join(self.kafka_managed)
        return {
            f"REMIT_{name.upper()}": str(values[name])
            for name in KafkaSettings.model_fields
            if name in values
        }
