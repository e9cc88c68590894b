"""Caches one outside issuer's public keys, and keeps using them while the issuer is down."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any

from remit_contracts import limits
from remit_runtime.background import create_background_task
from remit_runtime.errors import is_transient_error, log_failure

Key = dict[str, Any]
KeyFetcher = Callable[[], Awaitable[list[Key]]]

REFRESH_INTERVAL_S = 300
MIN_FETCH_INTERVAL_S = 1
MAX_FETCH_INTERVAL_S = 30
# For this long after a failed fetch, a caller whose key is cached does not wait for the next one.
_OUTAGE_ASSUMED_S = 2 * MAX_FETCH_INTERVAL_S


class IssuerKeyCache:
    """Runs one fetch at a time for all callers, and doubles the interval after each failure."""

    def __init__(self, get_monotonic_time: Callable[[], float] = time.monotonic) -> None:
        self._get_monotonic_time = get_monotonic_time
        self._keys: list[Key] = []
        self._fetched_at = -math.inf
        self._attempted_at = -math.inf
        self._fetch_interval_s = MIN_FETCH_INTERVAL_S
        self._fetch_error: Exception | None = None
        self._fetch_task: asyncio.Task[None] | None = None

    async def find_keys(self, key_id: object, fetch_keys: KeyFetcher) -> list[Key]:
        """Return the keys that have `key_id`, or all keys if it is None.

        Fetch them again if they are old, or if `key_id` is unknown, as after a rotation. While
        fetches fail, the cached keys serve until they are `ISSUER_KEYS_LIFE_S` old. Without a
        matching one, raise the last fetch's error.
        """
        current_time = self._get_monotonic_time()
        is_known_id = any(key.get("kid") == key_id for key in self._keys)
        if not is_known_id or current_time - self._fetched_at > REFRESH_INTERVAL_S:
            since_attempt_s = current_time - self._attempted_at
            if self._fetch_task is None and since_attempt_s >= self._fetch_interval_s:
                self._fetch_task = create_background_task(self._refresh_keys(fetch_keys))
            # Unless the issuer is down, old keys must not serve: it may have withdrawn one.
            is_down = self._fetch_error is not None and since_attempt_s < _OUTAGE_ASSUMED_S
            if self._fetch_task and not (is_down and self._select_keys(key_id)):
                await asyncio.shield(self._fetch_task)
        keys = self._select_keys(key_id)
        if not keys and self._fetch_error:
            raise self._fetch_error.with_traceback(None)
        return keys

    def _select_keys(self, key_id: object) -> list[Key]:
        if self._get_monotonic_time() - self._fetched_at > limits.ISSUER_KEYS_LIFE_S:
            return []
        return [key for key in self._keys if key_id in (None, key.get("kid"))]

    async def _refresh_keys(self, fetch_keys: KeyFetcher) -> None:
        try:
            self._keys = await fetch_keys()
        except Exception as error:
            if is_transient_error(error):
                log_failure("fetching an issuer's keys", error)
            if self._fetch_error:
                self._fetch_interval_s = min(2 * self._fetch_interval_s, MAX_FETCH_INTERVAL_S)
            self._fetch_error = error
        else:
            self._fetched_at = self._get_monotonic_time()
            self._fetch_interval_s = MIN_FETCH_INTERVAL_S
            self._fetch_error = None
        finally:
            self._attempted_at = self._get_monotonic_time()
            self._fetch_task = None
