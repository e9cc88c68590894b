"""The authority service's tables."""

from datetime import datetime

from sqlalchemy import BigInteger, Boolean, ForeignKey, Index, false, func, text, true
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.orm import registry
from sqlmodel import SQLModel

from remit_runtime.db.columns import KEY_TEXT, TEXT, TIMESTAMP, define_column


class AuthorityTable(SQLModel, registry=registry()):
    """The base of this service's tables."""


class MandateRow(AuthorityTable, table=True):
    """An issued mandate, with the revocations version that it was checked against."""

    __tablename__ = "mandates"
    __table_args__ = (
        Index("mandates_expires_at_idx", "expires_at"),
        Index("mandates_scopes_idx", "scopes", postgresql_using="gin"),
    )

    id: str = define_column(KEY_TEXT, primary_key=True)
    scope_keys: list[str] = define_column(ARRAY(TEXT), stored_name="scopes")
    revocations_version: int = define_column(BigInteger, stored_name="revocations")
    expires_at: datetime = define_column(TIMESTAMP)
    tombstone_id: str | None = define_column(TEXT, stored_name="ended_by")


class SessionRow(AuthorityTable, table=True):
    """A gateway session: the token of its current task, and that of the task before.

    Erasure sets a token to None. `scopes` then holds the current mandate's `Scopes` as JSON.
    """

    __tablename__ = "sessions"
    __table_args__ = (
        Index("sessions_mandate_idx", "mandate"),
        Index("sessions_previous_mandate_idx", "previous_mandate"),
    )

    id: str = define_column(TEXT, primary_key=True)
    template_digest: str = define_column(TEXT, stored_name="template")
    token: str | None = define_column(TEXT)
    previous_token: str | None = define_column(TEXT, stored_name="previous")
    opened_at: datetime = define_column(TIMESTAMP)
    expires_at: datetime = define_column(TIMESTAMP)
    mandate_id: str | None = define_column(TEXT, stored_name="mandate")
    previous_mandate_id: str | None = define_column(TEXT, stored_name="previous_mandate")
    scopes: str | None = define_column(TEXT)


class ProposalRow(AuthorityTable, table=True):
    """An admin's request for a configuration change that needs a second person."""

    __tablename__ = "proposals"

    tenant: str = define_column(TEXT, primary_key=True)
    digest: str = define_column(TEXT, primary_key=True)
    proposer: str = define_column(TEXT, primary_key=True)
    created_at: datetime = define_column(TIMESTAMP, stored_name="at", server_default=func.now())


class SignOutRow(AuthorityTable, table=True):
    """A console session that was signed out."""

    __tablename__ = "sign_outs"

    session_id: str = define_column(TEXT, stored_name="session", primary_key=True)
    created_at: datetime = define_column(TIMESTAMP, stored_name="at", server_default=func.now())


class ScimResourceRow(AuthorityTable, table=True):
    """A user or a group that an identity provider has provisioned."""

    __tablename__ = "scim"
    __table_args__ = (
        Index("scim_realm_kind_lower_idx", "realm", "kind", text("lower(name)"), unique=True),
        Index("scim_realm_kind_external_id_idx", "realm", "kind", "external_id"),
    )

    id: str = define_column(TEXT, primary_key=True)
    tenant_issuer_key: str = define_column(TEXT, stored_name="realm")
    kind: str = define_column(TEXT)
    name: str = define_column(TEXT)
    external_id: str | None = define_column(TEXT)
    is_active: bool = define_column(Boolean, stored_name="active", server_default=true())
    has_managed_groups: bool = define_column(Boolean, stored_name="grouped", server_default=false())


class MembershipRow(AuthorityTable, table=True):
    """A SCIM user's membership of a SCIM group."""

    __tablename__ = "members"
    __table_args__ = (Index("members_member_idx", "member"),)

    group_id: str = define_column(
        TEXT, ForeignKey("scim.id", ondelete="CASCADE"), stored_name="group", primary_key=True
    )
    user_id: str = define_column(
        TEXT, ForeignKey("scim.id", ondelete="CASCADE"), stored_name="member", primary_key=True
    )


class PendingMemberRow(AuthorityTable, table=True):
    """A user whom a change to a group affected, and whose new state is not published yet.

    The group may have been deleted. `provisioner` is the name of the machine that changed it.
    """

    __tablename__ = "scim_pending"

    group_id: str = define_column(TEXT, primary_key=True)
    user_id: str = define_column(TEXT, primary_key=True)
    tenant: str = define_column(TEXT)
    issuer: str = define_column(TEXT)
    subject_attribute: str = define_column(TEXT)
    provisioner: str = define_column(TEXT)
