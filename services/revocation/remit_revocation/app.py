"""Lists everything that the revocation service runs."""

from remit_contracts import topics
from remit_revocation import routes, subscribers
from remit_revocation.containment import ContainmentTracker
from remit_revocation.expiry import TombstoneExpiry
from remit_revocation.revocations import RevocationService
from remit_revocation.scope_verifier import ScopeVerifier
from remit_runtime.background import BackgroundLoop
from remit_runtime.control.archive import ControlArchive
from remit_runtime.definition import Application, ServiceDefinition
from remit_runtime.messaging.consumer_group import ConsumerGroup
from remit_runtime.resources import ServiceResources

_EXPIRY_INTERVAL_S = 3600


def create_application(resources: ServiceResources) -> Application:
    """Assemble the service."""
    state = resources.control.state
    tracker = ContainmentTracker(
        resources.transactions, resources.control, resources.database_guard, resources.clock
    )
    revocations = RevocationService(resources.transactions, state, tracker, resources.clock)
    expiry = TombstoneExpiry(resources.transactions, resources.control, resources.clock)
    archive = ControlArchive(topics.REVOCATIONS, resources, revocations.reissue_tombstone)
    components = [tracker, revocations, ScopeVerifier(resources.settings, state)]
    return Application(
        routers=[routes.router],
        components=components,
        consumer_groups=[
            ConsumerGroup(subscribers.handle_reports, resources, components),
            ConsumerGroup(archive.create_subscription(), resources, [archive]),
        ],
        background_loops=[
            BackgroundLoop("following the fence", tracker.follow_fence),
            BackgroundLoop("expiring tombstones", expiry.expire_tombstones, _EXPIRY_INTERVAL_S),
            archive.create_loop(),
        ],
    )


DEFINITION = ServiceDefinition("revocation", create_application)
