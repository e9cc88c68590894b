"""A tenant's Slack settings, and the API by which a person links their Slack account."""

from typing import Annotated, Self

from pydantic import AwareDatetime, Field, StringConstraints, model_validator

from remit_contracts.http_types import Url
from remit_contracts.limits import SLACK_VALUES
from remit_contracts.permissions import ONE_OR_MORE
from remit_contracts.types import Label, Model, Name, ToolName

SlackId = Annotated[str, StringConstraints(pattern=r"^[A-Z][A-Z0-9]{1,31}$")]
SlackValueName = Annotated[
    str, StringConstraints(pattern=r"^(subject|(params|facts)\.[A-Za-z][A-Za-z0-9_]{0,63})$")
]
SlackValueNames = Annotated[list[SlackValueName], ONE_OR_MORE, Field(max_length=SLACK_VALUES)]


class SlackSettings(Model):
    """The tenant's Slack app. The tokens and `signing_secret` are the names of secrets.

    Clicks arrive by Socket Mode with `app_token`, and by signed HTTP with `signing_secret`.
    `values` lists, for each tool, the only business values that are sent to Slack.
    """

    team_id: SlackId
    bot_token: Name
    app_token: Name | None = None
    signing_secret: Name | None = None
    values: dict[ToolName, SlackValueNames] = {}
    api_url: Url = "https://slack.com/api"

    @model_validator(mode="after")
    def _check_transport(self) -> Self:
        if (self.app_token is None) == (self.signing_secret is None):
            raise ValueError(
                "needs either `app_token`, for Socket Mode, or `signing_secret`, for signed HTTP"
            )
        return self


class SlackAccount(Model):
    """A Slack user. `name` is for display only, since its owner can change it."""

    team_id: SlackId
    user_id: SlackId
    name: Label


class PendingSlackLink(Model):
    """A link in progress. `account` is set once a Slack user has sent `code`."""

    code: str
    expires_at: AwareDatetime
    account: SlackAccount | None = None


class SlackLinkStatus(Model):
    """The caller's Slack account, if they have linked one.

    `groups_expire_at` is set if some of their roles come from the groups of their last sign-in.
    """

    is_configured: bool
    account: SlackAccount | None = None
    linked_at: AwareDatetime | None = None
    groups_expire_at: AwareDatetime | None = None
    pending: PendingSlackLink | None = None


class ConfirmSlackLinkRequest(Model):
    """Completes a link, with the code that Slack showed to the account's owner."""

    confirmation_code: Label
