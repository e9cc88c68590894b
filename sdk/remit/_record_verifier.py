"""Verifies the seals of Kafka records, for `Bus` and `Worker`."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

lazy from aiokafka import ConsumerRecord

from remit.errors import Unavailable
from remit.transport import Client
from remit_contracts import topics
from remit_contracts.error_codes import RefusalError
from remit_contracts.events import SignedEvent, verify_record
from remit_contracts.keys import Trust

_KEYS_TTL_S = 300
# A seal starts with `1.` and the 43 characters of its key's id.
_SEAL_KEY_ID_SLICE = slice(2, 45)


class _UnverifiedRecord(NamedTuple):
    event: bytes
    seal: str
    values: bytes
    arrived_ms: int


def _unpack_record(record: ConsumerRecord) -> _UnverifiedRecord:
    headers = dict(record.headers)
    seal = (headers.get(topics.SEAL_HEADER) or b"").decode("latin-1")
    values = headers.get(topics.VALUES_HEADER) or b""
    return _UnverifiedRecord(record.value or b"", seal, values, record.timestamp)


class RecordVerifier:
    """Verifies records against a cached copy of the services' public keys.

    The keys are fetched again after five minutes, and whenever a seal names an unknown key.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._trust = Trust(version=1, keys=[])
        self._refreshed_at = float("-inf")

    async def refresh_keys(self) -> None:
        """Fetch the public keys from the authority service."""
        response = await self._client._request("authority", "GET", "/v1/keys")
        self._trust = Trust.model_validate_json(response)
        self._refreshed_at = time.monotonic()

    async def verify_batches(
        self, batches: Iterable[list[ConsumerRecord]]
    ) -> list[SignedEvent[Any]]:
        """Return the events of the authentic records, and drop the other records."""
        records = [_unpack_record(record) for batch in batches for record in batch]
        has_unknown_key = any(
            record.seal[_SEAL_KEY_ID_SLICE] not in self._trust.by_id for record in records
        )
        is_stale = time.monotonic() > self._refreshed_at + _KEYS_TTL_S
        if records and (has_unknown_key or is_stale):
            with suppress(Unavailable):
                await self.refresh_keys()
        events = []
        for event, seal, values, arrived_ms in records:
            with suppress(RefusalError):
                events.append(verify_record(event, seal, values, self._trust, arrived_ms))
        return events
