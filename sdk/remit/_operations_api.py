"""Reports for operators: effects, kill switches in force, actions in doubt and health."""

from collections.abc import Sequence
from datetime import datetime

from remit._authenticated_client import AuthenticatedClient
from remit.errors import Refused, Unavailable
from remit.transport import sync_or_async_method
from remit_contracts import limits
from remit_contracts.scope_kinds import ScopeKind
from remit_contracts.types import ServiceName
lazy from remit_contracts.action_views import ActionDetails
lazy from remit_contracts.operations_schemas import (
    DoubtStatus,
    Effect,
    EffectGroup,
    EffectPage,
    KillSwitchList,
    PausedSystem,
    PausedSystemList,
    UnsettledCount,
)


class OperationsApi(AuthenticatedClient):
    """The reporting methods of `Person` and `AsyncPerson`."""

    @sync_or_async_method
    async def get_effects_page(
        self,
        tombstone: str,
        group: EffectGroup = "completed",
        *,
        after: str | None = None,
        limit: int = limits.PAGE_ROWS,
    ) -> EffectPage:
        """Return one page of one list of a containment report, with each action's details.

        Business values require the power `audit`. `after` is the `next` of the previous page.
        """
        path = ("tombstones", tombstone, "effects")
        return await self._get(EffectPage, "executor", *path, group=group, after=after, limit=limit)

    @sync_or_async_method
    async def preview_compensation(
        self,
        tombstone: str,
        *,
        since: datetime | None = None,
        group: EffectGroup = "undoable",
        after: str | None = None,
    ) -> EffectPage:
        """Return one page of the effects that `compensate` would undo now, the latest first.

        To undo only what you have shown, pass their ids to `compensate` as `actions`. Only the
        first page has `totals`.

        Args:
            group: Pass `irreversible` to list the effects of the period that would remain.
        """
        path = ("tombstones", tombstone, "undo-preview")
        start = since.isoformat() if since else None
        return await self._get(EffectPage, "executor", *path, since=start, group=group, after=after)

    @sync_or_async_method
    async def add_evidence_values(self, effects: Sequence[Effect]) -> list[Effect]:
        """Return `effects` with the titles and objects that only the evidence has.

        The executor keeps no values of an effect that cannot be undone. Each lookup is a recorded
        read, and needs the power `audit`. An effect that cannot be looked up is returned unchanged.
        """
        completed = list(effects)
        for index, effect in enumerate(effects):
            # The executor gives the subject only to a caller who has the power `audit`.
            if effect.title or effect.subject is None:
                continue
            try:
                details = await self._get(ActionDetails, "evidence", "actions", effect.action)
            except Refused:
                continue
            except Unavailable:
                break
            values = {"title": details.title, "object": details.object, "agent": details.agent}
            completed[index] = effect.model_copy(update=values)
        return completed

    @sync_or_async_method
    async def list_kill_switches(self, kind: ScopeKind = "tenant", id: str = "") -> KillSwitchList:
        """Return the kill switches in force on this scope, on a part of it, or on all that has it.

        An overlap that depends on a delegation, as between an agent and a task, is not detected.
        """
        return await self._get(KillSwitchList, "revocation", "kill-switches", kind=kind, id=id)

    @sync_or_async_method
    async def get_doubt_status(self, action: str) -> DoubtStatus:
        """Return an action if it is in doubt, and its state. Requires the power `settle`."""
        return await self._get(DoubtStatus, "executor", "unsettled", action)

    @sync_or_async_method
    async def count_unsettled(self) -> int:
        """Return the number of actions in doubt. Requires the power `settle`."""
        return (await self._get(UnsettledCount, "executor", "unsettled-count")).count

    @sync_or_async_method
    async def list_paused_systems(self, service: ServiceName = "executor") -> list[PausedSystem]:
        """Return the open circuit breakers of `executor`, or of `policy`, which fetches facts."""
        return (await self._get(PausedSystemList, service, "paused-systems")).systems

    @sync_or_async_method
    async def check_readiness(self, service: ServiceName) -> None:
        """Raise `Unavailable` unless the current replica of `service` is ready."""
        await self._request(service, "GET", "/readyz")
