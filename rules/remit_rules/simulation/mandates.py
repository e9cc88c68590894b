"""Issues mandates and builds actions in memory. Nothing is signed."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from itertools import count

from remit_contracts.canonical_json import derive_id
from remit_contracts.decisions import ActionRequest
from remit_contracts.disclosures import NO_DISCLOSURES, Disclosures
from remit_contracts.error_codes import RefusalError
from remit_contracts.events import Event, SignedEvent
from remit_contracts.events.control import ControlEvent, PersonChanged
from remit_contracts.identity import Actor, AuthenticatedSubject, Subject, Versions
from remit_contracts.mandates import Hop, Mandate
from remit_contracts.permissions import Budgets, Permissions
from remit_contracts.tenant_config import AgentConfig, TenantConfig
from remit_contracts.types import Json
from remit_rules.action import Action
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.control_state import ControlState
from remit_rules.delegation import create_child_mandate, create_root_mandate
from remit_rules.mandate_checks import check_task_roles, find_termination_reason

# It has the format of a public key.
PLACEHOLDER_KEY = "A" * 43


def register_placeholder_keys(config: TenantConfig) -> TenantConfig:
    """Return `config` with a key for each agent that has no credential yet."""
    agents = {
        name: agent.model_copy(update={"keys": [PLACEHOLDER_KEY]})
        for name, agent in config.agents.items()
        if not agent.keys and not agent.workloads
    }
    return config.model_copy(update={"agents": config.agents | agents})


def _build_actor(name: str, agent: AgentConfig | None, versions: Versions | None) -> Actor:
    """Return a registered instance of the agent. By default, it claims approved versions."""
    if agent is None:
        return Actor(agent=name, key=PLACEHOLDER_KEY)
    workload = None
    if agent.workloads and not agent.keys:
        workload = Subject(issuer=agent.workloads[0].issuer, id=agent.workloads[0].subject)
    approved_versions = Versions(
        model=next(iter(agent.models), None),
        prompt=next(iter(agent.prompts), None),
        workflow=next(iter(agent.workflows), None),
    )
    return Actor(
        agent=name,
        key=next(iter(agent.keys), PLACEHOLDER_KEY),
        workload=workload,
        claimed=versions or approved_versions,
    )


class SimulatedAuthority:
    """One tenant's control state at the time `now`, and the mandates that are issued under it."""

    def __init__(self, tenant_config: CompiledTenantConfig, now: datetime) -> None:
        self.tenant_config = tenant_config
        self.now = now
        self.state = ControlState()
        self.state.tenants[tenant_config.config.tenant] = tenant_config
        self._id_numbers = count()

    def _generate_id(self) -> str:
        return derive_id("simulation", str(next(self._id_numbers)))

    def sign_in(self, person: Subject, groups: list[str]) -> AuthenticatedSubject:
        """Return `person` as signed in now. If their issuer uses SCIM, they are provisioned too."""
        if person.issuer in self.tenant_config.scim_issuers:
            self._provision_person(person, groups)
        return AuthenticatedSubject(issuer=person.issuer, id=person.id, groups=groups, at=self.now)

    def _provision_person(self, person: Subject, groups: list[str]) -> None:
        version = self.state.versions.directory + 1
        event = Event[ControlEvent](
            specversion="1.0",
            id=self._generate_id(),
            source="simulation",
            type=PersonChanged.TYPE,
            time=self.now,
            schemaversion=1,
            tenant=self.tenant_config.config.tenant,
            partitionkey="",
            traceparent="",
            data=PersonChanged(
                version=version, by=person, person=person, active=True, groups=groups
            ),
        )
        self.state.apply(SignedEvent(event, b"", "", NO_DISCLOSURES))

    def open_task(
        self, template: str, subject: AuthenticatedSubject, agent: str, inputs: Mapping[str, Json]
    ) -> Mandate:
        """Return the root mandate of a new task, or raise `RefusalError`."""
        config = self.tenant_config.config
        hop = Hop(mandate=self._generate_id(), agent=agent, revocations=0)
        task_id = self._generate_id()
        mandate = create_root_mandate(config, template, inputs, subject, task_id, hop, self.now)
        self._check_mandate(mandate)
        return mandate

    def delegate_mandate(
        self,
        parent: Mandate,
        agent: str,
        permissions: Permissions | None = None,
        *,
        budgets: Budgets | None = None,
        lifetime: timedelta | None = None,
        is_final: bool = False,
    ) -> Mandate:
        """Return a child of `parent` for `agent`, or raise `RefusalError`."""
        self._check_mandate(parent)
        hop = Hop(mandate=self._generate_id(), agent=agent, revocations=0, budgets=budgets or {})
        expires_at = self.now + lifetime if lifetime else None
        config = self.tenant_config.config
        child = create_child_mandate(config, parent, hop, permissions, expires_at, is_final)
        self._check_mandate(child)
        return child

    def _check_mandate(self, mandate: Mandate) -> None:
        reason = find_termination_reason(self.tenant_config.config, mandate, self.now)
        if reason:
            raise RefusalError(reason.code, reason.detail, reason.check)
        check_task_roles(self.state, mandate, self.now)

    def build_action(
        self,
        mandate: Mandate,
        agent: str,
        tool: str,
        params: Mapping[str, Json],
        versions: Versions | None = None,
    ) -> Action:
        """Return a new action, in which `agent` calls `tool` with the normalized `params`."""
        request = ActionRequest(
            task=mandate.task,
            mandate=mandate.id,
            subject=mandate.subject.subject,
            actor=_build_actor(agent, self.tenant_config.config.agents.get(agent), versions),
            tool=tool,
            signed_at=self.now,
            revocations=0,
        )
        disclosures = (
            mandate.to_disclosures(salt=mandate.id)
            | Disclosures.bind(params, "params.")
            | Disclosures.bind({"salt": self._generate_id()})
        )
        return Action.from_request(self._generate_id(), request, None, disclosures)
