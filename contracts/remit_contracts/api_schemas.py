"""Request and response bodies of the HTTP APIs, except those of evidence and approvals.

In every page of results, `next` is the cursor to pass as `after` to get the following page.
"""

from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, Field

from remit_contracts import limits
from remit_contracts.decisions import EditRecord
from remit_contracts.error_codes import Reason
from remit_contracts.events.control import Revocation, Scope
from remit_contracts.identity import Subject
from remit_contracts.intents import State
from remit_contracts.mcp_listings import McpListing
from remit_contracts.types import FieldName, Id, Json, Label, Model, Name, PublicKey, Text, ToolName

TOKEN_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
JWT_TYPE = "urn:ietf:params:oauth:token-type:jwt"
PROOF_HEADER = "Remit-Proof"
WORKLOAD_HEADER = "Remit-Workload"


class ConfigError(Model):
    """An error in a tenant's configuration.

    `place` is a path into the document, or `policies` followed by a file name and a line number.
    """

    place: list[str | int]
    message: str


class ErrorResponse(Model):
    """The body of every HTTP refusal. The first two fields are those of an OAuth error."""

    error: str
    error_description: str
    reason: Reason
    mistakes: list[ConfigError] = []


class OpenTaskRequest(Model):
    """A request to open a task from a template, with a root mandate for `agent`."""

    template: Name
    agent: Name
    inputs: dict[FieldName, Json] = {}
    goal: Text = ""


class OpenDirectTaskRequest(Model):
    """A request for a person to call one tool directly, with exactly these parameters.

    `key` is the public key that will sign the intent.
    """

    tool: ToolName
    params: dict[str, Json]
    key: PublicKey
    goal: Text = ""


class TokenResponse(Model):
    """An issued mandate token (RFC 8693 section 2.2.1)."""

    access_token: str
    issued_token_type: str = JWT_TYPE
    token_type: str = "N_A"
    expires_in: int


class OpenSessionRequest(OpenTaskRequest):
    """A request for a gateway session under `grant`, or else for the bearer token's subject."""

    grant: Name | None = None


class SessionResponse(Model):
    """The token of a gateway session's current task.

    `previous` is the token of the preceding task, while a call made in it may still be retried.
    """

    token: str
    previous: str | None = None


class ToolDescriptor(Model):
    """A tool's description for a language model.

    `parameters` is a JSON Schema. If `mcp` is set, the tool's result is an MCP server's result.
    """

    name: ToolName
    kind: str
    description: str
    parameters: dict[str, Json]
    mcp: bool = False
    listing: McpListing | None = Field(default=None, exclude_if=lambda listing: listing is None)


class ToolListResponse(Model):
    """The tools that a mandate covers."""

    tools: list[ToolDescriptor]


class ConfigDifference(Model):
    """One change in a tenant's configuration. `widens` lists whose authority it increases."""

    place: str
    change: Literal["added", "removed", "changed"]
    widens: list[str] = []


class ConfigPlan(Model):
    """The differences between a submitted configuration and the current one, and its status."""

    tenant: Name
    status: Literal["planned", "unchanged", "awaiting_second_person", "applied", "in_force"]
    version: int
    differences: list[ConfigDifference]


class CallerResponse(Model):
    """The caller's identity, roles and powers. `agents` is filled if the caller may see them."""

    subject: Subject
    roles: list[str]
    powers: list[str]
    approves: bool
    agents: list[str]
    is_relying_party: bool = False
    tenant_has_slack: bool = False


class SignOutRequest(Model):
    """A request to end `session`, a random id that the caller's application gave a sign-in."""

    session: Id


class SpendingRequest(Model):
    """A request for the budget usage of these mandates."""

    mandates: Annotated[list[Id], Field(max_length=limits.PAGE_ROWS)]


class SpendingResponse(Model):
    """The amounts spent, by mandate id and then by unit."""

    spent: dict[Id, dict[str, str]]


class ActionStateResponse(Model):
    """An action's state after a request. `related` is the action that replaced it, if any."""

    action: Id
    state: State
    related: Id | None = None


class CompensateRequest(Model):
    """A request to undo the effects that a tombstone covers.

    `since` is required unless the tombstone covers a task or a mandate. `actions` limits the order
    to the effects that it lists. Repeating an `id` records no second order.
    """

    id: Id | None = None
    since: AwareDatetime | None = None
    actions: Annotated[list[Id], Field(max_length=limits.UNDO_ORDER_ACTIONS)] | None = None


class RevokeRequest(Model):
    """A request to record a tombstone.

    Repeating an `id` records no second tombstone. `allow_unknown` accepts a scope id that Remit has
    never seen.
    """

    id: Id | None = None
    scope: Scope
    quarantine: bool = False
    compensate: CompensateRequest | None = None
    allow_unknown: bool = False
    note: Text = ""


class SimilarIds(Model):
    """Known ids that resemble a requested one."""

    ids: list[str]


class LiftRequest(Model):
    """A request to lift a tombstone."""

    note: Text = ""


class RevocationPage(Model):
    """One page of revocations."""

    revocations: list[Revocation]
    next: str | None = None


class RevocationPreview(Model):
    """The number of work items of each kind that a service holds within a scope."""

    counts: dict[str, int]


class MandateStatusResponse(Model):
    """A mandate's status. `reason` says what ended it, and is absent while it is valid."""

    reason: Reason | None = None


class Progress(Model):
    """What an MCP server last reported about a running call. Treat `message` as untrusted data."""

    progress: float
    total: float | None = None
    message: str | None = None


class ProgressResponse(Model):
    """An action's progress. `latest` is absent if there is none that the caller may see."""

    latest: Progress | None = None


class UnsettledAction(Model):
    """An action in doubt.

    `deadline` is the deadline of its last attempt, and `system_message` is the business system's
    error text. If `needs_object` is set, settling it as applied requires the object's id, which the
    tool's undo uses. With `is_acknowledged`, the system confirmed that it has the request. With
    `is_reconciling`, Remit is still asking the system. `cause` says why the outcome is unknown.
    """

    action: Id
    attempt: int
    tool: str
    params: dict[str, Json]
    deadline: AwareDatetime
    undoes: Id | None = None
    system_message: str | None = None
    needs_object: bool = False
    edits: list[EditRecord] = []
    system: str = ""
    first_attempt_at: AwareDatetime | None = None
    is_acknowledged: bool = False
    is_reconciling: bool = False
    lookup_count: int = 0
    cause: str | None = None
    title: str = ""
    agent: str = ""
    subject: Subject | None = None


class UnsettledPage(Model):
    """One page of actions in doubt."""

    actions: list[UnsettledAction]
    next: str | None = None


class SettleRequest(Model):
    """A person's report of whether an action in doubt was applied.

    `attempt` is the number of the action's last attempt when the person checked.
    """

    attempt: int
    applied: bool
    object: Label | None = None
    note: Text = ""


class Evaluation(BaseModel):
    """An OpenID AuthZEN 1.0 request. Unknown fields are ignored, as that standard requires."""

    subject: dict[str, Json] | None = None
    action: dict[str, Json] | None = None
    resource: dict[str, Json] | None = None
    context: dict[str, Json] | None = None


class EvaluationOptions(BaseModel):
    """The options of an AuthZEN batch request."""

    evaluations_semantic: Literal["execute_all", "deny_on_first_deny", "permit_on_first_permit"] = (
        "execute_all"
    )


class Evaluations(Evaluation):
    """An AuthZEN batch request. Its top-level fields are defaults for each evaluation."""

    evaluations: Annotated[list[Evaluation], Field(max_length=limits.PAGE_ROWS)] = []
    options: EvaluationOptions = EvaluationOptions()


class EvaluationResponse(Model):
    """An AuthZEN decision."""

    decision: bool
    context: dict[str, Json] | None = None


class EvaluationsResponse(Model):
    """The decisions for an AuthZEN batch request, in request order."""

    evaluations: list[EvaluationResponse]
