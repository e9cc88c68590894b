"""The statements that maintain the index of actions for a batch of steps."""

from datetime import datetime
from operator import attrgetter

import msgspec

from remit_evidence.tables import ActionRow, ObjectRow, ToolUsageRow
from remit_runtime.db.bulk import ANY_TEXT, build_bulk_insert, build_bulk_update, dump_json
from remit_runtime.db.columns import get_table_names
from remit_runtime.db.connection import Connection

# The state of a row that stands for an access evaluation, which has no steps.
EVALUATED_STATE = "evaluated"


class ActionIndexRow(msgspec.Struct, gc=False):
    """The attributes of `ActionRow` that are derived from an action's steps.

    `pending_signals` buffers, as JSON, the SOC signals that arrive before the step that sets
    `agent`.
    """

    id: str
    tenant: str
    created_at: datetime
    changed_at: datetime
    last_step: int = 0
    step_count: int = 0
    state: str = EVALUATED_STATE
    code: str | None = None
    task: str | None = None
    subject: str | None = None
    agent: str | None = None
    tool: str | None = None
    system: str | None = None
    is_read: bool = False
    object_id: str | None = None
    compensated_action_id: str | None = None
    pending_signals: str | None = None
    value_bytes: int = 0
    positions: list[int] = []
    key_digests: list[int] | None = []


class _Progress(msgspec.Struct, omit_defaults=True, gc=False):
    """The attributes that a later step usually changes. Sending only these is a third cheaper."""

    id: str
    changed_at: datetime
    last_step: int
    step_count: int
    state: str
    value_bytes: int
    positions: list[int]
    code: str | None = None
    object_id: str | None = None


_INDEX_ATTRIBUTES = ActionIndexRow.__struct_fields__
_PROGRESS_ATTRIBUTES = _Progress.__struct_fields__
_get_progress_values = attrgetter(*_PROGRESS_ATTRIBUTES)
_get_other_values = attrgetter(
    *(name for name in _INDEX_ATTRIBUTES if name not in _PROGRESS_ATTRIBUTES)
)


class IndexChanges:
    """The rows that one batch changes or adds. The mappings are keyed by attribute names.

    `rows` begins with the stored rows, by id, and the caller changes it in place.
    """

    def __init__(self, stored_rows: list[ActionIndexRow]) -> None:
        self.rows = {row.id: row for row in stored_rows}
        self.stored_values = {row.id: _get_other_values(row) for row in stored_rows}
        self.objects: list[dict[str, object]] = []
        self.tool_usage: list[dict[str, object]] = []

    def add_object(self, row: ActionIndexRow, position: int) -> None:
        """Index the object of `row`, which the entry at `position` reported."""
        self.objects.append(
            {
                "tenant": row.tenant,
                "object_id": row.object_id,
                "position": position,
                "action_id": row.id,
            }
        )


_ACTIONS = get_table_names(ActionRow)
_USAGE = get_table_names(ToolUsageRow)
_LOAD_INDEX_ROWS_SQL = f"""SELECT {_ACTIONS.build_select_list(_INDEX_ATTRIBUTES)}
    FROM {_ACTIONS} WHERE {_ACTIONS.id} = {ANY_TEXT}"""
_SAVE_CHANGES_SQL = f"""WITH advanced AS ({build_bulk_update(ActionRow, _PROGRESS_ATTRIBUTES)}),
        rewritten AS ({build_bulk_update(ActionRow, _INDEX_ATTRIBUTES)}),
        inserted AS ({build_bulk_insert(ActionRow, _INDEX_ATTRIBUTES)}),
        reported AS ({build_bulk_insert(ObjectRow, tuple(ObjectRow.model_fields))})
    {build_bulk_insert(ToolUsageRow, tuple(ToolUsageRow.model_fields))}
    ON CONFLICT ({_USAGE.tenant}, {_USAGE.agent}, {_USAGE.tool}) DO UPDATE
    SET {_USAGE.used_at} = greatest({_USAGE}.{_USAGE.used_at}, excluded.{_USAGE.used_at})"""


async def load_index_rows(connection: Connection, action_ids: set[str]) -> list[ActionIndexRow]:
    """Return the rows that exist for `action_ids`."""
    if not action_ids:
        return []
    return await connection.fetch_binary_rows(
        ActionIndexRow, _LOAD_INDEX_ROWS_SQL, dump_json(action_ids)
    )


async def save_index_changes(connection: Connection, changes: IndexChanges) -> None:
    """Write `changes` in one statement. The tenants' logs must be locked."""
    if not changes.rows:
        return
    advanced_rows = []
    rewritten_rows = []
    new_rows = []
    for row in changes.rows.values():
        if row.id not in changes.stored_values:
            new_rows.append(row)
        elif _get_other_values(row) == changes.stored_values[row.id]:
            advanced_rows.append(_Progress(*_get_progress_values(row)))
        else:
            rewritten_rows.append(row)
    params = (
        advanced_rows,
        [row.id for row in advanced_rows],
        rewritten_rows,
        [row.id for row in rewritten_rows],
        new_rows,
        changes.objects,
        changes.tool_usage,
    )
    await connection.execute_sql(
        _SAVE_CHANGES_SQL, *(msgspec.json.encode(param).decode() for param in params)
    )
