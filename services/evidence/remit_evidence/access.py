"""Decides who may read which evidence."""

from dataclasses import dataclass

from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.identity import Subject
from remit_contracts.tenant_config import RelyingPartyAccess
from remit_evidence.repository.actions import find_action
from remit_evidence.repository.mandates import find_root_mandate
from remit_evidence.tables import ActionRow
from remit_runtime.auth.authenticator import Caller
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.db.engine import Database

_ALL_PARAMS_PATTERN = "params.*"


@dataclass(frozen=True)
class Reader:
    """A caller who may read evidence. An auditor has no `grants`, and sees everything.

    With `is_own_only`, the reader sees only the tasks and actions of which they are the subject,
    and of those only what their agents asked for and were told. That excludes bundles.
    """

    person: Subject
    grants: list[RelyingPartyAccess] | None
    is_own_only: bool = False

    @property
    def is_relying_party(self) -> bool:
        """Whether `grants` limits the reader."""
        return self.grants is not None

    @property
    def systems(self) -> list[str] | None:
        """The systems whose actions the reader may see, or None for all systems."""
        if self.grants is None:
            return None
        return [system for grant in self.grants for system in grant.systems]

    def list_value_patterns(self, system: str | None) -> list[str]:
        """Return patterns for the names of the values that the reader may see in `system`."""
        if self.is_own_only:
            return [_ALL_PARAMS_PATTERN]
        if self.grants is None:
            return ["*"]
        system_grants = [grant for grant in self.grants if system in grant.systems]
        return [pattern for grant in system_grants for pattern in grant.values]

    def may_read_all_params(self, system: str) -> bool:
        """Return whether the reader may see every parameter of their actions in `system`."""
        return not {"*", _ALL_PARAMS_PATTERN}.isdisjoint(self.list_value_patterns(system))

    def may_read_action(self, action: ActionRow) -> bool:
        """Return whether the reader may see `action`."""
        if self.is_own_only:
            return action.subject == self.person.key
        return self.systems is None or action.system in self.systems


def find_reader(
    caller: Caller, control: ControlStateFollower, tenant: str, *powers: str
) -> Reader | None:
    """Return None for a caller who has none of `powers` and is not a relying party."""
    if not caller.powers.isdisjoint(powers):
        return Reader(caller.identity.subject, None)
    if not caller.roles:
        return None
    roles = control.get_tenant_config(tenant).config.roles
    grants = [grant for name in caller.roles if (grant := roles[name].relies_on)]
    return Reader(caller.identity.subject, grants) if grants else None


def authorize_reader(
    caller: Caller, control: ControlStateFollower, tenant: str, *powers: str
) -> Reader:
    """Refuse a caller who has none of `powers` and is not a relying party."""
    reader = find_reader(caller, control, tenant, *powers)
    if reader is None:
        raise RefusalError(ErrorCode.FORBIDDEN, f"this needs the power `{powers[0]}`")
    return reader


def authorize_subject(caller: Caller) -> Reader:
    """Return the caller as a reader of their own tasks and actions."""
    caller.require_role()
    return Reader(caller.identity.subject, None, is_own_only=True)


def _build_foreign_refusal(noun: str) -> RefusalError:
    """Return a refusal that is the same whether or not the task or action exists."""
    detail = f"this is not one of your own {noun}s, and any other needs the power `audit`"
    return RefusalError(ErrorCode.FORBIDDEN, detail)


async def authorize_task_owner(
    database: Database, caller: Caller, tenant: str, task_id: str
) -> Reader:
    """Refuse a caller who is not the subject of the task."""
    reader = authorize_subject(caller)
    async with database.connect() as connection:
        root = await find_root_mandate(connection, tenant, task_id)
    if root is None or root.subject != reader.person.key:
        raise _build_foreign_refusal("task")
    return reader


async def get_indexed_action(
    database: Database, tenant: str, action_id: str, reader: Reader
) -> ActionRow:
    """Return an action. One that `reader` may not see is refused like one that does not exist."""
    async with database.connect() as connection:
        action = await find_action(connection, tenant, action_id)
    if action is not None and reader.may_read_action(action):
        return action
    if reader.is_own_only:
        raise _build_foreign_refusal("action")
    raise RefusalError(ErrorCode.NOT_FOUND, "there is no evidence of such an action")
