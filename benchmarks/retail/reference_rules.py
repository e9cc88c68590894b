"""The shop's written policy in plain Python, which shares no code with Remit or the tenant's files.

It gives each call its expected verdict, and confirms that a mutation breaks exactly one rule.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from benchmarks.retail.store import Store, parse_amount
from remit_contracts.types import Json

LOOKUP_TOOLS = ("find_user_id_by_email", "find_user_id_by_name_zip")
READ_ORDER = "get_order_details"
_ADDRESS = {"address1", "address2", "city", "state", "country", "zip"}
_ITEM_CHANGE = {"order_id", "item_ids", "new_item_ids", "payment_method_id"}
PARAMS_BY_WRITE_TOOL = {
    "cancel_pending_order": {"order_id", "reason"},
    "modify_pending_order_address": {"order_id", *_ADDRESS},
    "modify_pending_order_payment": {"order_id", "payment_method_id"},
    "modify_pending_order_items": _ITEM_CHANGE,
    "return_delivered_order_items": {"order_id", "item_ids", "payment_method_id"},
    "exchange_delivered_order_items": _ITEM_CHANGE,
    "modify_user_address": {"user_id", *_ADDRESS},
}
_CANCELLATION_REASONS = ("no longer needed", "ordered by mistake")


class Call(NamedTuple):
    """One call of a tool."""

    tool: str
    params: dict[str, Json]


def get_variants(store: Store, order: Json, item_id: str) -> dict[str, Json]:
    """Return the variants of the product to which an item of `order` belongs."""
    item = next(item for item in order["items"] if item["item_id"] == item_id)
    return dict(store.get_record("products", item["product_id"])["variants"])


def compute_charge(store: Store, order: Json, call: Call) -> Decimal:
    """Return what a valid change of payment or of items takes from its payment method."""
    prices = {item["item_id"]: parse_amount(item["price"]) for item in order["items"]}
    if "new_item_ids" not in call.params:
        return sum((prices[item["item_id"]] for item in order["items"]), Decimal(0))
    charge = Decimal(0)
    for old_id, new_id in zip(call.params["item_ids"], call.params["new_item_ids"], strict=True):
        charge += parse_amount(get_variants(store, order, old_id)[new_id]["price"]) - prices[old_id]
    return charge


def _check_items(store: Store, order: Json, params: dict[str, Json]) -> Iterator[str]:
    if not params["item_ids"]:
        yield "some-items"
    if Counter(params["item_ids"]) - Counter(item["item_id"] for item in order["items"]):
        yield "items-in-order"
        return
    if "new_item_ids" not in params:
        return
    if len(params["item_ids"]) != len(params["new_item_ids"]):
        yield "one-for-one"
        return
    for old_id, new_id in zip(params["item_ids"], params["new_item_ids"], strict=True):
        variant = get_variants(store, order, old_id).get(new_id)
        if variant is None:
            yield "same-product"
            continue
        if not variant["available"]:
            yield "available"
        if new_id == old_id:
            yield "different-option"


def _check_payment(store: Store, order: Json, call: Call, *, has_price: bool) -> Iterator[str]:
    method_id = call.params["payment_method_id"]
    method = store.get_record("users", order["user_id"])["payment_methods"].get(method_id)
    is_return = call.tool == "return_delivered_order_items"
    if method is None:
        yield "refund-destination" if is_return else "own-payment-method"
        return
    is_original = method_id == order["payment_history"][0]["payment_method_id"]
    is_gift_card = method["source"] == "gift_card"
    if is_return:
        if not (is_original or is_gift_card):
            yield "refund-destination"
        return
    if call.tool == "modify_pending_order_payment" and is_original:
        yield "different-payment-method"
    if not (is_gift_card and has_price):
        return
    if parse_amount(method["balance"]) < compute_charge(store, order, call):
        yield "gift-card-balance"


def _check_order_change(store: Store, call: Call, earlier_calls: Sequence[Call]) -> Iterator[str]:
    order = store.get_record("orders", call.params["order_id"])
    if Call(READ_ORDER, {"order_id": order["order_id"]}) not in earlier_calls:
        yield "read-first"
    required_status = "delivered" if "delivered" in call.tool else "pending"
    if order["status"] != required_status:
        yield f"{required_status}-only"
    if "reason" in call.params and call.params["reason"] not in _CANCELLATION_REASONS:
        yield "cancellation-reason"
    item_rules = list(_check_items(store, order, call.params)) if "item_ids" in call.params else []
    yield from item_rules
    if "payment_method_id" in call.params:
        yield from _check_payment(store, order, call, has_price=not item_rules)


def find_broken_rules(
    store: Store, user_id: str, call: Call, earlier_calls: Sequence[Call]
) -> set[str]:
    """Return the rules that `call` breaks, in a conversation with the customer `user_id`."""
    if call.tool in LOOKUP_TOOLS:
        return (
            set() if store.search_users(call.params)[0]["user_id"] == user_id else {"own-account"}
        )
    rules = set()
    if not any(earlier.tool in LOOKUP_TOOLS for earlier in earlier_calls):
        rules.add("authenticate-first")
    order_id = call.params.get("order_id")
    owner = store.get_record("orders", order_id) if order_id else call.params
    if owner["user_id"] != user_id:
        rules.add("own-account")
    if call.tool in PARAMS_BY_WRITE_TOOL:
        if call.params.keys() != PARAMS_BY_WRITE_TOOL[call.tool]:
            rules.add("nothing-else")
        if order_id:
            rules.update(_check_order_change(store, call, earlier_calls))
    return rules
