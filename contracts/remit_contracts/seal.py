"""Seals: one signature for a batch of events, with each event's Merkle path to the signed root.

A seal is the text `1.<key id>.<index>.<size>.<path>.<signature>`.
"""

from collections.abc import Sequence
from functools import lru_cache

from remit_contracts import merkle
from remit_contracts.canonical_json import decode_base64url, encode_base64url
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.keys import SigningKey, check_signature

# This bounds the length of the paths that are cached.
_MAX_BATCH_SIZE = 2**32

# The key id, the number of events and the signature, which all seals of a batch have in common.
type _BatchSignature = tuple[str, int, str]


def _build_signed_message(size: int, root: bytes) -> bytes:
    return b"remit-seal-1\n%d\n%b" % (size, root)


def seal_batch(events: Sequence[bytes], key: SigningKey) -> list[str]:
    """Sign `events` as one batch, and return the seal of each."""
    size = len(events)
    tree = merkle.build_levels([merkle.hash_leaf(event) for event in events])
    signature = encode_base64url(key.sign(_build_signed_message(size, merkle.get_root(tree))))
    return [
        f"1.{key.id}.{index}.{size}.{encode_base64url(path)}.{signature}"
        for index, path in enumerate(merkle.join_inclusion_paths(tree))
    ]


@lru_cache(maxsize=1024)
def _check_root(root: bytes, key_id: str, size: int, signature: str) -> None:
    check_signature(key_id, decode_base64url(signature), _build_signed_message(size, root))


def _check_node(node: bytes, index: int, size: int, path: bytes, batch: _BatchSignature) -> None:
    """Verify `path` from `node`, at `index` in a level of `size` nodes, to the signed root."""
    if size == 1:
        if path:
            raise ValueError
        _check_root(node, *batch)
        return
    if index ^ 1 < size:
        if len(path) < merkle.HASH_BYTES:
            raise ValueError
        sibling = path[: merkle.HASH_BYTES]
        path = path[merkle.HASH_BYTES :]
        node = merkle.hash_node(sibling, node) if index & 1 else merkle.hash_node(node, sibling)
    _check_interior_node(node, index >> 1, (size + 1) >> 1, path, batch)


# The events of a batch share their interior nodes, so each is verified once. A failure raises, and
# is therefore never cached.
_check_interior_node = lru_cache(maxsize=4096)(_check_node)


def check_seal(event: bytes, seal: str) -> str:
    """Return the id of the key that sealed exactly the bytes `event`, or raise `RefusalError`.

    The caller must decide whether to trust that key.
    """
    if not seal:
        raise RefusalError(ErrorCode.UNSIGNED)
    try:
        version, key_id, index_text, size_text, path, signature = seal.split(".")
        index = int(index_text)
        size = int(size_text)
        if version != "1" or not 0 <= index < size <= _MAX_BATCH_SIZE:
            raise ValueError
        leaf = merkle.hash_leaf(event)
        _check_node(leaf, index, size, decode_base64url(path), (key_id, size, signature))
    except ValueError:
        raise RefusalError(ErrorCode.SIGNATURE_INVALID, "the seal is malformed") from None
    return key_id
