"""A SCIM change is not reported before it is in force."""

import asyncio
from contextlib import nullcontext
from unittest.mock import AsyncMock, Mock

import pytest

from remit_authority.scim.provisioning import ProvisioningService
from remit_authority.scim.repository import UserState
from remit_authority.scim.resources import ScimResource
from remit_contracts.decisions import ControlVersions
from remit_contracts.error_codes import RefusalError

STORED_VERSION = 7


@pytest.mark.parametrize(
    "stored_user",
    [None, ScimResource("Users", "id", "ann", "ann", is_active=False)],
    ids=["deleted", "deactivated"],
)
def test_a_repeated_removal_is_unavailable_until_the_first_is_in_force(stored_user):
    unit_of_work = AsyncMock(**{"fetch_one.return_value": STORED_VERSION})
    repository = AsyncMock(tenant="shop")
    repository.find_resource.return_value = stored_user
    repository.has_duplicate.return_value = False
    repository.load_user_states.return_value = {"ann": UserState(is_active=False, groups=None)}
    control = AsyncMock(**{"wait_until_enforced.return_value": False})
    control.state.versions = ControlVersions(directory=STORED_VERSION - 1)
    service = ProvisioningService(Mock(begin=lambda: nullcontext(unit_of_work)), control)
    patch = {"Operations": [{"op": "replace", "path": "active", "value": False}]}

    with pytest.raises(RefusalError) as exc_info:
        asyncio.run(service.patch_resource(repository, "Users", "id", patch))
    assert exc_info.value.code == "unavailable"
    awaited_versions, _ = control.wait_until_enforced.call_args.args
    assert awaited_versions.directory == STORED_VERSION
