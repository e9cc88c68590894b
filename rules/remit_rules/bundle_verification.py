"""Authenticates an evidence bundle offline, trusting only the keys that the caller supplies."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from remit_contracts import limits, merkle
from remit_contracts.bundle import Bundle, ConfigPart, Entry, Manifest
from remit_contracts.canonical_json import (
    compute_digest,
    decode_base64url,
    digest_bytes,
    parse_json,
)
from remit_contracts.checkpoint import Checkpoint
from remit_contracts.disclosures import Disclosures
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.events import EventPayload, SignedEvent
from remit_contracts.events.actions import ActionEvent
from remit_contracts.events.control import TenantApplied
from remit_contracts.events.envelope import verify_event
from remit_contracts.intents import FINAL_STATES
from remit_contracts.jws import get_signer_key_id
from remit_contracts.keys import Trust
from remit_contracts.types import PLATFORM, Json, format_first_error
from remit_rules.config_excerpt import merge_fragments

# A disclosure is the JSON array `[salt, name, value]`.
_DISCLOSURE_NAME_INDEX = 1
_DISCLOSURE_VALUE_INDEX = 2


class VerificationError(Exception):
    """A bundle or export is invalid. The message names the element that failed, and why."""


@dataclass(frozen=True)
class VerifiedBundle:
    """The authenticated content of a bundle. The values of a record omit those that are withheld.

    `config_excerpts` holds the merged, disclosed parts of each configuration, by event id.
    """

    manifest: Manifest
    records: list[SignedEvent[Any]]
    config_excerpts: dict[str, Json]

    def list_events[D: EventPayload](self, payload_type: type[D]) -> list[SignedEvent[D]]:
        """Return the records whose payload is a `payload_type`, in bundle order."""
        return [record for record in self.records if isinstance(record.data, payload_type)]

    @property
    def steps(self) -> list[SignedEvent[ActionEvent]]:
        """The events of the manifest's action, in step order."""
        action_records = [
            record
            for record in self.list_events(ActionEvent)
            if record.data.action == self.manifest.action
        ]
        return sorted(action_records, key=lambda record: record.data.step)

    @property
    def is_final(self) -> bool:
        """Whether the action has reached a final state."""
        return self.steps[-1].data.state in FINAL_STATES

    @property
    def withheld(self) -> list[str]:
        """The names of the values that an event commits to and the bundle does not disclose.

        A configuration that is disclosed in parts does not count as withheld.
        """
        names: set[str] = set()
        for record in self.records:
            if record.event.id not in self.config_excerpts:
                names.update(name for name in record.data.digests if name not in record.values)
        return sorted(names)


def compute_contents_digest(
    entries: list[Entry],
    checkpoints: dict[str, str],
    values: list[str],
    config_parts: Sequence[ConfigPart] = (),
) -> str:
    """Return the digest of a bundle's contents, which its manifest signs."""
    contents: list[Json] = [[entry.model_dump() for entry in entries], checkpoints, values]
    if config_parts:
        contents.append([part.model_dump() for part in config_parts])
    return compute_digest(contents)


def parse_bundle(data: bytes) -> Bundle:
    """Parse a bundle file without verifying it. Raise `VerificationError` if it is malformed."""
    if len(data) > limits.BUNDLE_BYTES:
        raise VerificationError(
            f"the file is larger than a bundle can be ({limits.BUNDLE_BYTES} bytes)"
        )
    try:
        return Bundle.model_validate(parse_json(data), strict=True)
    except RefusalError as refusal:
        raise VerificationError(f"not a bundle: {refusal.reason.detail}") from None
    except ValidationError as error:
        raise VerificationError(f"not a bundle: {format_first_error(error)}") from None


def _has_valid_proof(leaf: bytes, index: int, proof: list[str], size: int, root: bytes) -> bool:
    """Return whether `proof` shows `leaf` at `index` in the Merkle tree with `size` and `root`."""
    siblings = [decode_base64url(sibling) for sibling in proof]
    return merkle.compute_root_from_path(merkle.hash_leaf(leaf), index, size, siblings) == root


def _verify_entry(
    entry: Entry,
    trust: Trust,
    checkpoints: dict[str, Checkpoint],
    values_by_digest: dict[str, bytes],
) -> SignedEvent[Any]:
    """Verify an entry's seal and inclusion proof, and attach the values that it commits to."""
    raw_event = entry.event.encode()
    event = verify_event(raw_event, entry.seal, trust)
    checkpoint = checkpoints.get(event.tenant)
    if not checkpoint or not _has_valid_proof(
        raw_event, entry.index, entry.proof, checkpoint.size, checkpoint.root
    ):
        raise RefusalError(
            ErrorCode.SIGNATURE_INVALID, "its proof does not lead to the log's checkpoint"
        )
    digests = {
        name: digest for name, digest in event.data.digests.items() if digest in values_by_digest
    }
    disclosures = {name: values_by_digest[digest] for name, digest in digests.items()}
    return SignedEvent(event, raw_event, entry.seal, Disclosures(disclosures, digests))


def _verify_config_parts(
    parts: list[ConfigPart], records: list[SignedEvent[Any]]
) -> dict[str, Json]:
    """Verify each part's inclusion proof, and return the merged parts by event id."""
    commitments = {
        record.event.id: record.data.parts
        for record in records
        if isinstance(record.data, TenantApplied)
    }
    fragments_by_event: dict[str, list[Json]] = {}
    for part in parts:
        commitment = commitments.get(part.event)
        leaf = part.disclosure.encode()
        if not commitment or not _has_valid_proof(
            leaf, part.index, part.proof, commitment.size, decode_base64url(commitment.root)
        ):
            raise RefusalError(
                ErrorCode.SIGNATURE_INVALID, "its proof does not lead to the root in its event"
            )
        fragment = from_json(part.disclosure)[_DISCLOSURE_VALUE_INDEX]
        fragments_by_event.setdefault(part.event, []).append(fragment)
    return {
        event_id: merge_fragments(fragments) for event_id, fragments in fragments_by_event.items()
    }


def _verify_signatures(
    bundle: Bundle, trust: Trust, values_by_digest: dict[str, bytes]
) -> VerifiedBundle:
    """Verify the manifest, the checkpoints, the entries and the configuration parts."""
    # Names the element being verified, for the error message.
    element = "the manifest"
    evidence_key_ids = trust.get_all_key_ids("evidence")
    try:
        manifest = Manifest.verify(bundle.manifest, evidence_key_ids)
        signer_key_id = get_signer_key_id(bundle.manifest)
        trust.check_not_compromised(signer_key_id, manifest.at)
        element = "a checkpoint"
        checkpoints = {
            log_name: Checkpoint.verify(note, log_name, [signer_key_id])
            for log_name, note in bundle.checkpoints.items()
        }
        records = []
        for index, entry in enumerate(bundle.entries):
            element = f"entry {index}"
            records.append(_verify_entry(entry, trust, checkpoints, values_by_digest))
        element = "a part of the configuration"
        config_excerpts = _verify_config_parts(bundle.config_parts, records)
    except RefusalError as refusal:
        raise VerificationError(f"{element}: {refusal.reason.detail}") from None
    except ValueError as error:
        raise VerificationError(f"{element}: {error}") from None
    return VerifiedBundle(manifest, records, config_excerpts)


def _check_values(records: list[SignedEvent[Any]], values_by_digest: dict[str, bytes]) -> None:
    """Require that an event commits to each value, under the name in the value's disclosure."""
    committed_digests = {digest for record in records for digest in record.data.digests.values()}
    if values_by_digest.keys() - committed_digests:
        raise VerificationError("a value is not the one that any event binds")
    for record in records:
        for name, disclosure in record.values.disclosures.items():
            if from_json(disclosure)[_DISCLOSURE_NAME_INDEX] != name:
                raise VerificationError("a value is bound under another name than its own")


def authenticate_bundle(bundle: Bundle, trust: Trust) -> VerifiedBundle:
    """Verify every signature, inclusion proof and value digest, and that no step is missing.

    Raise `VerificationError` for the first failure.
    """
    values_by_digest = {digest_bytes(text.encode()): text.encode() for text in bundle.values}
    verified = _verify_signatures(bundle, trust, values_by_digest)
    manifest = verified.manifest
    _check_values(verified.records, values_by_digest)
    if any(record.event.tenant not in (manifest.tenant, PLATFORM) for record in verified.records):
        raise VerificationError("an event belongs to another tenant")
    step_numbers = [record.data.step for record in verified.steps]
    if not step_numbers or step_numbers != list(range(1, len(step_numbers) + 1)):
        raise VerificationError(
            f"the action's steps are not complete: the bundle has {step_numbers}"
        )
    contents_digest = compute_contents_digest(
        bundle.entries, bundle.checkpoints, bundle.values, bundle.config_parts
    )
    if manifest.contents != contents_digest:
        raise VerificationError("the contents are not those that the manifest lists")
    return verified
