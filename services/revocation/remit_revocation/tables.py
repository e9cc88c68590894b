"""The revocation service's tables."""

from datetime import datetime

from sqlalchemy import BigInteger, Boolean, Index, func, text
from sqlalchemy.orm import registry
from sqlmodel import SQLModel

from remit_runtime.db.columns import KEY_TEXT, TEXT, TIMESTAMP, define_column


class RevocationTable(SQLModel, registry=registry()):
    """The base of this service's tables."""


class RevocationRow(RevocationTable, table=True):
    """A tombstone and its containment report.

    `last_version` is that of the tombstone, or of the latest order to compensate under it.
    `expires_at` is when everything in its scope expires, if nothing else can still need it.
    """

    __tablename__ = "revocations"
    __table_args__ = (
        Index("revocations_tenant_giver_at_idx", "tenant", "giver", "at"),
        Index("revocations_tenant_version_idx", "tenant", "version"),
        Index("revocations_version_idx", "version", postgresql_where=text("stage = 'recorded'")),
        Index("revocations_expires_at_idx", "expires_at", postgresql_where=text("NOT is_expired")),
    )

    id: str = define_column(KEY_TEXT, primary_key=True)
    tenant: str = define_column(TEXT)
    version: int = define_column(BigInteger)
    last_version: int = define_column(BigInteger)
    stage: str = define_column(TEXT)
    report: str = define_column(TEXT)
    created_by: str = define_column(TEXT, stored_name="giver")
    created_at: datetime = define_column(TIMESTAMP, stored_name="at", server_default=func.now())
    expires_at: datetime | None = define_column(TIMESTAMP)
    is_expired: bool = define_column(Boolean, server_default="false")
