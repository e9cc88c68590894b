"""The home page, whose regions say what needs the person, and the counts of the menu."""

from collections.abc import Awaitable, Callable

from fastapi import APIRouter, Response

from remit import Endpoints
from remit_console.dependencies import EmergencyContextDep, RequestContext, RequestContextDep
from remit_console.service_calls import RESPONSE_TIMEOUT_S, call_concurrently, call_service
from remit_contracts.approval_inbox import InboxQuery
from remit_contracts.operations_schemas import OPERATOR_POWERS
from remit_contracts.types import SERVICES, ServiceName

router = APIRouter()

_LISTED_ITEM_COUNT = 3
_SERVICES_WITH_BREAKERS: tuple[ServiceName, ...] = ("executor", "policy")


def _render_section(context: RequestContext, section: str, **variables: object) -> Response:
    return context.render_page(f"home/{section}", max_items=_LISTED_ITEM_COUNT, **variables)


@router.get("/")
async def show_home(context: EmergencyContextDep) -> Response:
    """Show a region for each thing that the person may have to deal with."""
    return context.render_page("home")


@router.get("/home/approvals")
async def show_waiting_approvals(context: RequestContextDep) -> Response:
    """Show the approval requests that the person has still to answer."""
    with call_service(context, "policy") as client:
        query = InboxQuery(show="unanswered", limit=_LISTED_ITEM_COUNT)
        inbox = await client.search_approvals(query)
    return _render_section(context, "approvals", inbox=inbox)


@router.get("/home/doubts")
async def show_actions_in_doubt(context: RequestContextDep) -> Response:
    """Show the actions in doubt."""
    with call_service(context, "executor") as client:
        count = await client.count_unsettled()
        actions = (await client.get_unsettled_page()).actions if count else []
    return _render_section(context, "doubts", count=count, actions=actions)


@router.get("/home/anomalies")
async def show_open_anomalies(context: RequestContextDep) -> Response:
    """Show the anomalies that nobody has acknowledged."""
    with call_service(context, "evidence") as client:
        page = await client.list_anomalies(limit=_LISTED_ITEM_COUNT)
    return _render_section(context, "anomalies", page=page)


@router.get("/home/kill-switches")
async def show_kill_switches(context: EmergencyContextDep) -> Response:
    """Show the kill switches that are in force."""
    with call_service(context, "revocation") as client:
        in_force = await client.list_kill_switches()
    return _render_section(context, "kill_switches", in_force=in_force)


@router.get("/home/systems")
async def show_paused_systems(context: RequestContextDep) -> Response:
    """Show each business system that has an open circuit breaker, with its earliest outage."""
    client = context.person.with_timeout(RESPONSE_TIMEOUT_S)
    breakers_by_service, silent_services = await call_concurrently(
        _SERVICES_WITH_BREAKERS, client.list_paused_systems
    )
    breakers = [breaker for each in breakers_by_service.values() for breaker in each]
    breakers.sort(key=lambda breaker: breaker.since, reverse=True)
    systems = {breaker.system: breaker for breaker in breakers}
    return _render_section(
        context, "systems", systems=list(systems.values()), silent_services=silent_services
    )


@router.get("/home/services")
async def show_service_health(context: EmergencyContextDep) -> Response:
    """Show the services of which a replica is not ready."""
    context.require_power(*OPERATOR_POWERS)
    endpoints = context.person.endpoints

    async def check_replica(replica: tuple[ServiceName, str]) -> None:
        service, url = replica
        client = context.person.with_timeout(RESPONSE_TIMEOUT_S)
        client.endpoints = Endpoints({service: [url]})
        await client.check_readiness(service)

    replicas = [(service, url) for service in SERVICES for url in endpoints.list_urls(service)]
    _, failed_replicas = await call_concurrently(replicas, check_replica)
    failed_services = [service for service, _ in failed_replicas]
    replica_counts = {
        service: (failed_services.count(service), len(endpoints.list_urls(service)))
        for service in failed_services
    }
    return _render_section(context, "services", replica_counts=replica_counts)


@router.get("/menu-counts")
async def get_menu_counts(context: RequestContextDep) -> dict[str, int | None]:
    """Return the count of each menu entry that has one. It is None if its service is silent."""
    client = context.person.with_timeout(RESPONSE_TIMEOUT_S)

    async def count_approvals() -> int:
        return (await client.count_approvals()).unanswered

    async def count_anomalies() -> int:
        return (await client.list_anomalies(limit=1)).open_count

    counters: dict[str, Callable[[], Awaitable[int]]] = {}
    if context.caller.approves:
        counters["approvals"] = count_approvals
    if context.has_power("settle"):
        counters["operations"] = client.count_unsettled
    if context.has_power("watch"):
        counters["monitoring"] = count_anomalies
    counts, silent_sections = await call_concurrently(counters, lambda name: counters[name]())
    return {**counts, **dict.fromkeys(silent_sections)}
