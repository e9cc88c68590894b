"""Lists everything that the evidence service runs."""

from remit_evidence import subscribers
from remit_evidence.backfill import IndexBackfill
from remit_evidence.bundle_builder import BundleBuilder
from remit_evidence.decision_reader import DecisionReader
from remit_evidence.erasure import Eraser
from remit_evidence.log_reader import LogReader
from remit_evidence.recorder import Recorder
from remit_evidence.repository.soc import delete_expired_counters
from remit_evidence.routes import (
    actions,
    agents,
    bundles,
    decisions,
    governance,
    log,
    rollout,
    soc,
    tasks,
)
from remit_evidence.soc.feed import SocFeed
from remit_evidence.soc.monitor import ActionMonitor
from remit_evidence.task_reader import TaskReader
from remit_runtime.background import BackgroundLoop
from remit_runtime.definition import Application, ServiceDefinition
from remit_runtime.messaging.consumer_group import ConsumerGroup
from remit_runtime.resources import ServiceResources

_MONITOR_INTERVAL_S = 2
# During an upgrade, a replica of the earlier release may still record actions.
_BACKFILL_INTERVAL_S = 60


def create_application(resources: ServiceResources) -> Application:
    """Assemble the service."""
    database = resources.database
    keyring = resources.keyring
    control = resources.control
    clock = resources.clock
    eraser = Eraser(resources.transactions, control, clock)
    monitor = ActionMonitor(database, resources.transactions, control, keyring, clock)
    backfill = IndexBackfill(database, resources.transactions, control)
    components = [
        eraser,
        Recorder(keyring, control.state, clock),
        BundleBuilder(database, keyring, control.state, clock),
        LogReader(database, keyring, clock),
        SocFeed(database),
        DecisionReader(database, control.state, clock),
        TaskReader(database, control.state, clock),
    ]
    return Application(
        routers=[
            bundles.router,
            actions.router,
            decisions.router,
            log.router,
            agents.router,
            governance.router,
            soc.router,
            tasks.router,
            rollout.router,
        ],
        components=components,
        consumer_groups=[ConsumerGroup(subscribers.record_events, resources, components)],
        background_loops=[
            BackgroundLoop(
                "looking for stuck actions and gaps",
                monitor.detect_stuck_actions,
                interval_s=_MONITOR_INTERVAL_S,
            ),
            BackgroundLoop("applying retention", eraser.apply_retention),
            BackgroundLoop(
                "indexing old actions", backfill.index_old_actions, _BACKFILL_INTERVAL_S
            ),
        ],
        retention_rules=[delete_expired_counters],
    )


# A search needs a plan for its own values.
DEFINITION = ServiceDefinition("evidence", create_application, plan_cache_mode="force_custom_plan")
