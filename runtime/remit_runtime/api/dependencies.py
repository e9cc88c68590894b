"""FastAPI dependencies that give a route the service's shared objects."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import Depends, Request

from remit_runtime.auth.keyring import Keyring
from remit_runtime.auth.mandate_tokens import MandateTokenVerifier
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.db.engine import Database
from remit_runtime.db.transactions import TransactionManager
from remit_runtime.resources import ServiceResources


def get_resources(request: Request) -> ServiceResources:
    """Return the service's resources. Only dependencies call this; a route names what it uses."""
    resources: ServiceResources = request.app.state.resources
    return resources


def provide(component_type: type) -> Any:
    """Return a dependency that gives the service's component, or resource, of `component_type`."""

    async def get_component(request: Request) -> object:
        return request.app.state.components_by_type[component_type]

    return Depends(get_component)


async def read_clock(request: Request) -> datetime:
    """Return the time of the request."""
    return get_resources(request).clock()


CurrentTimeDep = Annotated[datetime, Depends(read_clock)]
ControlDep = Annotated[ControlStateFollower, provide(ControlStateFollower)]
DatabaseDep = Annotated[Database, provide(Database)]
KeyringDep = Annotated[Keyring, provide(Keyring)]
MandateTokensDep = Annotated[MandateTokenVerifier, provide(MandateTokenVerifier)]
TransactionsDep = Annotated[TransactionManager, provide(TransactionManager)]
