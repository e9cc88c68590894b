"""Times the console's lists and searches in a tenant with many actions.

    python -m benchmarks.console_search [ACTION_COUNT]

Three real actions are copied, with new ids and orders, into a temporary stack's log and index. The
copies are not in the Merkle tree, so they have no bundles. The evidence service then indexes their
keys and approvers, as it does after an upgrade.
"""

import statistics
import sys
import time
from collections.abc import Iterator
from datetime import timedelta
from itertools import batched, zip_longest
from typing import Any, NamedTuple

import httpx
import psycopg
from psycopg.rows import namedtuple_row

from remit_contracts.canonical_json import derive_id
from remit_contracts.types import get_current_time
from remit_contracts.wording import format_short_id
from remit_evidence.block_format import Block, DecodedBlock, StoredEntry, encode_blocks
from remit_examples.example_tenant import ExampleTenant
from remit_examples.systems.shop import Shop
from remit_stack.stack import Stack

_DEFAULT_ACTION_COUNT = 100_000
_ACTIONS_PER_TASK = 10
_PERSON_COUNT = 1000
# The steps of this many actions are interleaved in the log, as under load.
_ACTIONS_PER_BATCH = 100
# The real log never grows this far.
_FIRST_POSITION = 10**9
_REQUEST_COUNT = 7
_ACTION_COLUMNS = """id, at, changed_at, task, subject, object, positions, tenant, step, steps,
    state, code, agent, tool, system, reading"""

_Connection = psycopg.Connection[Any]


class _Template(NamedTuple):
    row: Any
    order: str
    entries: list[StoredEntry]


def _record_templates(shop: ExampleTenant[Shop], connection: _Connection) -> list[_Template]:
    """Return ten templates: eight of a plain refund, an approved one and a refused one."""
    amounts = {"o-77": "80.00", "o-78": "120.00", "o-91": "5.00"}
    customer = shop.create_person("c-104", "customers")
    mandate = customer.open_task("returns", agent="concierge", orders=["o-77", "o-78"])
    templates = []
    for order, amount in amounts.items():
        params = {"order": order, "amount": amount}
        outcome = shop.create_agent("concierge").act(mandate, "shop.refund", params)
        if outcome.state == "awaiting_approval":
            shop.approve("supervisor-1", outcome)
            outcome.wait(30)
        shop.admin.get_bundle(outcome)
        (row,) = connection.execute("SELECT * FROM actions WHERE id = %s", [outcome.action])
        query = "SELECT position, events, disclosures FROM blocks WHERE tenant = %s"
        blocks = [DecodedBlock(Block(*item)) for item in connection.execute(query, [shop.tenant])]
        entries = [
            block.get_entry(position)
            for position in row.positions
            for block in blocks
            if position in block.positions
        ]
        templates.append(_Template(row, order, entries))
    return [templates[0]] * 8 + templates[1:]


def _derive_task_id(index: int) -> str:
    return derive_id("task", str(index // _ACTIONS_PER_TASK))


def _copy_entries(template: _Template, index: int) -> Iterator[StoredEntry]:
    # Every hundredth action has the same order, which makes one frequent key.
    order = "frequent" if index % 100 == 0 else f"order-{index}"
    action_id = derive_id("action", str(index))
    for entry in template.entries:
        yield entry._replace(
            event=entry.event.replace(template.row.id.encode(), action_id.encode()),
            disclosures=entry.disclosures.replace(template.order.encode(), order.encode()),
        )


def _insert_actions(connection: _Connection, templates: list[_Template], count: int) -> None:
    start_time = get_current_time() - timedelta(seconds=10 * count)
    next_position = _FIRST_POSITION
    for indexes in batched(range(count), _ACTIONS_PER_BATCH, strict=False):
        copies = [_copy_entries(templates[index % len(templates)], index) for index in indexes]
        positions: dict[int, list[int]] = {index: [] for index in indexes}
        entries = []
        for same_steps in zip_longest(*copies):
            for index, entry in zip(indexes, same_steps, strict=True):
                if entry:
                    entries.append(entry._replace(position=next_position))
                    positions[index].append(next_position)
                    next_position += 1
        for block in encode_blocks(entries):
            values = (templates[0].row.tenant, *block)
            connection.execute("INSERT INTO blocks VALUES (%s, %s, %b, %b)", values)
        with connection.cursor().copy(f"COPY actions ({_ACTION_COLUMNS}) FROM STDIN") as copy:
            for index in indexes:
                row = templates[index % len(templates)].row
                at = start_time + timedelta(seconds=10 * index)
                subject = f"local#person-{index // _ACTIONS_PER_TASK % _PERSON_COUNT}"
                identity = (
                    derive_id("action", str(index)),
                    at,
                    at,
                    _derive_task_id(index),
                    subject,
                )
                state = (row.tenant, row.step, row.steps, row.state, row.code)
                request = (row.agent, row.tool, row.system, row.reading)
                object_id = row.object and f"refund-{index}"
                copy.write_row((*identity, object_id, positions[index], *state, *request))
    connection.execute("""
        INSERT INTO objects SELECT tenant, object, positions[1], id FROM actions
        WHERE key_digests IS NULL AND object IS NOT NULL;
        INSERT INTO mandates SELECT md5(task), tenant, task, subject, agent, 'refund', true,
            min(at), now() FROM actions WHERE key_digests IS NULL
        GROUP BY tenant, task, subject, agent;
        ANALYZE""")


def _time_backfill(connection: _Connection, action_count: int) -> float:
    """Wait until the evidence service has indexed the copies, and return its seconds of work."""
    query = "SELECT count(*) AS remaining FROM actions WHERE key_digests IS NULL"
    started_at = time.monotonic()
    while remaining := next(connection.execute(query)).remaining:
        if remaining == action_count:
            started_at = time.monotonic()
        time.sleep(1)
    connection.execute("ANALYZE")
    return time.monotonic() - started_at


def _list_pages(action_count: int) -> dict[str, tuple[str, str]]:
    """Return, by a description, who opens which page."""
    index = action_count // 20 * 10 + 1
    action_id = derive_id("action", str(index))
    day = (get_current_time() - timedelta(seconds=5 * action_count)).date()
    searches = {
        "No filter": "",
        "A page from the middle": f"after={action_id}",
        "Text: a business key": f"text=order-{index}",
        "Text: a frequent business key": "text=frequent",
        "Text: an action's short id": f"text={format_short_id(action_id)}",
        "Text: a task's short id": f"text={format_short_id(_derive_task_id(index))}",
        "Text: an object": f"text=refund-{index}",
        "Text: an approver": "text=supervisor-1",
        "Text: a person": "text=person-7",
        "Text: no match": "text=nothing",
        "Approver": "approver=supervisor-1",
        "Person": "subject=person-7",
        "Agent": "agent=concierge",
        "Task": f"task={_derive_task_id(index)}",
        "Outcome": "state=refused",
        "Outcome, no match": "state=executing",
        "Tool": "tool=shop.refund",
        "Tool, no match": "tool=shop.export",
        "Reason, no match": "code=budget_exceeded",
        "Shadow policies, no match": "shadow=true",
        "One day": f"first_day={day}&last_day={day}",
    }
    return {name: ("admin", f"actions?{query}") for name, query in searches.items()} | {
        "Tasks": ("admin", "tasks"),
        "Own tasks": ("person-7", "tasks"),
        "Own actions": ("person-7", "actions"),
        "My decisions": ("supervisor-1", "decisions"),
    }


def _time_page(shop: ExampleTenant[Shop], person: str, path: str) -> str:
    console_url = shop.stack.addresses["console"]
    code = shop.stack.home.console_code_path.read_text()
    with httpx.Client(base_url=console_url, headers={"Origin": console_url}, timeout=30) as client:
        client.post("/sign-in", data={"tenant": shop.tenant, "name": person, "code": code})
        responses = [
            client.get(f"/t/{shop.tenant}/{path}").raise_for_status() for _ in range(_REQUEST_COUNT)
        ]
    times_ms = [response.elapsed / timedelta(milliseconds=1) for response in responses]
    row_count = responses[0].text.count('<tr class="record">')
    median_ms = statistics.median(times_ms)
    return f"{row_count:3} rows, median {median_ms:4.0f} ms, at most {max(times_ms):4.0f}"


def main() -> None:
    """Print the time of each page."""
    action_count = int(sys.argv[1]) if len(sys.argv) > 1 else _DEFAULT_ACTION_COUNT

    def add_person(config: Any) -> None:
        config["sign_in"]["people"]["person-7"] = "customer"

    with (
        Stack.temporary(console=True) as stack,
        ExampleTenant(stack, "shop", Shop(), add_person) as shop,
        psycopg.connect(
            stack.database_admin,
            autocommit=True,
            row_factory=namedtuple_row,
            options="-csearch_path=remit_evidence",
        ) as connection,
    ):
        templates = _record_templates(shop, connection)
        with connection.transaction():
            _insert_actions(connection, templates, action_count)
        backfill_s = _time_backfill(connection, action_count)
        print(f"Indexing {action_count:,} old actions: {backfill_s:.0f} s")
        for name, (person, path) in _list_pages(action_count).items():
            print(f"{name:30} {_time_page(shop, person, path)}", flush=True)


if __name__ == "__main__":
    main()
