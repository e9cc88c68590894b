"""The queries that store steps."""

from collections.abc import Iterable
from typing import NamedTuple

from remit_intent.action_status import ActionStep
from remit_intent.repository.ids import ANY_ID, build_id_sql, dump_ids
from remit_intent.tables import ActionRow, LatestStepRow, ResultRow
from remit_runtime.db.bulk import build_bulk_insert, dump_json
from remit_runtime.db.columns import get_table_names
from remit_runtime.db.connection import Connection

_ACTIONS = get_table_names(ActionRow)
_RESULTS = get_table_names(ResultRow)
_STEPS = get_table_names(LatestStepRow)
_STEP_ATTRIBUTES = ("id", "step", "state", "reason", "object_id", "related_action_id", "changed_at")
_RESULT_ATTRIBUTES = ("result", "system_message", "rejection_note")


class Recipients(NamedTuple):
    """Who is sent an action's outcomes. `agent` is None if only the action's steps are known."""

    action_id: str
    agent: str | None
    kafka_intent_id: str | None
    callback: str | None
    has_kafka_duplicates: bool


_RECIPIENT_COLUMNS = f"""{_ACTIONS.agent} AS agent, {_ACTIONS.callback} AS callback,
    CASE WHEN {_ACTIONS.is_from_kafka} THEN {_ACTIONS.intent_id} END AS kafka_intent_id"""
_STEP_ASSIGNMENTS = ", ".join(
    f"{getattr(_STEPS, name)} = excluded.{getattr(_STEPS, name)}" for name in _STEP_ATTRIBUTES[1:]
)
_UPSERT_STEPS = f"""
    WITH advanced AS (
        {build_bulk_insert(LatestStepRow, _STEP_ATTRIBUTES)}
        ON CONFLICT ({_STEPS.id}) DO UPDATE SET {_STEP_ASSIGNMENTS}
        WHERE excluded.{_STEPS.step} > {_STEPS}.{_STEPS.step}
        RETURNING {_STEPS.build_select_list(("id", "state", "reason", "has_kafka_duplicates"))}
    ), stored_results AS (
        {build_bulk_insert(ResultRow, ("action_id", *_RESULT_ATTRIBUTES))}
        WHERE action_id = ANY(ARRAY(SELECT id FROM advanced))
        ON CONFLICT ({_RESULTS.action_id}) DO UPDATE
        SET {_RESULTS.stored_at} = now(), {_RESULTS.result} = excluded.{_RESULTS.result},
            {_RESULTS.system_message} = excluded.{_RESULTS.system_message},
            {_RESULTS.rejection_note} = excluded.{_RESULTS.rejection_note}
    )
    SELECT {build_id_sql("id")} AS action_id, has_kafka_duplicates, recipients.*
    FROM advanced LEFT JOIN LATERAL (
        SELECT {_RECIPIENT_COLUMNS} FROM {_ACTIONS}
        WHERE {_ACTIONS}.{_ACTIONS.id} = advanced.id LIMIT 1) recipients ON true
    WHERE state NOT IN ('accepted', 'executing') OR reason IS NOT NULL OR agent IS NULL"""


async def upsert_steps(connection: Connection, steps: list[ActionStep]) -> list[Recipients]:
    """Store each step that is newer than its action's, with its result if it is reportable.

    Return the recipients of each stored step that may be reportable, or whose action is unknown.
    `steps` must be sorted by id, so that two replicas cannot deadlock.
    """
    if not steps:
        return []
    step_rows = [{name: getattr(step, name) for name in _STEP_ATTRIBUTES} for step in steps]
    result_rows = [
        {"action_id": step.id, **{name: getattr(step, name) for name in _RESULT_ATTRIBUTES}}
        for step in steps
        if step.has_result and step.is_reportable
    ]
    return await connection.fetch_rows(
        Recipients, _UPSERT_STEPS, dump_json(step_rows), dump_json(result_rows)
    )


async def lock_recipients(connection: Connection, steps: list[ActionStep]) -> list[Recipients]:
    """Return the recipients of stored `steps`, and insert each action that is missing.

    This waits for a transaction that is storing the same action. It does not read the step's row,
    so `has_kafka_duplicates` is always true.
    """
    if not steps:
        return []
    sql = f"""{build_bulk_insert(ActionRow, ("id", "tenant"))}
              ON CONFLICT ({_ACTIONS.id})
              DO UPDATE SET {_ACTIONS.tenant} = {_ACTIONS}.{_ACTIONS.tenant}
              RETURNING {build_id_sql(_ACTIONS.id)} AS action_id, {_RECIPIENT_COLUMNS},
                  true AS has_kafka_duplicates"""
    rows = [{"id": step.id, "tenant": step.tenant} for step in steps]
    return await connection.fetch_rows(Recipients, sql, dump_json(rows))


async def flag_kafka_duplicates(connection: Connection, action_ids: Iterable[str]) -> None:
    """Set `has_kafka_duplicates` for `action_ids`, and lock their steps until the commit.

    A later step then sees any duplicate intent that this transaction inserts.
    """
    sql = f"""INSERT INTO {_STEPS}
                  ({_STEPS.id}, {_STEPS.step}, {_STEPS.state}, {_STEPS.has_kafka_duplicates})
              SELECT {_ACTIONS.id}, 1, 'accepted', true FROM {_ACTIONS}
              WHERE {_ACTIONS.id} = {ANY_ID} ORDER BY {_ACTIONS.id}
              ON CONFLICT ({_STEPS.id}) DO UPDATE SET {_STEPS.has_kafka_duplicates} = true
              WHERE NOT {_STEPS}.{_STEPS.has_kafka_duplicates}"""
    await connection.execute_sql(sql, dump_ids(action_ids))


async def list_progressed_action_ids(
    connection: Connection, action_ids: Iterable[str]
) -> list[str]:
    """Return those of `action_ids` that are no longer just `accepted`."""
    sql = f"""SELECT {build_id_sql(_STEPS.id)} FROM {_STEPS}
              WHERE {_STEPS.id} = {ANY_ID} AND {_STEPS.state} <> 'accepted'"""
    return await connection.fetch_values(str, sql, dump_ids(action_ids))
