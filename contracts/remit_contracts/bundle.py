"""The portable evidence for one action."""

from typing import Literal, Self

from pydantic import AwareDatetime, ConfigDict, Field, model_validator

from remit_contracts.jws import Claims
from remit_contracts.types import Id, Model, Name

_VERSION_WITH_CONFIG_PARTS = 2


class Entry(Model):
    """An event exactly as it was sealed, with the proof of its inclusion in its tenant's log."""

    model_config = ConfigDict(strict=True, coerce_numbers_to_str=False)

    event: str
    seal: str
    index: int
    proof: list[str]


class ConfigPart(Model):
    """One part of a tenant's configuration, with its inclusion proof.

    `event` is the id of the event that applied the configuration.
    """

    model_config = ConfigDict(strict=True, coerce_numbers_to_str=False)

    event: str
    disclosure: str
    index: int
    proof: list[str]


class Manifest(Claims):
    """The evidence service's signed statement that a bundle is complete.

    `contents` is the digest of the rest of the bundle, which is all that the service held about the
    action at the time `at`.
    """

    TYP = "remit-bundle+jwt"

    tenant: Name
    action: Id
    at: AwareDatetime
    contents: str


class Bundle(Model):
    """The evidence for one action, verifiable offline.

    `checkpoints` has a signed note for each cited log, and `values` has the disclosures. The
    version is 2 if and only if the bundle has `config_parts`.
    """

    version: Literal[1, 2]
    entries: list[Entry]
    checkpoints: dict[str, str]
    values: list[str]
    config_parts: list[ConfigPart] = Field(default=[], exclude_if=lambda parts: not parts)
    manifest: str

    @model_validator(mode="after")
    def _check_version(self) -> Self:
        if (self.version == _VERSION_WITH_CONFIG_PARTS) != bool(self.config_parts):
            raise ValueError("a bundle of version 2, and no other, has `config_parts`")
        return self
