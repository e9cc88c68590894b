"""Mandates over the A2A protocol. Requires the `a2a` extra.

Each hop passes on a narrower mandate, and cancelling an A2A task revokes its mandate.
"""

from abc import abstractmethod

lazy from a2a.helpers import (
    get_artifact_text,
    get_message_text,
    new_task_from_user_message,
    new_text_message,
    new_text_part,
)
lazy from a2a.server.agent_execution import AgentExecutor, RequestContext
lazy from a2a.server.events import EventQueue
lazy from a2a.server.tasks import TaskUpdater
lazy from a2a.types import Message, Role, SendMessageRequest, Task

from remit._extras import require_extra
from remit.agent import AsyncAgent
from remit.errors import Refused
from remit.mandate import Mandate

require_extra("a2a", "remit.a2a")

_MANDATE_METADATA_KEY = "remit.mandate"


def request(text: str, mandate: Mandate) -> SendMessageRequest:
    """Return an A2A request with `text` that carries `mandate` in its metadata.

    Only the agent that the mandate was delegated to can use it.
    """
    message = new_text_message(text, role=Role.ROLE_USER)
    message.metadata.update({_MANDATE_METADATA_KEY: mandate.token})
    return SendMessageRequest(message=message)


def get_answer_text(task: Task) -> str:
    """Return the text of a task's artifacts, or its status message if they have none."""
    artifact_text = "\n".join(map(get_artifact_text, task.artifacts))
    return artifact_text or get_message_text(task.status.message)


def _get_token(message: Message) -> str:
    if _MANDATE_METADATA_KEY not in message.metadata:
        return ""
    token: str = message.metadata.fields[_MANDATE_METADATA_KEY].string_value
    return token


class MandatedExecutor(AgentExecutor):
    """An A2A executor that works only under a verified mandate. Subclass it and define `work`.

    Args:
        agent: The agent that receives the mandates.
        caller: If given, only mandates that this agent delegated are accepted.
    """

    def __init__(self, agent: AsyncAgent, caller: str | None = None) -> None:
        self.agent = agent
        self._caller = caller

    @abstractmethod
    async def work(self, text: str, mandate: Mandate) -> str:
        """Do the task that `text` describes under the verified `mandate`, and return the answer.

        The coroutine is cancelled if the mandate ends.
        """

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        """Verify the request's mandate, run `work`, and complete the task with its answer.

        The A2A server calls this. The task is rejected if the mandate is not accepted, cancelled if
        the mandate is revoked, and failed on any other `Refused`.
        """
        message = context.message or Message()
        task = context.current_task or new_task_from_user_message(message)
        if not context.current_task:
            await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        has_started = False
        try:
            mandate = await self.agent.accept(_get_token(message), caller=self._caller)
            await updater.start_work()
            has_started = True
            answer = await self.agent.unless_revoked(
                mandate, self.work(context.get_user_input(), mandate)
            )
        except Refused as refused:
            status_message = updater.new_agent_message([new_text_part(str(refused))])
            if not has_started:
                await updater.reject(status_message)
            elif refused.reason.check == "revocation":
                await updater.cancel(status_message)
            else:
                await updater.failed(status_message)
            return
        await updater.add_artifact([new_text_part(answer)])
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        """Revoke the task's mandates.

        The A2A server calls this, and reports the task as cancelled only if it returns. By then no
        attempt can start under those mandates or their descendants.

        Raises:
            TimeoutError: A revocation is recorded but not yet in force.
        """
        if not context.current_task:
            return
        tokens = {_get_token(message) for message in context.current_task.history}
        tokens.discard("")
        for token in tokens:
            try:
                mandate = await self.agent.accept(token)
            except Refused:
                continue
            revocation = await self.agent.revoke(mandate)
            if revocation.stage == "recorded":
                raise TimeoutError("the mandate's tombstone is recorded, and not yet in force")
