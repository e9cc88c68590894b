"""Which order covers an effect, and which kill switches overlap a scope."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from remit_contracts.events.control import CompensationOrdered, Scope, TombstoneRecorded
from remit_contracts.identity import AuthenticatedSubject, Subject
from remit_contracts.operations_wording import describe_kill_switch, describe_work
from remit_rules.compensation import UndoOrders
from remit_rules.overlaps import list_kill_switches
from remit_rules.tombstones import Tombstone, TombstoneIndex

NOW = datetime(2027, 1, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)
ORDERER = AuthenticatedSubject(issuer="local", id="admin", at=NOW)
LISTED_ID = "a" * 32
OTHER_ID = "b" * 32


def create_tombstone(version, kind, scope_id="", tenant="shop", issuer="local"):
    scope = Scope(kind=kind, id=scope_id)
    author = Subject(issuer=issuer, id="x")
    event = TombstoneRecorded(version=version, by=author, tombstone=f"{version:032x}", scope=scope)
    return Tombstone(event.tombstone, tenant, scope, False, version, NOW, [], event)


def create_orders(*options):
    """Return orders with the ids and versions 1, 2 and so on."""
    tombstone = create_tombstone(0, "agent", "research")
    for version, fields in enumerate(options, 1):
        tombstone.orders[str(version)] = CompensationOrdered(
            version=version, by=ORDERER.subject, tombstone=tombstone.id, orderer=ORDERER, **fields
        )
    return UndoOrders(tombstone)


@pytest.mark.parametrize(
    ("options", "expected_order_ids"),
    [
        ([{}], ("1", "1")),
        ([{"actions": [LISTED_ID]}], ("1", None)),
        ([{"actions": []}], (None, None)),
        ([{"actions": [LISTED_ID], "since": NOW + HOUR}], (None, None)),
        ([{"actions": [LISTED_ID]}, {"actions": [OTHER_ID]}], ("1", "2")),
        ([{"since": NOW - HOUR}, {"actions": [LISTED_ID]}], ("2", "1")),
        ([{"since": NOW - HOUR}, {"since": NOW + HOUR}], (None, None)),
    ],
)
def test_an_order_covers_only_what_it_names(options, expected_order_ids):
    orders = create_orders(*options)
    order_ids = tuple(orders.find_order_id(action, NOW, 0) for action in (LISTED_ID, OTHER_ID))
    assert order_ids == expected_order_ids


def test_a_failed_undo_runs_again_only_under_a_later_order():
    orders = create_orders({"actions": [LISTED_ID]}, {"actions": [LISTED_ID]})
    order_ids = [orders.find_order_id(LISTED_ID, NOW, version) for version in (1, 2, 3)]
    assert order_ids == ["2", None, None]


@pytest.mark.parametrize(
    ("kind", "scope_id", "expected_versions"),
    [
        ("tenant", "", [7, 4, 3, 2, 1]),
        ("agent", "research", [7, 2, 1]),
        ("agent", "payments", [7]),
        ("tool", "refund", [7, 4, 3]),
        ("tool", "export", [7, 4]),
        ("system", "shop", [7, 4, 3]),
        ("mandate", LISTED_ID, [7, 6]),
    ],
)
def test_overlapping_kill_switches(kind, scope_id, expected_versions):
    lifted_tombstone = create_tombstone(8, "tenant")
    lifted_tombstone.lifted_version = 9
    index = TombstoneIndex()
    for tombstone in (
        create_tombstone(1, "agent", "research"),
        create_tombstone(2, "agent", "research", issuer="rule"),
        create_tombstone(3, "tool", "refund"),
        create_tombstone(4, "system", "shop"),
        create_tombstone(5, "tenant", tenant="other"),
        create_tombstone(6, "mandate", LISTED_ID, issuer="agent"),
        create_tombstone(7, "everything", tenant="_platform"),
        lifted_tombstone,
    ):
        index.add(tombstone)
    tools = dict.fromkeys(("refund", "export"), SimpleNamespace(system="shop"))
    tenants = {"shop": SimpleNamespace(config=SimpleNamespace(tools=tools))}
    state = SimpleNamespace(tombstones=index, tenants=tenants)

    tombstones = list_kill_switches(state, "shop", Scope(kind=kind, id=scope_id))

    assert [tombstone.version for tombstone in tombstones] == expected_versions


def test_kill_switches_and_work_are_described_in_plain_words():
    person = Scope(kind="subject", id="local#ann")
    assert describe_kill_switch(person, quarantine=True) == "Quarantine of the person ann"
    assert describe_work({"mandates": 1, "unknown": 1200, "queued": 0}) == [
        "1 mandate",
        "1,200 actions in doubt",
    ]
