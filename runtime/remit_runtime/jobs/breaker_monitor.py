"""Requeues the jobs that wait for a circuit breaker, and reports the open breakers."""

import time
from abc import ABC, abstractmethod

from remit_contracts.systems import System
from remit_runtime.background import BackgroundLoop, wait_for_event
from remit_runtime.clock import Clock
from remit_runtime.connectors.circuit_breaker import BreakerKey, CircuitBreaker, CircuitBreakers
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.db.engine import Database
from remit_runtime.jobs.repository import JobRepository
from remit_runtime.log_config import log
from remit_runtime.metrics import OPEN_BREAKERS

_POLL_INTERVAL_S = 0.5
_IDLE_POLL_INTERVAL_S = 2
# A job that was refused just before its breaker closed is postponed just after that.
_REQUEUE_PERIOD_S = 3


class BreakerStore(ABC):
    """Shares breakers' states with the other replicas, and keeps them through a restart."""

    @abstractmethod
    async def synchronize(self, changed_breakers: list[CircuitBreaker]) -> None:
        """Store the states of `changed_breakers`, and apply the newer ones of other replicas."""


class BreakerMonitor[Payload]:
    """Makes one waiting job due for each probe, and all of them when their breaker closes."""

    def __init__(
        self,
        breakers: CircuitBreakers,
        jobs: JobRepository[Payload],
        database: Database,
        control: ControlStateFollower,
        clock: Clock,
        store: BreakerStore | None = None,
    ) -> None:
        self._breakers = breakers
        self._jobs = jobs
        self._database = database
        self._control = control
        self._state = control.state
        self._has_started = False
        self._clock = clock
        self._store = store
        # For each open breaker, the definition of its system when it opened.
        self._open_systems: dict[BreakerKey, System | None] = {}
        self._closed_at_monotonic: dict[BreakerKey, float] = {}

    def create_loop(self) -> BackgroundLoop:
        """Return the loop that runs the monitor."""
        return BackgroundLoop("monitoring circuit breakers", self._check_breakers)

    async def _start_monitoring(self) -> None:
        # Until then, an outdated definition of a system would look like a change to it.
        await self._control.wait_for_barrier()
        if self._store is None:
            # The breakers for which jobs were waiting ended with the previous process.
            async with self._database.connect() as connection:
                await self._jobs.queue.requeue_all_postponed_jobs(connection)
        self._has_started = True

    async def _check_breakers(self) -> None:
        if not self._has_started:
            await self._start_monitoring()
        self._close_reconfigured_breakers()
        self._breakers.changed.clear()
        changed_keys = self._breakers.changed_keys.copy()
        self._breakers.changed_keys.clear()
        changed_breakers = [self._breakers.get_breaker(key) for key in changed_keys]
        for breaker in changed_breakers:
            self._track_change(breaker)
        active_breakers = self._list_active_breakers()
        OPEN_BREAKERS.set(len({(each.key.tenant, each.key.system) for each in active_breakers}))
        if self._store:
            try:
                await self._store.synchronize(changed_breakers)
            except Exception:
                self._breakers.changed_keys |= changed_keys
                raise

        for breaker in active_breakers:
            if breaker.is_probe_due:
                await self._requeue_jobs(breaker.key, max_count=1)
        for key, closed_at in list(self._closed_at_monotonic.items()):
            await self._requeue_jobs(key, max_count=None)
            if time.monotonic() - closed_at > _REQUEUE_PERIOD_S:
                del self._closed_at_monotonic[key]
        is_busy = active_breakers or self._closed_at_monotonic
        interval_s = _POLL_INTERVAL_S if is_busy else _IDLE_POLL_INTERVAL_S
        await wait_for_event(self._breakers.changed, interval_s)

    def _find_system(self, key: BreakerKey) -> System | None:
        tenant_config = self._state.tenants.get(key.tenant)
        return tenant_config.config.systems.get(key.system) if tenant_config else None

    def _close_reconfigured_breakers(self) -> None:
        """Close the breakers of systems whose definition has changed, which may be the remedy."""
        for key, previous_system in self._open_systems.items():
            if self._find_system(key) != previous_system:
                self._breakers.get_breaker(key).set_outage(None, self._clock())

    def _track_change(self, breaker: CircuitBreaker) -> None:
        key = breaker.key
        if breaker.outage is None:
            self._closed_at_monotonic[key] = time.monotonic()
            if key in self._open_systems:
                del self._open_systems[key]
                log.info("circuit breaker closed", **key._asdict())
        elif key not in self._open_systems:
            self._closed_at_monotonic.pop(key, None)
            self._open_systems[key] = self._find_system(key)
            log.warning("circuit breaker opened", **key._asdict(), detail=breaker.outage.cause)

    def _list_active_breakers(self) -> list[CircuitBreaker]:
        current_time = self._clock()
        breakers = [self._breakers.get_breaker(key) for key in self._open_systems]
        return [each for each in breakers if each.outage and each.outage.is_active(current_time)]

    def _list_dependent_systems(self, key: BreakerKey) -> set[str]:
        """Return the system of `key`, and the systems of the tools that read facts from it."""
        tenant_config = self._state.tenants.get(key.tenant)
        tools = tenant_config.config.tools.values() if tenant_config else ()
        return {key.system} | {
            tool.system
            for tool in tools
            if any(source.system == key.system for source in tool.facts)
        }

    async def _requeue_jobs(self, key: BreakerKey, max_count: int | None) -> None:
        async with self._database.connect() as connection:
            for system in self._list_dependent_systems(key):
                await self._jobs.queue.requeue_postponed_jobs(
                    connection, key.tenant, system, max_count
                )
