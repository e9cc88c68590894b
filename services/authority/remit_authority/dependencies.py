"""The FastAPI dependencies of the authority service."""

from typing import Annotated

from fastapi import Depends

from remit_authority import repository
from remit_authority.gateway_sessions import GatewaySessionService
from remit_authority.instance_authenticator import InstanceAuthenticator
from remit_authority.scim.provisioning import ProvisioningService
from remit_authority.scim.repository import ScimRepository
from remit_authority.tasks import TaskService
from remit_authority.tenant_config import TenantConfigService
from remit_authority.token_exchange import TokenExchangeService
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.types import Id, Name
from remit_rules.compiled_config import CompiledTenantConfig
from remit_runtime.api.dependencies import ControlDep, DatabaseDep, provide
from remit_runtime.auth.authenticator import Authenticator, Caller
from remit_runtime.auth.dependencies import require_power

AuthenticatorDep = Annotated[Authenticator, provide(Authenticator)]
GatewaySessionServiceDep = Annotated[GatewaySessionService, provide(GatewaySessionService)]
InstanceAuthenticatorDep = Annotated[InstanceAuthenticator, provide(InstanceAuthenticator)]
ProvisioningServiceDep = Annotated[ProvisioningService, provide(ProvisioningService)]
TaskServiceDep = Annotated[TaskService, provide(TaskService)]
TenantConfigServiceDep = Annotated[TenantConfigService, provide(TenantConfigService)]
TokenExchangeServiceDep = Annotated[TokenExchangeService, provide(TokenExchangeService)]


async def load_base_config(tenant: Name, control: ControlDep) -> CompiledTenantConfig | None:
    """Wait for the barrier, and return the tenant's configuration, or None for a new tenant."""
    await control.wait_for_barrier()
    return control.state.tenants.get(tenant)


async def refuse_ended_session(database: DatabaseDep, session: Id | None = None) -> None:
    """Refuse a request whose `session` parameter names a console session that was signed out."""
    if not session:
        return
    async with database.connect() as connection:
        is_signed_out = await repository.is_signed_out(connection, session)
    if is_signed_out:
        raise RefusalError(ErrorCode.SESSION_ENDED)


async def authenticate_provisioner(
    tenant: Name, caller: Annotated[Caller, require_power("provision")], control: ControlDep
) -> ScimRepository:
    """Return the repository of the users and groups that the calling machine provisions."""
    config = control.get_tenant_config(tenant).config
    machine = config.machines[caller.identity.id]
    return ScimRepository(
        tenant=tenant,
        issuer=machine.issuer or config.sign_in[0].issuer,
        subject_attribute=machine.subject_attribute,
        provisioner=caller.identity.subject,
    )


BaseConfigDep = Annotated[CompiledTenantConfig | None, Depends(load_base_config)]
ScimRepositoryDep = Annotated[ScimRepository, Depends(authenticate_provisioner)]
