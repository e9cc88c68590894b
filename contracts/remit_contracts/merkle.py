"""RFC 6962 Merkle trees. Proofs are checked as RFC 9162 section 2.1 describes."""

from collections.abc import Sequence
from hashlib import sha256

HASH_BYTES = 32
Node = tuple[int, int]  # The level and index of a perfect subtree; leaves are level 0.
Span = tuple[int, int]  # The leaves from start up to, but not including, end.


def hash_leaf(data: bytes) -> bytes:
    """Return the hash of a leaf that holds `data`."""
    return sha256(b"\0" + data).digest()


def hash_node(left: bytes, right: bytes) -> bytes:
    """Return the hash of an interior node, given the hashes of its children."""
    return sha256(b"\1" + left + right).digest()


def build_levels(leaves: Sequence[bytes]) -> list[Sequence[bytes]]:
    """Return every level of the tree over these leaf hashes. The last holds only the root."""
    tree = [leaves]
    row = leaves
    while len(row) > 1:
        pairs = zip(row[::2], row[1::2], strict=False)
        parents = [hash_node(left, right) for left, right in pairs]
        if len(row) % 2:
            parents.append(row[-1])  # A node without a sibling moves up unchanged.
        tree.append(parents)
        row = parents
    return tree


def get_root(tree: list[Sequence[bytes]]) -> bytes:
    """Return the root hash of a non-empty tree from `build_levels`."""
    return tree[-1][0]


def get_inclusion_path(tree: list[Sequence[bytes]], index: int) -> list[bytes]:
    """Return the sibling hashes on the path from leaf `index` to the root of `tree`."""
    path = []
    for level, row in enumerate(tree):
        sibling_index = (index >> level) ^ 1
        if sibling_index < len(row):
            path.append(row[sibling_index])
    return path


def join_inclusion_paths(tree: list[Sequence[bytes]]) -> list[bytes]:
    """Return the concatenated hashes of `get_inclusion_path` for every leaf of `tree`."""
    paths = [b""]
    for row in reversed(tree[:-1]):
        siblings = [*row, b""]  # The last node of a row of odd length has none.
        paths = [siblings[index ^ 1] + paths[index >> 1] for index in range(len(row))]
    return paths


def append_leaf(frontier: list[bytes], size: int, leaf: bytes) -> list[tuple[Node, bytes]]:
    """Add a leaf to a tree of `size` leaves, and return the interior nodes that it completes.

    `frontier` holds the hashes of the tree's perfect subtrees, and is updated in place.
    """
    completed = []
    level = 0
    while size >> level & 1:
        leaf = hash_node(frontier.pop(), leaf)
        level += 1
        completed.append(((level, size >> level), leaf))
    frontier.append(leaf)
    return completed


def fold_hashes(frontier: Sequence[bytes]) -> bytes:
    """Return the root over the hashes of perfect subtrees, ordered from left to right."""
    if not frontier:
        return sha256().digest()
    root = frontier[-1]
    for left in reversed(frontier[:-1]):
        root = hash_node(left, root)
    return root


def list_span_nodes(span: Span) -> list[Node]:
    """Return the perfect subtrees that make up `span`, from left to right."""
    start, end = span
    nodes = []
    while start < end:
        level = (end - start).bit_length() - 1
        nodes.append((level, start >> level))
        start += 1 << level
    return nodes


def _get_split_index(start: int, end: int) -> int:
    """Return the first leaf of a span's right subtree, as RFC 6962 splits it."""
    return start + (1 << ((end - start - 1).bit_length() - 1))


def list_inclusion_spans(index: int, size: int) -> list[Span]:
    """Return the spans whose hashes form the inclusion proof of leaf `index`, bottom up."""
    spans = []
    start = 0
    end = size
    while end - start > 1:
        middle = _get_split_index(start, end)
        if index < middle:
            spans.append((middle, end))
            end = middle
        else:
            spans.append((start, middle))
            start = middle
    return spans[::-1]


def compute_root_from_path(
    leaf: bytes, index: int, size: int, path: Sequence[bytes]
) -> bytes | None:
    """Return the root that an inclusion proof yields, or None if the proof is malformed."""
    if not 0 <= index < size or len(leaf) != HASH_BYTES:
        return None
    last_index = size - 1
    for sibling in path:
        if last_index == 0 or len(sibling) != HASH_BYTES:
            return None
        if index & 1 or index == last_index:
            leaf = hash_node(sibling, leaf)
            while index and not index & 1:
                index = index >> 1
                last_index = last_index >> 1
        else:
            leaf = hash_node(leaf, sibling)
        index = index >> 1
        last_index = last_index >> 1
    return leaf if last_index == 0 else None


def list_consistency_spans(old_size: int, size: int) -> list[Span]:
    """Return the spans whose hashes prove that a tree extends its first `old_size` leaves."""
    spans = []
    start = 0
    end = size
    while 0 < old_size < end:
        middle = _get_split_index(start, end)
        if old_size <= middle:
            spans.append((middle, end))
            end = middle
        else:
            spans.append((start, middle))
            start = middle
    if start:  # Otherwise the last span is the whole old tree, whose root the verifier has.
        spans.append((start, end))
    return spans[::-1]


def is_consistent(
    old_size: int, old_root: bytes, size: int, root: bytes, proof: Sequence[bytes]
) -> bool:
    """Return whether `proof` shows that the tree with `root` extends the tree with `old_root`."""
    spans = list_consistency_spans(old_size, size)
    if (
        not 0 < old_size <= size
        or len(proof) != len(spans)
        or any(len(node) != HASH_BYTES for node in proof)
    ):
        return False
    computed_old_root = old_root
    computed_root = old_root
    for position, ((start, end), sibling) in enumerate(zip(spans, proof, strict=True)):
        if position == 0 and end == old_size:
            computed_old_root = sibling
            computed_root = sibling
        elif start >= old_size:
            computed_root = hash_node(computed_root, sibling)
        else:
            computed_old_root = hash_node(sibling, computed_old_root)
            computed_root = hash_node(sibling, computed_root)
    return (computed_old_root, computed_root) == (old_root, root)
