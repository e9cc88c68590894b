"""The Kafka topics, and the services that may write and read each.

Both the ACLs and the checks of seals are derived from this table.
"""

from dataclasses import dataclass

from remit_contracts.types import SERVICES, ServiceName

SEAL_HEADER = "remit-seal"
VALUES_HEADER = "remit-values"
CONTENT_TYPE = "application/cloudevents+json"


@dataclass(frozen=True)
class Topic:
    """A Kafka topic, or a family of topics.

    A `control` topic has one partition and is retained indefinitely. If `owner` is set, such as
    `("tenant", "agent")`, there is one topic for each combination of those values.
    """

    name: str
    purpose: str
    writers: tuple[ServiceName, ...]
    readers: tuple[ServiceName, ...]
    control: bool = False
    owner: tuple[str, ...] = ()

    def get_member_name(self, *owner: str) -> str:
        """Return the name of the family's topic for these values of `owner`."""
        return ".".join((self.name, *owner))


# The services that hold work for a tombstone to purge.
PURGING_SERVICES: tuple[ServiceName, ...] = ("intent", "authority", "policy", "executor")

INTENTS = Topic("remit.intents", "Signed intents from agents.", (), ("intent",))
ACTIONS = Topic(
    "remit.actions", "Intents that were accepted or refused.", ("intent",), ("policy", "evidence")
)
DECISIONS = Topic(
    "remit.decisions", "Decisions that stop or hold an action.", ("policy",), ("intent", "evidence")
)
APPROVALS = Topic("remit.approvals", "What approvers did.", ("policy",), ("intent", "evidence"))
COMMANDS = Topic(
    "remit.commands", "Decided and approved actions.", ("policy",), ("executor", "evidence")
)
EFFECTS = Topic(
    "remit.effects", "Attempts and how they ended.", ("executor",), ("intent", "evidence")
)
RETURNS = Topic(
    "remit.returns",
    "Actions that need a fresh approval, and what became of approved ones.",
    ("executor",),
    ("policy", "evidence"),
)
OUTCOMES = Topic(
    "remit.outcomes", "Outcomes of one agent's intents.", ("intent",), (), owner=("tenant", "agent")
)
DELEGATIONS = Topic(
    "remit.delegations", "Mandates as they are issued.", ("authority",), ("evidence",)
)
DIRECTORY = Topic(
    "remit.directory", "Tenants' configuration and people.", ("authority",), SERVICES, control=True
)
REVOCATIONS = Topic(
    "remit.revocations", "Tombstones and lifts.", ("revocation",), SERVICES, control=True
)
FENCE = Topic(
    "remit.fence",
    "The control versions that bind new attempts.",
    ("executor",),
    SERVICES,
    control=True,
)
CONTAINMENT = Topic(
    "remit.containment",
    "What each service has purged for a tombstone.",
    PURGING_SERVICES,
    ("revocation", "evidence"),
)
REPORTS = Topic(
    "remit.reports", "Revocations that became fenced or contained.", ("revocation",), ("evidence",)
)
REFUSALS = Topic(
    "remit.refusals", "Records and requests that were refused.", SERVICES, ("evidence",)
)

EFFECT_COMMANDS = Topic(
    "remit.effect-commands",
    "Actions for one system's workers to redeem.",
    ("executor",),
    (),
    owner=("tenant", "system"),
)
GOVERNANCE = Topic(
    "remit.governance", "Reads of evidence, notes and holds.", ("evidence",), ("evidence",)
)
ERASURES = Topic(
    "remit.erasures",
    "Values that every service must erase.",
    ("evidence",),
    ("intent", "authority", "executor", "evidence"),
)
FINDINGS = Topic(
    "remit.findings", "SOC rules that fired.", ("evidence",), ("revocation", "evidence")
)
SOC_DENIALS = Topic(
    "remit.soc.denials", "One tenant's denials, as OCSF.", ("evidence",), (), owner=("tenant",)
)
SOC_ANOMALIES = Topic(
    "remit.soc.anomalies", "One tenant's anomalies, as OCSF.", ("evidence",), (), owner=("tenant",)
)

TOPICS = (
    INTENTS, ACTIONS, DECISIONS, APPROVALS, COMMANDS, EFFECTS, RETURNS, OUTCOMES, EFFECT_COMMANDS,
    DELEGATIONS, DIRECTORY, REVOCATIONS, FENCE, CONTAINMENT, REPORTS, REFUSALS, GOVERNANCE,
    ERASURES, FINDINGS, SOC_DENIALS, SOC_ANOMALIES,
)  # fmt: skip
# The topics that hold the steps of actions. A writer may also read these, to recover after its
# database is restored from a backup.
ACTION_TOPICS = (ACTIONS, DECISIONS, APPROVALS, COMMANDS, EFFECTS, RETURNS)
