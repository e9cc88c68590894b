"""Creates FastStream brokers with the options that Remit's guarantees need."""

import zlib
from typing import Any

from faststream.kafka import KafkaBroker
from faststream.security import BaseSecurity, SASLPlaintext, SASLScram256, SASLScram512

from remit_contracts import limits
from remit_contracts.kafka_settings import KafkaSettings
from remit_runtime.messaging.clients import RETRY_BACKOFF_MS

_SASL_MECHANISMS = {
    "PLAIN": SASLPlaintext,
    "SCRAM-SHA-256": SASLScram256,
    "SCRAM-SHA-512": SASLScram512,
}
_MAX_PRODUCER_BATCH_BYTES = 512 * 1024


def _choose_partition(key: bytes, partitions: list[int], _available: object) -> int:
    """Hash `key` with CRC-32. aiokafka's default hash costs more than the rest of a send."""
    return zlib.crc32(key) % len(partitions)


def build_connection_options(settings: KafkaSettings) -> dict[str, Any]:
    """Return the arguments of `KafkaBroker` that say how to reach Kafka."""
    options = settings.build_client_options()
    security: BaseSecurity | None = None
    if settings.kafka_security != "PLAINTEXT":
        security = _SASL_MECHANISMS[settings.kafka_mechanism](
            username=options["sasl_plain_username"],
            password=options["sasl_plain_password"],
            ssl_context=options["ssl_context"],
            use_ssl=options["ssl_context"] is not None,
        )
    return {
        "bootstrap_servers": options["bootstrap_servers"],
        "request_timeout_ms": options["request_timeout_ms"],
        "retry_backoff_ms": RETRY_BACKOFF_MS,
        "security": security,
    }


def create_publishing_broker(settings: KafkaSettings) -> KafkaBroker:
    """Return an unconnected broker whose publishes are idempotent and wait for all replicas."""
    return KafkaBroker(
        **build_connection_options(settings),
        acks="all",
        enable_idempotence=True,
        partitioner=_choose_partition,
        max_batch_size=_MAX_PRODUCER_BATCH_BYTES,
        max_request_size=limits.RECORD_BYTES,
        logger=None,
    )
