"""A case is one customer's calls. This module builds those of the benchmark's reference actions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.retail.reference_rules import (
    PARAMS_BY_WRITE_TOOL,
    READ_ORDER,
    Call,
    find_broken_rules,
)
from benchmarks.retail.store import Store
from remit_contracts.types import Json

# For each write, the sub-resource of the order or the user to which it is sent.
RESOURCES_BY_TOOL = {
    "cancel_pending_order": "cancellation",
    "modify_pending_order_address": "address",
    "modify_pending_order_payment": "payment",
    "modify_pending_order_items": "items",
    "return_delivered_order_items": "return",
    "exchange_delivered_order_items": "exchange",
    "modify_user_address": "address",
}


class RecordEdit(NamedTuple):
    """New values for some fields of a record."""

    collection: str
    record_id: str
    fields: dict[str, Json]


@dataclass(frozen=True)
class Case:
    """The calls that an agent makes for the customer `user_id`, after `edits` to the data."""

    name: str
    user_id: str
    calls: list[Call]
    edits: tuple[RecordEdit, ...] = ()

    def apply_edits(self, store: Store) -> None:
        """Prepare `store` for this case."""
        for edit in self.edits:
            store.get_record(edit.collection, edit.record_id).update(edit.fields)


def apply_call(store: Store, call: Call) -> None:
    """Make the change that `call` requests, if it is a write."""
    if call.tool in RESOURCES_BY_TOOL:
        body = dict(call.params)
        collection, id_name = ("orders", "order_id") if "order_id" in body else ("users", "user_id")
        store.write_resource(collection, body.pop(id_name), RESOURCES_BY_TOOL[call.tool], body)


def iterate_calls(case: Case, store: Store) -> Iterator[tuple[Call, set[str]]]:
    """Yield each call with the rules that it breaks, and then apply it if there are none."""
    case.apply_edits(store)
    for index, call in enumerate(case.calls):
        broken_rules = find_broken_rules(store, case.user_id, call, case.calls[:index])
        yield call, broken_rules
        if not broken_rules:
            apply_call(store, call)


def _build_lookup(user: Json, *, by_email: bool) -> Call:
    if by_email:
        return Call("find_user_id_by_email", {"email": user["email"]})
    return Call("find_user_id_by_name_zip", user["name"] | {"zip": user["address"]["zip"]})


def build_reference_cases(database: Mapping[str, Json], tasks: list[Json]) -> list[Case]:
    """Return the writes of each task that has any, unchanged and in their order.

    Many references omit the reads that the policy demands, so a case instead has one lookup of the
    customer, and a read of each order before its first write.
    """
    cases = []
    for index, task in enumerate(tasks):
        calls: list[Call] = []
        for action in task["evaluation_criteria"]["actions"]:
            if action["name"] not in PARAMS_BY_WRITE_TOOL:
                continue
            order_id = action["arguments"].get("order_id")
            order_read = Call(READ_ORDER, {"order_id": order_id})
            if order_id and order_read not in calls:
                calls.append(order_read)
            calls.append(Call(action["name"], action["arguments"]))
        if calls:
            params = calls[0].params
            user_id = params.get("user_id") or database["orders"][params["order_id"]]["user_id"]
            lookup = _build_lookup(database["users"][user_id], by_email=index % 2 == 0)
            cases.append(Case(f"task {task['id']}", user_id, [lookup, *calls]))
    return cases
