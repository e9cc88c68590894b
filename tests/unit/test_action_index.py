"""An action's search row does not depend on the order or the batches in which its steps arrive."""

import asyncio
import json
from collections import defaultdict
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given, strategies

from remit_contracts.disclosures import NO_DISCLOSURES
from remit_contracts.events import SignedEvent
from remit_contracts.events.summaries import select_steps, summarize_event
from remit_evidence.action_index import LoggedStep, index_actions
from remit_evidence.repository.action_writes import ActionIndexRow
from tests.helpers.constants import ROOT

BUNDLE_PATH = ROOT / "tests/fixtures/format-1/refund-confirmed.bundle.json"
RECORDS = [
    SignedEvent(summarize_event(raw), raw, "", NO_DISCLOSURES)
    for entry in json.loads(BUNDLE_PATH.read_text("utf-8"))["entries"]
    for raw in [entry["event"].encode()]
]
STEPS = [LoggedStep(step, step.event.data.step, 10) for step in select_steps(RECORDS)]
TOOLS = {"shop.refund": SimpleNamespace(system="shop", is_read=False, business_key=[], params={})}
STATE = SimpleNamespace(
    tenants=defaultdict(lambda: SimpleNamespace(config=SimpleNamespace(tools=TOOLS)))
)


class FakeConnection:
    """Stores the row of one action, as the statement of `save_index_changes` does."""

    def __init__(self):
        self.row = {}
        self.objects = []

    async def fetch_binary_rows(self, *_arguments):
        return [msgspec.convert(self.row, ActionIndexRow)] if self.row else []

    async def execute_sql(self, _sql, *params):
        advanced_rows, _, rewritten_rows, _, new_rows, objects, _ = map(json.loads, params)
        (row,) = advanced_rows + rewritten_rows + new_rows
        self.row |= {"code": None, "object_id": None} | row
        self.objects += objects


def index_batches(batches):
    """Return the stored row, the stored objects and the SOC signals."""
    connection = FakeConnection()
    signals = [
        json.dumps(attributed.signal)
        for batch in batches
        if batch
        for attributed in asyncio.run(index_actions(connection, batch, [], STATE))
    ]
    connection.row["positions"].sort()
    return connection.row, connection.objects, sorted(signals)


def test_the_row_describes_the_action():
    row, objects, signals = index_batches([STEPS])
    assert (row["state"], row["agent"], row["system"]) == ("succeeded", "operations", "shop")
    assert row["positions"] == [1, 2, 3, 4, 5, 6, 7]
    assert row["value_bytes"] == 70
    assert [reported["object_id"] for reported in objects] == ["r-1"]
    assert signals == ['{"asked": true}']


@given(strategies.permutations([*STEPS, None, None, None]))
def test_any_order_and_any_batches_give_the_same_row(arrivals):
    batches = [[]]
    for step in arrivals:
        if step is None:
            batches.append([])
        else:
            batches[-1].append(step)
    assert index_batches(batches) == index_batches([STEPS])


def test_a_step_from_another_tenant_never_changes_the_row():
    raw = STEPS[1].record.raw.replace(b'"tenant":"', b'"tenant":"other-', 1)
    foreign_step = LoggedStep(SignedEvent(summarize_event(raw), raw, "", NO_DISCLOSURES), 2, 0)
    with pytest.raises(ValueError, match="does not belong to the tenant"):
        index_batches([STEPS[:1], [foreign_step]])
