"""A durable queue of webhooks and other notifications. Each is checked again when it is sent."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import ClassVar

from pydantic import AwareDatetime, ConfigDict, Field

from remit_contracts.disclosures import NO_DISCLOSURES
from remit_contracts.tenant_config import TenantConfig
from remit_contracts.types import Id, Json, Model, generate_id
from remit_rules.action import Action
from remit_rules.control_state import ControlState
from remit_rules.tombstones import ScopeKey, Scopes, Tombstone, select_effective_tombstone
from remit_runtime.background import BackgroundLoop
from remit_runtime.db.tables import WebhookJobRow
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.errors import DependencyUnavailableError, log_failure
from remit_runtime.jobs.job import FairnessKey, Job
from remit_runtime.jobs.repository import JobRepository
from remit_runtime.jobs.scheduler import JobScheduler
from remit_runtime.resources import ServiceResources

SEND_TIMEOUT_S = 10
_MAX_CONCURRENCY = 16
_MAX_DELIVERY_AGE = timedelta(days=3)
_MAX_BACKOFF_S = 3600


class Delivery(Model):
    """One notification, with no business values. Without `agent`, it is for approvers."""

    model_config = ConfigDict(validate_by_name=True)

    type: str
    action: Id
    agent: str | None = None
    channel: str = "webhook"
    recipient: str | None = None
    data: dict[str, Json]
    created_at: AwareDatetime = Field(validation_alias="at", serialization_alias="at")
    scopes: Scopes
    signed_at: AwareDatetime | None = None
    is_read: bool = Field(default=False, validation_alias="reading", serialization_alias="reading")
    failure_count: int = Field(default=0, validation_alias="tries", serialization_alias="tries")


def create_delivery(
    action: Action,
    state: ControlState,
    delivery_type: str,
    data: dict[str, Json],
    current_time: datetime,
    agent: str | None = None,
) -> Delivery:
    """Return a delivery about `action`, which the same kill switches cover."""
    tool = state.tenants[action.tenant].config.tools.get(action.request.tool)
    return Delivery(
        type=delivery_type,
        action=action.id,
        agent=agent,
        data=data,
        created_at=current_time,
        scopes=action.build_scope_keys(tool.system if tool else None),
        signed_at=action.request.signed_at,
        is_read=tool is not None and tool.is_read,
    )


class ThrottledError(DependencyUnavailableError):
    """A server asked not to be called again for `retry_after`."""

    def __init__(self, message: str, retry_after: timedelta) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class DeliveryChannel(ABC):
    """A way to send the deliveries whose `channel` is `name`."""

    name: ClassVar[str]

    @abstractmethod
    def is_configured(self, config: TenantConfig, delivery: Delivery) -> bool:
        """Return whether `config` has a destination for `delivery`. If not, it is discarded."""

    @abstractmethod
    async def send_delivery(self, config: TenantConfig, job: Job[Delivery]) -> None:
        """Send `job`. Raise `DependencyUnavailableError` to have it retried."""


class DeliveryQueue:
    """Sends each delivery at least once. `purge_kind` is what containment reports call them."""

    def __init__(
        self, purge_kind: str, channels: Iterable[DeliveryChannel], resources: ServiceResources
    ) -> None:
        self._purge_kind = purge_kind
        self._channels = {channel.name: channel for channel in channels}
        self._database = resources.database
        self._transactions = resources.transactions
        self._control = resources.control
        self._clock = resources.clock
        self._jobs = JobRepository(Delivery, self._clock, WebhookJobRow)
        self._scheduler = JobScheduler(
            self._jobs, self._database, self._control, lambda _: _MAX_CONCURRENCY
        )

    def create_loops(self) -> list[BackgroundLoop]:
        """Return the loops that send the queued deliveries."""
        return self._scheduler.create_loops("webhooks", self._run_job)

    async def drain(self) -> None:
        """Wait for the deliveries in flight, before the service stops."""
        await self._scheduler.drain()

    async def enqueue_deliveries(
        self, unit_of_work: UnitOfWork, deliveries: Iterable[tuple[str, Delivery]]
    ) -> None:
        """Queue pairs of tenant and delivery. Hold the fence lock if they have scopes to purge."""
        jobs = []
        for tenant, delivery in deliveries:
            if not self._is_configured(tenant, delivery):
                continue
            tombstone = self._find_tombstone(delivery)
            if tombstone:
                unit_of_work.increment_purge_count(tombstone, self._purge_kind, delivery.signed_at)
            else:
                fairness_key = FairnessKey(tenant, delivery.agent or f"_{delivery.channel}", "")
                jobs.append(Job(generate_id(), tenant, fairness_key, delivery, NO_DISCLOSURES))
        await self._scheduler.enqueue_jobs(unit_of_work, jobs, lambda job: job.payload.scopes)

    async def purge_deliveries(self, tombstone: Tombstone) -> None:
        """Delete the queued deliveries that `tombstone` covers."""
        async for jobs in self._jobs.iterate_by_scope(self._database, tombstone.key):
            await self._discard_jobs([job for job in jobs if self._find_tombstone(job.payload)])

    async def count_deliveries(self, scope_key: ScopeKey) -> dict[str, int]:
        """Count the queued deliveries that have `scope_key`."""
        async with self._database.connect() as connection:
            return await self._jobs.count_by_scope(connection, scope_key, self._purge_kind)

    def _is_configured(self, tenant: str, delivery: Delivery) -> bool:
        config = self._control.get_tenant_config(tenant).config
        return self._channels[delivery.channel].is_configured(config, delivery)

    def _find_tombstone(self, delivery: Delivery) -> Tombstone | None:
        tombstones = self._control.state.tombstones.find_matching(
            delivery.scopes, delivery.signed_at
        )
        return select_effective_tombstone(tombstones, is_read=delivery.is_read)

    async def _discard_jobs(self, jobs: list[Job[Delivery]]) -> None:
        async with self._transactions.begin() as unit_of_work:
            versions = await self._jobs.lock_jobs(unit_of_work, jobs)
            await self._jobs.delete_jobs(unit_of_work, list(versions))
            for job in jobs:
                if job.id in versions:
                    tombstone = self._find_tombstone(job.payload)
                    unit_of_work.increment_purge_count(tombstone, self._purge_kind, None)

    async def _run_job(self, job: Job[Delivery]) -> None:
        await self._control.wait_for_barrier()
        delivery = job.payload
        is_configured = self._is_configured(job.tenant, delivery)
        is_expired = self._clock() > delivery.created_at + _MAX_DELIVERY_AGE
        if not is_configured or is_expired or self._find_tombstone(delivery):
            await self._discard_jobs([job])
            return
        retry_job = None
        try:
            config = self._control.get_tenant_config(job.tenant).config
            await self._channels[delivery.channel].send_delivery(config, job)
        except DependencyUnavailableError as error:
            log_failure(f"sending a notification by {delivery.channel}", error)
            backoff = timedelta(seconds=min(2**delivery.failure_count, _MAX_BACKOFF_S))
            if isinstance(error, ThrottledError):
                backoff = max(backoff, error.retry_after)
            payload = delivery.model_copy(update={"failure_count": delivery.failure_count + 1})
            retry_job = replace(job, due_at=self._clock() + backoff, payload=payload)
        async with self._transactions.begin() as unit_of_work:
            if not await self._jobs.lock_if_unchanged(unit_of_work, job):
                return
            if retry_job is None:
                await self._jobs.delete_jobs(unit_of_work, [job.id])
            else:
                await self._jobs.save_jobs(unit_of_work, [retry_job])
