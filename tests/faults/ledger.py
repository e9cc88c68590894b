"""The campaign's business system: it records each payment, and fails at seeded random."""

import asyncio
import random
import time

from aiohttp import web

from remit import Done, NotApplied
from remit_examples.systems.base import Backend

TIMEOUT_S = 3
# Longer than any pause that the campaign makes, which is what the `lookup` mode assumes.
SETTLES_IN_S = 10
FAULTS = ("lose_reply", "lose_request", "error_after", "busy", "apply_late")


POLICIES = """permit (principal, action, resource);
@approval("supervisor") forbid (principal, action == Action::"pay.approved", resource);"""


class Ledger(Backend):
    """A payment backend that records every request in `arrivals` and every effect in `entries`."""

    def __init__(self, seed, fault_rate, has_slow_etags):
        super().__init__()
        self.random = random.Random(seed)
        self.fault_rate = fault_rate
        self.entries = []
        self.arrivals = []
        self.entries_by_action = {}
        self.fault_count = 0
        self.etag_request_count = 0
        self.has_slow_etags = has_slow_etags

    def list_routes(self):
        """Return the routes that the payment tools call."""
        return [
            web.post("/payments/{mode}", self.handle_payment),
            web.get("/payments", self.find_payments),
            web.get("/account", self.get_account),
            web.get("/etag", self.get_etag),
        ]

    def choose_fault(self):
        """Return the fault to inject into this request, or None."""
        if self.random.random() < self.fault_rate:
            self.fault_count += 1
            return self.random.choice(FAULTS)
        return None

    def apply_payment(self, payment, is_idempotent):
        """Record the payment and return its entry. An idempotent call records each action once."""
        action = payment["action"]
        if is_idempotent and action in self.entries_by_action:
            return self.entries_by_action[action]
        entry = payment | {"at": time.time(), "id": f"p-{len(self.entries)}"}
        self.entries_by_action[action] = entry
        self.entries.append(entry)
        return entry

    async def handle_payment(self, request):
        """Handle a payment over HTTP."""
        payment = await request.json()
        fault = self.choose_fault()
        self.arrivals.append(
            {"action": payment["action"], "deadline": payment["deadline"], "at": time.time()}
        )
        if fault == "busy":
            raise web.HTTPTooManyRequests
        if fault == "apply_late":
            await asyncio.sleep(TIMEOUT_S + 1)
        entry = {}
        if fault != "lose_request":
            is_idempotent = request.match_info["mode"] == "idempotent"
            entry = self.apply_payment(payment, is_idempotent)
        if fault == "error_after":
            raise web.HTTPInternalServerError
        if fault in ("lose_reply", "lose_request") and request.transport:
            request.transport.abort()
        return web.json_response(entry)

    async def handle_bus_command(self, effect):
        """Handle a payment that arrives as a command on the bus."""
        fault = self.choose_fault()
        if fault == "busy":
            raise NotApplied
        if fault == "apply_late":
            await asyncio.sleep(TIMEOUT_S + 1)
        entry = self.apply_payment(effect.params | {"action": effect.action}, is_idempotent=True)
        if fault == "error_after":
            # An empty object id cannot be reported, so the outcome becomes unknown.
            return Done(object="")
        return Done(object=entry["id"])

    async def find_payments(self, request):
        """Return the payment that an action made, if any."""
        entry = self.entries_by_action.get(request.query["action"])
        return web.json_response({"payments": [entry] if entry else []})

    async def get_account(self, request):
        """Return the facts of the tool `pay.approved`."""
        return web.json_response({"open": True})

    async def get_etag(self, request):
        """Return an ETag, at times so late that the attempt that asked for it must not continue."""
        self.etag_request_count += 1
        if self.has_slow_etags and self.etag_request_count % 50 == 1:
            await asyncio.sleep(TIMEOUT_S + SETTLES_IN_S + 2)
        return web.json_response({}, headers={"ETag": '"1"'})


def configure_payment_tools(config):
    """Replace the shop's tools with one payment tool for each way to settle an unknown outcome."""
    params = {"operation": "string", "task": "string", "invoice": "string", "amount": "money"}
    body = {name: f"$params.{name}" for name in params} | {
        "action": "$action",
        "deadline": "$deadline",
    }
    lookup = {
        "path": "/payments",
        "query": {"action": "$action"},
        "matches": "payments",
        "object": "id",
    }
    doubt_by_mode = {
        "idempotent": {"mode": "idempotent", "key_window": "1h"},
        "lookup": {"mode": "lookup", "settles_in": f"{SETTLES_IN_S}s", "lookup": lookup},
        "none": {},
    }

    def build_tool(mode, system="shop", **overrides):
        call = {"path": f"/payments/{mode}", "body": body, "object": "id"}
        common = {
            "kind": "write",
            "params": params,
            "business_key": "invoice",
            "spends": {"EUR": "amount"},
        }
        defaults = {"system": system, "call": call, "doubt": doubt_by_mode[mode], "attempts": 4}
        return common | defaults | overrides

    tools = {f"pay.{mode}": build_tool(mode) for mode in doubt_by_mode}
    tools["pay.bus"] = build_tool("idempotent", "warehouse", call=None)
    tools["pay.approved"] = build_tool(
        "lookup", facts={"path": "/account", "fields": {"open": "boolean"}}
    )
    tools["pay.etag"] = build_tool(
        "lookup", call=tools["pay.lookup"]["call"] | {"etag_from": "/etag"}
    )
    all_tools = {name: {} for name in tools}
    for system in ("shop", "warehouse"):
        config["systems"][system]["timeout"] = f"{TIMEOUT_S}s"
    config["systems"]["warehouse"]["redeem_within"] = "30s"
    config["roles"] |= {
        name: {"tools": all_tools} for name in ("customer", "support", "researcher")
    }
    config["roles"]["supervisor"] = {"approves": all_tools}
    task = {
        "purpose": "paying",
        "roles": "customer",
        "agents": "concierge",
        "inputs": {"budget": "money"},
    }
    config["tasks"] = {"pay": task | {"tools": all_tools, "budgets": {"EUR": "$budget"}}}
    config["tools"] = tools
    config["policies"] = {"policies.cedar": POLICIES}
