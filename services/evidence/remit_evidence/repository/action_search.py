"""Searches the index of actions."""

import re

from sqlalchemy import ARRAY, BigInteger, ColumnElement, literal
from sqlmodel import and_, col, func, or_, select
from sqlmodel.sql.expression import SelectOfScalar

from remit_contracts.tenant_config import TenantConfig
from remit_contracts.wording import SHORT_ID_LENGTH
from remit_evidence.access import Reader
from remit_evidence.repository.actions import (
    HAS_KEYS,
    HAS_STEPS,
    build_earlier_filter,
    build_object_filter,
)
from remit_evidence.repository.approvers import build_approver_filter
from remit_evidence.repository.shadow_changes import build_shadow_filter
from remit_evidence.schemas import ActionSearch
from remit_evidence.search_keys import compute_key_digest
from remit_evidence.tables import USUAL_STATES, ActionRow, MandateRow
from remit_runtime.db.columns import inline_constant, is_any_of
from remit_runtime.db.connection import Connection

_Condition = ColumnElement[bool]

_ID_SUFFIX = re.compile(f"[0-9a-f]{{{SHORT_ID_LENGTH},32}}")
# The states of an action that has had an effect, or may be having one.
_EFFECT_STATES = ("succeeded", "executing", "unknown")
_NEWEST_FIRST = (col(ActionRow.created_at).desc(), col(ActionRow.id).desc())


def _build_key_filter(digests: list[int], *, needs_all: bool = False) -> _Condition:
    operator = col(ActionRow.key_digests).bool_op("@>" if needs_all else "&&")
    return and_(HAS_KEYS, operator(literal(digests, ARRAY(BigInteger))))


def _build_visible_key_filter(tenant: str, text: str, reader: Reader) -> _Condition:
    """Match a business value, but never one that `reader` may not see, which would reveal it."""
    condition = _build_key_filter([compute_key_digest(tenant, text)])
    if reader.systems is None:
        return condition
    systems = [system for system in reader.systems if reader.may_read_all_params(system)]
    return and_(condition, is_any_of(ActionRow.system, systems))


def _build_suffix_filter(attribute: str, suffix: str) -> _Condition:
    short_id = func.right(attribute, inline_constant(SHORT_ID_LENGTH))
    return and_(short_id == suffix[-SHORT_ID_LENGTH:], col(attribute).endswith(suffix))


async def _list_text_conditions(
    connection: Connection, config: TenantConfig, text: str, reader: Reader
) -> list[_Condition]:
    """Return one condition for each thing that `text` can name. Each of them has its own index."""
    tenant = config.tenant
    people = [text, *(f"{provider.issuer}#{text}" for provider in config.sign_in)]
    conditions = [_build_visible_key_filter(tenant, text, reader)]
    conditions += [col(ActionRow.subject) == person for person in people]
    if not reader.is_own_only:
        conditions += [build_object_filter(tenant, [text]), build_approver_filter(tenant, people)]
    if text in config.agents:
        conditions.append(col(ActionRow.agent) == text)
    if text in config.tools:
        conditions.append(col(ActionRow.tool) == text)
    if _ID_SUFFIX.fullmatch(suffix := text.lower()):
        conditions.append(_build_suffix_filter(ActionRow.id, suffix))
        task_ids = await connection.fetch_all(
            select(MandateRow.task).where(
                col(MandateRow.is_root), _build_suffix_filter(MandateRow.task, suffix)
            )
        )
        conditions += [col(ActionRow.task) == task_id for task_id in task_ids]
    return conditions


def _list_reader_filters(reader: Reader) -> list[_Condition]:
    """Return the conditions that correspond to `Reader.may_read_action`."""
    if reader.is_own_only:
        return [col(ActionRow.subject) == reader.person.key]
    return [] if reader.systems is None else [is_any_of(ActionRow.system, reader.systems)]


def _select_filtered(
    tenant: str, search: ActionSearch, reader: Reader
) -> SelectOfScalar[ActionRow]:
    """Return the query for every filter of `search` except its text."""
    statement = select(ActionRow).where(HAS_STEPS)
    if search.object is None:
        statement = statement.where(ActionRow.tenant == tenant)
    else:
        statement = statement.where(build_object_filter(tenant, [search.object]))
    state_attribute = ActionRow.state if search.state in USUAL_STATES else ActionRow.unusual_state
    equality_filters = (
        (ActionRow.task, search.task),
        (ActionRow.agent, search.agent),
        (ActionRow.tool, search.tool),
        (state_attribute, search.state),
        (ActionRow.code, search.code),
        (ActionRow.subject, search.subject),
    )
    for attribute, value in equality_filters:
        if value is not None:
            statement = statement.where(attribute == value)
    if search.key is not None:
        statement = statement.where(_build_visible_key_filter(tenant, search.key, reader))
    if search.approver is not None:
        statement = statement.where(build_approver_filter(tenant, [search.approver]))
    if search.shadow or search.shadow_policy:
        statement = statement.where(build_shadow_filter(tenant, search.shadow_policy))
    if search.since is not None:
        statement = statement.where(ActionRow.created_at >= search.since)
    if search.until is not None:
        statement = statement.where(ActionRow.created_at < search.until)
    reader_filters = _list_reader_filters(reader)
    if search.after is not None:
        # A cursor that the reader may not see must not reveal that its action exists.
        is_in_tenant = col(ActionRow.tenant) == tenant
        statement = statement.where(
            build_earlier_filter(search.after, is_in_tenant, *reader_filters)
        )
    return statement.where(*reader_filters)


async def list_matching_actions(
    connection: Connection, config: TenantConfig, search: ActionSearch, reader: Reader, limit: int
) -> list[ActionRow]:
    """Return the actions that match `search` and that `reader` may see, newest first."""
    statement = (
        _select_filtered(config.tenant, search, reader).order_by(*_NEWEST_FIRST).limit(limit)
    )
    if search.text is None:
        return await connection.fetch_all(statement)
    # With OR, the planner would sort every match of a frequent value, or scan all actions.
    rows_by_id = {}
    for condition in await _list_text_conditions(connection, config, search.text, reader):
        for row in await connection.fetch_all(statement.where(condition)):
            rows_by_id[row.id] = row
    return sorted(rows_by_id.values(), key=lambda row: (row.created_at, row.id), reverse=True)[
        :limit
    ]


async def list_related_candidates(
    connection: Connection,
    action: ActionRow,
    *,
    key_digests: list[int],
    needs_all_keys: bool,
    object_ids: list[str],
    limit: int,
) -> list[ActionRow]:
    """Return the other writes that have the keys, or that reported one of `object_ids`.

    Those with a possible effect come first, so that no number of refusals can displace them.
    """
    if not key_digests:
        return []
    statement = select(ActionRow).where(
        or_(
            _build_key_filter(key_digests, needs_all=needs_all_keys),
            build_object_filter(action.tenant, object_ids),
        ),
        ActionRow.tenant == action.tenant,
        ActionRow.id != action.id,
        ~col(ActionRow.is_read),
    )
    has_effect = col(ActionRow.state).in_(_EFFECT_STATES)
    return await connection.fetch_all(
        statement.order_by(has_effect.desc(), *_NEWEST_FIRST).limit(limit)
    )
