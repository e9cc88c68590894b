"""Identities: the subject for whom work is done, and the actor that does it."""

from pydantic import AwareDatetime

from remit_contracts.types import Label, Model, PublicKey

# Issuers that are not OIDC providers.
LOCAL_ISSUER = "local"
LOCAL_ADMIN = "admin"
GRANT_ISSUER = "grant"
MACHINE_ISSUER = "machine"
RULE_ISSUER = "rule"
AGENT_ISSUER = "agent"


class Subject(Model):
    """A person, an application grant or a machine, as its issuer names it."""

    issuer: Label
    id: Label

    @property
    def key(self) -> str:
        """The string `issuer#id`, which is unambiguous because an issuer cannot contain `#`."""
        return f"{self.issuer}#{self.id}"


class AuthenticatedSubject(Subject):
    """A subject with the groups that its token listed at the time `at`.

    Groups from a token are trusted for a limited time.
    """

    groups: list[Label] = []
    at: AwareDatetime

    @property
    def subject(self) -> Subject:
        """The subject alone, without its groups and sign-in time."""
        return Subject(issuer=self.issuer, id=self.id)


class Versions(Model):
    """The versions of the model, prompt and workflow that an agent says it runs."""

    model: Label | None = None
    prompt: Label | None = None
    workflow: Label | None = None


class Actor(Model):
    """An agent instance. `agent`, `key` and `workload` are attested; the rest is self-reported."""

    agent: Label
    key: PublicKey
    workload: Subject | None = None
    instance: Label | None = None
    claimed: Versions = Versions()
