"""Redeems the actions of governed functions, runs the functions, and reports their results."""

import logging
from collections.abc import Callable, Iterable
from typing import Any
lazy import asyncio

from pydantic_core import to_json

from remit._function_tool import FunctionTool, find_function_tool
from remit.agent import BaseAgent
from remit.effects import Done, Effect, collect_report_fields, report_attempt
from remit.errors import Refused
from remit.mandate import Mandate
from remit.transport import SyncClient
from remit_contracts import limits
from remit_contracts.error_codes import ErrorCode
from remit_contracts.intents import FINAL_STATES, Outcome

_log = logging.getLogger("remit.functions")


class FunctionRunner:
    """Runs `functions` in the process of `agent`. `tools` has them by tool name.

    Raises:
        TypeError: A function is not governed, has the tool name of another, or is `async` while
            `agent` is not.
    """

    def __init__(self, agent: BaseAgent[Any], functions: Iterable[Callable[..., Any]]) -> None:
        self._agent = agent
        self._is_blocking = isinstance(agent, SyncClient)
        self.tools: dict[str, FunctionTool] = {}
        for function in functions:
            tool = find_function_tool(function)
            if tool is None:
                raise TypeError(f"{function!r} is not decorated with `remit.govern`")
            if self.tools.setdefault(tool.name, tool) is not tool:
                raise TypeError(f"two functions have the tool name {tool.name}")
            if tool.is_async and self._is_blocking:
                raise TypeError(f"{tool.name} is async, so it needs an AsyncAgent")

    async def run_action(self, mandate: Mandate, offered: Outcome) -> Outcome:
        """Redeem an action, run its function and return the outcome after that.

        Only one redemption of an attempt gets its parameters, so no other process runs it too. If
        the redemption is refused, return `offered`.
        """
        action = offered.action
        intent_client = self._agent._intent_client
        await intent_client.refresh_token(mandate)
        headers = intent_client.build_proof_headers(
            f"redeem:{action}", mandate.token, Authorization=f"Bearer {mandate.token}"
        )
        body = to_json({"tools": list(self.tools)})
        path = f"/v1/actions/{action}/redeem"
        try:
            response = await self._agent._request("executor", "POST", path, headers, body)
        except Refused as refused:
            if refused.code is not ErrorCode.NOT_FOUND:
                _log.warning("the redemption of action %s was refused: %s", action, refused)
            return offered
        effect = Effect.model_validate_json(response)
        report_fields = collect_report_fields(self._call_function(effect))
        tenant = self._agent.tenant
        state = await report_attempt(self._agent, tenant, intent_client.key, effect, report_fields)
        if state in FINAL_STATES:
            # This passes over the doubt of a function that outlasted its deadline.
            return await intent_client.poll_outcome(mandate, offered, limits.WAIT_S)
        return await intent_client.fetch_outcome(
            mandate, action, after=offered.step, wait=limits.WAIT_S
        )

    async def _call_function(self, effect: Effect) -> Done:
        tool = self.tools[effect.tool]
        if tool.is_async:
            result = await tool.start_call(effect)
        elif self._is_blocking:
            result = tool.start_call(effect)
        else:
            result = await asyncio.to_thread(tool.start_call, effect)
        return tool.encode_result(result)
