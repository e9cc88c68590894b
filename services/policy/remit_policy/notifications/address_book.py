"""Finds the e-mail addresses of the people whose votes a request awaits."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from remit_contracts import limits
from remit_contracts.approval_config import EMAIL_ADDRESS_PATTERN, EmailSettings
from remit_contracts.identity import AuthenticatedSubject, Subject
from remit_policy.notifications.recipients import is_awaited_approver
from remit_rules.approvals import list_approving_roles
from remit_rules.evaluation_context import EvaluationContext
from remit_runtime.log_config import log


class _RoleIndex(NamedTuple):
    """The people who have an address, by role, at one version of the directory."""

    directory_version: int
    people_by_role: dict[str, list[AuthenticatedSubject]]


def _find_address(settings: EmailSettings, person: Subject) -> str | None:
    address = settings.people.get(person.id, person.id)
    return address if re.fullmatch(EMAIL_ADDRESS_PATTERN, address) else None


def _iterate_known_people(
    evaluation: EvaluationContext, settings: EmailSettings
) -> Iterator[Subject]:
    """Yield everybody whom the configuration or SCIM names."""
    config = evaluation.tenant_config.config
    for provider in config.sign_in:
        for person_id in {*provider.people, *settings.people}:
            yield Subject(issuer=provider.issuer, id=person_id)
    yield from evaluation.state.list_provisioned_people(config.tenant)


def _build_role_index(evaluation: EvaluationContext, settings: EmailSettings) -> _RoleIndex:
    state = evaluation.state
    people_by_role: dict[str, list[AuthenticatedSubject]] = {}
    known_people = {person.key: person for person in _iterate_known_people(evaluation, settings)}
    for subject in known_people.values():
        if _find_address(settings, subject):
            person = AuthenticatedSubject(issuer=subject.issuer, id=subject.id, at=evaluation.now)
            for role in state.resolve_roles(evaluation.tenant_config, person, evaluation.now).roles:
                people_by_role.setdefault(role, []).append(person)
    return _RoleIndex(state.versions.directory, people_by_role)


class AddressBook:
    """Keeps an index for each tenant, so that a request does not scan its whole directory."""

    def __init__(self) -> None:
        self._indexes: dict[str, _RoleIndex] = {}

    def list_recipients(self, evaluation: EvaluationContext, settings: EmailSettings) -> list[str]:
        """Return the addresses of the awaited approvers, and the mailing lists of their roles."""
        tenant = evaluation.action.tenant
        index = self._indexes.get(tenant)
        if index is None or index.directory_version != evaluation.state.versions.directory:
            index = self._indexes[tenant] = _build_role_index(evaluation, settings)

        addresses = []
        candidates = [evaluation.action.mandate.subject]
        for role in list_approving_roles(evaluation):
            addresses.append(settings.roles.get(role))
            members = index.people_by_role.get(role, [])
            if len(members) <= limits.EMAIL_ROLE_MEMBERS:
                candidates += members
            elif role not in settings.roles:
                log.warning(
                    "no e-mail is sent to a role with more than EMAIL_ROLE_MEMBERS members; "
                    "give it a mailing list in `email.roles`",
                    tenant=tenant,
                    role=role,
                )
        for person in candidates:
            if is_awaited_approver(evaluation, person):
                addresses.append(_find_address(settings, person))
        return sorted({address.casefold(): address for address in addresses if address}.values())
