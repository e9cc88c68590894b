"""The parts of Slack's interaction and slash command payloads that Remit reads."""

from typing import Annotated, Literal

from pydantic import (
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
)
from pydantic import Json as JsonText

from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.slack import SlackId
from remit_contracts.types import Id, Json, Label, Model, Text, format_first_error

APPROVE_ACTION = "approve"
REJECT_ACTION = "reject"
NOTE_INPUT = "note"


class ShownRequest(Model):
    """The request that a button or a dialog was shown for."""

    action_id: Id
    digest: Label


class _Payload(BaseModel):
    """A payload, whose other fields are ignored."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class _Interaction(_Payload):
    team_id: SlackId = Field(validation_alias=AliasPath("user", "team_id"))
    user_id: SlackId = Field(validation_alias=AliasPath("user", "id"))


class ButtonClick(_Interaction):
    """A click in a message. The button that opens the console has no `request`."""

    type: Literal["block_actions"]
    trigger_id: Label
    channel_id: SlackId = Field(validation_alias=AliasPath("container", "channel_id"))
    action_id: Label = Field(validation_alias=AliasPath("actions", 0, "action_id"))
    request: JsonText[ShownRequest] | None = Field(
        default=None, validation_alias=AliasPath("actions", 0, "value")
    )


class RejectionSubmission(_Interaction):
    """The submitted rejection dialog."""

    type: Literal["view_submission"]
    request: JsonText[ShownRequest] = Field(validation_alias=AliasPath("view", "private_metadata"))
    note: Text = Field(
        validation_alias=AliasPath("view", "state", "values", NOTE_INPUT, NOTE_INPUT, "value")
    )


class SlashCommand(_Payload):
    """A use of the app's slash command. `text` is what follows the command's name."""

    team_id: SlackId
    user_id: SlackId
    user_name: Label
    text: Text = ""


type SlackPayload = ButtonClick | RejectionSubmission | SlashCommand

_INTERACTION_ADAPTER: TypeAdapter[ButtonClick | RejectionSubmission] = TypeAdapter(
    Annotated[ButtonClick | RejectionSubmission, Field(discriminator="type")],
    config=ConfigDict(defer_build=True),
)


def parse_payload(data: Json) -> SlackPayload:
    """Return `data` as a payload, or raise `RefusalError`."""
    try:
        if isinstance(data, dict) and "command" in data:
            return SlashCommand.model_validate(data)
        return _INTERACTION_ADAPTER.validate_python(data)
    except ValidationError as error:
        raise RefusalError(ErrorCode.MALFORMED, format_first_error(error)) from None
