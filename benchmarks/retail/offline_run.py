"""Writes cases as tests that expect the stack's results, and runs them with `remit test`."""

import copy
import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from benchmarks.retail.cases import RESOURCES_BY_TOOL, Case, iterate_calls
from benchmarks.retail.reference_rules import LOOKUP_TOOLS, Call
from benchmarks.retail.stack_run import TASK_NAME, TENANT_DIRECTORY, CallResult
from benchmarks.retail.store import Store
from remit_contracts.types import Json

_PUT_RESOURCES = ("address", "payment")


def _collect_bodies(store: Store, call: Call) -> dict[str, Json]:
    """Return the store's present response to each request that `call` can cause."""
    if call.tool in LOOKUP_TOOLS:
        return {"GET /users": store.search_users(call.params)}
    order_id = call.params.get("order_id")
    path = f"/orders/{order_id}" if order_id else f"/users/{call.params['user_id']}"
    bodies = {}
    if order_id:
        order = store.get_record("orders", order_id)
        bodies[f"GET {path}"] = order
        bodies[f"GET /users/{order['user_id']}"] = store.get_record("users", order["user_id"])
    if "new_item_ids" in call.params:
        for item in order["items"]:
            product_id = item["product_id"]
            bodies[f"GET /products/{product_id}"] = store.get_record("products", product_id)
    if resource := RESOURCES_BY_TOOL.get(call.tool):
        method = "PUT" if resource in _PUT_RESOURCES else "POST"
        bodies[f"{method} {path}/{resource}"] = {}
    return copy.deepcopy(bodies)


def _build_test(database: Mapping[str, Json], case: Case, results: list[CallResult]) -> Json:
    store = Store(database)
    steps: list[Json] = [{"open": TASK_NAME, "subject": case.user_id}]
    for (call, _), result in zip(iterate_calls(case, store), results, strict=True):
        expectation = {"state": result.state, "code": result.code, "reason": result.detail}
        expectation = {name: value for name, value in expectation.items() if value}
        replies = {
            request: {"body": body} for request, body in _collect_bodies(store, call).items()
        }
        steps.append(
            {"call": call.tool, "params": call.params, "replies": replies, "expect": expectation}
        )
    return {"name": case.name, "steps": steps}


def run_offline(
    database: Mapping[str, Json], cases: list[Case], results_by_name: dict[str, list[CallResult]]
) -> Json:
    """Return the JSON report of `remit test`."""
    with tempfile.TemporaryDirectory() as directory:
        for index, case in enumerate(cases):
            document = {"tests": [_build_test(database, case, results_by_name[case.name])]}
            Path(directory, f"{index:04}.json").write_text(json.dumps(document))
        executable = Path(sys.executable).with_name("remit")
        command = [str(executable), "test", str(TENANT_DIRECTORY), "--tests", directory, "--json"]
        process = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    return json.loads(process.stdout)
