"""How two executor replicas merge their circuit breakers."""

from itertools import product

import pytest

from remit_contracts import limits
from remit_executor.breaker_store import apply_stored_state
from remit_runtime.connectors.circuit_breaker import CircuitBreakers
from tests.unit.test_circuit_breaker import REFUSED_CONNECTION, WRITES, FakeClock


class SharedRow:
    """The breaker's row, which keeps the latest change."""

    def __init__(self):
        self.outage = None
        self.changed_at = None

    def synchronize(self, breaker):
        if breaker.changed_at and (self.changed_at is None or self.changed_at < breaker.changed_at):
            self.outage = breaker.outage
            self.changed_at = breaker.changed_at
        apply_stored_state(breaker, self.outage, self.changed_at)


def open_breaker(breaker):
    for _ in range(limits.BREAKER_FAILURES):
        breaker.record_result("a", REFUSED_CONNECTION, is_probe=False)


@pytest.mark.parametrize("order", list(product((0, 1), repeat=2)))
def test_a_replica_that_has_not_seen_a_recovery_does_not_undo_it(order):
    clock = FakeClock()
    row = SharedRow()
    replicas = [CircuitBreakers(clock).get_breaker(WRITES) for _ in range(2)]
    open_breaker(replicas[0])
    for replica in replicas:
        row.synchronize(replica)

    clock.advance(10)
    replicas[0].record_result("probe", None, is_probe=True)
    clock.advance(0.1)
    with replicas[1].admit_call("other probe"):
        replicas[1].record_pending_probe()
    for index in (*order, *[0, 1] * 3):
        row.synchronize(replicas[index])
    assert [replica.outage for replica in replicas] == [None, None]
    assert row.outage is None

    clock.advance(1)
    open_breaker(replicas[1])
    for index in (1, 0, 1):
        row.synchronize(replicas[index])
    assert replicas[0].outage == replicas[1].outage == row.outage
    assert row.outage is not None
