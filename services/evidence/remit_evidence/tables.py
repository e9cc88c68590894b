"""The evidence service's tables."""

from datetime import datetime

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    Computed,
    Index,
    Integer,
    LargeBinary,
    SmallInteger,
    false,
    func,
    text,
)
from sqlalchemy.orm import registry
from sqlmodel import SQLModel

from remit_runtime.db.columns import KEY_TEXT, TEXT, TIMESTAMP, define_column

# The states of an action that needs no approval and succeeds.
USUAL_STATES = ("accepted", "executing", "succeeded")
CANCELLED_CODE = "(cancelled)"


class EvidenceTable(SQLModel, registry=registry()):
    """The base of this service's tables."""


class LogRow(EvidenceTable, table=True):
    """The head of the log of the tenant `id`. Its row lock serializes all appends.

    `frontier` holds the roots of the log's perfect subtrees, in base64url, separated by spaces.
    """

    __tablename__ = "logs"

    id: str = define_column(KEY_TEXT, primary_key=True)
    size: int = define_column(BigInteger, server_default="0")
    frontier: str = define_column(TEXT, server_default="")
    marked_at: datetime | None = define_column(TIMESTAMP)
    soc_event_count: int = define_column(BigInteger, stored_name="feed", server_default="0")


class BlockRow(EvidenceTable, table=True):
    """The entries of a log from `position` on, as `block_format` encodes them.

    Only `disclosures` ever changes, when values are erased.
    """

    __tablename__ = "blocks"

    tenant: str = define_column(KEY_TEXT, primary_key=True)
    position: int = define_column(BigInteger, primary_key=True)
    events: bytes = define_column(LargeBinary)
    disclosures: bytes | None = define_column(LargeBinary)


class LookupRow(EvidenceTable, table=True):
    """The position of an entry that has the lookup id `id`, unless an `ActionRow` lists it."""

    __tablename__ = "lookups"

    id: str = define_column(KEY_TEXT, primary_key=True)
    tenant: str = define_column(KEY_TEXT, primary_key=True)
    position: int = define_column(BigInteger, primary_key=True)


class NodeRow(EvidenceTable, table=True):
    """An interior node of a log's Merkle tree."""

    __tablename__ = "nodes"

    tenant: str = define_column(KEY_TEXT, primary_key=True)
    level: int = define_column(SmallInteger, primary_key=True)
    index: int = define_column(BigInteger, primary_key=True)
    hash: str = define_column(TEXT)


class TimeMarkRow(EvidenceTable, table=True):
    """The position of a `ClockMarked` event in a log."""

    __tablename__ = "marks"

    tenant: str = define_column(TEXT, primary_key=True)
    marked_at: datetime = define_column(TIMESTAMP, stored_name="at", primary_key=True)
    position: int = define_column(BigInteger)


class ActionRow(EvidenceTable, table=True):
    """An action in the search index. A `last_step` of 0 marks an access evaluation.

    A step is missing while `step_count` is less than `last_step`. `erased_by` is the id of the
    erasure event, and `noted_at` the time of the latest note that was added after that erasure.
    `positions` locate the steps in the tenant's log, and `value_bytes` is the size of their values.
    `key_digests` comes from `search_keys`, and is None until `IndexBackfill` has reached the row.

    The later steps of an ordinary action change no indexed column, so they are HOT updates. That is
    why indexes use the two generated columns, and why objects are indexed in `ObjectRow`.
    """

    __tablename__ = "actions"
    __table_args__ = (
        Index("actions_tenant_at_id_idx", "tenant", "at", "id"),
        Index(
            "actions_tenant_unusual_state_at_idx",
            "tenant",
            "unusual_state",
            "at",
            postgresql_where=text("unusual_state IS NOT NULL"),
        ),
        Index("actions_task_idx", "task"),
        Index("actions_tenant_subject_at_idx", "tenant", "subject", "at"),
        Index("actions_tenant_agent_at_idx", "tenant", "agent", "at"),
        Index("actions_undoes_idx", "undoes", postgresql_where=text("undoes IS NOT NULL")),
        Index("actions_tenant_idx", "tenant", postgresql_where=text("has_pending_alert")),
        Index(
            "actions_key_digests_idx",
            "key_digests",
            postgresql_using="gin",
            postgresql_where=text("key_digests <> '{}'"),
        ),
        Index(
            "actions_unindexed_idx", "tenant", "at", postgresql_where=text("key_digests IS NULL")
        ),
        Index("actions_short_id_idx", text('"right"(id, 8)')),
    )

    id: str = define_column(KEY_TEXT, primary_key=True)
    tenant: str = define_column(KEY_TEXT)
    created_at: datetime = define_column(TIMESTAMP, stored_name="at")
    changed_at: datetime = define_column(TIMESTAMP)
    last_step: int = define_column(Integer, stored_name="step")
    step_count: int = define_column(Integer, stored_name="steps")
    state: str = define_column(TEXT)
    code: str | None = define_column(TEXT)
    task: str | None = define_column(KEY_TEXT)
    subject: str | None = define_column(KEY_TEXT)
    agent: str | None = define_column(KEY_TEXT)
    tool: str | None = define_column(TEXT)
    system: str | None = define_column(TEXT)
    is_read: bool = define_column(Boolean, stored_name="reading")
    object_id: str | None = define_column(KEY_TEXT, stored_name="object")
    compensated_action_id: str | None = define_column(KEY_TEXT, stored_name="undoes")
    pending_signals: str | None = define_column(TEXT, stored_name="untold")
    is_stuck_alerted: bool = define_column(
        Boolean, stored_name="stuck_alarmed", server_default=false()
    )
    erased_by: str | None = define_column(TEXT)
    is_gap_alerted: bool = define_column(Boolean, stored_name="gap_alarmed", server_default=false())
    noted_at: datetime | None = define_column(TIMESTAMP)
    value_bytes: int = define_column(BigInteger, server_default="0")
    positions: list[int] = define_column(ARRAY(BigInteger), server_default="{}")
    key_digests: list[int] | None = define_column(ARRAY(BigInteger))
    unusual_state: str | None = define_column(
        TEXT, Computed(f"CASE WHEN state NOT IN {USUAL_STATES} THEN state END")
    )
    has_pending_alert: bool = define_column(
        Boolean,
        Computed("(state = 'unknown' AND NOT stuck_alarmed) OR (steps < step AND NOT gap_alarmed)"),
    )


class ObjectRow(EvidenceTable, table=True):
    """An object that an action has reported. `position` is that of one of the action's steps."""

    __tablename__ = "objects"

    tenant: str = define_column(KEY_TEXT, primary_key=True)
    object_id: str = define_column(KEY_TEXT, primary_key=True)
    position: int = define_column(BigInteger, primary_key=True)
    action_id: str = define_column(KEY_TEXT)


class ApproverRow(EvidenceTable, table=True):
    """A person who approved, rejected or edited an action, and the time of their latest answer."""

    __tablename__ = "approvers"
    __table_args__ = (
        Index(
            "approvers_tenant_approver_answered_at_action_id_idx",
            "tenant",
            "approver",
            "answered_at",
            "action_id",
        ),
    )

    action_id: str = define_column(KEY_TEXT, primary_key=True)
    approver: str = define_column(KEY_TEXT, primary_key=True)
    tenant: str = define_column(KEY_TEXT)
    answered_at: datetime = define_column(TIMESTAMP)


class ShadowChangeRow(EvidenceTable, table=True):
    """A decision that would have had `verdict` if the shadow policies were binding.

    `policies` names those that matched or failed. These are not columns of `ActionRow`, so that
    every other action costs nothing.
    """

    __tablename__ = "shadow_changes"
    __table_args__ = (Index("shadow_changes_tenant_idx", "tenant"),)

    action_id: str = define_column(KEY_TEXT, primary_key=True)
    step: int = define_column(Integer, primary_key=True)
    tenant: str = define_column(KEY_TEXT)
    verdict: str = define_column(TEXT)
    policies: list[str] = define_column(ARRAY(TEXT))


class ToolUsageRow(EvidenceTable, table=True):
    """When an agent last used a tool successfully."""

    __tablename__ = "uses"

    tenant: str = define_column(TEXT, primary_key=True)
    agent: str = define_column(TEXT, primary_key=True)
    tool: str = define_column(TEXT, primary_key=True)
    used_at: datetime = define_column(TIMESTAMP, stored_name="at")


class MandateRow(EvidenceTable, table=True):
    """A mandate in the search index. `erased_by` is the id of the erasure event."""

    __tablename__ = "mandates"
    __table_args__ = (
        Index("mandates_task_at_idx", "task", "at"),
        Index("mandates_tenant_at_task_idx", "tenant", "at", "task", postgresql_where=text("root")),
        Index("mandates_tenant_id_idx", "tenant", "id", postgresql_where=text("erased_by IS NULL")),
        Index("mandates_short_task_idx", text('"right"(task, 8)'), postgresql_where=text("root")),
        Index(
            "mandates_tenant_subject_at_task_idx",
            "tenant",
            "subject",
            "at",
            "task",
            postgresql_where=text("root"),
        ),
    )

    id: str = define_column(KEY_TEXT, primary_key=True)
    tenant: str = define_column(TEXT)
    task: str = define_column(KEY_TEXT)
    subject: str = define_column(TEXT)
    agent: str = define_column(TEXT)
    purpose: str = define_column(TEXT)
    is_root: bool = define_column(Boolean, stored_name="root")
    issued_at: datetime = define_column(TIMESTAMP, stored_name="at")
    expires_at: datetime = define_column(TIMESTAMP)
    erased_by: str | None = define_column(TEXT)


class HoldRow(EvidenceTable, table=True):
    """A legal hold on an `EvidenceScope`."""

    __tablename__ = "holds"
    __table_args__ = (Index("holds_tenant_idx", "tenant"),)

    id: str = define_column(TEXT, primary_key=True)
    tenant: str = define_column(TEXT)
    scope_kind: str = define_column(TEXT, stored_name="kind")
    scope_id: str = define_column(TEXT, stored_name="target")
    is_active: bool = define_column(Boolean, stored_name="active")


class WindowCounterRow(EvidenceTable, table=True):
    """A SOC rule's count in its current window. `id` derives from the tenant, rule and key."""

    __tablename__ = "tallies"

    id: str = define_column(KEY_TEXT, primary_key=True)
    total: int = define_column(BigInteger)
    started_at: datetime = define_column(TIMESTAMP, stored_name="since")
    updated_at: datetime = define_column(TIMESTAMP, stored_name="last")
    has_fired: bool = define_column(Boolean, stored_name="fired")
    anomaly_id: str | None = define_column(TEXT)


class AnomalyRow(EvidenceTable, table=True):
    """An anomaly, whose `id` is that of its `AnomalyFound` event.

    `threshold` is the rule's when it fired, and `acknowledged_by` a subject key.
    """

    __tablename__ = "anomalies"
    __table_args__ = (
        Index("anomalies_newest_idx", "tenant", "found_at", "id"),
        Index("anomalies_open_idx", "tenant", "found_at", "id", postgresql_where=text("is_open")),
    )

    tenant: str = define_column(KEY_TEXT, primary_key=True)
    id: str = define_column(KEY_TEXT, primary_key=True)
    rule: str = define_column(TEXT)
    agent: str | None = define_column(TEXT)
    action_id: str | None = define_column(TEXT)
    is_quarantining: bool = define_column(Boolean)
    threshold: int = define_column(BigInteger)
    total: int = define_column(BigInteger)
    found_at: datetime = define_column(TIMESTAMP)
    last_seen_at: datetime = define_column(TIMESTAMP)
    acknowledged_total: int = define_column(BigInteger, server_default="0")
    acknowledged_at: datetime | None = define_column(TIMESTAMP)
    acknowledged_by: str | None = define_column(TEXT)
    is_open: bool = define_column(Boolean, Computed("total - acknowledged_total >= threshold"))


class BlockedAttemptRow(EvidenceTable, table=True):
    """An action that was requested after its revocation, until the step that ends it is logged."""

    __tablename__ = "blocked_attempts"

    action_id: str = define_column(KEY_TEXT, primary_key=True)


class SocEventRow(EvidenceTable, table=True):
    """An OCSF event in a tenant's SOC feed. It is never deleted, so no cursor skips an event.

    `code` is the code of a denial, or `CANCELLED_CODE` for work that a kill switch cancelled.
    """

    __tablename__ = "feed"
    __table_args__ = (
        Index(
            "feed_tenant_position_idx",
            "tenant",
            "position",
            postgresql_where=text("stream = 'anomalies'"),
        ),
        Index(
            "feed_tenant_at_agent_code_idx",
            "tenant",
            "at",
            postgresql_include=["agent", "code"],
            postgresql_where=text("stream = 'denials'"),
        ),
    )

    tenant: str = define_column(KEY_TEXT, primary_key=True)
    position: int = define_column(BigInteger, primary_key=True)
    stream: str = define_column(TEXT)
    created_at: datetime = define_column(TIMESTAMP, stored_name="at", server_default=func.now())
    agent: str | None = define_column(TEXT)
    code: str | None = define_column(TEXT)
    event: str = define_column(TEXT)
