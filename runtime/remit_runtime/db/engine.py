"""The PostgreSQL connection pool."""

import asyncio
import select
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Literal, cast
from weakref import WeakSet

import psycopg
import sqlalchemy
from psycopg.pq import TransactionStatus
from sqlalchemy.engine import AdaptedConnection
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from remit_runtime.db.connection import Connection
from remit_runtime.db.driver import Driver, open_driver, reject_transaction_pooling
from remit_runtime.errors import DependencyUnavailableError, get_first_line

# Lookups by key can keep a generic plan. A search needs a plan for its own values.
PlanCacheMode = Literal["force_generic_plan", "force_custom_plan"]

POOL_SIZE = 8
_BORROW_TIMEOUT_S = 5
_RECONNECT_INTERVAL_S = 0.1


def _raise_driver_error(context: sqlalchemy.ExceptionContext) -> None:
    """Raise psycopg's own exception, so that callers classify one set of error types."""
    if isinstance(context.original_exception, psycopg.Error):
        raise context.original_exception


def _is_disconnected(driver: Driver) -> bool:
    """Return whether an idle connection has ended. Nothing else makes its socket readable."""
    poller = select.poll()
    poller.register(driver.pgconn.socket, select.POLLIN)
    return bool(poller.poll(0))


class Database:
    """A pool of connections to one service's schema. It connects on first use.

    Once it has connected, a borrower waits up to `borrow_timeout_s` for PostgreSQL to return.
    """

    def __init__(
        self,
        url: str,
        plan_cache_mode: PlanCacheMode = "force_generic_plan",
        borrow_timeout_s: float = _BORROW_TIMEOUT_S,
    ) -> None:
        self._url = url
        self._plan_cache_mode = plan_cache_mode
        self._borrow_timeout_s = borrow_timeout_s
        # Borrowers queue here, in order. SQLAlchemy's queue lets a newcomer overtake a waiter,
        # and wakes nobody when an attempt to add a connection fails.
        self._semaphore = asyncio.Semaphore(POOL_SIZE)
        self._reusable_drivers: WeakSet[Driver] = WeakSet()
        self._has_connected = False
        self._connect_failure: str | None = None
        self._reconnect_at_monotonic = 0.0
        self._engine = create_async_engine(
            "postgresql+psycopg://",
            async_creator=self._open_driver,
            # A unit of work sends BEGIN itself, in the same round trip as the fence lock.
            isolation_level="AUTOCOMMIT",
            pool_size=POOL_SIZE,
            max_overflow=-1,
            pool_use_lifo=True,
            # `borrow_connection` discards a connection that is still in a transaction.
            pool_reset_on_return=None,
            skip_autocommit_rollback=True,
            hide_parameters=True,
            use_native_hstore=False,
        )
        sqlalchemy.event.listen(self._engine.sync_engine, "handle_error", _raise_driver_error)
        sqlalchemy.event.listen(self._engine.sync_engine, "checkout", self._reject_stale_connection)

    def connect(self) -> AbstractAsyncContextManager[Connection]:
        """Borrow a connection on which each statement commits by itself."""
        return self.borrow_connection(Connection)

    @asynccontextmanager
    async def borrow_connection[C](
        self, wrap: Callable[[AsyncConnection, Driver], C]
    ) -> AsyncIterator[C]:
        """Borrow a connection, and yield what `wrap` makes of it."""
        deadline = time.monotonic() + self._borrow_timeout_s
        await self._acquire_semaphore()
        try:
            pooled = await self._check_out_connection(deadline)
            # Not `async with` or `get_raw_connection`: their task and greenlet double the cost.
            sync_connection = cast(sqlalchemy.Connection, pooled.sync_connection)
            driver = cast(Driver, sync_connection.connection.driver_connection)
            try:
                yield wrap(pooled, driver)
            except psycopg.Error as error:
                self._expire_connections_after(error, driver)
                raise
            finally:
                # The pool does not see errors from SQL text, so it would reuse a broken connection.
                is_idle = driver.pgconn.transaction_status == TransactionStatus.IDLE
                if not is_idle or driver not in self._reusable_drivers:
                    await pooled.invalidate()
                await pooled.close()
        finally:
            self._semaphore.release()

    async def close(self) -> None:
        """Close the idle connections."""
        await self._engine.dispose()

    async def _open_driver(self) -> Driver:
        if not self._has_connected:
            await reject_transaction_pooling(self._url)
        driver = await open_driver(self._url, {"plan_cache_mode": self._plan_cache_mode})
        self._has_connected = True
        self._reusable_drivers.add(driver)
        return driver

    def _reject_stale_connection(self, adapter: AdaptedConnection, *_: object) -> None:
        """Make the pool replace a connection that would fail, without a round trip."""
        driver = adapter.driver_connection
        if driver not in self._reusable_drivers or _is_disconnected(driver):
            raise sqlalchemy.exc.DisconnectionError

    def _expire_connections_after(self, error: psycopg.Error, driver: Driver) -> None:
        """Stop reusing every present connection if the server of `driver` is gone or demoted."""
        is_demoted = isinstance(error, psycopg.errors.ReadOnlySqlTransaction)
        if (is_demoted or driver.closed) and driver in self._reusable_drivers:
            self._reusable_drivers.clear()

    async def _acquire_semaphore(self) -> None:
        if not self._semaphore.locked():
            await self._semaphore.acquire()
            return
        try:
            await asyncio.wait_for(self._semaphore.acquire(), self._borrow_timeout_s)
        except TimeoutError:
            raise self._build_timeout_error() from None

    async def _check_out_connection(self, deadline: float) -> AsyncConnection:
        while True:
            try:
                pooled = await self._engine.connect()
            # SQLAlchemy raises the second if the replacement of a stale connection is stale too.
            except (psycopg.OperationalError, sqlalchemy.exc.InvalidRequestError) as error:
                if not self._has_connected:
                    raise
                self._connect_failure = get_first_line(error)
                await self._wait_to_reconnect(deadline)
            else:
                self._connect_failure = None
                return pooled

    async def _wait_to_reconnect(self, deadline: float) -> None:
        """Wait for this borrower's next attempt. All borrowers share one rate of attempts."""
        current_time = time.monotonic()
        reconnect_at = max(current_time, self._reconnect_at_monotonic) + _RECONNECT_INTERVAL_S
        if reconnect_at > deadline:
            # Holding the semaphore until the deadline keeps the queue from attempting in a burst.
            await asyncio.sleep(deadline - current_time)
            raise self._build_timeout_error() from None
        self._reconnect_at_monotonic = reconnect_at
        await asyncio.sleep(reconnect_at - current_time)

    def _build_timeout_error(self) -> DependencyUnavailableError:
        timeout = f"{self._borrow_timeout_s} s"
        if self._connect_failure:
            return DependencyUnavailableError(
                f"PostgreSQL accepted no connection in {timeout}: {self._connect_failure}"
            )
        return DependencyUnavailableError(
            f"none of the {POOL_SIZE} database connections became free in {timeout}"
        )
