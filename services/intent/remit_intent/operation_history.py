"""The earlier actions of a batch's operations, and each task's last write."""

from datetime import datetime

from remit_intent.action_status import ActionStatus
from remit_intent.operations import Operation
from remit_intent.repository import actions as action_repository
from remit_runtime.db.connection import Connection


class OperationHistory:
    """What `resolve_repeat` needs to know about the operations of one batch."""

    def __init__(self) -> None:
        self._latest_by_operation_id: dict[str, ActionStatus] = {}
        self._format_1_actions_by_id: dict[str, ActionStatus] = {}
        self._last_write_times: dict[str, datetime | None] = {}

    async def load_last_writes(self, connection: Connection, operations: list[Operation]) -> None:
        """Read the last writes in the tasks of `operations`, whose actions have been added."""
        tasks: set[str] = set()
        for operation in operations:
            latest_action = self.find_latest_action(operation)
            if latest_action and latest_action.state == "succeeded":
                tasks.update(operation.tasks)
        if tasks:
            self._last_write_times = await action_repository.load_last_write_times(
                connection, tasks
            )

    def add_action(self, status: ActionStatus) -> None:
        """Record `status`, unless its operation has a later action."""
        if not status.operation_id:
            self._format_1_actions_by_id[status.id] = status
            return
        latest_action = self._latest_by_operation_id.get(status.operation_id, status)
        if (status.generation or 0) >= (latest_action.generation or 0):
            self._latest_by_operation_id[status.operation_id] = status

    def find_latest_action(self, operation: Operation) -> ActionStatus | None:
        """Return the latest action of `operation`, or None if it has none."""
        candidates = [
            *map(self._latest_by_operation_id.get, operation.ids),
            *map(self._format_1_actions_by_id.get, operation.format_1_action_ids),
        ]
        return next(filter(None, candidates), None)

    def get_next_generation(self, operation: Operation) -> int:
        """Return the generation of the next action of `operation` in the mandate's task."""
        latest_action = self._latest_by_operation_id.get(operation.current_id)
        if latest_action is None:
            return 1
        return (latest_action.generation or 0) + 1

    def get_last_write_time(self, operation: Operation) -> datetime | None:
        """Return the time of the last write in the tasks of `operation`."""
        write_times = map(self._last_write_times.get, operation.tasks)
        return max(filter(None, write_times), default=None)
