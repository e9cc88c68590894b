"""A shop's records behind a plain REST API. It applies every write, and enforces no rule."""

import copy
from collections.abc import Callable, Mapping
from decimal import Decimal
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import unquote

from aiohttp import web

from remit_contracts.types import Json
from remit_examples.systems.base import Backend


class Reply(NamedTuple):
    """The status and the JSON body of a response."""

    status: int
    body: Json


def parse_amount(number: float) -> Decimal:
    """Return a price or a balance as it is written in the data."""
    return Decimal(str(number))


class Store:
    """The users, orders and products of `database`, which itself is never changed."""

    def __init__(self, database: Mapping[str, Json]) -> None:
        self._database = database
        self._records: dict[tuple[str, str], Json] = {}

    def get_record(self, collection: str, record_id: str) -> Json:
        """Return a record that can be changed in place. Raise `KeyError` if there is none."""
        key = (collection, record_id)
        if key not in self._records:
            self._records[key] = copy.deepcopy(self._database[collection][record_id])
        return self._records[key]

    def search_users(self, query: Mapping[str, str]) -> list[Json]:
        """Return the users whose e-mail address, names and zip code match `query`."""
        matches = []
        for user_id, original in self._database["users"].items():
            user = self._records.get(("users", user_id), original)
            fields = {"email": user["email"], "zip": user["address"]["zip"], **user["name"]}
            if query.items() <= fields.items():
                matches.append(user)
        return matches

    def write_resource(self, collection: str, record_id: str, resource: str, body: Json) -> Json:
        """Apply `body` to a sub-resource of a user or an order, and return the record."""
        writers: dict[str, Callable[[Json, Json], None]] = {
            "address": lambda record, address: record.update(address=address),
            "cancellation": self._cancel_order,
            "payment": self._change_payment,
            "items": self._change_items,
            "return": lambda order, _: order.update(status="return requested"),
            "exchange": lambda order, _: order.update(status="exchange requested"),
        }
        record = self.get_record(collection, record_id)
        writers[resource](record, body)
        return record

    def _add_transaction(self, order: Json, method_id: str, amount: Decimal) -> None:
        """Charge `amount`, or refund it if it is negative."""
        transaction = {
            "transaction_type": "refund" if amount < 0 else "payment",
            "amount": float(abs(amount)),
            "payment_method_id": method_id,
        }
        order["payment_history"].append(transaction)
        method = self.get_record("users", order["user_id"])["payment_methods"].get(method_id, {})
        if "balance" in method:
            method["balance"] = float(parse_amount(method["balance"]) - amount)

    def _refund_first_payment(self, order: Json) -> Decimal:
        payment = order["payment_history"][0]
        amount = parse_amount(payment["amount"])
        self._add_transaction(order, payment["payment_method_id"], -amount)
        return amount

    def _cancel_order(self, order: Json, body: Json) -> None:
        self._refund_first_payment(order)
        order.update(status="cancelled", cancel_reason=body["reason"])

    def _change_payment(self, order: Json, body: Json) -> None:
        self._add_transaction(order, body["payment_method_id"], self._refund_first_payment(order))

    def _change_items(self, order: Json, body: Json) -> None:
        unchanged_items = list(order["items"])
        difference = Decimal(0)
        for old_id, new_id in zip(body["item_ids"], body["new_item_ids"], strict=False):
            item = next((item for item in unchanged_items if item["item_id"] == old_id), None)
            if item is None:
                continue
            unchanged_items.remove(item)
            variants = self.get_record("products", item["product_id"])["variants"]
            variant = variants.get(new_id, item)
            difference += parse_amount(variant["price"]) - parse_amount(item["price"])
            item.update(item_id=new_id, price=variant["price"], options=variant["options"])
        self._add_transaction(order, body["payment_method_id"], difference)
        order["status"] = "pending (items modified)"

    def respond(self, path: str, query: Mapping[str, str], body: Json = None) -> Reply:
        """Handle `GET /users`, `GET /COLLECTION/ID` or a write to `/COLLECTION/ID/RESOURCE`."""
        try:
            match [unquote(segment) for segment in path.split("/")[1:]]:
                case ["users"]:
                    return Reply(HTTPStatus.OK, self.search_users(query))
                case [collection, record_id]:
                    return Reply(HTTPStatus.OK, self.get_record(collection, record_id))
                case [collection, record_id, resource]:
                    record = self.write_resource(collection, record_id, resource, body)
                    return Reply(HTTPStatus.OK, record)
        except KeyError:
            pass
        return Reply(HTTPStatus.NOT_FOUND, {"error": "not found"})


class StoreBackend(Backend):
    """Serves a `Store` over HTTP."""

    def __init__(self, store: Store) -> None:
        super().__init__(allow_anonymous=True)
        self._store = store

    def list_routes(self) -> list[web.RouteDef]:
        """Route every request to the store."""
        return [web.route("*", "/{path:.*}", self._handle_request)]

    async def _handle_request(self, request: web.Request) -> web.Response:
        body = await request.json() if request.can_read_body else None
        if request.method != "GET":
            self.effect_count += 1
        reply = self._store.respond(request.rel_url.raw_path, request.query, body)
        return web.json_response(reply.body, status=reply.status)
