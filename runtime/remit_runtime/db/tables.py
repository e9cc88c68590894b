"""The tables that every service has in its own schema."""

from datetime import datetime

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Identity,
    Index,
    Integer,
    LargeBinary,
    Table,
    column,
    func,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, BIT
from sqlalchemy.orm import registry
from sqlmodel import SQLModel

from remit_runtime.db.columns import KEY_TEXT, TEXT, TIMESTAMP, UUID, define_column


class RuntimeTable(SQLModel, registry=registry()):
    """The base of the runtime's tables. Each service has its own, since table names repeat."""


def _define_job_indexes(table_name: str) -> tuple[Index, ...]:
    return (
        Index(f"{table_name}_lane_due_idx", "lane", "due"),
        Index(f"{table_name}_scope_set_idx", "scope_set"),
        Index(
            f"{table_name}_tenant_tag_id_idx",
            "tenant",
            "tag",
            "id",
            postgresql_where=text("tag IS NOT NULL"),
        ),
    )


class ScopeSetRow(RuntimeTable, table=True):
    """The scope keys that the calls of one tool under one mandate share.

    Its id is a day's number followed by a digest of `keys`.
    """

    __tablename__ = "scope_sets"
    __table_args__ = (Index("scope_sets_keys_idx", "keys", postgresql_using="gin"),)

    id: str = define_column(UUID, primary_key=True)
    keys: list[str] = define_column(ARRAY(KEY_TEXT))


class BaseJobRow(RuntimeTable):
    """A job. `version` is its optimistic lock."""

    id: str = define_column(KEY_TEXT, primary_key=True)
    tenant: str = define_column(TEXT)
    fairness_key: str = define_column(KEY_TEXT, stored_name="lane")
    due_at: datetime = define_column(TIMESTAMP, stored_name="due")
    leased_until: datetime | None = define_column(TIMESTAMP)
    version: int = define_column(Integer, stored_name="turn")
    failure_count: int = define_column(Integer, stored_name="failures", server_default="0")
    tag: str | None = define_column(KEY_TEXT)
    payload: str = define_column(TEXT, stored_name="body")
    scope_set_id: str = define_column(UUID, stored_name="scope_set")
    disclosures: str = define_column(TEXT)


class JobRow(BaseJobRow, table=True):
    """An action that this service owns."""

    __tablename__ = "work"
    __table_args__ = _define_job_indexes("work")


class WebhookJobRow(BaseJobRow, table=True):
    """A webhook that has not been delivered."""

    __tablename__ = "letters"
    __table_args__ = _define_job_indexes("letters")


class InboxBatchRow(RuntimeTable, table=True):
    """A sealed batch. `handled` has a bit for each event, and `event_id` is the id of any one."""

    __tablename__ = "inbox_batches"
    __table_args__ = (Index("inbox_batches_event_id_idx", "event_id"),)

    id: str = define_column(UUID, primary_key=True)
    event_id: str = define_column(UUID)
    handled: str = define_column(BIT(varying=True))


class InboxRow(RuntimeTable, table=True):
    """The id of a request or an unsealed record that has been handled, or of a format-1 event."""

    __tablename__ = "inbox"

    id: str = define_column(UUID, primary_key=True)


class OutboxRow(RuntimeTable, table=True):
    """Messages of one transaction, until every service that reads them has handled them.

    They are resent at `due_at`. That is None once Kafka has acknowledged them, and `positions` then
    says where they are. `messages` is JSON, which format 2 compresses with Zstandard.
    """

    __tablename__ = "outbox"
    __table_args__ = (Index("outbox_id_idx", "id", postgresql_where=text("due IS NOT NULL")),)

    id: int = define_column(BigInteger, Identity(always=True), primary_key=True)
    created_at: datetime = define_column(TIMESTAMP, stored_name="at", server_default=func.now())
    due_at: datetime | None = define_column(TIMESTAMP, stored_name="due")
    messages: bytes = define_column(LargeBinary)
    positions: str | None = define_column(TEXT)


class PublishedBatchRow(RuntimeTable, table=True):
    """A transaction that emitted events. One that only Kafka knows of shows a restore."""

    __tablename__ = "published"
    __table_args__ = (Index("published_at_idx", "at"),)

    batch_id: str = define_column(UUID, stored_name="batch", primary_key=True)
    created_at: datetime = define_column(TIMESTAMP, stored_name="at")


class ConsumerOffsetRow(RuntimeTable, table=True):
    """How far this database has handled a partition. After a restore, Kafka's offset is ahead.

    The offset means nothing in a topic whose id is not `topic_id`. None stands for the present one.
    """

    __tablename__ = "positions"

    topic: str = define_column(TEXT, primary_key=True)
    partition: int = define_column(Integer, primary_key=True)
    next_offset: int = define_column(BigInteger, stored_name="next")
    topic_id: str | None = define_column(TEXT)


class ControlRecordRow(RuntimeTable, table=True):
    """A sealed record of the control topic that this service writes.

    Attributes:
        key: The tenant, person or tombstone that the record is about.
        arrived_at: When it was committed, or if it was copied from Kafka, when it arrived there.
        is_obsolete: The present state does not depend on it, so a snapshot omits it.
        topic_id: Kafka's id for the topic from which it was last read. It is empty until then.
        republish_at: When it may be published again, if the present topic lacks it.
    """

    __tablename__ = "control_records"
    __table_args__ = (
        Index("control_records_key_idx", "key", postgresql_where=text("NOT is_obsolete")),
        Index("control_records_topic_id_idx", "topic_id"),
    )

    version: int = define_column(BigInteger, primary_key=True)
    key: str = define_column(KEY_TEXT)
    event_id: str = define_column(TEXT)
    arrived_at: datetime = define_column(TIMESTAMP)
    value: str = define_column(TEXT)
    seal: str = define_column(TEXT)
    disclosures: str = define_column(TEXT)
    is_obsolete: bool = define_column(Boolean, server_default="false")
    topic_id: str = define_column(KEY_TEXT)
    republish_at: datetime = define_column(TIMESTAMP, server_default=func.now())


class RecoveredActionRow(RuntimeTable, table=True):
    """How far an action had got, according to events that a restored database had lost.

    It `is_finished` for this service once it has ended or passed to another service.
    """

    __tablename__ = "recalled"

    action: str = define_column(KEY_TEXT, primary_key=True)
    created_at: datetime = define_column(TIMESTAMP, stored_name="at", server_default=func.now())
    step: int = define_column(Integer)
    state: str = define_column(TEXT)
    is_finished: bool = define_column(Boolean, stored_name="over")
    attempt: int = define_column(Integer)
    deadline: datetime | None = define_column(TIMESTAMP)
    compensation_event: str | None = define_column(TEXT, stored_name="began")


class DeadLetterRow(RuntimeTable, table=True):
    """A record that could not be verified or handled. `id` is a digest of its content."""

    __tablename__ = "dead_letters"

    id: str = define_column(TEXT, primary_key=True)
    created_at: datetime = define_column(TIMESTAMP, stored_name="at", server_default=func.now())
    topic: str = define_column(TEXT)
    value: bytes = define_column(LargeBinary)
    seal: bytes = define_column(LargeBinary)
    disclosures: bytes = define_column(LargeBinary)


class PurgeJobRow(RuntimeTable, table=True):
    """The purge for one tombstone. `due_at` is None once it is done.

    `request_count` rises whenever another pass is needed, so that a running pass cannot mark the
    purge as done.
    """

    __tablename__ = "purges"
    __table_args__ = (Index("purges_due_idx", "due", postgresql_where=text("due IS NOT NULL")),)

    tombstone: str = define_column(TEXT, primary_key=True)
    fenced_at: datetime = define_column(TIMESTAMP)
    due_at: datetime | None = define_column(TIMESTAMP, stored_name="due")
    request_count: int = define_column(BigInteger, stored_name="nudges", server_default="0")
    report: str | None = define_column(TEXT)


class PurgeCountRow(RuntimeTable, table=True):
    """How many pieces of work of one kind a tombstone has ended."""

    __tablename__ = "purged"

    tombstone: str = define_column(TEXT, primary_key=True)
    kind: str = define_column(TEXT, primary_key=True)
    total: int = define_column(BigInteger)


class KnownScopeRow(RuntimeTable, table=True):
    """The scope key of a person or a key that this service has seen."""

    __tablename__ = "known_scopes"
    __table_args__ = (Index("known_scopes_lower_idx", func.lower(column("key"))),)

    key: str = define_column(KEY_TEXT, primary_key=True)


# These have a single row and no primary key, so they cannot be models.
FENCE_TABLE = Table(
    "fence",
    RuntimeTable.metadata,
    Column("directory", BigInteger, nullable=False),
    Column("revocations", BigInteger, nullable=False),
    Column("moved_at", TIMESTAMP, nullable=False, server_default=func.now()),
)
# The inbox has forgotten the ids that sort before `event_id`.
INBOX_HORIZON_TABLE = Table(
    "inbox_horizon",
    RuntimeTable.metadata,
    Column("event_id", UUID, nullable=False),
)
CONTROL_VERSION_TABLE = Table(
    "last_version",
    RuntimeTable.metadata,
    Column("version", BigInteger, nullable=False),
)
