"""Requeues the requests that wait for approval when their tenant's configuration changes."""

from remit_policy.job_payloads import AWAITING_APPROVAL_TAG, PolicyJobPayload
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.db.engine import Database
from remit_runtime.jobs.repository import JobRepository

_MAX_WAIT_S = 3600


class ConfigWatcher:
    """Watches for new configurations, which may refuse, allow or change a waiting request."""

    def __init__(
        self,
        jobs: JobRepository[PolicyJobPayload],
        database: Database,
        control: ControlStateFollower,
    ) -> None:
        self._jobs = jobs
        self._database = database
        self._control = control
        self._state = control.state
        self._handled_versions: dict[str, int] = {}

    async def requeue_after_config_change(self) -> None:
        """Requeue the requests of each changed tenant, and wait for the next directory event."""
        await self._control.wait_for_barrier()
        config_versions = self._get_config_versions()
        changed_tenants = [
            tenant
            for tenant, version in config_versions.items()
            if self._handled_versions.get(tenant) != version
        ]
        if changed_tenants:
            async with self._database.connect() as connection:
                await self._jobs.requeue_by_tag(connection, changed_tenants, AWAITING_APPROVAL_TAG)
        self._handled_versions = config_versions

        directory_version = self._state.versions.directory
        # A configuration that arrived during the update is handled without waiting.
        if config_versions == self._get_config_versions():
            await self._control.changed.wait_until(
                lambda: self._state.versions.directory != directory_version, _MAX_WAIT_S
            )

    def _get_config_versions(self) -> dict[str, int]:
        return {tenant: config.version for tenant, config in self._state.tenants.items()}
