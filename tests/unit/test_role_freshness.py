"""Which callers are authenticated while the control state cannot be brought up to date."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from remit_contracts.types import PLATFORM
from remit_runtime.auth.dependencies import RoleFreshness, require_power
from remit_runtime.errors import DependencyUnavailableError


def authenticate_during_outage(freshness, tenant):
    """Return the caller that a process finds which knows only the tenant `acme`."""
    control = SimpleNamespace(
        state=SimpleNamespace(tenants={"acme": None}),
        wait_for_barrier=AsyncMock(side_effect=DependencyUnavailableError),
    )
    caller = Mock(powers={"revoke"})
    authenticator = SimpleNamespace(identify_caller=AsyncMock(return_value=caller))
    request = Mock()
    request.app.state.resources = SimpleNamespace(control=control, authenticator=authenticator)
    authenticate = require_power("revoke", freshness=freshness).dependency
    return asyncio.run(authenticate(request, tenant, "token"))


@pytest.mark.parametrize("freshness", RoleFreshness)
def test_a_tenant_that_is_not_loaded_yet_is_an_outage_and_not_a_refusal(freshness):
    with pytest.raises(DependencyUnavailableError):
        authenticate_during_outage(freshness, "other")


@pytest.mark.parametrize("tenant", ["acme", PLATFORM])
def test_only_a_call_that_stops_work_accepts_the_last_known_roles(tenant):
    for freshness in (RoleFreshness.CURRENT_IF_AVAILABLE, RoleFreshness.LAST_KNOWN):
        assert authenticate_during_outage(freshness, tenant).powers == {"revoke"}
    with pytest.raises(DependencyUnavailableError):
        authenticate_during_outage(RoleFreshness.CURRENT, tenant)
