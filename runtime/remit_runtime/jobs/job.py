"""A unit of durable work: an action that waits for facts, votes or an attempt, or a webhook."""

from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

from remit_contracts.disclosures import Disclosures

if TYPE_CHECKING:
    from dataclasses import replace as replace
else:

    def replace(instance, /, **changes):
        """Do what `dataclasses.replace` does, ten times as fast, for a class without slots."""
        copy = object.__new__(type(instance))
        vars(copy).update(vars(instance), **changes)
        return copy


# PostgreSQL reads both words as times.
DueTime = datetime | Literal["now", "infinity"]
# What a running job is counted as besides its disclosures: its payload, task and connection.
JOB_OVERHEAD_BYTES = 6 * 1024


class FairnessKey(NamedTuple):
    """Jobs of one `tenant` and `resource` share a concurrency limit, equally among `member`s.

    For an action, the resource is its system and the member is its agent.
    """

    tenant: str
    resource: str
    member: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the key whose stored form is `text`."""
        return cls(*text.split("/"))

    def serialize(self) -> str:
        """Return the stored form, `tenant/resource/member`."""
        return "/".join(self)

    def shares_limit_with(self, other: FairnessKey) -> bool:
        """Return whether both keys count against the same concurrency limit."""
        return self.tenant == other.tenant and self.resource == other.resource


@dataclass(frozen=True)
class Job[Payload]:
    """A job as it was read or is about to be written.

    A lease only reduces duplicate execution. Correctness uses optimistic locking: a change locks
    the row and requires an unchanged `version`. `tag` names what the job waits for, and
    `database_time` is PostgreSQL's time when it was read.
    """

    id: str
    tenant: str
    fairness_key: FairnessKey
    payload: Payload
    disclosures: Disclosures
    due_at: DueTime = "now"
    tag: str | None = None
    version: int = 0
    database_time: datetime | None = None

    @property
    def size_bytes(self) -> int:
        """What the job counts against `RUNNING_JOBS_BYTES`."""
        lines = self.disclosures.disclosures.values()
        return JOB_OVERHEAD_BYTES + sum(map(len, lines)) + len(lines)

    def with_payload(self, payload: Payload) -> Job[Payload]:
        """Return a copy that has `payload`."""
        return replace(self, payload=payload)
