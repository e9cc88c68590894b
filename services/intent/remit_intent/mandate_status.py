"""Tells an agent what its mandate currently allows."""

import time

from remit_contracts.api_schemas import ToolListResponse
from remit_contracts.error_codes import Reason
from remit_contracts.mandates import Mandate
from remit_rules.tool_descriptors import build_tool_descriptors
from remit_runtime.auth.mandate_tokens import VerifiedToken
from remit_runtime.clock import Clock
from remit_runtime.control.follower import ControlStateFollower

# A mandate can expire without any change to the control state.
_RECHECK_INTERVAL_S = 1


class MandateStatusReader:
    """Evaluates a mandate against the control state, after the barrier."""

    def __init__(self, control: ControlStateFollower, clock: Clock) -> None:
        self._control = control
        self._clock = clock

    async def wait_for_restriction(
        self, verified_token: VerifiedToken, timeout_s: float
    ) -> Reason | None:
        """Return why the mandate has ended or is quarantined, or None after `timeout_s`."""
        deadline = time.monotonic() + timeout_s
        await self._control.wait_for_barrier()
        while True:
            reason = self._find_restriction(verified_token)
            remaining_s = deadline - time.monotonic()
            if reason or remaining_s <= 0:
                return reason
            await self._control.changed.wait(min(_RECHECK_INTERVAL_S, remaining_s))

    async def list_tools(self, mandate: Mandate) -> ToolListResponse:
        """Return the tools that `mandate` covers now."""
        await self._control.wait_for_barrier()
        tools = build_tool_descriptors(mandate, self._control.state, self._clock())
        return ToolListResponse(tools=tools)

    def _find_restriction(self, verified_token: VerifiedToken) -> Reason | None:
        state = self._control.state
        key_id = verified_token.token.key
        reason = verified_token.get_termination_reason(state, key_id, self._clock())
        if reason:
            return reason
        tombstone = verified_token.find_tombstone(state, key_id, is_read=False)
        return tombstone.reason if tombstone else None
