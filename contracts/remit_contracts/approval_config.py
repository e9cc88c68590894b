"""A tenant's approval rules, and the settings by which approvers are notified."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from remit_contracts.credentials import ApiKey
from remit_contracts.http_types import Url
from remit_contracts.limits import APPROVAL_REMINDERS
from remit_contracts.permissions import ONE_OR_MORE
from remit_contracts.types import Duration, Label, Model, Name, Text, parse_duration

# Where a vote was given. `console` also stands for the API and the command line.
ApprovalChannel = Literal["console", "slack"]
ApprovalEventName = Literal["requested", "reminder", "escalated", "decided", "finished"]

EMAIL_ADDRESS_PATTERN = r"^[A-Za-z0-9!#$%&'*+/=?^_`{|}~.-]{1,64}@[A-Za-z0-9.-]{1,189}$"


def _check_email_address(address: str) -> str:
    if not re.fullmatch(EMAIL_ADDRESS_PATTERN, address):
        raise ValueError("must be one address in ASCII, without a name, such as ann@example.com")
    return address


EmailAddress = Annotated[str, AfterValidator(_check_email_address)]


class Escalation(Model):
    """Once a request has waited for `after`, the role `to` may approve in place of the others."""

    after: Duration
    to: Name


class ApprovalRule(Model):
    """How many distinct people of each role must approve, where, and when they are reminded.

    Approvers can always use the console, whatever `channels` lists.
    """

    needs: Annotated[dict[Name, Annotated[int, Field(ge=1, le=16)]], Field(min_length=1)]
    expires_in: Duration = "24h"
    editor_may_approve: bool = False
    channels: Annotated[list[ApprovalChannel], ONE_OR_MORE] = ["console"]
    remind_every: Duration | None = None
    escalate: Escalation | None = None

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        ttl = parse_duration(self.expires_in)
        delays = {
            "remind_every": self.remind_every,
            "escalate.after": self.escalate.after if self.escalate else None,
        }
        for name, delay in delays.items():
            if delay and parse_duration(delay) >= ttl:
                raise ValueError(f"`{name}` must be less than `expires_in`, {self.expires_in}")
        if self.remind_every and ttl / parse_duration(self.remind_every) > APPROVAL_REMINDERS:
            raise ValueError(
                f"`remind_every` would send more than APPROVAL_REMINDERS, {APPROVAL_REMINDERS}, "
                f"reminders in {self.expires_in}"
            )
        return self


class Webhook(Model):
    """A Standard Webhooks endpoint. `$tenant` and `$action` in `link` are filled in."""

    url: Url
    secret: Name
    api_key: ApiKey | None = None
    link: Text | None = None


class ApprovalWebhook(Webhook):
    """The endpoint that receives these `events` of every approval request."""

    events: Annotated[list[ApprovalEventName], ONE_OR_MORE] = ["requested"]


class EmailSettings(Model):
    """The SMTP server that sends approvers a link, and their addresses.

    A person whose id is an address needs no entry in `people`. `roles` holds mailing lists.
    """

    host: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9.:_-]{1,253}$")]
    port: Annotated[int, Field(ge=1, le=65535)] = 587
    security: Literal["starttls", "tls", "none"] = "starttls"
    username: Label | None = None
    secret: Name | None = None
    sender: EmailAddress
    people: dict[Label, EmailAddress] = {}
    roles: dict[Name, EmailAddress] = {}

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        if (self.username is None) != (self.secret is None):
            raise ValueError("needs both `username` and `secret`, or neither")
        if self.secret and self.security == "none":
            raise ValueError("would send its password unencrypted; use `security: starttls`")
        return self
