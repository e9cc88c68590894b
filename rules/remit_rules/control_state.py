"""Control state: everything, apart from facts and the time, that a decision reads."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from remit_contracts import topics
from remit_contracts.decisions import ControlVersions
from remit_contracts.events import SignedEvent
from remit_contracts.events.control import (
    CompensationOrdered,
    ControlEvent,
    PersonChanged,
    TenantApplied,
    TombstoneLifted,
    TombstoneRecorded,
    TombstonesExpired,
)
from remit_contracts.identity import GRANT_ISSUER, AuthenticatedSubject, Subject
from remit_contracts.tenant_config import TenantConfig
from remit_contracts.types import parse_duration
from remit_rules.action import Action
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.evaluators import CURRENT_EVALUATOR, Evaluator
from remit_rules.tombstones import (
    Tombstone,
    TombstoneIndex,
    build_scope_key,
    select_effective_tombstone,
)


@dataclass(frozen=True, slots=True)
class EffectiveRoles:
    """The roles that a person has at one time."""

    roles: frozenset[str] = frozenset()
    # Whether the groups from sign-in were ignored because they are older than `groups_max_age`.
    has_stale_groups: bool = False
    # The id of the person's directory event, if one was read.
    directory_event_id: str | None = None
    # Whether SCIM is configured, and neither it nor `people` lists the person.
    is_unknown: bool = False


class _DirectoryEntry(NamedTuple):
    """The latest SCIM update of one person."""

    event_id: str
    change: PersonChanged


class ControlState:
    """The tenant configurations, SCIM directory and tombstones, built from control events."""

    def __init__(self) -> None:
        self.versions = ControlVersions()
        self.tenants: dict[str, CompiledTenantConfig] = {}
        self.tombstones = TombstoneIndex()
        # Both are keyed by the tenant and the person's key.
        self._people: dict[tuple[str, str], _DirectoryEntry] = {}
        self._people_by_folded_key: dict[tuple[str, str], _DirectoryEntry] = {}

    def apply(self, record: SignedEvent[ControlEvent]) -> None:
        """Apply one control event, and advance the version of its topic."""
        event = record.event
        change = record.data
        match change:
            case TenantApplied():
                config = TenantConfig.model_validate(record.values["config"])
                self.tenants[event.tenant] = CompiledTenantConfig(
                    config, event.id, change.version, has_parts=change.parts is not None
                )
            case PersonChanged():
                entry = _DirectoryEntry(event.id, change)
                self._people[event.tenant, change.person.key] = entry
                self._people_by_folded_key[event.tenant, change.person.key.casefold()] = entry
            case TombstoneRecorded():
                self.tombstones.add(
                    Tombstone(
                        id=change.tombstone,
                        tenant=event.tenant,
                        scope=change.scope,
                        quarantine=change.quarantine,
                        version=change.version,
                        recorded_at=event.time,
                        events=[event.id],
                        recorded=change,
                    )
                )
            case TombstoneLifted():
                tombstone = self.tombstones.by_id[change.tombstone]
                tombstone.lifted_version = change.version
                tombstone.lifted_at = event.time
                tombstone.events.append(event.id)
            case CompensationOrdered():
                self.tombstones.add_order(event.id, change)
            case TombstonesExpired():
                for tombstone_id in change.tombstones:
                    self.tombstones.discard(tombstone_id)
        self.set_version(change.TOPIC, change.version)

    def get_version(self, topic: topics.Topic) -> int:
        """Return the version of the last applied change on the directory or revocations topic."""
        return self.versions.directory if topic is topics.DIRECTORY else self.versions.revocations

    def set_version(self, topic: topics.Topic, version: int) -> None:
        """Record that the state reflects every change on `topic` up to `version`."""
        field = "directory" if topic is topics.DIRECTORY else "revocations"
        self.versions = self.versions.model_copy(update={field: version})

    def replace_with(self, other: ControlState) -> None:
        """Take over the contents of `other` in one step, for everything that holds this object."""
        vars(self).update(vars(other))

    def find_tombstone(self, action: Action) -> Tombstone | None:
        """Return the tombstone that blocks `action`, or None."""
        if not self.tombstones.by_id:
            return None
        tool = self.tenants[action.tenant].config.tools.get(action.request.tool)
        scopes = action.build_scope_keys(tool.system if tool else None)
        tombstones = self.tombstones.find_matching(scopes, action.request.signed_at)
        return select_effective_tombstone(tombstones, is_read=tool is not None and tool.is_read)

    def find_approver_tombstone(self, tenant: str, approver: Subject) -> Tombstone | None:
        """Return an active tombstone that keeps `approver` from responding to requests, or None."""
        scope_keys = [
            build_scope_key(tenant, "approver", approver.key),
            build_scope_key(tenant, "subject", approver.key),
        ]
        return next(iter(self.tombstones.find_active(scope_keys)), None)

    def list_provisioned_people(self, tenant: str) -> list[Subject]:
        """Return every person that SCIM has reported in `tenant`, active or not."""
        return [
            entry.change.person
            for (entry_tenant, _), entry in self._people.items()
            if entry_tenant == tenant
        ]

    def _find_directory_entry(
        self, tenant: str, person: Subject, evaluator: Evaluator
    ) -> _DirectoryEntry | None:
        if evaluator.requires_directory_entry:
            return self._people_by_folded_key.get((tenant, person.key.casefold()))
        return self._people.get((tenant, person.key))

    def resolve_roles(
        self,
        tenant_config: CompiledTenantConfig,
        person: AuthenticatedSubject,
        now: datetime,
        evaluator: Evaluator = CURRENT_EVALUATOR,
    ) -> EffectiveRoles:
        """Return the roles that a person or a grant has at `now`.

        Groups from SCIM take precedence over those from sign-in, which expire after the provider's
        `groups_max_age`. A person whom SCIM has deactivated has no roles.
        """
        if person.issuer == GRANT_ISSUER:
            grant = tenant_config.config.grants.get(person.id)
            if grant and now < grant.expires_at:
                return EffectiveRoles(frozenset(grant.roles))
            return EffectiveRoles()
        provider = tenant_config.providers.get(person.issuer)
        entry = self._find_directory_entry(tenant_config.config.tenant, person, evaluator)
        event_id = entry.event_id if entry else None
        if provider is None or (entry and not entry.change.active):
            return EffectiveRoles(directory_event_id=event_id)
        groups = person.groups
        is_stale = False
        if entry and entry.change.groups is not None:
            groups = entry.change.groups
        elif groups and now - person.at > parse_duration(provider.groups_max_age):
            groups = []
            is_stale = True
        name = person.id
        if evaluator.requires_directory_entry and person.issuer in tenant_config.scim_issuers:
            provider = tenant_config.casefolded_providers[person.issuer]
            name = name.casefold()
            groups = [group.casefold() for group in groups]
            if entry is None and name not in provider.people:
                return EffectiveRoles(is_unknown=True)
        roles = [*provider.everyone, *provider.people.get(name, ())]
        for group in groups:
            roles += provider.groups.get(group, ())
        return EffectiveRoles(
            frozenset(roles), has_stale_groups=is_stale, directory_event_id=event_id
        )
