"""Queries on the index of the verdicts that shadow policies would have changed."""

from collections import defaultdict
from collections.abc import Iterable

from sqlalchemy import ColumnElement
from sqlmodel import col, func, literal, select

from remit_contracts.events.summaries import SignedStep
from remit_evidence.tables import ActionRow, ShadowChangeRow
from remit_runtime.db.columns import is_any_of
from remit_runtime.db.connection import Connection


async def insert_shadow_changes(connection: Connection, steps: Iterable[SignedStep]) -> None:
    """Index each decision in `steps` whose shadow verdict differs. Without any, send nothing."""
    rows = [
        {
            "action_id": step.event.data.action,
            "step": step.event.data.step,
            "tenant": step.event.tenant,
            "verdict": shadow.verdict,
            # Cedar's `@id` can hold a NUL, which PostgreSQL would refuse along with the evidence.
            "policies": [name.replace("\0", "") for name in (*shadow.policies, *shadow.errors)],
        }
        for step in steps
        if (decision := step.event.data.decision)
        and (shadow := decision.shadow)
        and shadow.verdict != decision.verdict
    ]
    if rows:
        await connection.bulk_insert(ShadowChangeRow, rows, "ON CONFLICT DO NOTHING")


def build_shadow_filter(tenant: str, policy_name: str | None) -> ColumnElement[bool]:
    """Return the condition that an action has a change, which involves `policy_name` if set."""
    action_ids = select(ShadowChangeRow.action_id).where(ShadowChangeRow.tenant == tenant)
    if policy_name is not None:
        action_ids = action_ids.where(
            literal(policy_name) == func.any(col(ShadowChangeRow.policies))
        )
    return col(ActionRow.id).in_(action_ids)


async def load_shadow_changes(
    connection: Connection, action_ids: list[str]
) -> dict[str, list[ShadowChangeRow]]:
    """Return the changes of each of `action_ids` that has any, in the order of their steps."""
    statement = select(ShadowChangeRow).where(is_any_of(ShadowChangeRow.action_id, action_ids))
    changes_by_action = defaultdict(list)
    for change in await connection.fetch_all(statement.order_by(col(ShadowChangeRow.step))):
        changes_by_action[change.action_id].append(change)
    return changes_by_action
