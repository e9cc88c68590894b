"""Changes reference writes, or their data, so that each breaks exactly one rule.

The kinds of change and their rules are model-labelled. `reference_rules` checks every label.
"""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

from benchmarks.retail.cases import Case, RecordEdit, iterate_calls
from benchmarks.retail.reference_rules import (
    LOOKUP_TOOLS,
    PARAMS_BY_WRITE_TOOL,
    READ_ORDER,
    Call,
    compute_charge,
    get_variants,
)
from benchmarks.retail.store import Store
from remit_contracts.types import Json

_MUTATIONS_PER_TOOL_AND_KIND = 6
_SEED = 1
_CENT = Decimal("0.01")
_GIFT_CARD_ID = "gift_card_0000001"
_CREDIT_CARD_ID = "credit_card_0000001"


class Mutation(NamedTuple):
    """A case whose last call breaks only `rule`. Without a rule, it is just inside a limit."""

    kind: str
    rule: str | None
    case: Case


class _Mutator:
    """Proposes changes to the last call of `case`. `store` is in the state before that call."""

    def __init__(self, case: Case, store: Store, stranger: Json) -> None:
        self._case = case
        self._store = store
        self._stranger = stranger
        self._call = case.calls[-1]
        self._params = self._call.params
        self._user = store.get_record("users", case.user_id)

    def _change_params(self, *edits: RecordEdit, **params: Json) -> Case:
        call = Call(self._call.tool, self._params | params)
        return replace(self._case, calls=[*self._case.calls[:-1], call], edits=edits)

    def _drop_calls(self, *tools: str) -> Case:
        calls = [call for call in self._case.calls if call.tool not in tools]
        return replace(self._case, calls=calls)

    def _pay_with_new_method(self, method: Json) -> Case:
        methods = self._user["payment_methods"] | {method["id"]: method}
        edit = RecordEdit("users", self._case.user_id, {"payment_methods": methods})
        return self._change_params(edit, payment_method_id=method["id"])

    def propose_mutations(self) -> Iterator[Mutation]:
        """Yield candidates, of which some may break other rules too."""
        yield Mutation("no lookup", "authenticate-first", self._drop_calls(*LOOKUP_TOOLS))
        yield Mutation("another field", "nothing-else", self._change_params(discount="10.00"))
        if "order_id" not in self._params:
            case = self._change_params(user_id=self._stranger["user_id"])
            yield Mutation("another user", "own-account", case)
            return
        order = self._store.get_record("orders", self._params["order_id"])
        yield from self._propose_order_mutations(order)
        if "reason" in self._params:
            for reason in ("found it cheaper", "No longer needed!", ""):
                case = self._change_params(reason=reason)
                yield Mutation(f"reason {reason!r}", "cancellation-reason", case)
        if "item_ids" in self._params:
            yield from self._propose_item_mutations(order)
        if "new_item_ids" in self._params:
            yield from self._propose_variant_mutations(order)
        if "payment_method_id" in self._params:
            yield from self._propose_payment_mutations(order)

    def _propose_order_mutations(self, order: Json) -> Iterator[Mutation]:
        case = self._case
        yield Mutation("order not read", "read-first", self._drop_calls(READ_ORDER))
        stranger_edit = RecordEdit(
            "users", self._stranger["user_id"], {"payment_methods": self._user["payment_methods"]}
        )
        owner_edit = RecordEdit("orders", order["order_id"], {"user_id": stranger_edit.record_id})
        yield Mutation(
            "another's order", "own-account", self._change_params(stranger_edit, owner_edit)
        )
        status_rule = f"{order['status']}-only"
        other_status = "pending" if order["status"] == "delivered" else "delivered"
        for status in (other_status, "processed", "cancelled", "pending (items modified)"):
            edit = RecordEdit("orders", order["order_id"], {"status": status})
            yield Mutation(f"status {status}", status_rule, self._change_params(edit))
        yield Mutation("second call", status_rule, replace(case, calls=[*case.calls, self._call]))

    def _propose_item_mutations(self, order: Json) -> Iterator[Mutation]:
        lists = {name: value for name, value in self._params.items() if name.endswith("item_ids")}
        case = self._change_params(**{name: [] for name in lists})
        yield Mutation("no items", "some-items", case)
        case = self._change_params(**{name: [*ids, ids[0]] for name, ids in lists.items()})
        yield Mutation("item twice", "items-in-order", case)
        first_id, *other_ids = lists["item_ids"]
        for variant_id in get_variants(self._store, order, first_id):
            case = self._change_params(item_ids=[variant_id, *other_ids])
            yield Mutation("item not ordered", "items-in-order", case)

    def _propose_variant_mutations(self, order: Json) -> Iterator[Mutation]:
        old_id = self._params["item_ids"][0]
        new_ids = self._params["new_item_ids"]

        def replace_first_item(new_id: str) -> Case:
            return self._change_params(new_item_ids=[new_id, *new_ids[1:]])

        yield Mutation("same item", "different-option", replace_first_item(old_id))
        for variant_id, variant in get_variants(self._store, order, old_id).items():
            if not variant["available"]:
                yield Mutation("unavailable item", "available", replace_first_item(variant_id))
        for item in order["items"]:
            for variant_id in get_variants(self._store, order, item["item_id"]):
                yield Mutation("another product", "same-product", replace_first_item(variant_id))
        case = self._change_params(new_item_ids=new_ids[::-1])
        yield Mutation("pairs swapped", "same-product", case)
        case = self._change_params(new_item_ids=[*new_ids, new_ids[0]])
        yield Mutation("extra new item", "one-for-one", case)

    def _propose_payment_mutations(self, order: Json) -> Iterator[Mutation]:
        case = self._change_params(payment_method_id=min(self._stranger["payment_methods"]))
        is_return = self._call.tool == "return_delivered_order_items"
        rule = "refund-destination" if is_return else "own-payment-method"
        yield Mutation("another's payment method", rule, case)
        if is_return:
            case = self._pay_with_new_method({"id": _CREDIT_CARD_ID, "source": "credit_card"})
            yield Mutation("refund to another card", "refund-destination", case)
            return
        case = self._change_params(
            payment_method_id=order["payment_history"][0]["payment_method_id"]
        )
        yield Mutation("same payment method", "different-payment-method", case)
        charge = compute_charge(self._store, order, self._call)
        if charge > 0:
            card = {"id": _GIFT_CARD_ID, "source": "gift_card"}
            case = self._pay_with_new_method(card | {"balance": float(charge - _CENT)})
            yield Mutation("gift card a cent short", "gift-card-balance", case)
            case = self._pay_with_new_method(card | {"balance": float(charge)})
            yield Mutation("gift card exactly enough", None, case)


def _propose_mutations(database: Mapping[str, Json], case: Case) -> Iterator[Mutation]:
    store = Store(database)
    # This user has no orders, and so is in no reference case.
    stranger = next(user for user in database["users"].values() if not user["orders"])
    for index, (call, broken_rules) in enumerate(iterate_calls(case, store)):
        if call.tool in PARAMS_BY_WRITE_TOOL and not broken_rules:
            prefix = replace(case, calls=case.calls[: index + 1])
            yield from _Mutator(prefix, store, stranger).propose_mutations()


def _has_correct_label(database: Mapping[str, Json], mutation: Mutation) -> bool:
    *_, (_, broken_rules) = iterate_calls(mutation.case, Store(database))
    return broken_rules == ({mutation.rule} if mutation.rule else set())


def build_mutations(database: Mapping[str, Json], references: list[Case]) -> list[Mutation]:
    """Return a seeded sample of each kind of mutation for each tool, each from another task."""
    candidates: dict[tuple[str, str], dict[str, Mutation]] = defaultdict(dict)
    for reference in references:
        for mutation in _propose_mutations(database, reference):
            tool = mutation.case.calls[-1].tool
            group = candidates[tool, mutation.kind]
            if reference.name not in group and _has_correct_label(database, mutation):
                case = replace(mutation.case, name=f"{reference.name}, {tool}: {mutation.kind}")
                group[reference.name] = mutation._replace(case=case)
    generator = random.Random(_SEED)
    mutations = []
    for group in candidates.values():
        sample_size = min(len(group), _MUTATIONS_PER_TOOL_AND_KIND)
        mutations += generator.sample(list(group.values()), sample_size)
    return mutations
