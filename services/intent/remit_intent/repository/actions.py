"""The queries that find, load and insert actions."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple

from sqlmodel import SQLModel, col, delete

from remit_intent.action_status import ActionStatus
from remit_intent.repository.ids import ANY_ID, build_id_sql, dump_ids
from remit_intent.tables import ActionRow, DuplicateIntentRow, LatestStepRow, ResultRow
from remit_runtime.db.bulk import BulkRows
from remit_runtime.db.columns import get_table_names, is_any_of
from remit_runtime.db.connection import Connection
from remit_runtime.db.write_buffer import BufferedConnection

_ACTIONS = get_table_names(ActionRow)
_DUPLICATES = get_table_names(DuplicateIntentRow)
_RESULTS = get_table_names(ResultRow)
_STEPS = get_table_names(LatestStepRow)
_ACTION_ATTRIBUTES = tuple(ActionRow.model_fields)
_REFUSAL_ATTRIBUTES = ("id", "step", "state", "reason", "related_action_id")


class ActionMatch(NamedTuple):
    """A stored action. `submission_id` is set if it was found through that submission."""

    action_id: str
    submission_id: str | None


class ReportableStep(NamedTuple):
    """The step number of a reportable action, and the size of its result."""

    id: str
    step: int
    result_bytes: int


class _ResultText(NamedTuple):
    action_id: str
    text: str | None


class _LastWrite(NamedTuple):
    task: str
    changed_at: datetime | None


def _build_update_on_conflict(*attributes: str) -> str:
    """Return the clause that overwrites `attributes` of an action that already exists."""
    columns = [getattr(_ACTIONS, attribute) for attribute in attributes]
    assignments = ", ".join(f"{column} = excluded.{column}" for column in columns)
    return f"ON CONFLICT ({_ACTIONS.id}) DO UPDATE SET {assignments}"


def _build_lookup_join(model: type[SQLModel], key_column: str, value: str) -> str:
    """Return a left join that probes the index for each row, whatever the statistics say."""
    table = get_table_names(model)
    return f"""LEFT JOIN LATERAL (
        SELECT * FROM {table} WHERE {table}.{key_column} = {value} LIMIT 1) {table} ON true"""


_UPDATE_EDITED_ACTION = _build_update_on_conflict(
    "mandate_ids", "agent", "tool", "permissions_digest", "callback", "write_task"
)
_UPDATE_RECOVERED_ACTION = _build_update_on_conflict(
    "fingerprint",
    "mandate_ids",
    "agent",
    "tool",
    "intent_id",
    "operation_id",
    "generation",
    "write_task",
)
_ACTION_ID = f"{_ACTIONS}.{_ACTIONS.id}"
_JOIN_STEP = _build_lookup_join(LatestStepRow, _STEPS.id, _ACTION_ID)
_JOIN_RESULT = _build_lookup_join(ResultRow, _RESULTS.action_id, _ACTION_ID)
_RESULT_BYTES = f"coalesce(octet_length({_RESULTS.result}), 0) AS result_bytes"
_REJECTION_NOTE = f"""CASE WHEN {_STEPS.state} = 'rejected' THEN (
    SELECT rejected.{_RESULTS.rejection_note} FROM {_RESULTS} rejected
    WHERE rejected.{_RESULTS.action_id} = coalesce({_STEPS.related_action_id}, {_ACTION_ID})) END"""
_PLAIN_ATTRIBUTES = (
    "tenant",
    "fingerprint",
    "agent",
    "tool",
    "permissions_digest",
    "intent_id",
    "is_from_kafka",
    "callback",
    "generation",
    "awaits_delivery",
)
_SELECT_STATUSES = f"""
    SELECT {build_id_sql(_ACTION_ID)} AS id, {_ACTIONS.build_select_list(_PLAIN_ATTRIBUTES)},
        {build_id_sql(_ACTIONS.submission_id)} AS submission_id,
        {build_id_sql(_ACTIONS.operation_id)} AS operation_id,
        {build_id_sql(_ACTIONS.write_task)} AS write_task,
        replace({_ACTIONS.mandate_ids}::text, '-', '')::text[] AS mandate_ids,
        coalesce({_STEPS.step}, 1) AS step, coalesce({_STEPS.state}, 'accepted') AS state,
        {_STEPS.build_select_list(("reason", "object_id", "changed_at"))},
        {build_id_sql(_STEPS.related_action_id)} AS related_action_id,
        CASE WHEN %s THEN {_RESULTS.result} END AS result, {_RESULT_BYTES},
        {_RESULTS.system_message} AS system_message, {_RESULTS.stored_at} AS result_stored_at,
        {_REJECTION_NOTE} AS rejection_note
    FROM {_ACTIONS} {_JOIN_STEP} {_JOIN_RESULT}
    WHERE {_ACTION_ID} = {ANY_ID}"""
_SELECT_MATCHES = f"""
    SELECT {build_id_sql(_ACTIONS.id)} AS action_id, NULL AS submission_id
    FROM {_ACTIONS} WHERE {_ACTIONS.id} = {ANY_ID}
    UNION ALL
    SELECT {build_id_sql(_ACTIONS.id)}, {build_id_sql(_ACTIONS.submission_id)}
    FROM {_ACTIONS} WHERE {_ACTIONS.submission_id} = {ANY_ID}
    UNION ALL
    SELECT {_DUPLICATES.action_id}, {_DUPLICATES.submission_id}
    FROM {_DUPLICATES} WHERE {_DUPLICATES.submission_id} = ANY(%s::text[])
    UNION ALL
    SELECT {build_id_sql("latest.id")}, NULL FROM unnest(%s::uuid[]) requested, LATERAL (
        SELECT {_ACTIONS.id} AS id FROM {_ACTIONS} WHERE {_ACTIONS.operation_id} = requested
        ORDER BY {_ACTIONS.generation} DESC LIMIT 1) latest"""


def _build_action_rows(statuses: Iterable[ActionStatus]) -> BulkRows:
    """Return the rows in the order of their ids, so that two replicas cannot deadlock."""
    return [
        {name: getattr(status, name) for name in _ACTION_ATTRIBUTES}
        for status in sorted(statuses, key=lambda status: status.id)
    ]


def _build_refusal_rows(statuses: Iterable[ActionStatus]) -> BulkRows:
    return [
        {name: getattr(status, name) for name in _REFUSAL_ATTRIBUTES}
        for status in statuses
        if status.is_final
    ]


async def find_matches(
    connection: Connection,
    action_ids: Iterable[str],
    submission_ids: Collection[str],
    call_ids: Iterable[str],
    operation_ids: Iterable[str],
) -> list[ActionMatch]:
    """Return, in one round trip, the stored actions that a batch of intents may repeat.

    Those have one of `action_ids`, began with one of `submission_ids`, were repeated by one of
    `submission_ids` or `call_ids`, or are the latest of one of `operation_ids`.
    """
    id_lists = (action_ids, submission_ids, [*submission_ids, *call_ids], operation_ids)
    return await connection.fetch_rows(ActionMatch, _SELECT_MATCHES, *map(dump_ids, id_lists))


async def load_statuses(
    connection: Connection, action_ids: Iterable[str], *, with_results: bool = True
) -> list[ActionStatus]:
    """Return the actions that have one of `action_ids`."""
    return await connection.fetch_rows(
        ActionStatus, _SELECT_STATUSES, with_results, dump_ids(action_ids)
    )


async def load_results(connection: Connection, action_ids: Iterable[str]) -> dict[str, str | None]:
    """Return the result of each of `action_ids` that has one."""
    sql = f"""SELECT {build_id_sql(_RESULTS.action_id)} AS action_id, {_RESULTS.result} AS text
              FROM {_RESULTS} WHERE {_RESULTS.action_id} = {ANY_ID}"""
    return dict(await connection.fetch_rows(_ResultText, sql, dump_ids(action_ids)))


async def load_rejection_notes(
    connection: Connection, action_ids: Iterable[str]
) -> dict[str, str | None]:
    """Return the notes with which approvers rejected any of `action_ids`."""
    sql = f"""SELECT {build_id_sql(_RESULTS.action_id)} AS action_id,
                  {_RESULTS.rejection_note} AS text
              FROM {_RESULTS} WHERE {_RESULTS.action_id} = {ANY_ID}"""
    return dict(await connection.fetch_rows(_ResultText, sql, dump_ids(action_ids)))


async def load_reportable_steps(
    connection: Connection, action_ids: Iterable[str]
) -> list[ReportableStep]:
    """Return the step of each of `action_ids` that is reportable."""
    sql = f"""SELECT {build_id_sql(_STEPS.id)} AS id, {_STEPS.step} AS step, {_RESULT_BYTES}
              FROM {_STEPS} {_build_lookup_join(ResultRow, _RESULTS.action_id, _STEPS.id)}
              WHERE {_STEPS.id} = {ANY_ID} AND {_STEPS.state} NOT IN ('accepted', 'executing')"""
    return await connection.fetch_rows(ReportableStep, sql, dump_ids(action_ids))


async def load_last_write_times(
    connection: Connection, tasks: Iterable[str]
) -> dict[str, datetime | None]:
    """Return the time of the last write in each of `tasks`.

    A write that is executing or in doubt counts, since it may already have been applied.
    """
    sql = f"""SELECT {build_id_sql(_ACTIONS.write_task)} AS task,
                  max({_STEPS.changed_at}) AS changed_at
              FROM {_ACTIONS} {_JOIN_STEP} WHERE {_ACTIONS.write_task} = {ANY_ID}
                  AND {_STEPS.state} IN ('succeeded', 'executing', 'unknown')
              GROUP BY {_ACTIONS.write_task}"""
    return dict(await connection.fetch_rows(_LastWrite, sql, dump_ids(tasks)))


async def insert_actions(
    connection: BufferedConnection, statuses: Collection[ActionStatus]
) -> None:
    """Insert new actions, each of which is accepted or refused."""
    await connection.buffer_insert(ActionRow, _build_action_rows(statuses))
    await connection.buffer_insert(LatestStepRow, _build_refusal_rows(statuses))


async def upsert_edited_actions(connection: Connection, statuses: Iterable[ActionStatus]) -> None:
    """Store the actions that approvers' edits began."""
    await connection.bulk_insert(ActionRow, _build_action_rows(statuses), _UPDATE_EDITED_ACTION)


async def upsert_recovered_actions(
    connection: Connection, statuses: Collection[ActionStatus]
) -> None:
    """Store actions that a database restore lost, keeping any step already stored."""
    # Refusals come first, so that none appears as `accepted` between the two statements.
    refusal_rows = _build_refusal_rows(statuses)
    await connection.bulk_insert(LatestStepRow, refusal_rows, "ON CONFLICT DO NOTHING")
    await connection.bulk_insert(ActionRow, _build_action_rows(statuses), _UPDATE_RECOVERED_ACTION)


async def mark_outcome_delivered(connection: Connection, action_id: str) -> None:
    """Record that the action's final outcome is being returned to the agent."""
    sql = f"UPDATE {_ACTIONS} SET {_ACTIONS.awaits_delivery} = false WHERE {_ACTIONS.id} = %s"
    await connection.execute_sql(sql, action_id)


async def delete_results(connection: Connection, action_ids: Iterable[str]) -> None:
    """Delete the results of `action_ids`."""
    await connection.execute(delete(ResultRow).where(is_any_of(ResultRow.action_id, action_ids)))


async def delete_expired_results(connection: Connection, cutoff: datetime) -> None:
    """Delete the results that were stored before `cutoff`."""
    await connection.execute(delete(ResultRow).where(col(ResultRow.stored_at) < cutoff))
