"""How many of a backlog's intents the admission window lets in."""

from unittest.mock import Mock

import pytest

from remit_contracts import limits
from remit_contracts.types import generate_id
from remit_intent.backlog.window import (
    ACTIVITY_TIMEOUT_S,
    MAX_WINDOW_SLOTS,
    MIN_WINDOW_SLOTS,
    SLOT_TIMEOUT_S,
    STALL_TIMEOUT_S,
    AdmissionWindow,
    count_slots,
)


@pytest.fixture
def clock():
    return Mock(return_value=0)


@pytest.fixture
def window(clock):
    window = AdmissionWindow(clock)
    window.backlogged_tenants = {"flood"}
    return window


def fill_quota(window, tenant):
    """Admit as many small actions as the tenant's quota allows, and return their ids."""
    action_ids = [generate_id() for _ in range(window.compute_quota(tenant))]
    for action_id in action_ids:
        window.add_action(tenant, action_id, 1)
    return action_ids


def test_an_uncontended_backlog_gets_the_whole_window_at_once(window):
    window.resize(is_contended_elsewhere=False)
    assert [len(fill_quota(window, "flood")) for _ in range(3)] == [500, 500, 0]
    assert window.count_held_slots("flood") == MAX_WINDOW_SLOTS


@pytest.mark.parametrize("is_local", [True, False])
def test_contention_in_any_replica_shrinks_the_window(window, is_local):
    window.resize(is_contended_elsewhere=False)
    if is_local:
        window.record_activity("quiet")
    window.resize(is_contended_elsewhere=not is_local)
    assert len(fill_quota(window, "flood")) == MIN_WINDOW_SLOTS
    assert window.compute_quota("flood") == 0


def test_progress_wakes_the_drainer_once_half_of_the_share_is_free(window):
    action_ids = fill_quota(window, "flood")
    window.add_action("flood", action_ids[0], 1)
    half_count = MIN_WINDOW_SLOTS // 2
    window.record_progress(["unknown", action_ids[0], *action_ids[: half_count - 1]])
    assert not window.drain_requested.is_set()
    window.record_progress([action_ids[-1]])
    assert window.drain_requested.is_set()
    assert window.compute_quota("flood") == half_count


def test_a_full_backlog_leaves_another_its_share(window):
    window.backlogged_tenants = {"first", "second"}
    assert len(fill_quota(window, "first")) == MIN_WINDOW_SLOTS // 2
    assert len(fill_quota(window, "second")) == MIN_WINDOW_SLOTS // 2
    window.backlogged_tenants = set(map(str, range(1000)))
    assert window.compute_quota("3") == 1


def test_a_large_intent_holds_more_slots(window):
    window.add_action("flood", "large", count_slots(limits.INTENT_BYTES))
    assert window.compute_quota("flood") == 0
    assert count_slots(3000) == 1


def test_only_another_tenants_recent_activity_is_contention(window, clock):
    window.record_activity("flood")
    assert not window.is_contended()
    window.record_activity("quiet")
    assert window.is_contended()
    window.backlogged_tenants = set()
    assert not window.is_contended()
    window.backlogged_tenants = {"flood"}
    clock.return_value = ACTIVITY_TIMEOUT_S
    assert not window.is_contended()


def test_actions_that_do_not_start_release_their_slots(window, clock):
    fill_quota(window, "flood")
    window.release_expired_slots()
    assert window.count_held_slots("flood") == MIN_WINDOW_SLOTS
    clock.return_value = STALL_TIMEOUT_S
    window.release_expired_slots()
    assert window.count_held_slots("flood") == 0


def test_a_slow_system_holds_slots_only_until_their_timeout(window, clock):
    action_ids = fill_quota(window, "flood")
    clock.return_value = SLOT_TIMEOUT_S - STALL_TIMEOUT_S / 2
    window.record_progress(action_ids[:1])
    window.release_expired_slots()
    assert window.count_held_slots("flood") == MIN_WINDOW_SLOTS - 1
    window.add_action("flood", "later", 1)
    clock.return_value = SLOT_TIMEOUT_S
    window.release_expired_slots()
    assert window.list_polled_actions() == ["later"]


def test_a_backlog_is_uncontended_while_it_holds_many_slots_alone(window):
    window.resize(is_contended_elsewhere=False)
    assert not window.has_uncontended_backlog()
    fill_quota(window, "flood")
    assert window.has_uncontended_backlog()
    window.record_activity("quiet")
    assert not window.has_uncontended_backlog()
