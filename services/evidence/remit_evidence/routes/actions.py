"""The API for actions: search, details, tool usage and reconciliation."""

from typing import Annotated

from fastapi import APIRouter, Query

from remit_contracts.action_views import ActionDetails
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.evidence_schemas import ActionPage, ActionSummary, ObjectIds
from remit_contracts.types import Id, Name
from remit_evidence.access import (
    Reader,
    authorize_reader,
    authorize_subject,
    authorize_task_owner,
    find_reader,
    get_indexed_action,
)
from remit_evidence.action_records import iterate_records, load_record
from remit_evidence.action_views import build_details, build_visible_status, get_visible_object
from remit_evidence.dependencies import AuditorDep, ReadRecorderDep
from remit_evidence.repository.action_search import list_matching_actions
from remit_evidence.repository.actions import (
    list_written_object_ids,
)
from remit_evidence.repository.shadow_changes import load_shadow_changes
from remit_evidence.schemas import ActionSearch
from remit_evidence.tables import ActionRow, ShadowChangeRow
from remit_rules.compiled_config import CompiledTenantConfig
from remit_runtime.api.dependencies import ControlDep, DatabaseDep
from remit_runtime.api.parameters import TENANT_PATH
from remit_runtime.api.route import StrictRoute
from remit_runtime.auth.authenticator import Caller
from remit_runtime.auth.dependencies import CallerDep
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.control.scope_validation import resolve_subject_key
from remit_runtime.db.connection import Connection
from remit_runtime.db.engine import Database

router = APIRouter(route_class=StrictRoute)


def _summarize_action(row: ActionRow, shadow_changes: list[ShadowChangeRow]) -> ActionSummary:
    return ActionSummary(
        action=row.id,
        at=row.created_at,
        state=row.state,
        task=row.task,
        subject=row.subject,
        agent=row.agent,
        tool=row.tool,
        object=row.object_id,
        code=row.code,
        shadow_verdict=shadow_changes[0].verdict if shadow_changes else None,
        shadow_policies=sorted({name for change in shadow_changes for name in change.policies}),
    )


async def _summarize_actions(
    connection: Connection,
    rows: list[ActionRow],
    tenant_config: CompiledTenantConfig,
    reader: Reader,
    *,
    with_titles: bool,
) -> list[ActionSummary]:
    shadow_changes = {}
    if not reader.is_own_only:
        shadow_changes = await load_shadow_changes(connection, [row.id for row in rows])
    summaries = {row.id: _summarize_action(row, shadow_changes.get(row.id, [])) for row in rows}
    # Only the log says whether an object is hidden from the subject.
    if with_titles or reader.is_own_only:
        async for record in iterate_records(connection, tenant_config.config.tenant, rows):
            status = build_visible_status(record, tenant_config, reader)
            changes = {
                "title": status.title,
                "is_undone": status.is_undone,
                "object": get_visible_object(record, reader),
            }
            summaries[status.action] = summaries[status.action].model_copy(update=changes)
    return list(summaries.values())


async def _authorize_search(
    tenant: str,
    search: ActionSearch,
    caller: Caller,
    database: Database,
    control: ControlStateFollower,
) -> Reader:
    """Refuse a search whose result would omit, without saying so, what the caller may not see."""
    if search.mine:
        reader = authorize_subject(caller)
    elif search.task and not find_reader(caller, control, tenant, "audit"):
        reader = await authorize_task_owner(database, caller, tenant, search.task)
    else:
        return authorize_reader(caller, control, tenant, "audit")
    if search.object or search.approver or search.shadow or search.shadow_policy:
        raise RefusalError(
            ErrorCode.FORBIDDEN,
            "your own actions cannot be searched by object, approver or shadow policy",
        )
    return reader


@router.get(f"{TENANT_PATH}/actions")
async def search_actions(
    tenant: Name,
    search: Annotated[ActionSearch, Query()],
    caller: CallerDep,
    read_recorder: ReadRecorderDep,
    database: DatabaseDep,
    control: ControlDep,
) -> ActionPage:
    """List the matching actions, newest first.

    This needs the power `audit` or `relies_on`, except with `mine` or for the caller's own task.
    """
    reader = await _authorize_search(tenant, search, caller, database, control)
    tenant_config = control.get_tenant_config(tenant)
    config = tenant_config.config
    people = {"subject": search.subject, "approver": search.approver}
    search = search.model_copy(
        update={name: resolve_subject_key(value, config) for name, value in people.items() if value}
    )
    async with database.connect() as connection:
        # The extra row shows whether there is another page.
        rows = await list_matching_actions(connection, config, search, reader, search.limit + 1)
        actions = await _summarize_actions(
            connection, rows[: search.limit], tenant_config, reader, with_titles=search.titles
        )
    await read_recorder.record_read(reader.person)
    has_next_page = len(rows) > search.limit
    return ActionPage(actions=actions, next=actions[-1].action if has_next_page else None)


@router.get(f"{TENANT_PATH}/actions/{{action}}")
async def get_action(
    tenant: Name,
    action: Id,
    caller: CallerDep,
    read_recorder: ReadRecorderDep,
    database: DatabaseDep,
    control: ControlDep,
    mine: bool = False,
) -> ActionDetails:
    """Return an action's title, parameters and outcome, to its subject or a reader of evidence."""
    reader = None if mine else find_reader(caller, control, tenant, "audit")
    reader = reader or authorize_subject(caller)
    row = await get_indexed_action(database, tenant, action, reader)
    async with database.connect() as connection:
        record = await load_record(connection, row)
    await read_recorder.record_read(reader.person, action)
    return build_details(record, control.get_tenant_config(tenant), reader)


@router.post(f"{TENANT_PATH}/unaccounted")
async def list_unaccounted_objects(
    tenant: Name,
    body: ObjectIds,
    caller: AuditorDep,
    read_recorder: ReadRecorderDep,
    database: DatabaseDep,
) -> ObjectIds:
    """Return those of a business system's objects that no successful action accounts for."""
    await read_recorder.record_read(caller.identity.subject)
    async with database.connect() as connection:
        written_ids = await list_written_object_ids(connection, tenant, body.system, body.objects)
    unaccounted_ids = [object_id for object_id in body.objects if object_id not in written_ids]
    return ObjectIds(system=body.system, objects=unaccounted_ids)
