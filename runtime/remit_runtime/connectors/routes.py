"""The route through which an operator sees a service's open circuit breakers."""

from typing import Annotated

from fastapi import APIRouter

from remit_contracts.operations_schemas import OPERATOR_POWERS, PausedSystem, PausedSystemList
from remit_contracts.types import Name
from remit_runtime.api.dependencies import provide
from remit_runtime.api.parameters import TENANT_PATH
from remit_runtime.api.route import StrictRoute
from remit_runtime.auth.dependencies import require_power
from remit_runtime.connectors.circuit_breaker import CircuitBreakers

paused_systems_router = APIRouter(route_class=StrictRoute)


@paused_systems_router.get(
    f"{TENANT_PATH}/paused-systems", dependencies=[require_power(*OPERATOR_POWERS)]
)
async def list_paused_systems(
    tenant: Name, breakers: Annotated[CircuitBreakers, provide(CircuitBreakers)]
) -> PausedSystemList:
    """List the tenant's business systems to which this service holds back its calls."""
    systems = [
        PausedSystem(system=key.system, kind=key.kind, since=outage.opened_at, cause=outage.cause)
        for key, outage in breakers.list_active_outages(tenant)
    ]
    return PausedSystemList(systems=systems)
