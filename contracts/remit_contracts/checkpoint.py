"""Log checkpoints as C2SP signed notes (c2sp.org/signed-note, c2sp.org/tlog-checkpoint)."""

from base64 import b64decode, b64encode
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from typing import Self

from remit_contracts.canonical_json import decode_base64url
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.keys import SigningKey, check_signature

_ED25519_SIGNATURE_TYPE = b"\x01"
_KEY_HINT_BYTES = 4
_SIGNATURE_LINE_PREFIX = "—"


def get_log_origin(tenant: str) -> str:
    """Return the name of a tenant's log, which is the first line of its checkpoints."""
    return f"remit/log/{tenant}"


def _compute_key_hint(name: str, key_id: str) -> bytes:
    """Return the short hash by which a signature line identifies its key."""
    encoded_key = _ED25519_SIGNATURE_TYPE + decode_base64url(key_id)
    return sha256(name.encode() + b"\n" + encoded_key).digest()[:_KEY_HINT_BYTES]


def verify_signed_note(note: str, name: str, key_ids: Iterable[str]) -> str:
    """Return the text of `note` if one of `key_ids` signed it under `name`.

    Signatures by other keys are ignored. Raise `RefusalError` if the note is malformed or has no
    valid signature by one of these keys.
    """
    text, separator, signatures = note.rpartition("\n\n")
    if not separator or not signatures.endswith("\n"):
        raise RefusalError(ErrorCode.MALFORMED, "not a signed note")
    key_ids_by_hint = {_compute_key_hint(name, key_id): key_id for key_id in key_ids}
    for line in signatures[:-1].split("\n"):
        try:
            prefix, signer, encoded = line.split(" ")
            signature = b64decode(encoded, validate=True)
        except ValueError:
            raise RefusalError(
                ErrorCode.MALFORMED, "a note's signature line is malformed"
            ) from None
        key_id = key_ids_by_hint.get(signature[:_KEY_HINT_BYTES])
        if prefix == _SIGNATURE_LINE_PREFIX and signer == name and key_id is not None:
            check_signature(key_id, signature[_KEY_HINT_BYTES:], f"{text}\n".encode())
            return f"{text}\n"
    raise RefusalError(ErrorCode.KEY_UNKNOWN, "no trusted key signed the note")


@dataclass(frozen=True)
class Checkpoint:
    """The Merkle root of the first `size` entries of the log named `origin`."""

    origin: str
    size: int
    root: bytes

    def sign(self, key: SigningKey) -> str:
        """Return the checkpoint as a note signed with `key`."""
        text = f"{self.origin}\n{self.size}\n{b64encode(self.root).decode()}\n"
        signature = _compute_key_hint(self.origin, key.id) + key.sign(text.encode())
        return f"{text}\n{_SIGNATURE_LINE_PREFIX} {self.origin} {b64encode(signature).decode()}\n"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a checkpoint's text without verifying any signature."""
        try:
            origin, size, root = text.split("\n")[:3]
            return cls(origin, int(size), b64decode(root, validate=True))
        except ValueError:
            raise RefusalError(ErrorCode.MALFORMED, "not a checkpoint") from None

    @classmethod
    def verify(cls, note: str, tenant: str, key_ids: Iterable[str]) -> Self:
        """Parse a checkpoint of the log of `tenant`, which one of `key_ids` must have signed."""
        checkpoint = cls.parse(verify_signed_note(note, get_log_origin(tenant), key_ids))
        if checkpoint.origin != get_log_origin(tenant):
            raise RefusalError(ErrorCode.MALFORMED, "the checkpoint is of another log")
        return checkpoint
