"""Applies an identity provider's changes, and publishes the new state of each affected person.

A tenant's changes are serialized by a lock of that tenant. The directory's version counter, which
all tenants need, is locked only to publish one batch of people. A change that affects more people
commits at once, with the rest of them as pending members, who are then published batch by batch.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from copy import deepcopy
from weakref import WeakValueDictionary

from remit_authority.repository import load_directory_version
from remit_authority.scim import changes, memberships
from remit_authority.scim.repository import ScimRepository, UserState
from remit_authority.scim.resources import ResourceKind, ScimResource
from remit_contracts.decisions import ControlVersions
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.events.control import PersonChanged
from remit_contracts.identity import MACHINE_ISSUER, Subject
from remit_contracts.types import Json, generate_id
from remit_runtime.background import BackgroundLoop
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.control.repository import allocate_control_version
from remit_runtime.db.transactions import TransactionManager
from remit_runtime.db.unit_of_work import UnitOfWork

_PEOPLE_PER_BATCH = 100
_ENFORCEMENT_TIMEOUT_S = 15
_RESUME_INTERVAL_S = 5


class ProvisioningService:
    """Changes SCIM resources. A change to an existing one succeeds only once it is in force."""

    def __init__(self, transactions: TransactionManager, control: ControlStateFollower) -> None:
        self._transactions = transactions
        self._control = control
        self._locks_by_tenant: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def create_resume_loop(self) -> BackgroundLoop:
        """Return the loop that finishes the changes that a crash or an outage interrupted."""
        return BackgroundLoop("publishing SCIM groups", self._resume_changes, _RESUME_INTERVAL_S)

    async def create_resource(
        self, repository: ScimRepository, kind: ResourceKind, document: Json
    ) -> ScimResource:
        """Create a user or a group from `document`.

        It succeeds even if the change is not in force in time, because a retry would be a conflict.
        """
        resource = ScimResource(kind, generate_id())
        resource.replace(document)
        async with self._begin_change(repository) as unit_of_work:
            await self._store_resource(unit_of_work, repository, resource, old_resource=None)
        await self._finish_changes(repository, kind, resource.id)
        return resource

    async def replace_resource(
        self, repository: ScimRepository, kind: ResourceKind, resource_id: str, document: Json
    ) -> ScimResource:
        """Replace a user or a group with `document`."""
        return await self._change_resource(
            repository, kind, resource_id, lambda resource: resource.replace(document)
        )

    async def patch_resource(
        self, repository: ScimRepository, kind: ResourceKind, resource_id: str, document: Json
    ) -> ScimResource:
        """Apply the operations in `document`. A returned group has only the added members."""
        return await self._change_resource(
            repository, kind, resource_id, lambda resource: resource.apply_patch(document)
        )

    async def delete_resource(
        self, repository: ScimRepository, kind: ResourceKind, resource_id: str
    ) -> None:
        """Delete a user or a group."""
        await self._change_resource(repository, kind, resource_id, ScimResource.mark_deleted)

    @asynccontextmanager
    async def _begin_change(self, repository: ScimRepository) -> AsyncIterator[UnitOfWork]:
        # A tenant's requests queue here first, so that they hold one database connection at most.
        lock = self._locks_by_tenant.setdefault(repository.tenant, asyncio.Lock())
        async with lock, self._transactions.begin() as unit_of_work:
            await repository.lock_tenant(unit_of_work)
            yield unit_of_work

    async def _change_resource(
        self,
        repository: ScimRepository,
        kind: ResourceKind,
        resource_id: str,
        edit_resource: Callable[[ScimResource], None],
    ) -> ScimResource:
        resource = None
        async with self._begin_change(repository) as unit_of_work:
            old_resource = await repository.find_resource(unit_of_work, kind, resource_id)
            if old_resource:
                resource = deepcopy(old_resource)
                edit_resource(resource)
                await self._store_resource(unit_of_work, repository, resource, old_resource)
        # A retry finds nothing to change, or no resource. It must still wait for the first attempt.
        if not await self._finish_changes(repository, kind, resource_id):
            detail = f"the change is stored, but was not in force within {_ENFORCEMENT_TIMEOUT_S} s"
            raise RefusalError(ErrorCode.UNAVAILABLE, f"{detail}; send the request again")
        if resource is None:
            raise RefusalError(ErrorCode.NOT_FOUND)
        return resource

    async def _store_resource(
        self,
        unit_of_work: UnitOfWork,
        repository: ScimRepository,
        resource: ScimResource,
        old_resource: ScimResource | None,
    ) -> None:
        if resource.kind == "Users":
            states = await changes.store_user(unit_of_work, repository, resource)
            await self._emit_states(unit_of_work, repository, states)
            return
        changed_ids = await changes.store_group(unit_of_work, repository, resource, old_resource)
        user_ids = sorted(changed_ids)
        await memberships.insert_pending_members(
            unit_of_work, repository, resource.id, user_ids[_PEOPLE_PER_BATCH:]
        )
        states = await repository.load_user_states(unit_of_work, user_ids[:_PEOPLE_PER_BATCH])
        await self._emit_states(unit_of_work, repository, states)

    async def _emit_states(
        self, unit_of_work: UnitOfWork, repository: ScimRepository, states: Mapping[str, UserState]
    ) -> None:
        """Emit an event for each person. It locks the version counter, so it must come last."""
        if not states:
            return
        applied_version = self._control.state.versions.directory
        first_version = await allocate_control_version(unit_of_work, applied_version)
        if len(states) > 1:
            # This moves the counter to the batch's last version.
            await allocate_control_version(unit_of_work, first_version + len(states) - 2)
        for version, (subject_id, state) in enumerate(states.items(), first_version):
            event = PersonChanged(
                version=version,
                by=repository.provisioner,
                person=Subject(issuer=repository.issuer, id=subject_id),
                active=state.is_active,
                groups=state.groups,
            )
            unit_of_work.emit_event(event, repository.tenant, repository.tenant)

    async def _wait_until_enforced(self) -> bool:
        """Return whether every directory change committed so far came into force in time."""
        async with self._transactions.begin() as unit_of_work:
            stored_version = await load_directory_version(unit_of_work)
        version = max(stored_version, self._control.state.versions.directory)
        return await self._control.wait_until_enforced(
            ControlVersions(directory=version), _ENFORCEMENT_TIMEOUT_S
        )

    async def _publish_pending_batch(self, repository: ScimRepository, group_id: str) -> bool:
        """Publish one batch of a group's pending members. Return False if it had none."""
        async with self._begin_change(repository) as unit_of_work:
            user_ids = await memberships.take_pending_members(
                unit_of_work, repository, group_id, _PEOPLE_PER_BATCH
            )
            states = await repository.load_user_states(unit_of_work, user_ids)
            await self._emit_states(unit_of_work, repository, states)
        return bool(user_ids)

    async def _finish_changes(
        self, repository: ScimRepository, kind: ResourceKind, resource_id: str
    ) -> bool:
        """Publish what is pending for a resource, and return whether all its changes are in force.

        Each batch waits for the one before, so that other tenants' barriers stay short.
        """
        if kind == "Groups":
            while await self._publish_pending_batch(repository, resource_id):
                if not await self._wait_until_enforced():
                    return False
        return await self._wait_until_enforced()

    async def _resume_changes(self) -> None:
        group_id = ""
        while True:
            async with self._transactions.begin() as unit_of_work:
                member = await memberships.find_pending_member(unit_of_work, group_id)
            if member is None or not await self._wait_until_enforced():
                return
            group_id = member.group_id
            repository = ScimRepository(
                tenant=member.tenant,
                issuer=member.issuer,
                subject_attribute=member.subject_attribute,
                provisioner=Subject(issuer=MACHINE_ISSUER, id=member.provisioner),
            )
            await self._finish_changes(repository, "Groups", group_id)
