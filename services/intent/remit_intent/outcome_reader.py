"""Returns outcomes to the agents that ask over HTTP."""

from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.intents import Outcome
from remit_intent.action_status import ActionStatus
from remit_intent.outcomes import build_outcome, may_disclose_result
from remit_intent.repository import actions as action_repository
from remit_intent.repository import duplicates as duplicate_repository
from remit_intent.waiters import OutcomeWaiters
from remit_runtime.auth.mandate_tokens import VerifiedToken
from remit_runtime.clock import Clock
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.db.engine import Database


class OutcomeReader:
    """Loads an action's outcome, limited to what the caller may see."""

    def __init__(
        self,
        database: Database,
        control: ControlStateFollower,
        waiters: OutcomeWaiters,
        clock: Clock,
    ) -> None:
        self._database = database
        self._control = control
        self._waiters = waiters
        self._clock = clock

    async def read_outcome(
        self, action_id: str, verified_token: VerifiedToken, after_step: int, timeout_s: float
    ) -> Outcome:
        """Return an action's outcome, waiting up to `timeout_s` for one past `after_step`."""
        status = await self._load_visible_status(action_id, verified_token.mandate.id)
        status = await self._waiters.wait_for_outcome(status, after_step, timeout_s)
        if status.has_result:
            await self._control.wait_for_barrier()
        return await self.deliver_outcome(status, verified_token)

    async def deliver_outcome(
        self, status: ActionStatus, verified_token: VerifiedToken | None
    ) -> Outcome:
        """Record that `status` is being returned to the agent, and return its outcome."""
        if status.has_undelivered_outcome:
            async with self._database.connect() as connection:
                await action_repository.mark_outcome_delivered(connection, status.id)
        state = self._control.state
        with_result = may_disclose_result(status, verified_token, state, self._clock())
        return build_outcome(status, with_result=with_result)

    async def _load_visible_status(self, action_id: str, mandate_id: str) -> ActionStatus:
        async with self._database.connect() as connection:
            for status in await action_repository.load_statuses(connection, [action_id]):
                if status.belongs_to_mandate(mandate_id):
                    return status
                if await duplicate_repository.has_duplicate(connection, action_id, mandate_id):
                    return status
        raise RefusalError(ErrorCode.NOT_FOUND)
