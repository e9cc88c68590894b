"""A mandate's tools for a language model. The MCP gateway and the adapters are built on this."""

import time
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from remit._function_runner import FunctionRunner
from remit._intent_client import UNFINISHED_STATES
from remit.agent import AsyncAgent, BaseAgent, to_mandate
from remit.errors import Refused
from remit.mandate import Mandate
from remit.model_arguments import convert_arguments
from remit.tool_result import ToolResult
from remit.transport import sync_or_async_method
from remit_contracts import limits
from remit_contracts.api_schemas import Progress, ProgressResponse, ToolDescriptor
from remit_contracts.error_codes import ErrorCode, Reason
from remit_contracts.intents import AGAIN_ARGUMENT, RUNNING_STATES, Outcome, is_awaiting_agent
from remit_contracts.types import Json

type Functions = Iterable[Callable[..., Any]]

_AGAIN_SCHEMA = {
    "type": "string",
    "description": "Leave this out. "
    "Only to do the very same thing a second time on purpose, give a new label.",
}


class Toolbox[A: BaseAgent[Any] = AsyncAgent]:
    """A mandate's tools, in the form that a language model uses.

    With an `Agent`, the methods block and return their results. With an `AsyncAgent`, they are
    coroutines.

    Args:
        functions: Functions that `govern` decorates. `call` and `get_status` run one as soon as
            Remit allows its action. An `async` one needs an `AsyncAgent`.
    """

    def __init__(self, agent: A, mandate: Mandate | str, *, functions: Functions = ()) -> None:
        self._agent = agent
        self._runner = FunctionRunner(agent, functions)
        self.mandate = to_mandate(mandate)
        self._descriptors: dict[str, ToolDescriptor] = {}

    @sync_or_async_method
    async def list_tools(self) -> list[ToolDescriptor]:
        """Fetch and return the tools that the mandate covers now.

        Each tool that is not a read gets the optional parameter `remit_again`, with which a model
        repeats a call deliberately.
        """
        # Looked up on the class, the method is a coroutine for both kinds of agent.
        descriptors = await BaseAgent.tools(self._agent, self.mandate)
        self._descriptors = {descriptor.name: descriptor for descriptor in descriptors}
        for descriptor in self._descriptors.values():
            if descriptor.kind != "read":
                descriptor.parameters["properties"][AGAIN_ARGUMENT] = _AGAIN_SCHEMA
        return list(self._descriptors.values())

    @sync_or_async_method
    async def get_tool(self, tool: str) -> ToolDescriptor | None:
        """Return the description of `tool`, or None if the mandate does not cover it.

        The tools are fetched again only if `tool` is not among those last fetched.
        """
        if tool not in self._descriptors:
            await Toolbox.list_tools(self)
        return self._descriptors.get(tool)

    @sync_or_async_method
    async def call(
        self,
        tool: str,
        arguments: Mapping[str, Json],
        *,
        call_id: str | None = None,
        wait: float = limits.WAIT_S,
    ) -> ToolResult:
        """Call `tool` with a model's arguments, converted to the declared types where unambiguous.

        An identical call is a retry, and has no second effect. If the earlier call is known to have
        had no effect, a new action is started. `call_id` and `wait` are as in `Agent.act`.

        Returns:
            The result. A refused request is returned with the state `refused`, and not raised.
        """
        try:
            descriptor = await Toolbox.get_tool(self, tool)
            params = convert_arguments(descriptor.parameters if descriptor else {}, dict(arguments))
        except Refused as refused:
            return ToolResult("refused", reason=refused.reason)
        again_label = params.pop(AGAIN_ARGUMENT, None)
        if tool in self._runner.tools:
            params = self._runner.tools[tool].add_defaults(params)
        again = str(again_label) if again_label else None
        return await self._submit_call(tool, params, again=again, wait=wait, call_id=call_id)

    async def _submit_call(
        self,
        tool: str,
        params: Mapping[str, Json],
        *,
        again: str | None,
        wait: float,
        call_id: str | None = None,
    ) -> ToolResult:
        intent_client = self._agent._intent_client
        deadline = time.monotonic() + wait
        try:
            await intent_client.refresh_token(self.mandate)
            submission = intent_client.build_submission(
                self._agent.tenant,
                self.mandate,
                tool,
                params,
                key=None,
                call_id=call_id,
                again=again,
                retry_failed=True,
            )
            outcome = await intent_client.submit_intent(self.mandate, submission.body, wait)
            if outcome.repeat and self.mandate.previous:
                # Only the mandate that began an action is given its result.
                return replace(await Toolbox.get_status(self, outcome.action), repeat=True)
            # `submit_intent` has waited already, unless a function has yet to run.
            states = RUNNING_STATES if tool in self._runner.tools else ()
            result = await self._follow_action(self.mandate, outcome, deadline, states)
            return replace(result, repeat=outcome.repeat)
        except Refused as refused:
            return ToolResult("refused", reason=refused.reason)

    async def _follow_action(
        self, mandate: Mandate, outcome: Outcome, deadline: float, states: Container[str]
    ) -> ToolResult:
        """Wait until `deadline` while an action is in `states`, following any edit of it.

        Run the action's function whenever the action asks for that.
        """
        intent_client = self._agent._intent_client
        edit = None
        redeemed_step = None
        while True:
            reason = outcome.reason
            if reason and reason.code is ErrorCode.SUPERSEDED and outcome.related:
                edit = reason.detail.rstrip(".")
                outcome = await intent_client.fetch_outcome(mandate, outcome.related)
                continue
            step = (outcome.action, outcome.step)
            if is_awaiting_agent(reason) and self._runner.tools and step != redeemed_step:
                redeemed_step = step
                outcome = await self._runner.run_action(mandate, outcome)
                continue
            timeout = deadline - time.monotonic()
            if timeout <= 0 or outcome.state not in states:
                break
            outcome = await intent_client.poll_outcome(
                mandate, outcome, timeout, states, until_offered=True
            )
        return ToolResult(
            outcome.state,
            outcome.action,
            outcome.reason,
            outcome.result,
            outcome.object,
            system_message=outcome.system_message,
            edit=edit,
            rejection_note=outcome.rejection_note,
        )

    @sync_or_async_method
    async def get_status(self, action: str, *, wait: float = 0) -> ToolResult:
        """Return the result of an earlier call, once it is final or after `wait` seconds.

        Raises:
            Refused: With the code `not_found`, if the task has no action with the id `action`.
        """
        deadline = time.monotonic() + wait
        for mandate in filter(None, (self.mandate.previous, self.mandate)):
            try:
                outcome = await self._agent._intent_client.fetch_outcome(mandate, action)
                return await self._follow_action(mandate, outcome, deadline, UNFINISHED_STATES)
            except Refused as refused:
                if refused.code is not ErrorCode.NOT_FOUND:
                    raise
        raise Refused(
            Reason.from_code(ErrorCode.NOT_FOUND, "request", "this task has no such action")
        )

    @sync_or_async_method
    async def get_progress(self, action: str) -> Progress | None:
        """Return what an MCP server last reported about the running call `action`, or None.

        The value has `progress`, and optionally `total` and `message`. Only the action's own
        mandate gets it, and only if neither `rows` nor `fields` restricts the tool's result.
        """
        path = f"/v1/actions/{quote(action, safe='')}/progress"
        intent_client = self._agent._intent_client
        response = await intent_client.send_status_request(self.mandate, path, "executor")
        return ProgressResponse.model_validate_json(response).latest
