"""Messages between the executor and a business system that verifies permits or runs a worker."""

from typing import Literal

from remit_contracts.identity import Subject
from remit_contracts.jws import Claims
from remit_contracts.mandates import Act, Timestamp
from remit_contracts.types import Id, Json, Label, Model, Name, PublicKey, ToolName

PERMIT_HEADER = "Remit-Permit"


class Permit(Claims):
    """Authorization for one attempt, valid until `exp`.

    `params` is the digest of the RFC 8785 text of the parameters. `runs_in` is set if `holder` is
    the key of the agent, and not of a worker.
    """

    TYP = "remit-permit+jwt"

    iss: Literal["remit"]
    aud: Name
    exp: Timestamp
    jti: Id
    tenant: Name
    action: Id
    attempt: int
    tool: ToolName
    params: str
    task: Id
    purpose: Label
    subject: Subject
    act: Act
    undoes: Id | None = None
    holder: PublicKey | None = None
    runs_in: Literal["agent"] | None = None


class RedeemRequest(Model):
    """An agent's request to run an action in its own process, which has functions for `tools`."""

    tools: list[ToolName]


class RedeemResponse(Model):
    """One attempt for a worker to execute, returned when it redeems an effect command.

    `params` are the tool's validated parameters. `action` is the same for every attempt of an
    action, and `attempt` numbers them. `deadline` is the Unix time after which the attempt must not
    be applied. `permit` is the executor's signed authorization, which `verify_permit` checks.
    """

    action: Id
    attempt: int
    tool: ToolName
    params: dict[str, Json]
    deadline: Timestamp
    permit: str


class Report(Claims):
    """A worker's signed report on the attempt that `permit` allowed. `message` is error text."""

    TYP = "remit-report+jwt"

    permit: str
    outcome: Literal["succeeded", "failed", "not_applied", "unknown"]
    object: Label | None = None
    result: Json = None
    message: str | None = None


class ReportRequest(Model):
    """The request that delivers a signed `Report`."""

    report: str
