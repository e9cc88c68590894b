"""The client for agents."""

import os
import time
from collections.abc import Awaitable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Self
from urllib.parse import quote
lazy import asyncio

from pydantic_core import to_json

from remit._intent_client import IntentClient
from remit.errors import NotConfigured, Refused
from remit.local_stack import Home, get_setting
from remit.mandate import Mandate
from remit.outcome import AsyncOutcome, BaseOutcome, Outcome
from remit.transport import (
    DEFAULT_RETRY_TIMEOUT_S,
    AsyncClient,
    Client,
    Endpoints,
    SyncClient,
    compute_deadline,
    compute_poll_wait,
    sync_or_async_method,
)
from remit_contracts import limits
from remit_contracts.api_schemas import (
    MandateStatusResponse,
    SessionResponse,
    TokenResponse,
    ToolDescriptor,
    ToolListResponse,
)
from remit_contracts.error_codes import ErrorCode, Reason
from remit_contracts.events.control import Revocation
from remit_contracts.identity import Versions
from remit_contracts.keys import SigningKey
from remit_contracts.types import Json


def to_mandate(mandate: Mandate | str) -> Mandate:
    """Return `mandate`, wrapping it first if it is a token."""
    return Mandate(mandate) if isinstance(mandate, str) else mandate


def _build_authorization_details(tools: Sequence[str] | Mapping[str, Json]) -> list[Json]:
    """Convert the `tools` argument of `delegate` to RFC 9396 authorization details."""
    if isinstance(tools, str):
        tools = [tools]
    if not isinstance(tools, Mapping):
        tools = {tool: {} for tool in tools}
    details = []
    for tool, requested in tools.items():
        permissions = requested if isinstance(requested, list) else [requested]
        details += [
            {**permission, "type": "remit_tool", "tool": tool} for permission in permissions
        ]
    return details


def _get_agent_setting(name: str) -> str | None:
    return os.environ.get(f"REMIT_AGENT_{name}") or None


class BaseAgent[O: BaseOutcome](Client):
    """The methods that `Agent` and `AsyncAgent` share."""

    _outcome_class: type[O]

    def __init__(
        self,
        name: str,
        key: SigningKey | None = None,
        *,
        tenant: str | None = None,
        model: str | None = None,
        prompt: str | None = None,
        workflow: str | None = None,
        instance: str | None = None,
        workload_token_file: Path | str | None = None,
        endpoints: Endpoints | None = None,
        retry_timeout_s: float = DEFAULT_RETRY_TIMEOUT_S,
    ) -> None:
        if key is None and workload_token_file is None:
            raise NotConfigured("an agent needs its key, or a workload token file")
        super().__init__(endpoints, retry_timeout_s=retry_timeout_s)
        self.name = name
        self.tenant = get_setting("REMIT_TENANT", tenant)
        versions = Versions(model=model, prompt=prompt, workflow=workflow)
        workload_token_path = Path(workload_token_file) if workload_token_file else None
        self._intent_client = IntentClient(
            self, name, key or SigningKey(), versions, instance, workload_token_path
        )

    @classmethod
    def from_env(cls, name: str | None = None, *, tenant: str | None = None) -> Self:
        """Create an agent from the `REMIT_AGENT*` environment variables.

        The key is read from `REMIT_AGENT_KEY_FILE`, or else from where `remit key NAME` stores it.
        `REMIT_AGENT_MODEL`, `REMIT_AGENT_PROMPT`, `REMIT_AGENT_WORKFLOW`, `REMIT_AGENT_INSTANCE`
        and `REMIT_AGENT_WORKLOAD_TOKEN_FILE` set the corresponding constructor arguments.

        Args:
            name: The default is `REMIT_AGENT`.
            tenant: The default is `REMIT_TENANT`.

        Raises:
            NotConfigured: The name or the tenant is missing, or there is neither a key file nor a
                workload token file.
        """
        name = get_setting("REMIT_AGENT", name)
        tenant = get_setting("REMIT_TENANT", tenant)
        key_path = Path(
            _get_agent_setting("KEY_FILE") or Home.from_env().get_agent_key_path(tenant, name)
        )
        workload_token_file = _get_agent_setting("WORKLOAD_TOKEN_FILE")
        if not key_path.exists() and not workload_token_file:
            raise NotConfigured(
                f"there is no key at {key_path}; "
                f"make one with `remit key {name}`, or set REMIT_AGENT_KEY_FILE"
            )
        return cls(
            name,
            SigningKey.load(key_path) if key_path.exists() else None,
            tenant=tenant,
            model=_get_agent_setting("MODEL"),
            prompt=_get_agent_setting("PROMPT"),
            workflow=_get_agent_setting("WORKFLOW"),
            instance=_get_agent_setting("INSTANCE"),
            workload_token_file=workload_token_file,
        )

    @sync_or_async_method
    async def act(
        self,
        mandate: Mandate | str | None,
        tool: str,
        params: Mapping[str, Json],
        *,
        key: str | None = None,
        wait: float = limits.WAIT_S,
        start_at: datetime | None = None,
        start_by: datetime | None = None,
        traceparent: str | None = None,
        call_id: str | None = None,
    ) -> O:
        """Request one action: a call of `tool` with `params`, under `mandate`.

        Args:
            mandate: A mandate or its token. With None, the action is refused with
                `mandate_missing`.
            key: The idempotency key, which identifies the operation permanently for this subject
                and tool. Without it, the task and the normalized parameters identify the operation.
            wait: The longest time to wait while the action is running.
            start_at: Schedules the action. It is decided again when it starts, and the call does
                not wait.
            start_by: The action expires if it has not started by this time.
            traceparent: A W3C `traceparent` whose trace the action joins.
            call_id: Identifies this call, so that a replay of it gets the same outcome. An outcome
                is a `repeat` if a call with another id began its action.

        Returns:
            The outcome, as soon as the action is final, awaits approval or is in doubt, or after
            `wait` seconds. A refused action is an outcome with a `reason`.

        Raises:
            Refused: The request itself is malformed or not authenticated.
            Unavailable: The intent may have arrived. Send it again with the same `key`.
        """
        mandate = to_mandate(mandate) if mandate else None
        if mandate:
            await self._intent_client.refresh_token(mandate)
        submission = self._intent_client.build_submission(
            self.tenant, mandate, tool, params, key, start_at, start_by, traceparent, call_id
        )
        wait_s = 0 if start_at else wait
        response = await self._intent_client.submit_intent(mandate, submission.body, wait_s)
        return self._outcome_class(response, partial(self._intent_client.poll_outcome, mandate))

    @sync_or_async_method
    async def resume(self, mandate: Mandate | str, action: str) -> O:
        """Return the current outcome of the action with the id `action`.

        Any instance of the agent can call this, from any process. Call `wait` on the result to keep
        waiting.
        """
        mandate = to_mandate(mandate)
        response = await self._intent_client.fetch_outcome(mandate, action)
        return self._outcome_class(response, partial(self._intent_client.poll_outcome, mandate))

    @sync_or_async_method
    async def delegate(
        self,
        mandate: Mandate | str,
        to: str,
        tools: Sequence[str] | Mapping[str, Json] | None = None,
        *,
        budgets: Mapping[str, Json] | None = None,
        expires_in: timedelta | float | None = None,
        final: bool = False,
    ) -> Mandate:
        """Create a child mandate for the agent `to`, and return it.

        The child inherits every limit of `mandate` that the arguments do not tighten.

        Args:
            tools: The tools to delegate: a sequence of names, or a mapping from each name to a
                permission or a list of them, such as `{"shop.refund": {"params": {"amount": {"max":
                200}}}}`.
            budgets: The maximum that the child may spend, by unit, such as `{"EUR": "100"}`.
            expires_in: The child's lifetime, in seconds if it is a number. A child never outlives
                its parent.
            final: Forbid delegating the child further.

        Raises:
            Refused: The delegation is not allowed, as with the code `wider_than_parent`.
        """
        form_fields = {"audience": to} if to else {}
        if tools is not None:
            details = _build_authorization_details(tools)
            form_fields["authorization_details"] = to_json(details).decode()
        if budgets is not None:
            form_fields["budgets"] = to_json(budgets).decode()
        if isinstance(expires_in, timedelta):
            expires_in = expires_in.total_seconds()
        if expires_in is not None:
            form_fields["expires_in"] = str(int(expires_in))
        if final:
            form_fields["final"] = "true"
        return Mandate(await self._intent_client.exchange_token(to_mandate(mandate), **form_fields))

    @sync_or_async_method
    async def accept(self, mandate: Mandate | str, *, caller: str | None = None) -> Mandate:
        """Verify a mandate received from elsewhere, and return it bound to this instance's key.

        Args:
            caller: The agent that must have delegated the mandate.

        Raises:
            Refused: Remit did not issue the mandate, it is for another agent, a mandate in its
                chain has ended, or `caller` did not delegate it.
        """
        accepted = Mandate(await self._intent_client.exchange_token(to_mandate(mandate)))
        if caller is not None and accepted.chain[-2:-1] != [caller]:
            raise Refused(
                Reason.from_code(
                    ErrorCode.HOP_FORBIDDEN, "hops", f"the mandate was not delegated by {caller}"
                )
            )
        return accepted

    @sync_or_async_method
    async def open_task(
        self, template: str, /, *, grant: str, goal: str = "", **inputs: Json
    ) -> Mandate:
        """Open a task without a person, under an application grant, and return its root mandate.

        Args:
            template: The name of a task in the tenant's configuration.
            grant: The name of a grant for this agent.
            goal: A description of the task, which is recorded as evidence.
            **inputs: The template's inputs.
        """
        body = to_json({"template": template, "agent": self.name, "inputs": inputs, "goal": goal})
        path = f"/v1/tenants/{quote(self.tenant, safe='')}/grants/{quote(grant, safe='')}/tasks"
        headers = self._intent_client.build_proof_headers(f"grant:{self.tenant}/{grant}", "")
        response = await self._request("authority", "POST", path, headers, body)
        return Mandate(TokenResponse.model_validate_json(response).access_token)

    @sync_or_async_method
    async def open_session(
        self, template: str, /, *, token: str = "", grant: str | None = None, **inputs: Json
    ) -> Mandate:
        """Return the mandate of a gateway session's current task, opening a task if none runs.

        Args:
            template: The name of a task in the tenant's configuration.
            token: A person's token, issued for this agent's `audience`.
            grant: The name of a grant to use instead of a person's token.
            **inputs: The template's inputs.
        """
        body = to_json({"template": template, "agent": self.name, "inputs": inputs, "grant": grant})
        bearer = {"Authorization": f"Bearer {token}"} if token else {}
        headers = self._intent_client.build_proof_headers(f"session:{self.tenant}", token, **bearer)
        path = f"/v1/tenants/{quote(self.tenant, safe='')}/sessions"
        response = await self._request("authority", "POST", path, headers, body)
        session = SessionResponse.model_validate_json(response)
        previous = Mandate(session.previous) if session.previous else None
        return Mandate(session.token, previous)

    @sync_or_async_method
    async def tools(self, mandate: Mandate | str) -> list[ToolDescriptor]:
        """Return the tools that the mandate covers now, each with its parameters' JSON Schema."""
        response = await self._intent_client.send_status_request(to_mandate(mandate), "/v1/tools")
        return ToolListResponse.model_validate_json(response).tools

    @sync_or_async_method
    async def revoke(self, mandate: Mandate | str) -> Revocation:
        """Revoke a mandate that this instance holds or delegated, and all of its descendants.

        Returns:
            The revocation, normally once it is `fenced`. If its stage is still `recorded`, it may
            not be in force yet.
        """
        token = to_mandate(mandate).token
        headers = self._intent_client.build_proof_headers(
            "revoke", token, Authorization=f"Bearer {token}"
        )
        return Revocation.model_validate_json(
            await self._request("revocation", "POST", "/v1/revocations", headers)
        )

    @sync_or_async_method
    async def until_revoked(
        self, mandate: Mandate | str, timeout: float | None = None
    ) -> Reason | None:
        """Wait until the mandate is revoked, quarantined or otherwise ended.

        Returns:
            The reason why it ended, or None if it is still valid after `timeout` seconds. If the
            status request is refused, the reason for that is returned and not raised.
        """
        mandate = to_mandate(mandate)
        deadline = compute_deadline(timeout)
        while True:
            wait_s = compute_poll_wait(deadline)
            try:
                response = await self._intent_client.send_status_request(
                    mandate, "/v1/standing", wait=wait_s
                )
                reason = MandateStatusResponse.model_validate_json(response).reason
            except Refused as refused:
                reason = refused.reason
            if reason or time.monotonic() >= deadline:
                return reason


class Agent(BaseAgent[Outcome], SyncClient):
    """A synchronous client for one instance of a registered agent.

    Args:
        name: The agent's name in the tenant's configuration.
        key: The instance's key. It may be omitted if `workload_token_file` is given, and a new key
            is then generated.
        tenant: The default is `REMIT_TENANT`.
        model: The model that the agent reports using, which the tenant may restrict.
        prompt: The prompt version that the agent reports, likewise.
        workflow: The workflow version that the agent reports, likewise.
        instance: A label for this instance in the evidence.
        workload_token_file: A file with a SPIFFE or Kubernetes token that attests the instance.
        endpoints: The default is `Endpoints.from_env()`.
        retry_timeout_s: How long a request is retried while Remit is unavailable or overloaded.

    Raises:
        NotConfigured: There is no tenant, or neither `key` nor `workload_token_file`.
    """

    _outcome_class = Outcome


class AsyncAgent(BaseAgent[AsyncOutcome], AsyncClient):
    """The asyncio version of `Agent`, with the same arguments, and its methods as coroutines."""

    _outcome_class = AsyncOutcome

    async def unless_revoked[T](self, mandate: Mandate | str, work: Awaitable[T]) -> T:
        """Await `work`, such as a model call, and return its result.

        Raises:
            Refused: The mandate ended first. `work` is then cancelled.
        """
        work_task = asyncio.ensure_future(work)
        revocation_task = asyncio.ensure_future(self.until_revoked(mandate))
        try:
            await asyncio.wait((work_task, revocation_task), return_when=asyncio.FIRST_COMPLETED)
            if not work_task.done():
                reason = revocation_task.result()
                if reason:
                    raise Refused(reason)
            return await work_task
        finally:
            work_task.cancel()
            revocation_task.cancel()
