"""Bounds the API calls of a region, so that a service that hangs delays nothing else."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from http import HTTPStatus

from remit import AsyncPerson, Unavailable
from remit_console.dependencies import PageError, RequestContext
from remit_contracts.types import ServiceName

# Longer than a service waits for Kafka before it answers without it.
RESPONSE_TIMEOUT_S = 3


@contextmanager
def call_service(
    context: RequestContext, service: ServiceName, timeout_s: float = RESPONSE_TIMEOUT_S
) -> Iterator[AsyncPerson]:
    """Yield a client for reads from `service`. If that is unavailable, the error names it."""
    try:
        yield context.person.with_timeout(timeout_s)
    except Unavailable:
        raise PageError(
            HTTPStatus.SERVICE_UNAVAILABLE,
            f"The {service} service did not answer",
            "This needs that service, so it cannot be shown for now.",
        ) from None


async def call_concurrently[K, R](
    keys: Iterable[K], call: Callable[[K], Awaitable[R]]
) -> tuple[dict[K, R], list[K]]:
    """Return the result of `call` for each key, and the keys for which it raised `Unavailable`."""
    key_list = list(keys)
    outcomes = await asyncio.gather(*map(call, key_list), return_exceptions=True)
    results = {}
    unavailable_keys = []
    for key, outcome in zip(key_list, outcomes, strict=True):
        if isinstance(outcome, Unavailable):
            unavailable_keys.append(key)
        elif isinstance(outcome, BaseException):
            raise outcome
        else:
            results[key] = outcome
    return results, unavailable_keys
