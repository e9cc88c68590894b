"""Retries work after a lost race or an outage."""

import asyncio
import random
from collections.abc import Awaitable, Callable

from psycopg.errors import DeadlockDetected, SerializationFailure, UniqueViolation

from remit_runtime.errors import (
    ConflictError,
    convert_spurious_cancellation,
    is_transient_error,
    log_failure,
)

RETRY_DELAY_S = 0.5
_MAX_CONFLICT_RETRIES = 50
_CONFLICT_BACKOFF_STEP_S = 0.002


async def retry_on_conflict[T](operation: Callable[[], Awaitable[T]]) -> T:
    """Call `operation`, and call it again after a short random delay whenever it loses a race.

    `operation` must include its barrier and its whole transaction.
    """
    for retry_count in range(_MAX_CONFLICT_RETRIES):
        try:
            return await operation()
        except ConflictError, UniqueViolation, DeadlockDetected, SerializationFailure:
            await asyncio.sleep(random.uniform(0, _CONFLICT_BACKOFF_STEP_S * retry_count))
    return await operation()


async def retry_until_available[T](activity: str, operation: Callable[[], Awaitable[T]]) -> T:
    """Call `operation` until it succeeds. Retry a transient error every 0.5 s; raise any other."""
    while True:
        try:
            with convert_spurious_cancellation():
                return await operation()
        except Exception as error:
            if not is_transient_error(error):
                raise
            log_failure(activity, error)
            await asyncio.sleep(RETRY_DELAY_S)
