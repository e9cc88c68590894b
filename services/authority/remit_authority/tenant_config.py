"""Plans and applies a tenant's configuration."""

import asyncio
from typing import NamedTuple

from remit_authority import repository
from remit_contracts import limits
from remit_contracts.api_schemas import ConfigError, ConfigPlan
from remit_contracts.canonical_json import compute_digest
from remit_contracts.decisions import ControlVersions
from remit_contracts.disclosures import Disclosures
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.events.control import TenantApplied
from remit_contracts.identity import LOCAL_ISSUER, Subject
from remit_contracts.tenant_config import TenantConfig
from remit_contracts.types import Json
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.config_diff import diff_configs
from remit_rules.config_parts import ConfigParts
from remit_rules.config_validation import InvalidConfigError, parse_tenant_config
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.control.repository import allocate_control_version, lock_control_version
from remit_runtime.db.transactions import TransactionManager
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.errors import ConcurrentUpdateError

_CATCH_UP_TIMEOUT_S = 0.25
# Leaves room in one Kafka record for the event and its seal.
_MAX_STORED_CONFIG_BYTES = limits.RECORD_BYTES - limits.REQUEST_BYTES


class PlannedChange(NamedTuple):
    """A valid configuration, and how it differs from the current one."""

    config: TenantConfig
    plan: ConfigPlan


def _bind_config(config: TenantConfig) -> Disclosures:
    """Encode `config` as its event's value. It can be longer than the request that held it."""
    disclosures = Disclosures.bind({"config": config.dump_without_defaults()})
    if len(disclosures.serialize()) > _MAX_STORED_CONFIG_BYTES:
        raise RefusalError(
            ErrorCode.TOO_LARGE,
            f"the normalized configuration may be at most {_MAX_STORED_CONFIG_BYTES} bytes",
        )
    return disclosures


async def _find_or_record_proposal(
    unit_of_work: UnitOfWork, change: PlannedChange, admin: Subject
) -> Subject | None:
    """Return another admin who proposed exactly this change to exactly this version.

    If there is none, record the proposal of `admin` and return None.
    """
    tenant = change.config.tenant
    digest = await asyncio.to_thread(
        lambda: compute_digest([change.plan.version, change.config.dump_without_defaults()])
    )
    proposer = await repository.find_other_proposer(unit_of_work, tenant, digest, admin)
    if proposer is None:
        await repository.insert_proposal(unit_of_work, tenant, digest, admin)
    return proposer


class TenantConfigService:
    """Publishes tenants' configurations. `is_local` allows the development sign-in in them."""

    def __init__(
        self, transactions: TransactionManager, control: ControlStateFollower, *, is_local: bool
    ) -> None:
        self._transactions = transactions
        self._control = control
        self._is_local = is_local

    async def plan_change(self, tenant: str, document: Json) -> PlannedChange:
        """Validate `document`, and compare it with the tenant's current configuration."""
        current = self._control.state.tenants.get(tenant)
        config = await asyncio.to_thread(parse_tenant_config, document)
        self._validate_config(tenant, config)
        differences = await asyncio.to_thread(
            lambda: list(diff_configs(current.config if current else None, config))
        )
        # A configuration that was stored without parts is published again, so that later bundles
        # can disclose only some of its parts.
        is_unchanged = current is not None and current.config == config and current.has_parts
        plan = ConfigPlan(
            tenant=tenant,
            status="unchanged" if is_unchanged else "planned",
            version=current.version if current else 0,
            differences=differences,
        )
        return PlannedChange(config, plan)

    async def apply_config(
        self,
        tenant: str,
        document: Json,
        admin: Subject,
        base_config: CompiledTenantConfig | None,
        timeout_s: float,
    ) -> ConfigPlan:
        """Publish `document`, and wait up to `timeout_s` until it is enforced.

        `base_config` is the tenant's configuration from before `admin` was authorized. If that is
        no longer current, `ConcurrentUpdateError` is raised, so that the request is checked again.
        """
        change = await self.plan_change(tenant, document)
        plan = change.plan
        version = plan.version
        enforced_status = "unchanged"
        if plan.status != "unchanged":
            published_version = await self._publish_change(change, admin, base_config)
            if published_version is None:
                return plan.model_copy(update={"status": "awaiting_second_person"})
            version = published_version
            enforced_status = "in_force"
        is_enforced = await self._control.wait_until_enforced(
            ControlVersions(directory=version), timeout_s
        )
        status = enforced_status if is_enforced else "applied"
        return plan.model_copy(update={"status": status, "version": version})

    def _validate_config(self, tenant: str, config: TenantConfig) -> None:
        if config.tenant != tenant:
            message = f"must be {tenant}, as in the URL"
            raise InvalidConfigError([ConfigError(place=["tenant"], message=message)])
        for index, provider in enumerate(config.sign_in):
            if provider.issuer == LOCAL_ISSUER and not self._is_local:
                error = ConfigError(
                    place=["sign_in", index, "issuer"],
                    message="the local sign-in exists only on the local stack; "
                    "name your OIDC provider",
                )
                raise InvalidConfigError([error])

    async def _publish_change(
        self, change: PlannedChange, admin: Subject, base_config: CompiledTenantConfig | None
    ) -> int | None:
        """Return the change's directory version, or None if it waits for a second person."""
        config = change.config
        tenant = config.tenant
        control = self._control
        disclosures = await asyncio.to_thread(_bind_config, config)
        parts = await asyncio.to_thread(
            ConfigParts, CompiledTenantConfig(config, "", 0), disclosures
        )
        is_widening = any(difference.widens for difference in change.plan.differences)
        async with self._transactions.begin() as unit_of_work:
            last_version = await lock_control_version(unit_of_work)
            # Another tenant may be changing the directory continuously, so that a retry would
            # find an unread change again.
            has_read_all_changes = await control.changed.wait_until(
                lambda: control.state.versions.directory >= last_version, _CATCH_UP_TIMEOUT_S
            )
            state = control.state
            if not has_read_all_changes or state.tenants.get(tenant) is not base_config:
                raise ConcurrentUpdateError("another change to the directory committed first")
            proposer = None
            if base_config and base_config.config.second_person and is_widening:
                proposer = await _find_or_record_proposal(unit_of_work, change, admin)
                if proposer is None:
                    return None
            version = await allocate_control_version(unit_of_work, state.versions.directory)
            event = TenantApplied(
                version=version, by=admin, proposed_by=proposer, parts=parts.commitment
            )
            unit_of_work.emit_event(event, tenant, tenant, disclosures)
        return version
