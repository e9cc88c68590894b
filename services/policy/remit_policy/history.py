"""Reads tasks' history from the executor's tables.

The executor commits an action's history before it reports the outcome, so a decision sees all that
the agent had been told. The gate reads the history again, under a lock.
"""

from collections.abc import Sequence
from dataclasses import replace

from remit_rules.action import Action
from remit_rules.control_state import ControlState
from remit_rules.history_keys import build_history_keys
from remit_runtime.db.connection import Connection
from remit_runtime.db.engine import Database
from remit_runtime.errors import StaleControlStateError
from remit_runtime.history.repository import load_ledger


async def attach_histories(
    connection: Connection, state: ControlState, actions: Sequence[Action]
) -> list[Action]:
    """Return `actions`, each with the history that its tool reads under the current `state`."""
    configs = {action.tenant: state.tenants[action.tenant] for action in actions}
    all_keys = [build_history_keys(action, configs[action.tenant]) for action in actions]
    if not any(all_keys):
        return list(actions)
    ledger = await load_ledger(connection, [keys for keys in all_keys if keys])
    if any(state.tenants[tenant] is not config for tenant, config in configs.items()):
        raise StaleControlStateError("a configuration changed while history was being loaded")
    return [
        replace(action, history=ledger.build_history(action, keys)) if keys else action
        for action, keys in zip(actions, all_keys, strict=True)
    ]


class HistoryReader:
    """Attaches history to single actions, outside any transaction."""

    def __init__(self, database: Database, state: ControlState) -> None:
        self._database = database
        self._state = state

    async def attach_history(self, action: Action) -> Action:
        """Return `action` with the history that its tool reads, if it reads any."""
        tool = self._state.tenants[action.tenant].get_tool(action.request.tool)
        if tool is None or not tool.uses_history:
            return action
        async with self._database.connect() as connection:
            (action,) = await attach_histories(connection, self._state, [action])
        return action
