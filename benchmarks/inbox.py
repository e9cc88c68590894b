"""Measures an approver's inbox, and the count that the menu polls, with many waiting requests."""

import argparse
import json
from collections.abc import Callable

from benchmarks.workload import (
    LEAF_AGENT,
    BenchmarkTenant,
    PaymentBackend,
    configure_payments,
    map_concurrently,
    measure_median_ms,
    open_tasks,
    sign_in_to_console,
)
from remit_contracts.types import Json
from remit_examples.example_tenant import ExampleTenant
from remit_examples.systems.base import run_in_background
from remit_stack.stack import Stack

_SAMPLE_COUNT = 15
_TASK_COUNT = 100
_SETUP_CONCURRENCY = 50
_SELECTED_COUNT = 50
# The first count of each of these people finds no index.
_OTHER_APPROVERS = [f"approver-{number}" for number in range(5)]


def _configure_tenant(config: Json) -> None:
    """Configure the payment workload, with an approval for every payment."""
    configure_payments(config)
    config["tools"]["pay"]["title"] = "Pay $params.amount EUR for $params.order"
    config["roles"]["owner"]["approves"] = {"pay": {}}
    config["sign_in"]["people"] |= dict.fromkeys(_OTHER_APPROVERS, "owner")
    config["approvals"] = {"held": {"needs": {"owner": 1}}}
    config["policies"]["held.cedar"] = '@approval("held") forbid (principal, action, resource);'


async def _create_requests(tenant: BenchmarkTenant, request_count: int) -> None:
    mandates = await open_tasks(tenant, _TASK_COUNT)
    async with tenant.create_async_agent(LEAF_AGENT) as agent:

        async def submit_action(index: int) -> None:
            params = {"order": f"o-{index}", "amount": "1"}
            await agent.act(mandates[index % len(mandates)], "pay", params)

        await map_concurrently(submit_action, range(request_count), _SETUP_CONCURRENCY)


def _measure_inbox(tenant: BenchmarkTenant, request_count: int) -> dict[str, float]:
    """Return the median duration of each case in milliseconds."""
    requests = tenant.admin.list_approvals()
    if len(requests) != request_count:
        raise RuntimeError(f"{len(requests)} requests wait, and not {request_count}")
    others = [tenant.create_person(name) for name in _OTHER_APPROVERS]
    results = {
        "count, first": measure_median_ms(lambda: others.pop().count_approvals(), len(others))
    }
    selection = "&".join(f"action={request.action}" for request in requests[:_SELECTED_COUNT])
    with sign_in_to_console(tenant) as load_page:
        cases: dict[str, Callable[[], object]] = {
            "count": tenant.admin.count_approvals,
            "console: inbox": lambda: load_page("approvals"),
            "console: search": lambda: load_page("approvals?search=o-77&sort=newest"),
            "console: a request": lambda: load_page(f"approvals/{requests[0].action}"),
            "console: review 50": lambda: load_page(f"approvals/selected?{selection}"),
            "list every request": tenant.admin.list_approvals,
        }
        results |= {name: measure_median_ms(case, _SAMPLE_COUNT) for name, case in cases.items()}
    return results


def main() -> None:
    """Fill an inbox on a temporary stack, and print the results as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1000)
    request_count = parser.parse_args().requests
    with (
        Stack.temporary(console=True) as stack,
        ExampleTenant(stack, "shop", PaymentBackend(), _configure_tenant) as tenant,
    ):
        run_in_background(_create_requests(tenant, request_count)).result()
        print(json.dumps(_measure_inbox(tenant, request_count)))


if __name__ == "__main__":
    main()
