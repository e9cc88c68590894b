"""Methods for auditors and relying parties."""

from collections.abc import Sequence
from datetime import datetime

from remit._admin_api import Config, get_config_document
from remit._authenticated_client import AuthenticatedClient
from remit.outcome import BaseOutcome
from remit.tenant_files import add_source_locations
from remit.transport import sync_or_async_method
from remit_contracts.scope_kinds import EvidenceScopeKind
from remit_contracts.types import generate_id
lazy from remit_contracts.access_schemas import ToolUsage
lazy from remit_contracts.action_views import (
    ActionDetails,
    DecidedAction,
    DecisionPage,
    RelatedActions,
)
lazy from remit_contracts.api_schemas import SpendingResponse
lazy from remit_contracts.bundle import Bundle
lazy from remit_contracts.evidence_schemas import (
    ActionPage,
    ErasureResponse,
    Hold,
    HoldList,
    LogHeadResponse,
    NoteRequest,
    ObjectIds,
    TaskPage,
    TaskTree,
    WhatIfPage,
)
lazy from remit_contracts.keys import Trust
lazy from remit_contracts.usage import DelegationPage, UsagePage

_OBJECTS_PER_REQUEST = 500
_LOG_WAIT_S = 10
# An empty list cannot be sent in a query string, so a pattern that matches no value replaces it.
_NO_VALUES_PATTERN = "-"


def format_time(time: datetime | None) -> str | None:
    """Format `time` for a query string. A naive time is taken as local time."""
    return time.astimezone().isoformat() if time else None


def _format_period(
    since: datetime | None, until: datetime | None, after: str | None
) -> dict[str, str | None]:
    return {"since": format_time(since), "until": format_time(until), "after": after}


class AuditApi(AuthenticatedClient):
    """The evidence methods of `Person` and `AsyncPerson`."""

    @sync_or_async_method
    async def get_trust(self) -> Trust:
        """Return the services' public keys.

        An auditor should verify evidence against a copy obtained through a separate channel.
        """
        return Trust.model_validate_json(await self._request("authority", "GET", "/v1/keys"))

    @sync_or_async_method
    async def get_bundle(
        self,
        action: BaseOutcome | str,
        *,
        only: Sequence[str] | None = None,
        full_config: bool = False,
    ) -> Bundle:
        """Return the evidence for one action, which `remit verify` checks offline.

        Args:
            action: An action id or an outcome. Given an outcome, the call waits up to 10 seconds
                for the log to reach that outcome's step.
            only: Patterns for the values to disclose, such as `params.amount`. None discloses all
                that the caller may read, and an empty sequence discloses none.
            full_config: Include the whole configuration, not only the parts that the decisions
                read.
        """
        query: dict[str, object] = {}
        if only is not None:
            query["only"] = list(only) or [_NO_VALUES_PATTERN]
        if full_config:
            query["full_config"] = full_config
        if isinstance(action, str):
            action_id = action
        else:
            action_id = action.action
            query["step"] = action.step
            query["wait"] = _LOG_WAIT_S
        return await self._get(Bundle, "evidence", "actions", action_id, "bundle", **query)

    @sync_or_async_method
    async def search_actions(
        self,
        text: str | None = None,
        *,
        key: str | None = None,
        approver: str | None = None,
        object: str | None = None,
        task: str | None = None,
        subject: str | None = None,
        agent: str | None = None,
        tool: str | None = None,
        state: str | None = None,
        code: str | None = None,
        shadow: bool = False,
        shadow_policy: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        after: str | None = None,
        limit: int = 50,
        mine: bool = False,
        titles: bool = False,
    ) -> ActionPage:
        """Return one page of the actions that match every given filter, newest first.

        Args:
            text: A `key`, an object, a person, an approver, an agent, a tool, or the full or short
                id of an action or a task.
            key: The value of a parameter that is designated or part of the tool's business key.
            approver: A person who approved, rejected or edited the action.
            object: The business system's id of the object that the action affected.
            code: The code of the reason for the action's state.
            shadow: Only the actions whose verdict the policies with `@shadow` would have changed.
            shadow_policy: Of those actions, only the ones on which this policy matched or failed.
            after: The `next` of the previous page.
            limit: The maximum number of actions on the page.
            mine: Only the caller's own actions, which needs no power.
            titles: Add each action's `title` and `is_undone`, which is slower.
        """
        return await self._get(
            ActionPage,
            "evidence",
            "actions",
            text=text,
            key=key,
            approver=approver,
            code=code,
            mine=mine or None,
            titles=titles or None,
            object=object,
            task=task,
            subject=subject,
            agent=agent,
            tool=tool,
            state=state,
            shadow=shadow or None,
            shadow_policy=shadow_policy,
            after=after,
            limit=limit,
            since=format_time(since),
            until=format_time(until),
        )

    @sync_or_async_method
    async def get_action(self, action: str, *, mine: bool = False) -> ActionDetails:
        """Return an action's title, parameters and outcome. Its subject needs no power.

        Args:
            mine: Read it as its subject, whatever powers the caller has.
        """
        return await self._get(ActionDetails, "evidence", "actions", action, mine=mine or None)

    @sync_or_async_method
    async def list_decisions(self, after: str | None = None) -> DecisionPage:
        """Return one page of what the caller approved, rejected or edited, with the outcomes."""
        return await self._get(DecisionPage, "evidence", "decisions", after=after)

    @sync_or_async_method
    async def get_decision(self, action: str) -> DecidedAction:
        """Return an action that the caller approved, rejected or edited, with its outcome.

        The call waits up to 2 seconds for the answer to reach the evidence.
        """
        return await self._get(DecidedAction, "evidence", "decisions", action)

    @sync_or_async_method
    async def list_related_actions(self, action: str) -> RelatedActions:
        """Return the other actions on the object of an open request that the caller may answer."""
        return await self._get(RelatedActions, "evidence", "actions", action, "related")

    @sync_or_async_method
    async def get_last_used(self, agent: str) -> dict[str, datetime]:
        """Return when `agent` last used each tool, by tool name."""
        usage = await self._get(ToolUsage, "evidence", "agents", agent, "use")
        return usage.last_used

    @sync_or_async_method
    async def get_tool_usage(self, agent: str) -> ToolUsage:
        """Return when `agent` and its delegates last used each tool, and which tools are unused."""
        return await self._get(ToolUsage, "evidence", "agents", agent, "use")

    @sync_or_async_method
    async def get_log_head(self, since_size: int = 0) -> LogHeadResponse:
        """Return the latest checkpoint of the tenant's log.

        Args:
            since_size: The size of an earlier checkpoint. The response then proves that the log has
                only grown since.
        """
        return await self._get(LogHeadResponse, "evidence", "log", since_size=since_size)

    @sync_or_async_method
    async def find_unaccounted(self, system: str, objects: Sequence[str]) -> list[str]:
        """Return the ids in `objects` that no successful action on `system` accounts for."""
        unaccounted: list[str] = []
        for offset in range(0, len(objects), _OBJECTS_PER_REQUEST):
            body = {"system": system, "objects": objects[offset : offset + _OBJECTS_PER_REQUEST]}
            response = await self._post(ObjectIds, "evidence", body, "unaccounted")
            unaccounted += response.objects
        return unaccounted

    @sync_or_async_method
    async def challenge(self, action: str, note: str, *, id: str | None = None) -> NoteRequest:
        """Add a note that disputes an action to its evidence, and return the note.

        Anyone who may read the action's evidence may challenge it. Repeating an `id`, of 32
        hexadecimal digits, adds no second note.
        """
        body = {"id": id or generate_id(), "kind": "challenge", "note": note}
        return await self._post(NoteRequest, "evidence", body, "actions", action, "notes")

    @sync_or_async_method
    async def correct(self, action: str, note: str, *, id: str | None = None) -> NoteRequest:
        """Add a correction to an action's evidence, and return it. Requires the power `govern`.

        No earlier event is modified. `id` is as in `challenge`.
        """
        body = {"id": id or generate_id(), "kind": "correction", "note": note}
        return await self._post(NoteRequest, "evidence", body, "actions", action, "notes")

    @sync_or_async_method
    async def hold(self, kind: EvidenceScopeKind, id: str = "", *, note: str = "") -> Hold:
        """Place a legal hold, which prevents erasure, and return it.

        Requires the power `govern`.

        Args:
            kind: What the hold covers: an `action`, a `task`, a `subject` or the `tenant`.
            id: The id of that action, task or subject.
        """
        body = {"id": generate_id(), "portion": {"kind": kind, "id": id}, "note": note}
        return await self._post(Hold, "evidence", body, "holds")

    @sync_or_async_method
    async def list_holds(self) -> list[Hold]:
        """Return the active legal holds."""
        response = await self._get(HoldList, "evidence", "holds")
        return response.holds

    @sync_or_async_method
    async def release(self, hold: str, *, note: str = "") -> Hold:
        """Release the legal hold with the id `hold`, and return it. Requires the power `govern`."""
        return await self._post(Hold, "evidence", {"note": note}, "holds", hold, "release")

    @sync_or_async_method
    async def erase(self, kind: EvidenceScopeKind, id: str = "") -> ErasureResponse:
        """Erase the business values in a scope, irreversibly. Requires the power `govern`.

        `kind` and `id` are as in `hold`. The events remain, and still verify.

        Returns:
            How many actions and mandates were erased, and how many actions were skipped because
            they are held or unfinished.
        """
        return await self._post(ErasureResponse, "evidence", {"kind": kind, "id": id}, "erasures")

    @sync_or_async_method
    async def list_tasks(self, after: str | None = None, *, mine: bool = False) -> TaskPage:
        """Return one page of tasks. Pass its `next` as `after` to get the following page.

        Args:
            mine: Only the caller's own tasks, which needs no power.
        """
        return await self._get(TaskPage, "evidence", "tasks", after=after, mine=mine or None)

    @sync_or_async_method
    async def get_task(self, task: str) -> TaskTree:
        """Return a task with its tree of mandates. Its subject needs no power."""
        return await self._get(TaskTree, "evidence", "tasks", task)

    @sync_or_async_method
    async def get_spending(self, mandates: Sequence[str]) -> dict[str, dict[str, str]]:
        """Return what each mandate has spent of its own budgets, by mandate id and unit."""
        response = await self._post(SpendingResponse, "executor", {"mandates": mandates}, "spent")
        return response.spent

    @sync_or_async_method
    async def what_if(
        self,
        config: Config,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        after: str | None = None,
    ) -> WhatIfPage:
        """Return one page of the past decisions that a draft configuration would change.

        Requires the power `audit`. `config` and its errors are as in `plan`.

        Args:
            since: Re-evaluate the actions that began from this time on.
            until: Re-evaluate only the actions that began before this time.
            after: The `next` of the previous page.
        """
        body = {"config": get_config_document(config), **_format_period(since, until, after)}
        with add_source_locations(config):
            return await self._post(WhatIfPage, "evidence", body, "what-if")

    @sync_or_async_method
    async def get_usage(
        self,
        config: Config,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        after: str | None = None,
    ) -> UsagePage:
        """Return one page of the actions that were not refused, with their roles under `config`.

        `remit suggest` drafts from these. The power and the arguments are as in `what_if`.
        """
        body = {"config": get_config_document(config), **_format_period(since, until, after)}
        with add_source_locations(config):
            return await self._post(UsagePage, "evidence", body, "usage")

    @sync_or_async_method
    async def get_delegation_usage(
        self,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        after: str | None = None,
    ) -> DelegationPage:
        """Return one page of what delegators asked for. The arguments are as in `what_if`."""
        period = _format_period(since, until, after)
        return await self._get(DelegationPage, "evidence", "usage", "delegations", **period)
