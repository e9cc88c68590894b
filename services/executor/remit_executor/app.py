"""Lists everything that the executor runs."""

from functools import partial

from remit_executor import repository, subscribers
from remit_executor.attempt_results import AttemptResultRecorder
from remit_executor.breaker_store import DatabaseBreakerStore
from remit_executor.call_slots import SystemSlots
from remit_executor.command_intake import CommandIntake
from remit_executor.compensation import Compensator
from remit_executor.connectors.call_sender import CallSender
from remit_executor.direct_claims import DirectClaimer
from remit_executor.gate import Gate
from remit_executor.job_payloads import IN_DOUBT_TAG, ExecutionJobPayload, get_start_deadline
from remit_executor.job_runner import ExecutionJobRunner
from remit_executor.outage_guard import OutageGuard
from remit_executor.purge import ExecutorPurger
from remit_executor.recovery import ExecutorRecovery
from remit_executor.routes import budgets, conversations, effects, progress, settlements, workers
from remit_executor.tables import ClaimRow
from remit_runtime.background import BackgroundLoop
from remit_runtime.connectors.circuit_breaker import CircuitBreakers
from remit_runtime.connectors.routes import paused_systems_router
from remit_runtime.connectors.system_client import SystemClient
from remit_runtime.control.fence import create_fence_loops
from remit_runtime.control.routes import preview_router
from remit_runtime.db.engine import Database
from remit_runtime.definition import Application, ServiceDefinition
from remit_runtime.history.repository import delete_expired_entries
from remit_runtime.jobs.action_job import get_concurrency_limit
from remit_runtime.jobs.breaker_monitor import BreakerMonitor
from remit_runtime.jobs.repository import JobRepository, count_jobs
from remit_runtime.jobs.scheduler import JobScheduler
from remit_runtime.messaging.consumer_group import ConsumerGroup
from remit_runtime.metrics import UNKNOWN_ACTIONS
from remit_runtime.resources import ServiceResources

# Jobs in memory for each call in flight, so that a free slot never waits for the database.
_JOBS_PER_SLOT = 8
_GAUGE_INTERVAL_S = 10


async def _update_in_doubt_gauge(database: Database) -> None:
    async with database.connect() as connection:
        UNKNOWN_ACTIONS.set(await count_jobs(connection, IN_DOUBT_TAG))


def create_application(resources: ServiceResources) -> Application:
    """Assemble the service."""
    database = resources.database
    transactions = resources.transactions
    control = resources.control
    state = control.state
    clock = resources.clock

    jobs = JobRepository(ExecutionJobPayload, clock)
    scheduler = JobScheduler(
        jobs,
        database,
        control,
        lambda key: _JOBS_PER_SLOT * get_concurrency_limit(state, key),
        get_start_deadline,
    )
    gate = Gate(transactions, control, jobs, clock)
    recorder = AttemptResultRecorder(transactions, state, jobs, clock)
    breakers = CircuitBreakers(clock)
    breaker_store = DatabaseBreakerStore(database, breakers)
    systems = SystemClient(resources.http_client, resources.secrets, breakers)
    sender = CallSender(systems, resources.keyring, database)
    guard = OutageGuard(breakers, breaker_store, sender, database, state, clock)
    slots = SystemSlots(state)
    runner = ExecutionJobRunner(
        transactions=transactions,
        state=state,
        jobs=jobs,
        scheduler=scheduler,
        gate=gate,
        recorder=recorder,
        systems=systems,
        sender=sender,
        guard=guard,
        slots=slots,
        clock=clock,
    )
    claimer = DirectClaimer(
        state=state,
        gate=gate,
        runner=runner,
        scheduler=scheduler,
        slots=slots,
        outage_guard=guard,
        database_guard=resources.database_guard,
    )
    compensator = Compensator(transactions, control, jobs, scheduler)
    purger = ExecutorPurger(database, transactions, control, jobs, gate, compensator)
    intake = CommandIntake(state, jobs, scheduler, claimer)
    components = [jobs, recorder, runner, purger, intake, breakers]
    commands = ConsumerGroup(
        subscribers.handle_commands, resources, components, claimer.wait_for_slots
    )
    update_gauge = partial(_update_in_doubt_gauge, database)
    return Application(
        routers=[
            workers.router,
            settlements.router,
            effects.router,
            budgets.router,
            conversations.router,
            progress.router,
            preview_router,
            paused_systems_router,
        ],
        components=components,
        consumer_groups=[commands],
        background_loops=[
            *scheduler.create_loops("actions", runner.run_job),
            BreakerMonitor(breakers, jobs, database, control, clock, breaker_store).create_loop(),
            *create_fence_loops(resources, purger, announces_moves=True),
            BackgroundLoop("counting actions in doubt", update_gauge, _GAUGE_INTERVAL_S),
        ],
        retention_rules=[
            repository.delete_expired_rejections,
            repository.clear_expired_claims,
            repository.delete_expired_breakers,
            repository.delete_expired_progress,
            delete_expired_entries,
        ],
        scope_set_columns=[ClaimRow.scope_set_id],
        shutdown_hooks=[scheduler.drain],
        recovery=ExecutorRecovery(database, transactions, control, jobs, commands, clock),
    )


DEFINITION = ServiceDefinition("executor", create_application)
