"""Starts and stops a service's consumers and loops, and the loops that every service has."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import cached_property
from typing import Any

from faststream.specification.base import Specification

from remit_contracts import limits
from remit_runtime.background import BackgroundLoop, create_background_task
from remit_runtime.db.migrate import is_schema_current
from remit_runtime.definition import Application
from remit_runtime.errors import ConfigurationError, DependencyUnavailableError
from remit_runtime.jobs.repository import count_jobs
from remit_runtime.jobs.scope_sets import delete_unused_scope_sets
from remit_runtime.messaging import outbox_repository
from remit_runtime.messaging import repository as messaging_repository
from remit_runtime.messaging.asyncapi import build_asyncapi_document
from remit_runtime.messaging.inbox_expiry import InboxExpiry
from remit_runtime.messaging.outbox_sweeper import OutboxSweeper
from remit_runtime.metrics import DEAD_LETTERS, JOBS, OUTBOX_AGE
from remit_runtime.recovery.repository import delete_expired_recovery_rows
from remit_runtime.recovery.restore_detector import RestoreDetector
from remit_runtime.resources import ServiceResources
from remit_runtime.retry import retry_until_available
from remit_runtime.startup_checks import find_unsafe_database_settings

_OUTBOX_INTERVAL_S = 1
_SWEEP_INTERVAL_S = 5
_TOPIC_INTERVAL_S = 5
_KEY_RELOAD_INTERVAL_S = 1
_GAUGE_INTERVAL_S = 10
_RETENTION_INTERVAL_S = 3600
_SHUTDOWN_TIMEOUT_S = 5


class ServiceLifecycle:
    """Runs everything in an `Application` except its HTTP API."""

    def __init__(self, resources: ServiceResources, application: Application) -> None:
        self._resources = resources
        self._application = application
        self._inbox_expiry = InboxExpiry()
        self._tasks: set[asyncio.Task[Any]] = set()

    @property
    def has_started(self) -> bool:
        """Whether the database is verified, and every consumer has joined its group once."""
        is_verified = self._resources.database_guard.verified_identity is not None
        return is_verified and all(group.has_joined for group in self._application.consumer_groups)

    @cached_property
    def asyncapi_document(self) -> Specification:
        """The description of the service's subscribers and publishers."""
        subscriptions = [group.subscription for group in self._application.consumer_groups]
        return build_asyncapi_document(self._resources.service_name, subscriptions)

    @asynccontextmanager
    async def run(self) -> AsyncIterator[None]:
        """Run the service during the block. It starts even while Kafka is down."""
        resources = self._resources
        resources.database_guard.is_enforced = self._application.recovery is not None
        try:
            await retry_until_available("opening the database", self._check_database)
            for loop in self._list_loops():
                self._start_task(loop.run_forever())
            self._start_task(retry_until_available("connecting to Kafka", resources.outbox.connect))
            self._start_dead_letter_retries()
            yield
            await asyncio.gather(*(hook() for hook in self._application.shutdown_hooks))
        finally:
            for task in self._tasks:
                task.cancel()
            with suppress(Exception):
                async with asyncio.timeout(_SHUTDOWN_TIMEOUT_S):
                    await asyncio.gather(*self._tasks, return_exceptions=True)
                    await asyncio.gather(
                        resources.outbox.close(),
                        resources.topic_monitor.close(),
                        resources.http_client.close(),
                    )
                    await resources.database.close()

    def _start_task(self, coroutine: Coroutine[Any, Any, object]) -> None:
        """Run `coroutine` until it ends or the service stops."""
        task = create_background_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _list_loops(self) -> list[BackgroundLoop]:
        resources = self._resources
        restore_detector = RestoreDetector(resources, self._application.recovery)
        topic_monitor = resources.topic_monitor
        sweeper = OutboxSweeper(resources.service_name, resources.database, topic_monitor)
        return [
            BackgroundLoop("following the stored changes", resources.control.follow_database),
            BackgroundLoop("following the control topics", resources.control.follow_topics),
            BackgroundLoop("watching the topics", topic_monitor.refresh_ids, _TOPIC_INTERVAL_S),
            BackgroundLoop("sweeping the outbox", sweeper.sweep_rows, _SWEEP_INTERVAL_S),
            BackgroundLoop("republishing", resources.outbox.republish_pending, _OUTBOX_INTERVAL_S),
            BackgroundLoop("reloading the keys", self._reload_keys, _KEY_RELOAD_INTERVAL_S),
            BackgroundLoop("checking for a restore", restore_detector.check_database),
            BackgroundLoop("updating gauges", self._update_gauges, _GAUGE_INTERVAL_S),
            BackgroundLoop(
                "deleting expired rows", self._delete_expired_rows, _RETENTION_INTERVAL_S
            ),
            *(
                BackgroundLoop(f"consuming as {group.subscription.group_id}", group.run_session)
                for group in self._application.consumer_groups
            ),
            *self._application.background_loops,
        ]

    async def _check_database(self) -> None:
        service_name = self._resources.service_name
        async with self._resources.database.connect() as connection:
            if not await is_schema_current(connection, service_name):
                raise ConfigurationError(
                    f"the {service_name} schema is not this release's; run `remit setup`"
                )
            if self._resources.is_local:
                return
            problems = await find_unsafe_database_settings(connection)
        if problems:
            raise ConfigurationError("\n".join(problems))

    def _start_dead_letter_retries(self) -> None:
        for group in self._application.consumer_groups:
            self._start_task(
                retry_until_available("retrying dead letters", group.retry_dead_letters)
            )

    async def _reload_keys(self) -> None:
        try:
            has_changed = self._resources.keyring.reload_keys()
        except ConfigurationError as error:
            # New files can arrive one after the other. Until they agree, the last good keys serve.
            raise DependencyUnavailableError(str(error)) from None
        if has_changed:
            self._resources.mandate_tokens.clear_cache()
            self._resources.control.reread_if_key_was_unknown()
            self._start_dead_letter_retries()

    async def _update_gauges(self) -> None:
        async with self._resources.database.connect() as connection:
            OUTBOX_AGE.set(await outbox_repository.get_outbox_age_s(connection))
            DEAD_LETTERS.set(await messaging_repository.count_dead_letters(connection))
            JOBS.set(await count_jobs(connection))

    async def _delete_expired_rows(self) -> None:
        cutoff = self._resources.clock() - timedelta(days=limits.COPY_LIFE_DAYS)
        retention_rules = [
            messaging_repository.delete_expired_dead_letters,
            outbox_repository.delete_expired_rows,
            self._inbox_expiry.delete_expired_ids,
            delete_expired_recovery_rows,
            *self._application.retention_rules,
        ]
        async with self._resources.database.connect() as connection:
            for delete_rows in retention_rules:
                await delete_rows(connection, cutoff)
            await delete_unused_scope_sets(
                connection, self._resources.clock(), self._application.scope_set_columns
            )
