"""Events that are written only as evidence."""

from pydantic import AwareDatetime

from remit_contracts import topics
from remit_contracts.decisions import Decision
from remit_contracts.error_codes import Reason
from remit_contracts.events.envelope import EventPayload
from remit_contracts.identity import Subject
from remit_contracts.types import Id


class MandateIssued(EventPayload):
    """A task was opened, or a mandate delegated. The values are `mandate` and, for a root, `goal`.

    `evaluator` is the version of the rules under which it was narrowed.
    """

    TYPE = "remit.mandate.issued"
    TOPIC = topics.DELEGATIONS

    mandate: Id
    parent: Id | None = None
    task: Id
    purpose: str
    subject: Subject
    agent: str
    tools: list[str]
    expires_at: AwareDatetime
    evaluator: int = 1


class InputRefused(EventPayload):
    """A record or a request was refused. `caller` is set only if it was authenticated."""

    TYPE = "remit.input.refused"
    TOPIC = topics.REFUSALS

    where: str
    reason: Reason
    caller: str | None = None
    agent: str | None = None
    content_digest: str | None = None


class IntentRepeated(EventPayload):
    """Another intent had this action's key and parameters, and received this action's outcome.

    `call` identifies that intent's call if it had no key, since its replays are repeats too.
    """

    TYPE = "remit.intent.repeated"
    TOPIC = topics.ACTIONS

    action: Id
    mandate: Id
    agent: str
    call: Id | None = None


class AccessEvaluated(EventPayload):
    """The decide-only endpoint evaluated the value `request`. This causes no action."""

    TYPE = "remit.access.evaluated"
    TOPIC = topics.DECISIONS

    by: Subject
    subject: Subject | None = None
    allowed: bool
    reason: Reason | None = None
    decision: Decision | None = None


class ConversationStarted(EventPayload):
    """The labels of the gateway sessions of `subject` were cleared, for intents from `at` on."""

    TYPE = "remit.conversation.started"
    TOPIC = topics.RETURNS

    by: Subject
    subject: Subject
    at: AwareDatetime


class SlackLinkChanged(EventPayload):
    """A Slack user was linked to `subject`, so that their clicks are that person's, or unlinked."""

    TYPE = "remit.slack-link.changed"
    TOPIC = topics.DECISIONS

    subject: Subject
    team_id: str
    user_id: str
    is_linked: bool
