"""Lists everything that the intent service runs."""

from remit_intent import routes, subscribers
from remit_intent.admission import IntentAdmission
from remit_intent.backlog.drainer import BacklogDrainer
from remit_intent.backlog.intake import KafkaIntake
from remit_intent.backlog.retention import BacklogRetention
from remit_intent.backlog.store import BacklogStore
from remit_intent.backlog.window import AdmissionWindow
from remit_intent.duplicate_responder import DuplicateResponder
from remit_intent.mandate_status import MandateStatusReader
from remit_intent.outcome_reader import OutcomeReader
from remit_intent.purge import CallbackPurger
from remit_intent.recovery import IntentRecovery
from remit_intent.repository.actions import delete_expired_results
from remit_intent.status_updates import StatusUpdater
from remit_intent.submissions import SubmissionHandler
from remit_intent.waiters import OutcomeWaiters
from remit_runtime.background import BackgroundLoop
from remit_runtime.control.fence import create_fence_loops
from remit_runtime.control.routes import preview_router
from remit_runtime.definition import Application, ServiceDefinition
from remit_runtime.jobs.deliveries import DeliveryQueue
from remit_runtime.jobs.webhooks import WebhookChannel
from remit_runtime.messaging.consumer_group import ConsumerGroup
from remit_runtime.messaging.dead_letters import DeadLetterStore
from remit_runtime.resources import ServiceResources

_GAUGE_INTERVAL_S = 10


def create_application(resources: ServiceResources) -> Application:
    """Assemble the service."""
    database = resources.database
    control = resources.control
    clock = resources.clock
    webhooks = WebhookChannel(resources.http_client, resources.secrets, resources.clock)
    callbacks = DeliveryQueue("callbacks", [webhooks], resources)
    waiters = OutcomeWaiters(database)
    window = AdmissionWindow()
    admission = IntentAdmission(
        resources.transactions, control, resources.mandate_tokens, window, clock
    )
    backlog = BacklogStore(database, clock)
    intake = KafkaIntake(admission, window, backlog, database, clock)
    dead_letters = DeadLetterStore(database, resources.transactions)
    drainer = BacklogDrainer(admission, intake, window, backlog, database, dead_letters)
    backlog_retention = BacklogRetention(database, resources.refusals)
    outcomes = OutcomeReader(database, control, waiters, clock)
    submissions = SubmissionHandler(admission, waiters, outcomes)
    duplicate_responder = DuplicateResponder(resources.transactions)
    updater = StatusUpdater(control, callbacks, waiters, duplicate_responder, window, clock)
    purger = CallbackPurger(callbacks)

    intake_group = ConsumerGroup(subscribers.handle_intents, resources, [intake])
    steps_group = ConsumerGroup(
        subscribers.handle_steps,
        resources,
        [updater],
        serves_only_backlog=window.has_uncontended_backlog,
    )
    poll_loop = BackgroundLoop(
        "polling for other replicas' outcomes",
        lambda: waiters.poll_outcomes(steps_group.owns_all_partitions),
    )
    drain_loop = BackgroundLoop(
        "admitting parked intents",
        lambda: drainer.admit_parked_intents(steps_group.owns_all_partitions),
    )
    return Application(
        routers=[routes.router, preview_router],
        components=[submissions, outcomes, MandateStatusReader(control, clock), purger],
        consumer_groups=[intake_group, steps_group],
        background_loops=[
            *callbacks.create_loops(),
            *create_fence_loops(resources, purger),
            poll_loop,
            BackgroundLoop("answering duplicate intents", duplicate_responder.respond_to_batch),
            drain_loop,
            BackgroundLoop(
                "measuring the backlog", backlog_retention.update_gauge, _GAUGE_INTERVAL_S
            ),
        ],
        retention_rules=[
            delete_expired_results,
            backlog_retention.delete_expired_intents,
        ],
        shutdown_hooks=[callbacks.drain],
        recovery=IntentRecovery(database, control, clock),
    )


DEFINITION = ServiceDefinition("intent", create_application)
