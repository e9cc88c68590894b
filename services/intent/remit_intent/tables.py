"""The intent service's tables."""

from datetime import datetime

from sqlalchemy import (
    BigInteger,
    Boolean,
    Identity,
    Index,
    Integer,
    LargeBinary,
    UniqueConstraint,
    false,
    func,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.orm import registry
from sqlmodel import SQLModel

from remit_runtime.db.columns import KEY_TEXT, TEXT, TIMESTAMP, UUID, define_column


class IntentTable(SQLModel, registry=registry()):
    """The base of this service's tables."""


class ActionRow(IntentTable, table=True):
    """What began an action. `ActionStatus` describes the columns.

    A row is also the action's idempotency key, so it is never deleted. It has no `agent` if only
    the action's steps are known.
    """

    __tablename__ = "actions"
    __table_args__ = (
        UniqueConstraint("submission", name="actions_submission_key"),
        Index(
            "actions_operation_generation_idx",
            "operation",
            "generation",
            unique=True,
            postgresql_where=text("operation IS NOT NULL"),
        ),
        Index(
            "actions_write_task_idx", "write_task", postgresql_where=text("write_task IS NOT NULL")
        ),
    )

    id: str = define_column(UUID, primary_key=True)
    tenant: str = define_column(TEXT)
    submission_id: str | None = define_column(UUID, stored_name="submission")
    fingerprint: str | None = define_column(TEXT)
    mandate_ids: list[str] | None = define_column(ARRAY(UUID), stored_name="mandates")
    agent: str | None = define_column(TEXT)
    tool: str | None = define_column(TEXT)
    permissions_digest: str | None = define_column(TEXT, stored_name="rights")
    intent_id: str | None = define_column(TEXT, stored_name="intent")
    is_from_kafka: bool = define_column(Boolean, stored_name="on_bus", server_default=false())
    callback: str | None = define_column(TEXT)
    operation_id: str | None = define_column(UUID, stored_name="operation")
    generation: int | None = define_column(Integer)
    write_task: str | None = define_column(UUID)
    awaits_delivery: bool = define_column(Boolean, server_default=false())


class LatestStepRow(IntentTable, table=True):
    """An action's latest step, kept apart because every step writes a new version of the row.

    An action without a row is `accepted`, at step 1. Unless `has_kafka_duplicates` is set, no
    `DuplicateIntentRow` of the action needs its outcomes.
    """

    __tablename__ = "latest_steps"

    id: str = define_column(UUID, primary_key=True)
    changed_at: datetime | None = define_column(TIMESTAMP)
    step: int = define_column(Integer)
    has_kafka_duplicates: bool = define_column(Boolean, server_default=false())
    state: str = define_column(TEXT)
    reason: str | None = define_column(TEXT)
    object_id: str | None = define_column(TEXT, stored_name="object")
    related_action_id: str | None = define_column(UUID, stored_name="related")


class DuplicateIntentRow(IntentTable, table=True):
    """A submission that repeated an earlier action. `kafka_intent_id` is set if it used Kafka.

    `awaits_outcome` marks one that has not been sent its action's latest reportable step.
    """

    __tablename__ = "repeats"
    __table_args__ = (
        Index("repeats_action_idx", "action"),
        Index("repeats_awaits_outcome_idx", "action", postgresql_where=text("awaits_outcome")),
    )

    submission_id: str = define_column(KEY_TEXT, stored_name="submission", primary_key=True)
    action_id: str = define_column(KEY_TEXT, stored_name="action")
    mandate_id: str = define_column(TEXT, stored_name="mandate")
    agent: str = define_column(TEXT)
    kafka_intent_id: str | None = define_column(TEXT, stored_name="bus_intent")
    awaits_outcome: bool = define_column(Boolean, server_default=false())


class ResultRow(IntentTable, table=True):
    """An action's business values: its result, its error text or the note that rejected it."""

    __tablename__ = "results"
    __table_args__ = (Index("results_at_idx", "at"),)

    action_id: str = define_column(UUID, stored_name="action", primary_key=True)
    stored_at: datetime = define_column(TIMESTAMP, stored_name="at", server_default=func.now())
    result: str | None = define_column(TEXT)
    system_message: str | None = define_column(TEXT)
    rejection_note: str | None = define_column(TEXT)


class ParkedBatchRow(IntentTable, table=True):
    """Records of the intents topic that wait in their tenant's backlog, in the order of `position`.

    The last `intent_count` records of `body` are still parked, and need `slot_count` slots.
    `arrived_at` is the arrival time of the oldest record.
    """

    __tablename__ = "parked_batches"
    __table_args__ = (
        Index("parked_batches_tenant_position_idx", "tenant", "position"),
        Index("parked_batches_arrived_at_idx", "arrived_at"),
    )

    id: str = define_column(KEY_TEXT, primary_key=True)
    tenant: str = define_column(KEY_TEXT)
    position: int = define_column(BigInteger, Identity(always=True))
    arrived_at: datetime = define_column(TIMESTAMP)
    intent_count: int = define_column(Integer)
    slot_count: int = define_column(Integer)
    body: bytes = define_column(LargeBinary)


class BacklogLeaseRow(IntentTable, table=True):
    """The one row that says which replica admits parked intents.

    Until `contended_until`, another replica is serving a tenant that a backlog could delay.
    """

    __tablename__ = "backlog_lease"

    id: int = define_column(Integer, primary_key=True)
    holder: str | None = define_column(TEXT)
    expires_at: datetime = define_column(TIMESTAMP)
    contended_until: datetime = define_column(TIMESTAMP)
