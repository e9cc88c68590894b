"""Queries that find the actions from which tasks' histories are rebuilt."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from remit_evidence.tables import ActionRow
from remit_runtime.db.bulk import ANY_TEXT, dump_json
from remit_runtime.db.columns import get_table_names
from remit_runtime.db.connection import Connection

_ACTIONS = get_table_names(ActionRow)


class HistoryCriteria(NamedTuple):
    """Selects the actions of `tools` that began by `until`. Only `value_tools` need values."""

    tenant: str
    tools: Collection[str]
    value_tools: Collection[str]
    until: datetime


class TaskSize(NamedTuple):
    """The number of a task's selected actions, and the size of the values that they need."""

    task: str
    action_count: int
    value_bytes: int


class TaskAction(NamedTuple):
    """A selected action. `is_complete` is false if the log lacks one of its steps."""

    id: str
    task: str
    tool: str
    positions: list[int]
    is_complete: bool


# An attempt starts at the third step at the earliest. OFFSET 0 keeps the planner on the index of
# tasks, and away from one of all the tenant's actions.
_SELECTED_ACTIONS_SQL = f"""(
        SELECT * FROM {_ACTIONS} WHERE {_ACTIONS.task} = requested.task_id OFFSET 0) {_ACTIONS}
    WHERE {_ACTIONS.tenant} = %s AND {_ACTIONS.tool} = {ANY_TEXT} AND {_ACTIONS.created_at} <= %s
        AND {_ACTIONS.last_step} > 2 AND {_ACTIONS.compensated_action_id} IS NULL"""
_REQUESTED_TASKS_SQL = "json_array_elements_text(%s::json) requested(task_id)"
_MEASURE_TASKS_SQL = f"""SELECT task_id AS task, size.* FROM {_REQUESTED_TASKS_SQL}, LATERAL (
    SELECT count(*) AS action_count,
        coalesce(sum(value_bytes) FILTER (WHERE tool = {ANY_TEXT}), 0)::bigint AS value_bytes
    FROM (SELECT {_ACTIONS.build_select_list(("tool", "value_bytes"))}
          FROM {_SELECTED_ACTIONS_SQL} LIMIT %s) selected) size"""
_LIST_ACTIONS_SQL = f"""SELECT {_ACTIONS.build_select_list(("id", "task", "tool", "positions"))},
        {_ACTIONS.step_count} = {_ACTIONS.last_step} AS is_complete
    FROM {_REQUESTED_TASKS_SQL}, LATERAL {_SELECTED_ACTIONS_SQL}"""


async def measure_tasks(
    connection: Connection, task_ids: Collection[str], criteria: HistoryCriteria, limit: int
) -> dict[str, TaskSize]:
    """Return the size of each task, counting at most `limit` of its actions."""
    sizes = await connection.fetch_rows(
        TaskSize,
        _MEASURE_TASKS_SQL,
        dump_json(list(task_ids)),
        dump_json(list(criteria.value_tools)),
        criteria.tenant,
        dump_json(list(criteria.tools)),
        criteria.until,
        limit,
    )
    return {size.task: size for size in sizes}


async def list_task_actions(
    connection: Connection, task_ids: Collection[str], criteria: HistoryCriteria
) -> list[TaskAction]:
    """Return the selected actions of `task_ids`."""
    return await connection.fetch_rows(
        TaskAction,
        _LIST_ACTIONS_SQL,
        dump_json(list(task_ids)),
        criteria.tenant,
        dump_json(list(criteria.tools)),
        criteria.until,
    )
