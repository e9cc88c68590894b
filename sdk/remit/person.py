"""The client for applications that act for a person or a machine."""

from collections.abc import Mapping
from datetime import datetime
from functools import partial
from http import HTTPStatus
from typing import BinaryIO

lazy import httpx

from remit._admin_api import AdminApi
from remit._audit_api import AuditApi, format_time
from remit._operations_api import OperationsApi
from remit._slack_api import SlackApi
from remit._soc_api import SocApi
from remit.errors import Unavailable
from remit.outcome import AsyncOutcome, BaseOutcome, Outcome
from remit.transport import AsyncClient, SyncClient, parse_error_response, sync_or_async_method
from remit_contracts import limits
from remit_contracts.identity import Versions
from remit_contracts.types import PERSON, Json
lazy from remit._intent_client import IntentClient
lazy from remit.mandate import Mandate
lazy from remit_contracts.action_views import TaskGoal
lazy from remit_contracts.api_schemas import ActionStateResponse, TokenResponse
lazy from remit_contracts.approval_inbox import (
    ApprovalCounts,
    ApprovalInbox,
    ApprovalStatus,
    InboxQuery,
    ShownRequest,
)
lazy from remit_contracts.approval_schemas import ApprovalPage, ApprovalRequest
lazy from remit_contracts.history import ConversationResponse
lazy from remit_contracts.keys import SigningKey


class BasePerson[O: BaseOutcome](AdminApi, AuditApi, OperationsApi, SlackApi, SocApi):
    """The methods that `Person` and `AsyncPerson` share."""

    _outcome_class: type[O]

    @sync_or_async_method
    async def open_task(
        self, template: str, /, *, agent: str, goal: str = "", **inputs: Json
    ) -> Mandate:
        """Open a task on this person's behalf, and return its root mandate for `agent`.

        Args:
            template: The name of a task in the tenant's configuration.
            goal: A description of the task, which is recorded as evidence.
            **inputs: The template's inputs. Remit trusts them as the person's own choice, so never
                take them from a model.
        """
        body = {"template": template, "agent": agent, "inputs": inputs, "goal": goal}
        response = await self._post(TokenResponse, "authority", body, "tasks")
        return Mandate(response.access_token)

    @sync_or_async_method
    async def act(
        self,
        tool: str,
        params: Mapping[str, Json],
        *,
        key: str,
        goal: str = "",
        wait: float = limits.WAIT_S,
    ) -> O:
        """Call a tool as this person, under the same checks as an agent's action.

        Requires the power `act`. `key`, `wait`, the result and the errors are as in `Agent.act`.
        """
        intent_client = IntentClient(self, PERSON, SigningKey(), Versions())
        body = {"tool": tool, "params": params, "key": intent_client.key.id, "goal": goal}
        token_response = await self._post(TokenResponse, "authority", body, "direct-tasks")
        mandate = Mandate(token_response.access_token)
        submission = intent_client.build_submission(self.tenant, mandate, tool, params, key)
        response = await intent_client.submit_intent(mandate, submission.body, wait)
        return self._outcome_class(response, partial(intent_client.poll_outcome, mandate))

    @sync_or_async_method
    async def start_conversation(self, *, grant: str | None = None) -> ConversationResponse:
        """Clear the labels that this person's reads through gateways have left.

        Call it only when no model still has the earlier conversation. Budgets, counts and
        revocations stay.

        Args:
            grant: Clear the labels of the gateways under this grant. Requires the power `admin`.
        """
        return await self._post(ConversationResponse, "executor", {"grant": grant}, "conversations")

    @sync_or_async_method
    async def get_approvals_page(self, after: str | None = None) -> ApprovalPage:
        """Return one page of `list_approvals`. `after` is the `next` of the previous page."""
        return await self._get(ApprovalPage, "policy", "approvals", after=after)

    @sync_or_async_method
    async def list_approvals(self) -> list[ApprovalRequest]:
        """Return all pending approval requests that this person may answer."""
        pages = await self._get_all_pages(ApprovalPage, "policy", "approvals")
        return [request for page in pages for request in page.requests]

    @sync_or_async_method
    async def count_approvals(self) -> ApprovalCounts:
        """Count the open requests that this person has still to answer, and has approved."""
        return await self._get(ApprovalCounts, "policy", "inbox", "counts")

    @sync_or_async_method
    async def search_approvals(self, query: InboxQuery) -> ApprovalInbox:
        """Return a filtered and sorted page of the requests that this person may answer."""
        return await self._get(ApprovalInbox, "policy", "inbox", **query.dump_without_defaults())

    @sync_or_async_method
    async def get_approval_status(self, action: str) -> ApprovalStatus:
        """Return this person's part in the request of `action`, even after it has ended.

        Raises:
            Refused: This person has not approved it, and may answer no replacement of it.
        """
        return await self._get(ApprovalStatus, "policy", "approvals", action, "status")

    @sync_or_async_method
    async def get_approval(self, action: str) -> ApprovalRequest:
        """Return the pending approval request of the action with the id `action`."""
        return await self._get(ApprovalRequest, "policy", "approvals", action)

    @sync_or_async_method
    async def get_request_goal(self, action: str) -> TaskGoal:
        """Return the goal of the task of an open request that this person may answer."""
        return await self._get(TaskGoal, "evidence", "actions", action, "goal")

    @sync_or_async_method
    async def approve(self, request: ApprovalRequest | ShownRequest) -> ActionStateResponse:
        """Approve `request` exactly as it was shown, and return the action's state.

        Raises:
            Refused: The request has changed or ended since it was read, or this person may not
                approve it.
        """
        body = {"digest": request.digest}
        return await self._post(
            ActionStateResponse, "policy", body, "approvals", request.action, "approve"
        )

    @sync_or_async_method
    async def reject(self, request: ApprovalRequest, note: str) -> ActionStateResponse:
        """Reject `request`, and return the action's state. The agent is given `note`."""
        body = {"digest": request.digest, "note": note}
        return await self._post(
            ActionStateResponse, "policy", body, "approvals", request.action, "reject"
        )

    @sync_or_async_method
    async def withdraw(self, action: str, note: str) -> ActionStateResponse:
        """Turn this person's approval of `action` into a rejection, and return the action's state.

        The agent is given `note`.

        Raises:
            Refused: The action's attempt has already started.
        """
        return await self._post(
            ActionStateResponse, "policy", {"note": note}, "approvals", action, "withdraw"
        )

    @sync_or_async_method
    async def edit(
        self, request: ApprovalRequest, params: Mapping[str, Json], *, note: str = ""
    ) -> ActionStateResponse:
        """Replace `request` with a new action in which the parameters in `params` are changed.

        Returns:
            The original action's state. Its `related` is the id of the new action.
        """
        body = {"digest": request.digest, "params": params, "note": note}
        return await self._post(
            ActionStateResponse, "policy", body, "approvals", request.action, "edit"
        )


class Person(BasePerson[Outcome], SyncClient):
    """A synchronous client for a person or a machine: tasks, approvals, operations and audit.

    Args:
        token: A person's OIDC token or a machine's secret, or a function that returns the current
            one. The function is called for each request.
        tenant: The default is `REMIT_TENANT`.
        endpoints: The default is `Endpoints.from_env()`.
        retry_timeout_s: How long a request is retried while Remit is unavailable or overloaded.

    Raises:
        NotConfigured: There is no tenant.
    """

    _outcome_class = Outcome

    def export(self, file: BinaryIO, since: datetime, until: datetime | None = None) -> None:
        """Write every event logged in a period to `file`, with the proof that none is missing.

        The request is not retried. A naive `since` or `until` is taken as local time.

        Raises:
            Unavailable: The connection failed. `file` may hold an incomplete export.
        """
        period = {"since": format_time(since)}
        if until:
            period["until"] = format_time(until)
        url = self.endpoints.get_url("evidence") + self._build_path("export")
        try:
            with self._http.stream(
                "GET", url, params=period, headers=self._build_headers()
            ) as response:
                if response.status_code != HTTPStatus.OK:
                    raise parse_error_response(response.status_code, response.read())
                file.writelines(response.iter_bytes())
        except httpx.TransportError as error:
            raise Unavailable(f"the export broke off: {type(error).__name__}") from None


class AsyncPerson(BasePerson[AsyncOutcome], AsyncClient):
    """The asyncio version of `Person`, with the same arguments, and its methods as coroutines.

    It has no `export`.
    """

    _outcome_class = AsyncOutcome
