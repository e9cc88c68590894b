"""Request and response bodies of the approvers' API."""

from pydantic import AwareDatetime

from remit_contracts.approval_config import ApprovalRule
from remit_contracts.decisions import EditRecord
from remit_contracts.identity import Actor, Subject
from remit_contracts.titles import TitlePart
from remit_contracts.types import Id, Json, Label, Model, Text


class FactDescription(Model):
    """What kind of fact an approver sees. A change in a material one voids the approvals."""

    description: str
    is_derived: bool
    is_material: bool


class ApprovalRequest(Model):
    """The exact action that awaits approval, built from validated data.

    `changed` maps a field to its original and current values. The parameters named in `edits` were
    supplied by an approver, and all others by the agent. `policy_descriptions` has the
    `@description` of those of `policies` that have one, and `policy_names` names, by digest, every
    policy that matched. `currencies` has keys such as `params.amount`. `approving_roles` includes
    those to which the request has escalated. With `is_answered`, the caller's approval counts.
    """

    action: Id
    digest: str
    task: Id
    purpose: str
    subject: Subject
    chain: list[str]
    actor: Actor
    tool: str
    title: str = ""
    title_parts: list[TitlePart] = []
    description: str
    params: dict[str, Json]
    facts: dict[str, Json]
    start_at: AwareDatetime | None = None
    rules: list[str]
    policies: list[str]
    policy_descriptions: dict[str, str] = {}
    needs: dict[str, int]
    approvers: list[Subject]
    changed: dict[str, tuple[Json, Json]] = {}
    edits: list[EditRecord] = []
    expires_at: AwareDatetime
    requested_at: AwareDatetime
    is_answered: bool = False
    param_types: dict[str, str] = {}
    currencies: dict[str, str] = {}
    fact_descriptions: dict[str, FactDescription] = {}
    facts_read_at: AwareDatetime | None = None
    rule_definitions: dict[str, ApprovalRule] = {}
    approving_roles: list[str] = []
    policy_names: dict[str, str] = {}


class ApprovalPage(Model):
    """One page of approval requests."""

    requests: list[ApprovalRequest]
    next: str | None = None


class ApproveRequest(Model):
    """An approval. `digest` identifies the request exactly as the approver saw it."""

    digest: Label


class RejectRequest(ApproveRequest):
    """A rejection of the request that has this `digest`. The agent is given `note`."""

    note: Text


class WithdrawRequest(Model):
    """A request to turn the caller's approval into a rejection. The agent is given `note`."""

    note: Text


class EditRequest(ApproveRequest):
    """An approver's edit. Each entry of `params` replaces the parameter of the same name."""

    params: dict[str, Json]
    note: Text = ""
