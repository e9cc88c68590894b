"""The shared workload: a payment under a three-hop mandate, with twenty policies and a budget."""

import asyncio
import statistics
import timeit
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus

import httpx
from aiohttp import web

from remit import AsyncPerson, Mandate
from remit_contracts.types import Json
from remit_examples.example_tenant import ExampleTenant
from remit_examples.systems.base import Backend

ROOT_AGENT = "concierge"
MIDDLE_AGENT = "operations"
LEAF_AGENT = "payments"
TASK_COUNT = 1000
# The number of concurrent requests while a benchmark creates its mandates.
SETUP_CONCURRENCY = 64
LINE_TEXT = "x" * 50
_STALL_DURATION_S = 3600


class PaymentBackend(Backend):
    """The business system that every benchmark target calls."""

    def list_routes(self) -> list[web.RouteDef]:
        """Return a payment route, a route that stalls, and a route for facts of a given size."""
        return [
            web.post("/payments", self._create_payment),
            web.post("/stalled", self._stall_request),
            web.get("/lines", self._list_lines),
        ]

    async def _list_lines(self, request: web.Request) -> web.Response:
        return web.json_response({"lines": [LINE_TEXT] * int(request.query["size"])})

    async def _stall_request(self, request: web.Request) -> web.Response:
        await asyncio.sleep(_STALL_DURATION_S)
        raise web.HTTPTooManyRequests

    async def _create_payment(self, request: web.Request) -> web.Response:
        await request.json()
        self.effect_count += 1
        return web.json_response({"id": f"p-{self.effect_count}"}, status=HTTPStatus.CREATED)


type BenchmarkTenant = ExampleTenant[PaymentBackend]


def _build_policies(tool_names: list[str], policy_count: int) -> str:
    """Return one permit policy, and forbid policies that are spread evenly over the tools."""
    policies = ["permit (principal, action, resource);"]
    for number in range(policy_count - 1):
        tool_name = tool_names[number % len(tool_names)]
        policies.append(
            f'forbid (principal, action == Action::"{tool_name}", resource) when '
            f'{{ context.params.order == "blocked-{number}" && '
            f'context.params.amount.greaterThan(decimal("{number}.0")) }};'
        )
    return "\n".join(policies)


def configure_payments(config: Json, tool_count: int = 1, policy_count: int = 20) -> None:
    """Change the shop example's `config` to the payment workload. The first tool is `pay`."""
    tool_names = ["pay", *(f"pay{number}" for number in range(1, tool_count))]
    tool = {
        "kind": "write",
        "system": "shop",
        "params": {"order": "string", "amount": "money"},
        "call": {
            "path": "/payments",
            "body": {"order": "$params.order", "amount": "$params.amount"},
            "object": "id",
        },
    }
    config["tools"] = {name: tool | {"spends": {"EUR": "amount"}} for name in tool_names}
    config["systems"] = {"shop": config["systems"]["shop"] | {"timeout": "10s"}}
    payer_role = {"tools": {name: {"params": {"amount": {"max": 500}}} for name in tool_names}}
    config["roles"] = {
        "owner": config["roles"]["owner"],
        "customer": payer_role,
        "support": payer_role,
        "researcher": payer_role,
    }
    config["sign_in"]["people"] = {"admin": "owner"}
    config["approvals"] = {}
    config["tasks"] = {
        "pay": {
            "purpose": "paying",
            "roles": "customer",
            "agents": ROOT_AGENT,
            "budgets": {"EUR": "100000000"},
            "tools": {"pay": {"params": {"order": {"prefix": "o-"}}}},
        }
    }
    config["policies"] = {"policies.cedar": _build_policies(tool_names, policy_count)}


def build_payment_params(order_number: int) -> dict[str, Json]:
    """Return the parameters of one call of the tool `pay`."""
    return {"order": f"o-{order_number}", "amount": "12.50"}


async def map_concurrently[T, R](
    function: Callable[[T], Awaitable[R]], items: Iterable[T], max_concurrency: int
) -> list[R]:
    """Await `function` for each of `items`, and return the results in order of completion."""
    remaining_items = iter(items)
    results = []

    async def run_worker() -> None:
        for item in remaining_items:
            results.append(await function(item))

    await asyncio.gather(*(run_worker() for _ in range(max_concurrency)))
    return results


def create_async_customer(tenant: BenchmarkTenant) -> AsyncPerson:
    """Return a client for the customer who opens the tasks. The caller must close it."""
    return AsyncPerson.local(
        "c-104", tenant=tenant.tenant, groups=["customers"], home=tenant.stack.home
    )


async def open_tasks(tenant: BenchmarkTenant, task_count: int) -> list[Mandate]:
    """Open `task_count` tasks, and return the third-hop mandate of each."""
    async with (
        create_async_customer(tenant) as customer,
        tenant.create_async_agent(ROOT_AGENT) as root_agent,
        tenant.create_async_agent(MIDDLE_AGENT) as middle_agent,
    ):

        async def open_task(_: int) -> Mandate:
            root_mandate = await customer.open_task("pay", agent=ROOT_AGENT)
            middle_mandate = await root_agent.delegate(root_mandate, MIDDLE_AGENT)
            leaf_permissions = {"pay": {"params": {"amount": {"max": 100}}}}
            return await middle_agent.delegate(middle_mandate, LEAF_AGENT, leaf_permissions)

        return await map_concurrently(open_task, range(task_count), SETUP_CONCURRENCY)


@contextmanager
def sign_in_to_console(tenant: BenchmarkTenant) -> Iterator[Callable[[str], object]]:
    """Sign in as the admin, and yield a function that loads one of the tenant's pages by path."""
    url = tenant.stack.addresses["console"]
    code = tenant.stack.home.console_code_path.read_text()
    with httpx.Client(base_url=url, headers={"Origin": url}, timeout=60) as client:
        client.post("/sign-in", data={"tenant": tenant.tenant, "name": "admin", "code": code})
        yield lambda path: client.get(f"/t/{tenant.tenant}/{path}").raise_for_status()


def convert_to_ms(duration_s: float) -> float:
    """Convert seconds to milliseconds, rounded to one decimal place."""
    return round(duration_s * 1000, 1)


def compute_percentiles(durations_s: Sequence[float]) -> dict[str, float]:
    """Return the `p50_ms` and the `p99_ms` of `durations_s`."""
    cut_points = statistics.quantiles(durations_s, n=100, method="inclusive")
    percentiles = dict(enumerate(cut_points, start=1))
    return {"p50_ms": convert_to_ms(percentiles[50]), "p99_ms": convert_to_ms(percentiles[99])}


def measure_median_ms(operation: Callable[[], object], repeat_count: int) -> float:
    """Call `operation` `repeat_count` times, and return the median duration."""
    durations_s = timeit.repeat(operation, number=1, repeat=repeat_count)
    return convert_to_ms(statistics.median(durations_s))
