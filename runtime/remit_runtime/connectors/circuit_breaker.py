"""Circuit breakers, which stop the calls to a business system during an outage. They do no I/O.

    closed --a run of failures, or Retry-After--> open --a probe succeeds--> closed

An open breaker admits one call at a time, as a probe. A system has one breaker for reads and one
for writes, because a system that still answers reads may fail every write.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial
from typing import Literal, NamedTuple

from pydantic import AwareDatetime

from remit_contracts import limits
from remit_contracts.types import Model
from remit_runtime.clock import Clock
from remit_runtime.errors import DependencyUnavailableError

CallKind = Literal["read", "write"]

_FIRST_PROBE_DELAY_S = 0.5
_MAX_PROBE_DELAY_S = 5
# A write that fails can leave its action in doubt, so such probes are much less frequent.
_FIRST_WRITE_DELAY_S = 2
_MAX_WRITE_DELAY_S = 600
# While the health check fails. A write is still sent eventually, since the check may always fail.
_FIRST_UNHEALTHY_WRITE_DELAY_S = 60
_MAX_UNHEALTHY_WRITE_DELAY_S = 3600
# One response may be about a single record, so it cannot stop the whole system for long.
_MAX_UNCONFIRMED_RETRY_AFTER_S = 60
_BACKOFF_FACTOR = 1.5
_MAX_BACKOFF_EXPONENT = 16
_IDLE_TIMEOUT = timedelta(minutes=2)


class CircuitOpenError(DependencyUnavailableError):
    """The call was not sent, because its system's circuit breaker is open."""


class BreakerKey(NamedTuple):
    """Identifies a circuit breaker."""

    tenant: str
    system: str
    kind: CallKind


class CallFailure(NamedTuple):
    """A call that shows an outage. `cause` holds no business value."""

    cause: str
    is_sent: bool = True
    is_in_doubt: bool = False
    retry_after_s: float = 0


class Outage(Model):
    """The state of an open breaker. Its field names are stored as JSON keys.

    Attributes:
        probe_at: When the next call may be admitted.
        retry_after: The time before which the system asked to receive no request.
        doubt_count: The number of probes that left their action in doubt.
        last_doubt_at: When a call last did so.
    """

    opened_at: AwareDatetime
    cause: str
    probe_at: AwareDatetime
    probe_count: int = 0
    retry_after: AwareDatetime | None = None
    doubt_count: int = 0
    last_doubt_at: AwareDatetime | None = None

    def is_active(self, current_time: datetime) -> bool:
        """Return whether calls may be waiting. If any were, one would have probed recently."""
        return current_time < self.probe_at + _IDLE_TIMEOUT


def _compute_delay(first_delay_s: float, max_delay_s: float, count: int) -> timedelta:
    delay_s = first_delay_s * _BACKOFF_FACTOR ** min(count, _MAX_BACKOFF_EXPONENT)
    return timedelta(seconds=min(delay_s, max_delay_s))


class CircuitBreaker:
    """The breaker for one kind of call to one system. It is open while `outage` is set."""

    def __init__(self, key: BreakerKey, clock: Clock, on_change: Callable[[], None]) -> None:
        self.key = key
        self.outage: Outage | None = None
        self.changed_at: datetime | None = None
        self._probe_action_id: str | None = None
        self._clock = clock
        self._on_change = on_change
        self._failure_count = 0
        self._failed_action_ids: set[str] = set()
        self._was_unhealthy = False
        self._may_probe_early = True

    @property
    def is_probe_due(self) -> bool:
        """Whether the breaker is open, and would admit a probe now."""
        if self.outage is None or self._probe_action_id:
            return False
        return self._clock() >= self.outage.probe_at

    def create_open_error(self) -> CircuitOpenError:
        """Return the error for a call that may not be sent."""
        return CircuitOpenError(f"the circuit breaker of the system {self.key.system} is open")

    @contextmanager
    def admit_call(self, action_id: str) -> Iterator[bool]:
        """Yield whether the call in the block is a probe, or raise `CircuitOpenError`.

        Blocks may nest: the facts that a probe needs are part of that probe.
        """
        if self.outage is None or action_id == self._probe_action_id:
            yield self.outage is not None
            return
        if not self.is_probe_due:
            raise self.create_open_error()
        self._update_outage(self.outage, probe_count=self.outage.probe_count + 1)
        self._probe_action_id = action_id
        try:
            yield True
        finally:
            self._probe_action_id = None

    def record_result(self, action_id: str, failure: CallFailure | None, *, is_probe: bool) -> None:
        """Record a call. `failure` is None if the system answered, even if it refused the call."""
        outage = self.outage
        if failure is None:
            self._reset_failures()
            # A call that was in flight when the breaker opened does not show a recovery.
            if outage and is_probe:
                self.set_outage(None, self._clock())
        elif outage:
            self._record_failure(outage, failure, limits.RETRY_AFTER_S, is_probe=is_probe)
        else:
            self._count_failure(action_id, failure)

    def set_outage(self, outage: Outage | None, changed_at: datetime) -> None:
        """Replace the state, which may be that of another replica."""
        if outage is None:
            self._reset_failures()
            self._was_unhealthy = False
            self._may_probe_early = True
        self.outage = outage
        self.changed_at = changed_at
        self._on_change()

    def record_unhealthy(self) -> None:
        """Record that a call without effects failed, so that a later success shows a recovery."""
        self._was_unhealthy = self.outage is not None

    def admit_write_probe(self, *, is_healthy: bool) -> None:
        """Raise `CircuitOpenError` unless a probe may now risk leaving its action in doubt.

        `is_healthy` is the result of a health check that has no effect.
        """
        outage = self.outage
        if outage is None or outage.last_doubt_at is None:
            return
        if is_healthy:
            delay = _compute_delay(_FIRST_WRITE_DELAY_S, _MAX_WRITE_DELAY_S, outage.doubt_count)
        else:
            self.record_unhealthy()
            delay = _compute_delay(
                _FIRST_UNHEALTHY_WRITE_DELAY_S, _MAX_UNHEALTHY_WRITE_DELAY_S, outage.doubt_count
            )
        is_due = self._clock() >= outage.last_doubt_at + delay
        has_recovered = is_healthy and self._was_unhealthy
        if not is_due and not (has_recovered and self._may_probe_early):
            raise self.create_open_error()
        # Two early probes never follow each other, however often the health check changes.
        self._may_probe_early = is_due
        self._was_unhealthy = not is_healthy

    def record_pending_probe(self) -> None:
        """Back off as if a probe had failed, because its result may not come to this replica."""
        if self.outage:
            failure = CallFailure(self.outage.cause, is_in_doubt=True)
            self._record_failure(self.outage, failure, 0, is_probe=True)

    def _reset_failures(self) -> None:
        self._failure_count = 0
        self._failed_action_ids.clear()

    def _count_failure(self, action_id: str, failure: CallFailure) -> None:
        # Repeated errors for one action may be caused by its parameters.
        if not failure.is_sent or action_id not in self._failed_action_ids:
            self._failure_count += 1
            self._failed_action_ids.add(action_id)
        if self._failure_count >= limits.BREAKER_FAILURES or failure.retry_after_s > 0:
            current_time = self._clock()
            outage = Outage(opened_at=current_time, cause=failure.cause, probe_at=current_time)
            self._record_failure(outage, failure, _MAX_UNCONFIRMED_RETRY_AFTER_S, is_probe=False)

    def _record_failure(
        self, outage: Outage, failure: CallFailure, max_retry_after_s: float, *, is_probe: bool
    ) -> None:
        current_time = self._clock()
        changes: dict[str, object] = {"cause": failure.cause}
        if failure.retry_after_s > 0:
            delay = timedelta(seconds=min(failure.retry_after_s, max_retry_after_s))
            changes["retry_after"] = max(current_time + delay, outage.retry_after or current_time)
        if failure.is_in_doubt:
            changes["last_doubt_at"] = current_time
            changes["doubt_count"] = outage.doubt_count + is_probe
        self._update_outage(outage, **changes)

    def _update_outage(self, outage: Outage, **changes: object) -> None:
        """Apply `changes`, and schedule the next probe."""
        current_time = self._clock()
        outage = outage.model_copy(update=changes)
        delay = _compute_delay(_FIRST_PROBE_DELAY_S, _MAX_PROBE_DELAY_S, outage.probe_count)
        probe_at = max(current_time + delay, outage.retry_after or current_time)
        self.set_outage(outage.model_copy(update={"probe_at": probe_at}), current_time)


class CircuitBreakers:
    """The breakers of one process. `changed` is set when one opens, closes or probes.

    Attributes:
        changed_keys: The breakers that have changed since a reader last removed them from this set.
    """

    def __init__(self, clock: Clock) -> None:
        self.changed = asyncio.Event()
        self.changed_keys: set[BreakerKey] = set()
        self._clock = clock
        self._breakers: dict[BreakerKey, CircuitBreaker] = {}

    def get_breaker(self, key: BreakerKey) -> CircuitBreaker:
        """Return the breaker that has `key`. A new one is closed."""
        if key not in self._breakers:
            on_change = partial(self._handle_change, key)
            self._breakers[key] = CircuitBreaker(key, self._clock, on_change)
        return self._breakers[key]

    def select_breaker(self, key: BreakerKey) -> CircuitBreaker:
        """Return the breaker for a call. `Retry-After` binds both reads and writes."""
        other_key = BreakerKey(key.tenant, key.system, "read" if key.kind == "write" else "write")
        other = self.get_breaker(other_key)
        retry_after = other.outage.retry_after if other.outage else None
        return other if retry_after and self._clock() < retry_after else self.get_breaker(key)

    def list_active_outages(self, tenant: str) -> list[tuple[BreakerKey, Outage]]:
        """Return the tenant's open breakers for which calls may be waiting."""
        current_time = self._clock()
        return [
            (key, breaker.outage)
            for key, breaker in self._breakers.items()
            if key.tenant == tenant and breaker.outage and breaker.outage.is_active(current_time)
        ]

    def _handle_change(self, key: BreakerKey) -> None:
        if key.kind == "read" and self._breakers[key].outage is None:
            self.get_breaker(key._replace(kind="write")).record_unhealthy()
        self.changed_keys.add(key)
        self.changed.set()
