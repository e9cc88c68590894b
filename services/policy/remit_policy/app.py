"""Lists everything that the policy service runs."""

from functools import partial

from remit_policy import repository, subscribers
from remit_policy.access_evaluation import AccessEvaluator
from remit_policy.approvals import ApprovalService
from remit_policy.closures import ClosureRecorder
from remit_policy.config_watcher import ConfigWatcher
from remit_policy.decision_applier import DecisionApplier
from remit_policy.decisions import DecisionService
from remit_policy.edits import EditValidator
from remit_policy.history import HistoryReader
from remit_policy.inbox import InboxService
from remit_policy.job_payloads import PolicyJobPayload, get_decision_deadline
from remit_policy.notifications.email import EmailChannel
from remit_policy.notifications.notifier import ApprovalNotifier
from remit_policy.notifications.slack.integration import SlackIntegration
from remit_policy.notifications.webhook import ApprovalWebhookChannel
from remit_policy.purge import ApproverScopeFinder, PolicyPurger
from remit_policy.recovery import PolicyRecoveryHandler
from remit_policy.routes import approvals, authzen, inbox, slack
from remit_policy.withdrawals import WithdrawalService
from remit_runtime.background import BackgroundLoop
from remit_runtime.connectors.circuit_breaker import CircuitBreakers
from remit_runtime.connectors.routes import paused_systems_router
from remit_runtime.connectors.smtp_client import SmtpClient
from remit_runtime.connectors.system_client import SystemClient
from remit_runtime.control.fence import create_fence_loops
from remit_runtime.control.routes import preview_router, similar_ids_router
from remit_runtime.definition import Application, ServiceDefinition
from remit_runtime.jobs.action_job import get_concurrency_limit
from remit_runtime.jobs.breaker_monitor import BreakerMonitor
from remit_runtime.jobs.deliveries import DeliveryQueue
from remit_runtime.jobs.repository import JobRepository
from remit_runtime.jobs.scheduler import JobScheduler
from remit_runtime.messaging.consumer_group import ConsumerGroup
from remit_runtime.resources import ServiceResources


def create_application(resources: ServiceResources) -> Application:
    """Assemble the service."""
    clock = resources.clock
    control = resources.control
    state = control.state
    database = resources.database
    transactions = resources.transactions

    breakers = CircuitBreakers(clock)
    systems = SystemClient(resources.http_client, resources.secrets, breakers)
    history = HistoryReader(database, state)
    jobs = JobRepository(PolicyJobPayload, clock)
    scheduler = JobScheduler(
        jobs, database, control, partial(get_concurrency_limit, state), get_decision_deadline
    )
    slack_integration = SlackIntegration(jobs, resources)
    channels = [
        ApprovalWebhookChannel(resources.http_client, resources.secrets, clock),
        EmailChannel(SmtpClient(resources.http_client, resources.secrets), clock),
        slack_integration.channel,
    ]
    notifications = DeliveryQueue("notices", channels, resources)
    notifier = ApprovalNotifier(channels, notifications, state)
    applier = DecisionApplier(state, notifier, clock)
    decisions = DecisionService(
        jobs, scheduler, applier, systems, history, transactions, control, clock
    )
    closures = ClosureRecorder(jobs)
    withdrawals = WithdrawalService(closures, database, transactions)
    approval_service = ApprovalService(
        jobs=jobs,
        scheduler=scheduler,
        closures=closures,
        notifier=notifier,
        withdrawals=withdrawals,
        edit_validator=EditValidator(systems, history, state, clock),
        database=database,
        transactions=transactions,
        state=state,
        clock=clock,
    )
    evaluator = AccessEvaluator(
        systems, history, resources.mandate_tokens, resources.keyring, transactions, control, clock
    )
    purger = PolicyPurger(jobs, decisions, notifications, database, state)
    inbox_service = InboxService(jobs, database, state, clock)
    config_watcher = ConfigWatcher(jobs, database, control)

    components = [
        decisions,
        approval_service,
        inbox_service,
        notifier,
        evaluator,
        purger,
        breakers,
        ApproverScopeFinder(database),
    ]
    application = Application(
        routers=[
            slack.add_group_refresh(approvals.router, inbox.router),
            authzen.router,
            similar_ids_router,
            preview_router,
            paused_systems_router,
        ],
        components=components,
        consumer_groups=[ConsumerGroup(subscribers.handle_actions, resources, components)],
        background_loops=[
            *scheduler.create_loops("actions", decisions.run_job),
            BreakerMonitor(breakers, jobs, database, control, clock).create_loop(),
            *notifications.create_loops(),
            inbox_service.create_loop(),
            *create_fence_loops(resources, purger),
            BackgroundLoop(
                "requeuing approval requests", config_watcher.requeue_after_config_change
            ),
        ],
        retention_rules=[repository.delete_expired_closures, repository.delete_expired_approvals],
        shutdown_hooks=[scheduler.drain, notifications.drain],
        recovery=PolicyRecoveryHandler(jobs, database, transactions),
    )
    return slack_integration.extend_application(application, approval_service, slack.router)


DEFINITION = ServiceDefinition("policy", create_application)
