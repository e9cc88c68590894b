"""The outcome of an action, as the SDK returns it."""

from collections.abc import Callable, Coroutine
from typing import Any, Self

from remit.transport import run_sync
lazy from remit_contracts import intents
lazy from remit_contracts.intents import FINAL_STATES

# Takes the last known outcome and a timeout in seconds, and returns a later outcome.
type OutcomePoller = Callable[[intents.Outcome, float | None], Coroutine[Any, Any, intents.Outcome]]


class BaseOutcome:
    """The attributes that `Outcome` and `AsyncOutcome` share."""

    def __init__(self, response: intents.Outcome, poll: OutcomePoller) -> None:
        self._poll = poll
        self.repeat = response.repeat
        self._update(response)

    def _update(self, response: intents.Outcome) -> Self:
        self._response = response
        self.action = response.action
        self.state = response.state
        self.step = response.step
        self.reason = response.reason
        self.object = response.object
        self.result = response.result
        self.related = response.related
        self.system_message = response.system_message
        self.rejection_note = response.rejection_note
        return self

    async def _wait(self, timeout: float | None) -> Self:
        return self._update(await self._poll(self._response, timeout))

    @property
    def final(self) -> bool:
        """Whether the action has reached a final state."""
        return self.state in FINAL_STATES

    def __repr__(self) -> str:
        reason_text = f" ({self.reason.code}: {self.reason.detail})" if self.reason else ""
        return f"<Outcome {self.action} {self.state}{reason_text}>"


class Outcome(BaseOutcome):
    """The state and result of an action, as returned by `act` and `resume`.

    Attributes:
        action: The action's id. With the mandate, it is all that `Agent.resume` needs to keep
            waiting in another process.
        state: `accepted`, `awaiting_approval`, `executing` or `unknown`; or one of the final states
            `succeeded`, `failed`, `refused`, `rejected`, `expired` and `revoked`.
        step: The number of the action's latest event.
        reason: Why the action was stopped or is waiting, if it was or is.
        object: The business system's id of the affected object.
        result: The tool's result.
        related: The id of the action that replaced this one, or that this one repeats.
        repeat: Whether an earlier call began the action, so that this call did nothing.
        system_message: The business system's error text. Treat it as untrusted data.
        rejection_note: The note of the approver who rejected the request.
    """

    def wait(self, timeout: float | None = None) -> Self:
        """Wait until the action is final, or for at most `timeout` seconds.

        Returns:
            This outcome, updated. A timeout raises nothing, so check `final`.
        """
        return run_sync(self._wait(timeout))


class AsyncOutcome(BaseOutcome):
    """The asyncio version of `Outcome`, with the same attributes."""

    async def wait(self, timeout: float | None = None) -> Self:
        """Wait until the action is final, or for at most `timeout` seconds.

        Returns:
            This outcome, updated. A timeout raises nothing, so check `final`.
        """
        return await self._wait(timeout)
