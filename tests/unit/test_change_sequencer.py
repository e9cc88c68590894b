"""The order in which control changes from Kafka and from PostgreSQL are applied."""

from itertools import permutations

import pytest

from remit_contracts import topics
from remit_contracts.disclosures import NO_DISCLOSURES
from remit_contracts.events import SignedEvent, encode_event, parse_event
from remit_contracts.events.control import (
    Scope,
    TombstoneLifted,
    TombstoneRecorded,
    TombstonesExpired,
)
from remit_contracts.identity import Subject
from remit_contracts.types import generate_id, get_current_time
from remit_rules.control_state import ControlState
from remit_rules.tombstones import build_scope_key
from remit_runtime.control.record_repository import UNPUBLISHED, RecordIdentity
from remit_runtime.control.sequencer import ChangeSequencer

ADMIN = Subject(issuer="local", id="admin")
TOMBSTONE_ID = generate_id()


def build_change(payload_class, version, **fields):
    event_id = generate_id()
    value = encode_event(
        payload_class(version=version, by=ADMIN, **fields),
        id=event_id,
        service="revocation",
        time=get_current_time(),
        tenant="shop",
        key="key",
        trace=event_id,
    )
    return SignedEvent(parse_event(value), value, "", NO_DISCLOSURES)


def build_tombstone(version, agent="first", tombstone_id=None):
    scope = Scope(kind="agent", id=agent)
    return build_change(
        TombstoneRecorded, version, tombstone=tombstone_id or generate_id(), scope=scope
    )


def is_revoked(state, agent):
    return bool(state.tombstones.find_active([build_scope_key("shop", "agent", agent)]))


@pytest.fixture
def state():
    return ControlState()


@pytest.fixture
def sequencer(state):
    return ChangeSequencer(topics.REVOCATIONS, state)


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_changes_apply_by_version_in_whatever_order_they_arrive(state, sequencer, order):
    changes = [
        build_tombstone(1, "first", TOMBSTONE_ID),
        build_change(TombstoneLifted, 2, tombstone=TOMBSTONE_ID),
        build_tombstone(3, "second"),
    ]

    for index in (*order, *order):
        sequencer.add_published_change(changes[index])

    assert sequencer.confirmed_version == 3
    assert not is_revoked(state, "first")
    assert is_revoked(state, "second")


def test_a_change_after_a_gap_waits(state, sequencer):
    sequencer.add_published_change(build_tombstone(2))

    assert sequencer.has_gap
    assert not is_revoked(state, "first")


def test_a_change_from_the_database_binds_at_once_and_is_confirmed_by_kafka(state, sequencer):
    change = build_tombstone(1)

    sequencer.add_unpublished_change(change)
    version_before_kafka = sequencer.confirmed_version
    is_revoked_before_kafka = is_revoked(state, "first")
    sequencer.add_published_change(change)

    assert is_revoked_before_kafka
    assert version_before_kafka == 0
    assert sequencer.confirmed_version == 1


def test_another_change_with_an_unconfirmed_version_is_a_contradiction(sequencer):
    unconfirmed = build_tombstone(1, "first")
    sequencer.add_unpublished_change(unconfirmed)

    sequencer.add_published_change(build_tombstone(1, "second"))
    sequencer.add_published_change(unconfirmed)

    assert sequencer.contradicted_version == 1
    assert sequencer.confirmed_version == 0


@pytest.mark.parametrize("identity", [None, RecordIdentity(generate_id(), UNPUBLISHED)])
def test_an_unconfirmed_change_that_the_database_no_longer_has_is_detected(sequencer, identity):
    sequencer.add_unpublished_change(build_tombstone(1))

    assert not sequencer.check_unconfirmed_changes({1: identity})


def test_a_lift_of_an_expired_tombstone_only_advances_the_version(state, sequencer):
    sequencer.add_published_change(build_tombstone(1, tombstone_id=TOMBSTONE_ID))
    sequencer.add_published_change(build_change(TombstonesExpired, 2, tombstones=[TOMBSTONE_ID]))
    sequencer.add_published_change(build_change(TombstoneLifted, 3, tombstone=TOMBSTONE_ID))

    assert sequencer.version == 3
    assert state.tombstones.by_id == {}
    assert not is_revoked(state, "first")
