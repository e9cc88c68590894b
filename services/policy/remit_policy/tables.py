"""The policy service's tables."""

from datetime import datetime

from sqlalchemy import ARRAY, Boolean, Index, false
from sqlalchemy.orm import registry
from sqlmodel import SQLModel

from remit_runtime.db.columns import KEY_TEXT, TEXT, TIMESTAMP, define_column


class PolicyTable(SQLModel, registry=registry()):
    """The base of this service's tables."""


class ClosedApprovalRow(PolicyTable, table=True):
    """A request that an approver rejected or superseded. It is refused for the rest of its task.

    `related_action` is the rejected action, or the action that superseded the request.
    """

    __tablename__ = "closed"
    __table_args__ = (Index("closed_until_idx", "until"),)

    fingerprint: str = define_column(TEXT, primary_key=True)
    related_action: str = define_column(TEXT, stored_name="action")
    code: str = define_column(TEXT)
    expires_at: datetime = define_column(TIMESTAMP, stored_name="until")


class ApprovedActionRow(PolicyTable, table=True):
    """The approvers of an action that was transferred to the executor, so that they can withdraw.

    `is_stopped` is the executor's response to a withdrawal, and None until that arrives.
    """

    __tablename__ = "approved"
    __table_args__ = (Index("approved_expires_at_idx", "expires_at"),)

    id: str = define_column(KEY_TEXT, primary_key=True)
    tenant: str = define_column(TEXT)
    task: str = define_column(TEXT)
    fingerprint: str = define_column(TEXT)
    approvers: list[str] = define_column(ARRAY(TEXT))
    expires_at: datetime = define_column(TIMESTAMP)
    is_withdrawn: bool = define_column(Boolean, server_default=false())
    is_stopped: bool | None = define_column(Boolean)


class SlackLinkRow(PolicyTable, table=True):
    """A person's Slack account, with the groups that their token listed at `signed_in_at`.

    `is_sign_in_requested` says that they were told in Slack that those groups have expired.
    """

    __tablename__ = "slack_links"
    __table_args__ = (
        Index("slack_links_user_idx", "tenant", "team_id", "user_id", unique=True),
        Index("slack_links_signed_in_at_idx", "signed_in_at"),
    )

    tenant: str = define_column(TEXT, primary_key=True)
    person_key: str = define_column(TEXT, primary_key=True)
    team_id: str = define_column(TEXT)
    user_id: str = define_column(TEXT)
    user_name: str = define_column(TEXT)
    groups: list[str] = define_column(ARRAY(TEXT))
    signed_in_at: datetime = define_column(TIMESTAMP)
    is_sign_in_requested: bool = define_column(Boolean, server_default=false())
    linked_at: datetime = define_column(TIMESTAMP)


class SlackLinkCodeRow(PolicyTable, table=True):
    """A link in progress. `user_id` is the Slack user who sent `code`, once one has."""

    __tablename__ = "slack_link_codes"
    __table_args__ = (
        Index("slack_link_codes_code_idx", "code", unique=True),
        Index("slack_link_codes_expires_at_idx", "expires_at"),
    )

    tenant: str = define_column(TEXT, primary_key=True)
    person_key: str = define_column(TEXT, primary_key=True)
    team_id: str = define_column(TEXT)
    code: str = define_column(TEXT)
    confirmation_code: str = define_column(TEXT)
    user_id: str | None = define_column(TEXT)
    user_name: str | None = define_column(TEXT)
    expires_at: datetime = define_column(TIMESTAMP)


class SlackMessageRow(PolicyTable, table=True):
    """The message about one action to one Slack user. It is deleted after its last update.

    `channel_id` and `message_ts` are None until it is posted. `decision` and `outcome` are
    sentences for it. `title` can hold the business values that the tenant allows in Slack.
    """

    __tablename__ = "slack_messages"
    __table_args__ = (Index("slack_messages_expires_at_idx", "expires_at"),)

    action_id: str = define_column(KEY_TEXT, primary_key=True)
    user_id: str = define_column(TEXT, primary_key=True)
    person_key: str = define_column(TEXT)
    channel_id: str | None = define_column(TEXT)
    message_ts: str | None = define_column(TEXT)
    title: str | None = define_column(TEXT)
    content_digest: str | None = define_column(TEXT)
    notified_at: datetime | None = define_column(TIMESTAMP)
    decision: str | None = define_column(TEXT)
    decided_at: datetime | None = define_column(TIMESTAMP)
    outcome: str | None = define_column(TEXT)
    leased_until: datetime | None = define_column(TIMESTAMP)
    expires_at: datetime = define_column(TIMESTAMP)


class SlackInteractionRow(PolicyTable, table=True):
    """The digest of a payload from Slack, so that a replay of it is refused."""

    __tablename__ = "slack_interactions"
    __table_args__ = (Index("slack_interactions_received_at_idx", "received_at"),)

    digest: str = define_column(KEY_TEXT, primary_key=True)
    received_at: datetime = define_column(TIMESTAMP)
