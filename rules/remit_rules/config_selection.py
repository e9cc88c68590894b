"""Selects the parts of a configuration that the decisions on one action read."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from remit_contracts.events import SignedEvent
from remit_contracts.events.actions import (
    ActionEvent,
    ApprovalGiven,
    CompensationBegun,
    IntentRefused,
    OwnershipTransferEvent,
)
from remit_contracts.events.control import CompensationOrdered, PersonChanged
from remit_contracts.identity import GRANT_ISSUER, AuthenticatedSubject
from remit_contracts.mandates import Mandate
from remit_contracts.types import Json
from remit_rules.config_parts import ConfigParts, build_holder_part_name


@dataclass
class Participants:
    """The tool, task template, agents, people and approval rules of one action."""

    tool: str | None = None
    template: str | None = None
    agents: list[str] = field(default_factory=list)
    people: list[AuthenticatedSubject] = field(default_factory=list)
    approval_rules: set[str] = field(default_factory=set)


def _add_directory_groups(participants: Participants, change: PersonChanged) -> None:
    """Add a copy of the participant that `change` updates, with the groups from SCIM."""
    participants.people += [
        person.model_copy(update={"groups": change.groups or []})
        for person in participants.people
        if person.key.casefold() == change.person.key.casefold()
    ]


def find_participants(action_id: str, records: list[SignedEvent[Any]]) -> Participants:
    """Collect the participants of an action from `records`, the events of its bundle."""
    participants = Participants()
    orders = {
        record.event.id: record.data
        for record in records
        if isinstance(record.data, CompensationOrdered)
    }
    for record in records:
        step = record.data
        if not isinstance(step, ActionEvent) or step.action != action_id:
            continue
        if isinstance(step, OwnershipTransferEvent) and step.step == 1:
            participants.tool = step.request.tool
            participants.agents.append(step.request.actor.agent)
            if "mandate" in record.values:
                mandate = Mandate.model_validate(record.values["mandate"])
                participants.template = mandate.template
                participants.agents += [hop.agent for hop in mandate.chain]
                participants.people.append(mandate.subject)
        elif isinstance(step, CompensationBegun):
            participants.tool = step.tool
            if step.order in orders:
                participants.people.append(orders[step.order].orderer)
        elif isinstance(step, ApprovalGiven):
            participants.people.append(step.vote.approver)
        elif isinstance(step, IntentRefused):
            participants.agents.append(step.actor.agent)
        decision = getattr(step, "decision", None)
        if decision and decision.approval:
            participants.approval_rules.update(decision.approval.rules)
    for record in records:
        if isinstance(record.data, PersonChanged):
            _add_directory_groups(participants, record.data)
    return participants


def _iterate_holder_part_names(participants: Participants) -> Iterator[str]:
    """Yield the names of the parts that can assign roles to the participants."""
    for agent in participants.agents:
        yield f"agents/{agent}"
    for person in participants.people:
        if person.issuer == GRANT_ISSUER:
            yield f"grants/{person.id}"
        else:
            yield f"providers/{person.issuer}"
        yield build_holder_part_name("people", person.issuer, person.id)
        for group in person.groups:
            yield build_holder_part_name("groups", person.issuer, group)


def _iterate_assigned_roles(fragment: dict[str, Json]) -> Iterator[str]:
    for section in ("agents", "grants"):
        for holder in fragment.get(section, {}).values():
            yield from holder["roles"]
    for provider in fragment.get("providers", {}).values():
        yield from provider.get("everyone", ())
        for section in ("people", "groups"):
            for roles in provider.get(section, {}).values():
                yield from roles


def select_part_names(parts: ConfigParts, participants: Participants) -> set[str]:
    """Return the names of the parts that replay needs. Some of them may not exist in `parts`."""
    holder_part_names = set(_iterate_holder_part_names(participants))
    roles: set[str] = set()
    for name in holder_part_names:
        roles.update(_iterate_assigned_roles(parts.fragments.get(name, {})))
    names = {"tenant", *holder_part_names}
    names.update(f"roles/{role}" for role in roles)
    names.update(f"approvals/{rule}" for rule in participants.approval_rules)
    if participants.template:
        names.add(f"tasks/{participants.template}")
    tool_name = participants.tool
    if tool_name in parts.tenant_config.config.tools:
        names.add(f"tools/{tool_name}")
        names.update(f"roles/{role}/{tool_name}" for role in roles)
        for index, policy in enumerate(parts.tenant_config.policies):
            if policy.applies_to(tool_name):
                names.add(f"policies/{index}")
    return names
