"""Methods for administrators and operators: configuration, revocation and actions in doubt."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime

from pydantic_core import to_json

from remit._authenticated_client import AuthenticatedClient
from remit.tenant_files import TenantFiles, add_source_locations
from remit.transport import compute_deadline, compute_poll_wait, sync_or_async_method
from remit_contracts import topics
from remit_contracts.scope_kinds import ScopeKind
from remit_contracts.types import Json, ServiceName, generate_id
lazy from remit_contracts.access_schemas import AgentAccess, AgentList, AgentSummary
lazy from remit_contracts.api_schemas import (
    ActionStateResponse,
    ConfigPlan,
    RevocationPage,
    RevocationPreview,
    UnsettledAction,
    UnsettledPage,
)
lazy from remit_contracts.events.control import Revocation

Config = TenantFiles | Mapping[str, Json]


def get_config_document(config: Config) -> Json:
    """Return a configuration as the JSON document that the API takes."""
    return config.document if isinstance(config, TenantFiles) else config


class AdminApi(AuthenticatedClient):
    """The administrative methods of `Person` and `AsyncPerson`."""

    @sync_or_async_method
    async def plan(self, config: Config) -> ConfigPlan:
        """Return what applying `config` would change, and whose authority it would widen.

        Requires the power `admin`.

        Args:
            config: A `TenantFiles`, or the equivalent JSON document.

        Raises:
            TenantInvalid: `config` is an invalid `TenantFiles`. An invalid document raises
                `Refused` instead.
        """
        with add_source_locations(config):
            return await self._post(ConfigPlan, "authority", get_config_document(config), "plan")

    @sync_or_async_method
    async def apply(self, config: Config) -> ConfigPlan:
        """Replace the tenant's configuration with `config`.

        Requires the power `admin`. The argument and the errors are those of `plan`.

        Returns:
            The differences and a status. The status `in_force` means that the configuration binds
            every new attempt, and `awaiting_second_person` that another admin must apply it too.
        """
        body = to_json(get_config_document(config))
        with add_source_locations(config):
            response = await self._request(
                "authority", "PUT", self._build_path(), self._build_headers, body
            )
        return ConfigPlan.model_validate_json(response)

    @sync_or_async_method
    async def list_agents(self) -> list[AgentSummary]:
        """Return the registered agents with their present states. Requires `admin` or `audit`."""
        response = await self._get(AgentList, "authority", "agents")
        return response.agents

    @sync_or_async_method
    async def get_agent_access(self, agent: str) -> AgentAccess:
        """Return the tools that an agent's roles allow, and who can give it a mandate."""
        return await self._get(AgentAccess, "authority", "agents", agent, "access")

    @sync_or_async_method
    async def preview_revocation(
        self, kind: ScopeKind, id: str = "", *, service: ServiceName | None = None
    ) -> dict[str, int]:
        """Count, by kind, the work that revoking this scope would affect now.

        `kind` and `id` are as in `revoke`. Kinds with no work are omitted. With `service`, only
        that service's work is counted.
        """
        scope = {"kind": kind, "id": id}
        totals: Counter[str] = Counter()
        for name in [service] if service else topics.PURGING_SERVICES:
            preview = await self._post(RevocationPreview, name, scope, "preview")
            totals.update(preview.counts)
        return {work_kind: count for work_kind, count in totals.items() if count > 0}

    @sync_or_async_method
    async def revoke(
        self,
        kind: ScopeKind,
        id: str = "",
        *,
        quarantine: bool = False,
        compensate: bool | datetime = False,
        note: str = "",
        allow_unknown: bool = False,
        tombstone: str | None = None,
        wait: float = 10,
    ) -> Revocation:
        """Record a tombstone, which stops all work in a scope.

        Requires the power `revoke`.

        Args:
            kind: The kind of scope, such as `agent` or `task`.
            id: The id of the agent, task or other object. The kinds `tenant` and `everything` need
                none.
            quarantine: Keep allowing reads.
            compensate: True undoes the effects of a task or a mandate. A time undoes the effects of
                any scope since then. Requires the power `compensate`.
            allow_unknown: Accept an `id` that Remit has never seen, which is otherwise refused.
            tombstone: An id that you generate, of 32 hex digits. Repeating a call with the same id
                records nothing new.
            wait: How long to wait for the stage `fenced`.

        Returns:
            The revocation. If its stage is still `recorded`, it may not be in force yet.
        """
        compensation: dict[str, datetime] | None = None
        if isinstance(compensate, datetime):
            compensation = {"since": compensate}
        elif compensate:
            compensation = {}
        body = {
            "id": tombstone or generate_id(),
            "scope": {"kind": kind, "id": id},
            "quarantine": quarantine,
            "compensate": compensation,
            "note": note,
            "allow_unknown": allow_unknown,
        }
        return await self._post(Revocation, "revocation", body, "revocations", wait=wait)

    @sync_or_async_method
    async def get_containment_report(self, tombstone: str, *, wait: float = 0) -> Revocation:
        """Return a revocation's progress, once it is `complete` or after `wait` seconds."""
        deadline = compute_deadline(wait)
        while True:
            wait_s = compute_poll_wait(deadline)
            report = await self._get(
                Revocation, "revocation", "revocations", tombstone, wait=wait_s
            )
            if report.complete or time.monotonic() >= deadline:
                return report

    @sync_or_async_method
    async def get_revocations_page(self, after: str | None = None) -> RevocationPage:
        """Return one page of revocations. `after` is the `next` of the previous page."""
        return await self._get(RevocationPage, "revocation", "revocations", after=after)

    @sync_or_async_method
    async def list_revocations(self) -> list[Revocation]:
        """Return the revocations from all pages."""
        pages = await self._get_all_pages(RevocationPage, "revocation", "revocations")
        return [revocation for page in pages for revocation in page.revocations]

    @sync_or_async_method
    async def lift(self, tombstone: str, *, note: str = "", wait: float = 10) -> Revocation:
        """Lift a tombstone, and return its revocation. Requires the power `lift`.

        New work is allowed again. Mandates and actions that the tombstone ended stay ended. The
        call waits up to `wait` seconds for the executor to enforce the change.
        """
        path = ("revocations", tombstone, "lift")
        return await self._post(Revocation, "revocation", {"note": note}, *path, wait=wait)

    @sync_or_async_method
    async def compensate(
        self,
        tombstone: str,
        *,
        since: datetime | None = None,
        actions: Sequence[str] | None = None,
        order: str | None = None,
    ) -> Revocation:
        """Order the effects under a tombstone to be undone, and return its revocation.

        Requires the power `compensate`. Follow the progress with `get_containment_report`.

        Args:
            since: Undo only the effects begun from this time on. It is required unless the scope is
                a task or a mandate.
            actions: Undo only these effects, at most 1,000. See `preview_compensation`.
            order: An id that you generate, of 32 hex digits. Repeating a call with the same id
                orders nothing new.
        """
        body = {"id": order or generate_id(), "since": since, "actions": actions}
        return await self._post(
            Revocation, "revocation", body, "revocations", tombstone, "compensate"
        )

    @sync_or_async_method
    async def get_unsettled_page(self, after: str | None = None) -> UnsettledPage:
        """Return one page of actions in doubt. `after` is the `next` of the previous page."""
        return await self._get(UnsettledPage, "executor", "unsettled", after=after)

    @sync_or_async_method
    async def list_unsettled(self) -> list[UnsettledAction]:
        """Return all actions in doubt: those whose outcome is unknown."""
        pages = await self._get_all_pages(UnsettledPage, "executor", "unsettled")
        return [action for page in pages for action in page.actions]

    @sync_or_async_method
    async def settle(
        self, action: UnsettledAction, *, applied: bool, object: str | None = None, note: str = ""
    ) -> ActionStateResponse:
        """Record whether an action in doubt was applied, and return its new state.

        Requires the power `settle`. Check the business system first.

        Args:
            action: An item from `list_unsettled`.
            object: The business system's id of the affected object. It is required if `applied` and
                `action.needs_object`.

        Raises:
            Refused: There has been another attempt since `action` was read.
        """
        body = {"attempt": action.attempt, "applied": applied, "object": object, "note": note}
        return await self._post(
            ActionStateResponse, "executor", body, "effects", action.action, "settle"
        )
