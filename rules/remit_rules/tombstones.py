"""Scope keys, and the tombstones that block work in a scope.

A tombstone is the record of a revocation or a quarantine. It is not a Kafka tombstone.
"""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import takewhile
from typing import NewType

from remit_contracts.error_codes import ErrorCode, Reason
from remit_contracts.events.control import CompensationOrdered, Scope, TombstoneRecorded
from remit_contracts.mandates import Mandate
from remit_contracts.scope_kinds import ScopeKind

# `tenant/kind/id`. A kill switch finds work by this key, so only this module builds one.
ScopeKey = NewType("ScopeKey", str)
GLOBAL_SCOPE_KEY = ScopeKey("*")
# The scope keys of an action or mandate, each with the revocations version that was current when
# it entered that scope.
Scopes = dict[ScopeKey, int]


def build_scope_key(tenant: str, kind: ScopeKind, scope_id: str = "") -> ScopeKey:
    """Return the key of a scope. With an empty `scope_id`, it is the prefix of its kind's keys."""
    if kind == "everything":
        return GLOBAL_SCOPE_KEY
    if kind == "tenant":
        return ScopeKey(f"{tenant}/tenant")
    return ScopeKey(f"{tenant}/{kind}/{scope_id}")


def build_mandate_scopes(mandate: Mandate) -> Scopes:
    """Return every scope in which a tombstone revokes `mandate`."""
    tenant = mandate.tenant
    scopes: Scopes = {}
    # In reverse, so that an agent that appears twice gets the version of its earlier hop.
    for hop in reversed(mandate.chain):
        scopes[build_scope_key(tenant, "mandate", hop.mandate)] = hop.revocations
        scopes[build_scope_key(tenant, "agent", hop.agent)] = hop.revocations
        if hop.delegator_key:
            scopes[build_scope_key(tenant, "key", hop.delegator_key)] = hop.revocations
    task_keys = (
        GLOBAL_SCOPE_KEY,
        build_scope_key(tenant, "tenant"),
        build_scope_key(tenant, "subject", mandate.subject.key),
        build_scope_key(tenant, "task", mandate.task),
    )
    return scopes | dict.fromkeys(task_keys, mandate.chain[0].revocations)


@dataclass(slots=True)
class Tombstone:
    """A revocation or quarantine of one scope.

    `events` holds the id of the event that recorded it, then that of any event that lifted it.
    `orders` holds the compensation orders given under it, by event id.
    """

    id: str
    tenant: str
    scope: Scope
    quarantine: bool
    version: int
    recorded_at: datetime
    events: list[str]
    recorded: TombstoneRecorded | None = None
    lifted_version: int | None = None
    lifted_at: datetime | None = None
    orders: dict[str, CompensationOrdered] = field(default_factory=dict)

    @property
    def key(self) -> ScopeKey:
        """The key of the revoked scope."""
        return build_scope_key(self.tenant, self.scope.kind, self.scope.id)

    @property
    def last_version(self) -> int:
        """The version of the latest event that requires the services to act on this tombstone."""
        return max([self.version, *(order.version for order in self.orders.values())])

    def blocks_work(self, since_version: int, signed_at: datetime | None) -> bool:
        """Return whether this tombstone blocks work that entered its scope at `since_version`.

        Lifting admits only new work. Earlier work stays blocked, including an intent that was
        signed before the lift and submitted after it.
        """
        if self.lifted_version is None or self.lifted_at is None:
            return True
        was_signed_before_lift = signed_at is not None and signed_at < self.lifted_at
        return self.lifted_version > since_version or was_signed_before_lift

    @property
    def reason(self) -> Reason:
        """The refusal reason for work that this tombstone blocks."""
        code = ErrorCode.QUARANTINED if self.quarantine else ErrorCode.REVOKED
        return Reason.from_code(
            code, "revocation", f"tombstone {self.id} covers the {self.scope.kind}"
        )


class TombstoneIndex:
    """Tombstones by id, in the order of their `last_version`, and by scope key.

    The cost of a lookup does not depend on the size of the revoked delegation tree.
    """

    def __init__(self) -> None:
        self.by_id: dict[str, Tombstone] = {}
        self._by_key: dict[str, list[Tombstone]] = {}
        self._by_folded_key: dict[str, list[Tombstone]] = {}

    def _get_index(self, tombstone: Tombstone) -> tuple[dict[str, list[Tombstone]], str]:
        """Return the index by scope key in which `tombstone` belongs, and its key there."""
        if tombstone.recorded and tombstone.recorded.ignore_case:
            return self._by_folded_key, tombstone.key.casefold()
        return self._by_key, tombstone.key

    def add(self, tombstone: Tombstone) -> None:
        """Index `tombstone` by its id and its scope key."""
        self.by_id[tombstone.id] = tombstone
        index, key = self._get_index(tombstone)
        index.setdefault(key, []).append(tombstone)

    def add_order(self, event_id: str, order: CompensationOrdered) -> None:
        """Add a compensation order to its tombstone."""
        tombstone = self.by_id.pop(order.tombstone)
        tombstone.orders[event_id] = order
        self.by_id[tombstone.id] = tombstone

    def has_key(self, key: ScopeKey) -> bool:
        """Return whether any tombstone, lifted or not, has exactly the scope key `key`."""
        return key in self._by_key

    def index_orders(self) -> dict[str, CompensationOrdered]:
        """Return the compensation orders of all tombstones, by event id."""
        return {
            order_id: order
            for tombstone in self.by_id.values()
            for order_id, order in tombstone.orders.items()
        }

    def discard(self, tombstone_id: str) -> None:
        """Remove a tombstone if it is present."""
        tombstone = self.by_id.pop(tombstone_id, None)
        if tombstone is None:
            return
        index, key = self._get_index(tombstone)
        index[key].remove(tombstone)
        if not index[key]:
            del index[key]

    def list_changed_since(self, version: int) -> list[Tombstone]:
        """Return the tombstones whose `last_version` is after `version`, newest first."""
        newest_first = reversed(self.by_id.values())
        return list(takewhile(lambda tombstone: tombstone.last_version > version, newest_first))

    def find_matching(
        self, scopes: Scopes, signed_at: datetime | None = None
    ) -> Iterator[Tombstone]:
        """Yield the tombstones that block work with these `scopes`, signed at `signed_at`."""
        if not self._by_folded_key and self._by_key.keys().isdisjoint(scopes.keys()):
            return
        for key, since_version in scopes.items():
            candidates = [*self._by_key.get(key, ())]
            if self._by_folded_key:
                candidates += self._by_folded_key.get(key.casefold(), ())
            for tombstone in candidates:
                if tombstone.blocks_work(since_version, signed_at):
                    yield tombstone

    def find_active(self, keys: Iterable[ScopeKey]) -> list[Tombstone]:
        """Return the tombstones on `keys` that are not lifted, and so block new work."""
        scopes = dict.fromkeys(keys, sys.maxsize)
        return list(self.find_matching(scopes))


def select_effective_tombstone(
    tombstones: Iterable[Tombstone], *, is_read: bool
) -> Tombstone | None:
    """Return the tombstone to cite: a revocation before a quarantine, then the earliest.

    A quarantine does not block reads, so it is ignored if `is_read` is true.
    """
    applicable = [tombstone for tombstone in tombstones if not (tombstone.quarantine and is_read)]
    return min(
        applicable, key=lambda tombstone: (tombstone.quarantine, tombstone.version), default=None
    )
