"""Links a Slack user to a person, with two codes that travel in opposite directions.

The console shows a code, which its reader sends from Slack. Slack shows that user a confirmation
code, which they enter in the console. So nothing that an attacker can send starts a link, and a
code that somebody else has read does not complete one.
"""

import hmac
import secrets
from datetime import datetime, timedelta

from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.events.audit import SlackLinkChanged
from remit_contracts.identity import AuthenticatedSubject
from remit_contracts.slack import PendingSlackLink, SlackAccount, SlackLinkStatus, SlackSettings
from remit_contracts.types import generate_id, parse_duration
from remit_policy.notifications.slack import link_repository
from remit_policy.tables import SlackLinkCodeRow, SlackLinkRow
from remit_rules.control_state import ControlState
from remit_runtime.clock import Clock
from remit_runtime.db.connection import Connection
from remit_runtime.db.engine import Database
from remit_runtime.db.transactions import TransactionManager
from remit_runtime.db.unit_of_work import UnitOfWork

_CODE_TTL = timedelta(minutes=10)
# No two of these look alike. Eight of them hold 39 bits.
_CODE_ALPHABET = "23456789ABCDEFGHJKMNPQRSTVWXYZ"
_CODE_GROUP_LENGTH = 4


def _normalize_code(text: str) -> str:
    """Return typed text in the form `ABCD-EFGH`, whatever its case and separators."""
    characters = "".join(filter(str.isalnum, text)).upper()
    return f"{characters[:_CODE_GROUP_LENGTH]}-{characters[_CODE_GROUP_LENGTH:]}"


def _generate_code() -> str:
    characters = [secrets.choice(_CODE_ALPHABET) for _ in range(2 * _CODE_GROUP_LENGTH)]
    return _normalize_code("".join(characters))


def get_linked_person(link: SlackLinkRow) -> AuthenticatedSubject:
    """Return the person as of their last sign-in, from which `groups_max_age` counts."""
    issuer, _, person_id = link.person_key.partition("#")
    return AuthenticatedSubject(
        issuer=issuer, id=person_id, groups=link.groups, at=link.signed_in_at
    )


def _get_account(row: SlackLinkRow | SlackLinkCodeRow) -> SlackAccount | None:
    if row.user_id is None or row.user_name is None:
        return None
    return SlackAccount(team_id=row.team_id, user_id=row.user_id, name=row.user_name)


def _emit_link_change(unit_of_work: UnitOfWork, link: SlackLinkRow, *, is_linked: bool) -> None:
    event = SlackLinkChanged(
        subject=get_linked_person(link).subject,
        team_id=link.team_id,
        user_id=link.user_id,
        is_linked=is_linked,
    )
    unit_of_work.emit_event(event, link.tenant, generate_id())


async def _delete_link(unit_of_work: UnitOfWork, tenant: str, person_key: str) -> None:
    await link_repository.delete_link_code(unit_of_work, tenant, person_key)
    for link in await link_repository.delete_link(unit_of_work, tenant, person_key):
        _emit_link_change(unit_of_work, link, is_linked=False)


async def _require_unlinked(connection: Connection, tenant: str, account: SlackAccount) -> None:
    if await link_repository.find_user_link(connection, tenant, account.team_id, account.user_id):
        raise RefusalError(
            ErrorCode.CONFLICT, "this Slack account is already linked; unlink it first"
        )


class SlackLinkService:
    """Starts, completes and ends links. A person has one account, and an account one person."""

    def __init__(
        self,
        database: Database,
        transactions: TransactionManager,
        state: ControlState,
        clock: Clock,
    ) -> None:
        self._database = database
        self._transactions = transactions
        self._state = state
        self._clock = clock

    async def get_status(self, tenant: str, person: AuthenticatedSubject) -> SlackLinkStatus:
        """Return the link of `person`, or their link in progress."""
        settings = self._find_settings(tenant)
        async with self._database.connect() as connection:
            link = await link_repository.find_person_link(connection, tenant, person.key)
            row = await link_repository.find_link_code(
                connection, tenant, person.key, self._clock()
            )
        if settings and link and link.team_id == settings.team_id:
            return SlackLinkStatus(
                is_configured=True,
                account=_get_account(link),
                linked_at=link.linked_at,
                groups_expire_at=self._find_group_expiry(link),
            )
        pending = None
        if settings and row and row.team_id == settings.team_id:
            pending = PendingSlackLink(
                code=row.code, expires_at=row.expires_at, account=_get_account(row)
            )
        return SlackLinkStatus(is_configured=settings is not None, pending=pending)

    async def refresh_groups(self, tenant: str, person: AuthenticatedSubject) -> None:
        """Copy the groups of a newer sign-in to the link of `person`, if they have one."""
        if self._find_settings(tenant):
            async with self._database.connect() as connection:
                await link_repository.save_groups(connection, tenant, person)

    async def start_link(self, tenant: str, person: AuthenticatedSubject) -> None:
        """Give `person` a code, unless they have one already or are linked."""
        settings = self._require_settings(tenant)
        status = await self.get_status(tenant, person)
        if status.account or status.pending:
            return
        row = SlackLinkCodeRow(
            tenant=tenant,
            person_key=person.key,
            team_id=settings.team_id,
            code=_generate_code(),
            confirmation_code=_generate_code(),
            expires_at=self._clock() + _CODE_TTL,
        )
        async with self._transactions.begin() as unit_of_work:
            await link_repository.delete_link_code(unit_of_work, tenant, row.person_key)
            await unit_of_work.insert(row)

    async def claim_code(self, tenant: str, code: str, account: SlackAccount) -> SlackLinkCodeRow:
        """Record that `account` has sent `code`. Raise `RefusalError` if it cannot be used."""
        async with self._database.connect() as connection:
            await _require_unlinked(connection, tenant, account)
            row = await link_repository.claim_link_code(
                connection, tenant, _normalize_code(code), account, self._clock()
            )
        if row is None:
            raise RefusalError(
                ErrorCode.NOT_FOUND,
                "this code is wrong, has expired or was used by another Slack account; "
                "cancel it in Remit, and start again",
            )
        return row

    async def confirm_link(
        self, tenant: str, person: AuthenticatedSubject, confirmation_code: str
    ) -> None:
        """Link the account that sent the code of `person`. A repeated call changes nothing."""
        self._require_settings(tenant)
        async with self._transactions.begin() as unit_of_work:
            row = await link_repository.find_link_code(
                unit_of_work, tenant, person.key, self._clock()
            )
            if row is None:
                if await link_repository.find_person_link(unit_of_work, tenant, person.key):
                    return
                raise RefusalError(
                    ErrorCode.NOT_FOUND, "the code has expired; cancel, and start again"
                )
            account = _get_account(row)
            typed_code = _normalize_code(confirmation_code).encode()
            if not (account and hmac.compare_digest(typed_code, row.confirmation_code.encode())):
                raise RefusalError(
                    ErrorCode.MALFORMED, "this is not the confirmation code that Slack showed"
                )
            await _require_unlinked(unit_of_work, tenant, account)
            await _delete_link(unit_of_work, tenant, person.key)
            link = SlackLinkRow(
                tenant=tenant,
                person_key=person.key,
                team_id=account.team_id,
                user_id=account.user_id,
                user_name=account.name,
                groups=person.groups,
                signed_in_at=person.at,
                linked_at=self._clock(),
            )
            await unit_of_work.insert(link)
            _emit_link_change(unit_of_work, link, is_linked=True)

    async def unlink_person(self, tenant: str, person_key: str) -> None:
        """Delete a person's link, and any link in progress."""
        async with self._transactions.begin() as unit_of_work:
            await _delete_link(unit_of_work, tenant, person_key)

    async def find_link(self, tenant: str, team_id: str, user_id: str) -> SlackLinkRow | None:
        """Return the link of a Slack user."""
        async with self._database.connect() as connection:
            return await link_repository.find_user_link(connection, tenant, team_id, user_id)

    def _find_settings(self, tenant: str) -> SlackSettings | None:
        tenant_config = self._state.tenants.get(tenant)
        return tenant_config.config.slack if tenant_config else None

    def _require_settings(self, tenant: str) -> SlackSettings:
        settings = self._find_settings(tenant)
        if settings is None:
            raise RefusalError(ErrorCode.NOT_FOUND, "this tenant has no `slack` setting")
        return settings

    def _find_group_expiry(self, link: SlackLinkRow) -> datetime | None:
        """Return when the link's groups expire, or None if no role depends on them."""
        tenant_config = self._state.tenants[link.tenant]
        person = get_linked_person(link)
        provider = tenant_config.providers.get(person.issuer)
        person_without_groups = person.model_copy(update={"groups": []})
        roles, permanent_roles = (
            self._state.resolve_roles(tenant_config, candidate, person.at).roles
            for candidate in (person, person_without_groups)
        )
        if provider is None or roles == permanent_roles:
            return None
        return person.at + parse_duration(provider.groups_max_age)
