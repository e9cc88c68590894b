"""A tenant's configuration. It is replaced as a whole, so tools and policies always match."""

from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, Field, StringConstraints, model_validator

from remit_contracts import field_types
from remit_contracts.approval_config import ApprovalRule, ApprovalWebhook, EmailSettings, Webhook
from remit_contracts.http_types import Url, append_path
from remit_contracts.key_sets import PublicKeySet
from remit_contracts.limits import CHAIN_HOPS, TENANT_EXPRESSION_CHARACTERS
from remit_contracts.permissions import ONE_OR_MORE, Budgets, Permissions
from remit_contracts.slack import SlackSettings
from remit_contracts.systems import System
from remit_contracts.tools import Tool
from remit_contracts.types import (
    Duration,
    FieldName,
    Json,
    Label,
    Model,
    Name,
    PublicKey,
    Text,
    ToolName,
)

Power = Literal[
    "admin", "revoke", "lift", "compensate", "settle", "audit", "govern", "watch", "act", "decide"
]
MachinePower = Literal["revoke", "audit", "watch", "decide", "provision"]
SocRuleName = Literal[
    "repeated_denials",
    "activity_after_revocation",
    "widening",
    "approval_reuse",
    "cross_tenant",
    "splitting",
    "unusual_export",
    "forged_message",
    "stuck_unknown",
    "evidence_gap",
]
Names = Annotated[list[Name], ONE_OR_MORE]
Labels = Annotated[list[Label], ONE_OR_MORE]

# In an approval rule, the person on whose behalf the action is done.
SUBJECT_ROLE = "subject"


class Issuer(Model):
    """A token issuer. Its keys come from `jwks`, from `jwks_url`, or else from OIDC discovery."""

    issuer: Annotated[
        str, StringConstraints(pattern=r"^(local|(https?|spiffe)://[!-\"$-~]{1,240})$")
    ]
    audience: Label = "remit"
    jwks_url: Url | None = None
    jwks: PublicKeySet | None = None


class Provider(Issuer):
    """An identity provider for people, and the roles that they get.

    A token must have each of `required_claims`.
    """

    subject_claim: Label = "sub"
    required_claims: dict[Label, Label] = {}
    groups_claim: Label | list[Label] = "groups"
    groups_max_age: Duration = "24h"
    groups: dict[Label, Names] = {}
    people: dict[Label, Names] = {}
    everyone: Names = []


class Workload(Issuer):
    """A SPIFFE ID or a Kubernetes service account whose token authenticates an instance."""

    subject: Label


class RelyingPartyAccess(Model):
    """The evidence that a relying party may read: these values of actions on these systems."""

    systems: Names
    values: Labels = []


class Role(Model):
    """The tools that a role's holders may use or approve, and their administrative powers."""

    description: Text = ""
    tools: Permissions = {}
    approves: Permissions = {}
    powers: Annotated[list[Power], ONE_OR_MORE] = []
    relies_on: RelyingPartyAccess | None = None


class AgentConfig(Model):
    """A registered agent.

    An empty list of `models`, `prompts` or `workflows` accepts any version. With a person's token
    for `audience`, this agent can open a gateway session for that person, and do nothing else.
    """

    owner: Label
    operator: Label | None = None
    purpose: Text = ""
    environment: Name = "production"
    lifecycle: Literal["active", "suspended", "retired"] = "active"
    roles: Names
    keys: Annotated[list[PublicKey], ONE_OR_MORE] = []
    workloads: Annotated[list[Workload], ONE_OR_MORE] = []
    models: Labels = []
    prompts: Labels = []
    workflows: Labels = []
    delegates_to: Names = []
    callback: Webhook | None = None
    audience: Label | None = None


class TaskTemplate(Model):
    """The definition of a kind of task. `tools` and `budgets` may hold `$input` placeholders."""

    purpose: Label
    roles: Names
    agents: Names
    inputs: dict[FieldName, field_types.Field] = {}
    tools: dict[ToolName, Json]
    budgets: dict[str, str] = {}
    expires_in: Duration = "24h"
    max_depth: Annotated[int, Field(ge=1, le=CHAIN_HOPS)] = 3


class Grant(Model):
    """Lets an agent open tasks unattended, with these roles instead of a person's."""

    agent: Name
    roles: Names
    expires_at: AwareDatetime


class Machine(Model):
    """A program that calls Remit with a bearer secret. It cannot act, approve or configure."""

    secret_sha256: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
    powers: Annotated[list[MachinePower], ONE_OR_MORE]
    issuer: Label | None = None
    subject_attribute: Literal["externalId", "userName"] = "externalId"


class Limit(Model):
    """The maximum that these tools may spend in any `window`.

    If `approval` is set, spending more requires that approval instead of being refused.
    """

    tools: Annotated[list[ToolName], ONE_OR_MORE, Field(min_length=1)]
    per: Annotated[
        str, StringConstraints(pattern=r"^(subject|agent|tenant|params\.[A-Za-z0-9_]+)$")
    ]
    window: Duration
    max: Annotated[Budgets, Field(min_length=1)]
    approval: Name | None = None


class SocRule(Model):
    """Overrides of a SOC rule's default threshold and window."""

    threshold: Annotated[int, Field(ge=1)] | None = None
    window: Duration | None = None
    quarantine: bool = False


class Retention(Model):
    """How long business values are stored.

    Without `values`, they are erased only on request. `contact` says where to challenge an action.
    """

    values: Duration | None = None
    contact: Text = ""


class TenantConfig(Model):
    """The content of `tenant.yaml`, with the text of each Cedar file in `policies`."""

    version: Literal[1]
    tenant: Name
    suspended: bool = False
    second_person: bool = False
    sign_in: Annotated[list[Provider], ONE_OR_MORE, Field(min_length=1)]
    machines: dict[Name, Machine] = {}
    roles: dict[Name, Role]
    agents: dict[Name, AgentConfig] = {}
    grants: dict[Name, Grant] = {}
    systems: dict[Name, System] = {}
    shared_facts: dict[FieldName, field_types.DerivedFact] = {}
    tools: dict[ToolName, Tool] = {}
    tasks: dict[Name, TaskTemplate] = {}
    approvals: dict[Name, ApprovalRule] = {}
    limits: dict[Name, Limit] = {}
    soc: dict[SocRuleName, SocRule] = {}
    retention: Retention = Retention()
    console_url: Url | None = None
    notify: ApprovalWebhook | None = None
    email: EmailSettings | None = None
    slack: SlackSettings | None = None
    policies: dict[Label, str] = {}

    def build_console_url(self, page: str) -> str | None:
        """Return the URL of one of this tenant's pages, or None if `console_url` is not set."""
        path = f"/t/{self.tenant}/{page}"
        return append_path(self.console_url, path) if self.console_url else None

    def build_approval_url(self, action_id: str) -> str | None:
        """Return the URL of a request's page, or None if `console_url` is not set."""
        return self.build_console_url(f"approvals/{action_id}")

    @model_validator(mode="after")
    def _resolve_shared_facts(self) -> Self:
        character_count = 0
        for name, tool in self.tools.items():
            if tool.shared_facts:
                self.tools[name] = tool.resolve_shared_facts(self.shared_facts)
            facts = self.tools[name].derived_fields.values()
            character_count += sum(len(fact.expr) for fact in facts)
        if character_count > TENANT_EXPRESSION_CHARACTERS:
            raise ValueError(
                f"the derived facts of all tools have {character_count} characters, which is more "
                f"than TENANT_EXPRESSION_CHARACTERS, {TENANT_EXPRESSION_CHARACTERS}"
            )
        return self
