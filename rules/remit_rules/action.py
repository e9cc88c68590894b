"""The action and the facts that a decision takes as inputs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from pydantic_core import from_json

from remit_contracts.caching import cache_by_size
from remit_contracts.canonical_json import compute_digest
from remit_contracts.decisions import ActionRequest, ApprovalState, EditRecord, FactOrigin
from remit_contracts.disclosures import Disclosures
from remit_contracts.history import TaskHistory
from remit_contracts.mandates import Mandate
from remit_contracts.types import Json
from remit_rules.tombstones import Scopes, build_mandate_scopes, build_scope_key

_EMPTY_APPROVAL_STATE = ApprovalState()
_CACHED_MANDATE_BYTES = 48 * 1024 * 1024
_MEMORY_BYTES_PER_JSON_BYTE = 12
_MEMORY_BYTES_PER_MODEL = 1200
# Name prefixes of the values that never change after an action is accepted.
IMMUTABLE_VALUE_PREFIXES = ("mandate", "salt", "edits", "params.")


@dataclass(frozen=True, slots=True)
class Facts:
    """Values fetched from the system of record.

    `tool` is the digest of the tool definition under which they were fetched. If the facts are
    absent, `problem` names the source, the field and the cause.
    """

    values: dict[str, Json]
    origins: list[FactOrigin]
    tool: str
    problem: str = ""

    @classmethod
    def create_absent(cls, tool: str, problem: str = "") -> Self:
        """Return the result of a fetch for which the system of record had no facts."""
        return cls({}, [], tool, problem)


def list_edits(
    request: ActionRequest, values: Disclosures, param_names: Iterable[str]
) -> list[EditRecord]:
    """Return an action's edits, oldest first.

    If `values` has no `edits` entry, every parameter counts as edited.
    """
    if "edits" in values:
        return [EditRecord.model_validate(edit) for edit in values["edits"]]
    return [EditRecord(by=editor, params=list(param_names)) for editor in request.editors]


class _ParsedMandate(NamedTuple):
    mandate: Mandate
    scopes: Scopes


def estimate_mandate_memory_bytes(disclosure: bytes) -> int:
    """Estimate the size of a parsed mandate, in which even `{}` becomes a whole model."""
    model_count = disclosure.count(b"{")
    return len(disclosure) * _MEMORY_BYTES_PER_JSON_BYTE + model_count * _MEMORY_BYTES_PER_MODEL


@cache_by_size(_CACHED_MANDATE_BYTES, get_size=estimate_mandate_memory_bytes)
def _parse_mandate(disclosure: bytes) -> _ParsedMandate:
    _salt, _name, document = from_json(disclosure)
    mandate = Mandate.model_validate(document)
    return _ParsedMandate(mandate, build_mandate_scopes(mandate))


@dataclass(frozen=True, slots=True)
class Action:
    """An accepted request, with its mandate, parameters and approval state.

    `values` holds the disclosures that never change: `params.*`, `mandate`, `salt` and `edits`.
    `history` must be set before a decision, if the tool uses history.
    """

    id: str
    request: ActionRequest
    consent: ApprovalState
    mandate: Mandate
    params: dict[str, Json]
    values: Disclosures
    history: TaskHistory | None = None

    @classmethod
    def from_request(
        cls, id: str, request: ActionRequest, consent: ApprovalState | None, values: Disclosures
    ) -> Self:
        """Build an action, reading its mandate and parameters from `values`."""
        immutable_values = values.only(
            name for name in values.digests if name.startswith(IMMUTABLE_VALUE_PREFIXES)
        )
        return cls(
            id=id,
            request=request,
            consent=consent or _EMPTY_APPROVAL_STATE,
            mandate=_parse_mandate(immutable_values.disclosures["mandate"]).mandate,
            params=immutable_values.get_by_prefix("params."),
            values=immutable_values,
        )

    @property
    def tenant(self) -> str:
        """The name of the tenant that issued the mandate."""
        return self.mandate.tenant

    def compute_fingerprint(self) -> str:
        """Return a digest of the tenant, task, tool and parameters.

        It does not depend on the idempotency key or on the mandate.
        """
        return compute_digest([self.tenant, self.request.task, self.request.tool, self.params])

    def build_scope_keys(self, system: str | None) -> Scopes:
        """Return every scope in which a tombstone can stop this action."""
        tenant = self.tenant
        request = self.request
        request_keys = [
            build_scope_key(tenant, "tool", request.tool),
            build_scope_key(tenant, "key", str(request.actor.key)),
            build_scope_key(tenant, "system", str(system)),
        ]
        mandate_scopes = _parse_mandate(self.values.disclosures["mandate"]).scopes
        scopes = dict.fromkeys(request_keys, request.revocations) | mandate_scopes
        # In reverse, so that the earliest vote of an approver sets the version.
        for vote in reversed(self.consent.votes):
            scopes[build_scope_key(tenant, "approver", vote.approver.key)] = vote.revocations
        return scopes
