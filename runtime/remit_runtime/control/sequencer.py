"""Applies one topic's changes strictly by version, whichever source and order they arrive in."""

from collections.abc import Mapping

from remit_contracts import topics
from remit_contracts.events import SignedEvent
from remit_contracts.events.control import CompensationOrdered, ControlEvent, TombstoneLifted
from remit_rules.control_state import ControlState
from remit_runtime.control.record_repository import UNPUBLISHED, RecordIdentity
from remit_runtime.metrics import CONTROL_VERSION


def apply_change(state: ControlState, change: SignedEvent[ControlEvent]) -> None:
    """Apply `change`. One about a tombstone that has expired only advances the version."""
    data = change.data
    if (
        isinstance(data, TombstoneLifted | CompensationOrdered)
        and data.tombstone not in state.tombstones.by_id
    ):
        state.set_version(data.TOPIC, data.version)
    else:
        state.apply(change)


class ChangeSequencer:
    """Orders the changes of `topic` that come from Kafka and from PostgreSQL.

    A version is final once it is on Kafka. Until then a restored database can give it to a second
    change, so a change that came from PostgreSQL alone is remembered as unconfirmed.

    Attributes:
        unconfirmed_ids: The event id of each unconfirmed change, by its version.
        contradicted_version: An unconfirmed version that turned out to be another change's.
    """

    def __init__(self, topic: topics.Topic, state: ControlState) -> None:
        self.topic = topic
        self.unconfirmed_ids: dict[int, str] = {}
        self.contradicted_version: int | None = None
        self._state = state
        self._waiting_changes: dict[int, SignedEvent[ControlEvent]] = {}

    @property
    def version(self) -> int:
        """The version of the last applied change."""
        return self._state.get_version(self.topic)

    @property
    def has_gap(self) -> bool:
        """Whether a change is waiting for an earlier one."""
        return bool(self._waiting_changes)

    @property
    def confirmed_version(self) -> int:
        """The version up to which every change is applied and final."""
        return min([self.version, *(version - 1 for version in self.unconfirmed_ids)])

    def start(self, unconfirmed_ids: dict[int, str]) -> None:
        """Continue from the snapshot that the state now holds."""
        self.unconfirmed_ids = unconfirmed_ids
        self._update_gauge()

    def add_published_change(self, change: SignedEvent[ControlEvent]) -> None:
        """Add a change that is on Kafka. The first with each version counts."""
        version = change.data.version
        if self.unconfirmed_ids.get(version, change.event.id) != change.event.id:
            self.contradicted_version = version
            return
        if self.contradicted_version != version:
            self.unconfirmed_ids.pop(version, None)
        self._add_change(change)

    def add_unpublished_change(self, change: SignedEvent[ControlEvent]) -> None:
        """Add a change that PostgreSQL has, and that is not known to be on Kafka."""
        version = change.data.version
        if version > self.version and version not in self._waiting_changes:
            self.unconfirmed_ids[version] = change.event.id
            self._add_change(change)

    def check_unconfirmed_changes(self, stored: Mapping[int, RecordIdentity | None]) -> bool:
        """Confirm the changes that `stored` shows as published. Return False if one is gone."""
        for version, identity in stored.items():
            if version not in self.unconfirmed_ids:
                continue
            if identity is None or identity.event_id != self.unconfirmed_ids[version]:
                self.contradicted_version = version
                return False
            if identity.topic_id != UNPUBLISHED:
                del self.unconfirmed_ids[version]
        return True

    def _add_change(self, change: SignedEvent[ControlEvent]) -> None:
        if change.data.version > self.version:
            self._waiting_changes.setdefault(change.data.version, change)
        while self.version + 1 in self._waiting_changes:
            next_version = self.version + 1
            apply_change(self._state, self._waiting_changes[next_version])
            del self._waiting_changes[next_version]
        self._update_gauge()

    def _update_gauge(self) -> None:
        CONTROL_VERSION.labels(self.topic.name.removeprefix("remit.")).set(self.version)
