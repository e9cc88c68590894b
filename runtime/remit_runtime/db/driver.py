"""Opens psycopg connections: their timeouts, their session settings and the check for a pooler."""

import os
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from remit_runtime.errors import TransactionPoolingError

Driver = psycopg.AsyncConnection[Any]

# Keepalives end a connection that is idle, or waits for a reply, 12 s after the peer's last packet.
# `tcp_user_timeout` ends it 12 s after a write that is not acknowledged. The worst case is their
# sum, for a write just before the last keepalive.
_KEEPALIVE_OPTIONS = {"keepalives_idle": "4", "keepalives_interval": "2", "keepalives_count": "4"}
_TCP_USER_TIMEOUT_MS = "12000"
_DEFAULT_OPTIONS = _KEEPALIVE_OPTIONS | {
    "tcp_user_timeout": _TCP_USER_TIMEOUT_MS,
    "connect_timeout": "5",
    "target_session_attrs": "read-write",
}
_SESSION_SETTINGS = {
    # A frozen process must not hold the fence lock, or any other lock, for long.
    "idle_in_transaction_session_timeout": "5s",
    # The server's own keepalives release the session locks of a host that has vanished.
    **{f"tcp_{name}": value for name, value in _KEEPALIVE_OPTIONS.items()},
    "tcp_user_timeout": _TCP_USER_TIMEOUT_MS,
    "synchronous_commit": "on",
    "default_transaction_isolation": "read committed",
    # Queues swing between empty and huge, so a plan must not rely on a table being small.
    "enable_seqscan": "off",
    "random_page_cost": "1.1",
    "jit": "off",
    "timezone": "UTC",
}
_POOLING_PROBE_ROUNDS = 5


def add_default_options(url: str) -> str:
    """Return `url` with each default option that neither it nor a `PG*` variable sets."""
    given_names = set(conninfo_to_dict(url)) | {
        option.keyword.decode()
        for option in pq.Conninfo.get_defaults()
        if option.envvar and option.envvar.decode() in os.environ
    }
    defaults = {name: value for name, value in _DEFAULT_OPTIONS.items() if name not in given_names}
    return make_conninfo(url, **defaults)


async def _connect(url: str) -> Driver:
    return await psycopg.AsyncConnection.connect(add_default_options(url), autocommit=True)


async def open_driver(url: str, extra_settings: dict[str, str]) -> Driver:
    """Return a connection in autocommit mode, with Remit's session settings."""
    driver = await _connect(url)
    settings = _SESSION_SETTINGS | extra_settings
    try:
        await driver.execute(
            "; ".join(f"SET {name} = '{value}'" for name, value in settings.items())
        )
    except BaseException:
        await driver.close()
        raise
    return driver


async def _fetch_backend_pid(driver: Driver) -> int:
    cursor = await driver.execute("SELECT pg_backend_pid()", prepare=False)
    ((backend_pid,),) = await cursor.fetchall()
    return int(backend_pid)


async def reject_transaction_pooling(url: str) -> None:
    """Raise `TransactionPoolingError` unless each connection to `url` has a backend of its own.

    A pooler that reuses the last backend gives two clients the same one. A pooler that rotates its
    backends gives one client several. In session mode neither can happen.
    """
    async with await _connect(url) as first_client:
        first_pid = await _fetch_backend_pid(first_client)
        # A pooler announces a process id of its own making, so this connection is direct.
        if first_pid == first_client.info.backend_pid:
            return
        async with await _connect(url) as second_client:
            for _ in range(_POOLING_PROBE_ROUNDS):
                if (
                    await _fetch_backend_pid(first_client) != first_pid
                    or await _fetch_backend_pid(second_client) == first_pid
                ):
                    raise TransactionPoolingError(
                        "REMIT_DATABASE_URL names a pooler in transaction or statement mode, which "
                        "loses Remit's session settings and advisory locks; connect directly, or "
                        "set pool_mode = session"
                    )
