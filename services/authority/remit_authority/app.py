"""Lists everything that the authority service runs."""

from remit_authority import repository, subscribers
from remit_authority.gateway_sessions import GatewaySessionService
from remit_authority.instance_authenticator import InstanceAuthenticator
from remit_authority.mandate_issuer import MandateIssuer
from remit_authority.purge import MandatePurger
from remit_authority.routes import (
    agents,
    keys,
    scim,
    sessions,
    sign_outs,
    tasks,
    tenants,
    token_exchange,
)
from remit_authority.scim.provisioning import ProvisioningService
from remit_authority.scope_finder import MandateScopeFinder
from remit_authority.tasks import TaskService
from remit_authority.tenant_config import TenantConfigService
from remit_authority.token_exchange import TokenExchangeService
from remit_contracts import topics
from remit_runtime.control.archive import ControlArchive
from remit_runtime.control.fence import create_fence_loops
from remit_runtime.control.routes import preview_router, similar_ids_router
from remit_runtime.definition import Application, ServiceDefinition
from remit_runtime.messaging.consumer_group import ConsumerGroup
from remit_runtime.resources import ServiceResources


def create_application(resources: ServiceResources) -> Application:
    """Assemble the service."""
    clock = resources.clock
    control = resources.control
    database = resources.database
    transactions = resources.transactions
    issuer = MandateIssuer(transactions, control, resources.keyring, clock)
    task_service = TaskService(issuer, control, clock)
    purger = MandatePurger(database, transactions)
    provisioning = ProvisioningService(transactions, control)
    archive = ControlArchive(topics.DIRECTORY, resources)
    components = [
        task_service,
        purger,
        GatewaySessionService(database, control, resources.keyring, issuer, task_service, clock),
        InstanceAuthenticator(database, control, resources.jwt_verifier),
        MandateScopeFinder(database),
        provisioning,
        TenantConfigService(transactions, control, is_local=resources.is_local),
        TokenExchangeService(issuer, control, clock),
    ]
    return Application(
        routers=[
            tenants.router,
            agents.router,
            tasks.router,
            sessions.router,
            token_exchange.router,
            scim.router,
            sign_outs.router,
            similar_ids_router,
            preview_router,
            keys.router,
        ],
        components=components,
        consumer_groups=[
            ConsumerGroup(subscribers.handle_erasures, resources, components),
            ConsumerGroup(archive.create_subscription(), resources, [archive]),
        ],
        background_loops=[
            *create_fence_loops(resources, purger),
            archive.create_loop(),
            provisioning.create_resume_loop(),
        ],
        retention_rules=[
            repository.delete_expired_mandates,
            repository.delete_expired_sessions,
            repository.delete_expired_sign_outs,
            repository.delete_expired_proposals,
        ],
        format_error=scim.format_error,
    )


DEFINITION = ServiceDefinition("authority", create_application)
