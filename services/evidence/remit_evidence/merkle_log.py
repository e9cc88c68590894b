"""The Merkle logs: appends under each log's row lock, and builds proofs."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple, Self

from remit_contracts import merkle
from remit_contracts.canonical_json import encode_base64url
from remit_contracts.checkpoint import Checkpoint, get_log_origin
from remit_contracts.events import encode_event
from remit_contracts.events.governance import ClockMarked
from remit_contracts.keys import SigningKey
from remit_contracts.seal import seal_batch
from remit_contracts.types import generate_id
from remit_evidence.block_format import StoredEntry
from remit_evidence.repository import logs
from remit_evidence.repository.blocks import iterate_entries
from remit_evidence.repository.logs import AppendedRows, LogHead, NodeId
from remit_evidence.schemas import SocStream
from remit_runtime.db.connection import Connection
from remit_runtime.db.unit_of_work import UnitOfWork

# Nodes below this level are computed from their leaves when needed, which saves most rows.
_MIN_STORED_LEVEL = 5
_TIME_MARK_INTERVAL_S = 5


class LogWriter:
    """Appends to logs that one transaction has locked, so that all workers write one history."""

    def __init__(self, unit_of_work: UnitOfWork, key: SigningKey, heads: list[LogHead]) -> None:
        self._unit_of_work = unit_of_work
        self._key = key
        self._heads = {head.tenant: head for head in heads}
        self._rows = AppendedRows()
        # The last lock's time is later than every earlier append to any of these logs.
        interval_index = heads[-1].locked_at.timestamp() // _TIME_MARK_INTERVAL_S
        self._mark_time = datetime.fromtimestamp(interval_index * _TIME_MARK_INTERVAL_S, UTC)

    @classmethod
    async def lock_logs(
        cls, unit_of_work: UnitOfWork, key: SigningKey, tenants: Iterable[str]
    ) -> Self:
        """Lock the logs of one or more `tenants`, and return their writer."""
        return cls(unit_of_work, key, await logs.lock_log_heads(unit_of_work, tenants))

    def append_event(self, tenant: str, event: bytes, seal: str, disclosures: bytes = b"") -> int:
        """Append a sealed event, and return its position.

        A time mark precedes the first event of each interval.
        """
        head = self._heads[tenant]
        if head.marked_at is None or self._mark_time > head.marked_at:
            self._append_time_mark(head)
        position = head.size
        self._rows.entries_by_tenant[tenant].append(StoredEntry(position, event, seal, disclosures))
        completed_nodes = merkle.append_leaf(head.frontier, position, merkle.hash_leaf(event))
        for (level, index), node_hash in completed_nodes:
            if level >= _MIN_STORED_LEVEL:
                encoded_hash = encode_base64url(node_hash)
                self._rows.nodes.append(
                    {"tenant": tenant, "level": level, "index": index, "hash": encoded_hash}
                )
        head.size += 1
        return position

    def add_lookup(self, lookup_id: str, tenant: str, position: int) -> None:
        """Let `lookup_id` find the entry at `position`."""
        self._rows.lookups.append({"id": lookup_id, "tenant": tenant, "position": position})

    def _append_time_mark(self, head: LogHead) -> None:
        head.marked_at = self._mark_time
        self._rows.time_marks.append(
            {"tenant": head.tenant, "marked_at": self._mark_time, "position": head.size}
        )
        event_id = generate_id()
        event = encode_event(
            ClockMarked(at=self._mark_time),
            id=event_id,
            service="evidence",
            time=self._mark_time,
            tenant=head.tenant,
            key=head.tenant,
            trace=event_id,
        )
        (seal,) = seal_batch([event], self._key)
        self.append_event(head.tenant, event, seal)

    def append_soc_event(
        self, tenant: str, stream: SocStream, event: bytes, agent: str | None, code: str | None
    ) -> None:
        """Append an OCSF event to the tenant's SOC feed.

        The lock makes positions commit in order, so a reader's cursor never skips one.
        """
        head = self._heads[tenant]
        head.soc_event_count += 1
        self._rows.soc_events.append(
            {
                "tenant": tenant,
                "position": head.soc_event_count,
                "stream": stream,
                "event": event,
                "agent": agent,
                "code": code,
            }
        )

    async def save_logs(self) -> None:
        """Write everything that has been appended. Call it once, after the last append."""
        await logs.save_logs(self._unit_of_work, self._heads.values(), self._rows)


class ProofSet(NamedTuple):
    """A signed checkpoint, and the base64url hashes of each proof against it."""

    checkpoint: str
    proofs: list[list[str]]


def get_node_span(node_id: NodeId) -> merkle.Span:
    """Return the span of the leaves under a node."""
    level, index = node_id
    return index << level, (index + 1) << level


async def _compute_span_hashes(
    connection: Connection, tenant: str, spans: list[merkle.Span]
) -> dict[merkle.Span, bytes]:
    required_nodes = {node_id for span in spans for node_id in merkle.list_span_nodes(span)}
    stored_nodes = {(level, index) for level, index in required_nodes if level >= _MIN_STORED_LEVEL}
    positions_by_node = {
        node_id: range(*get_node_span(node_id)) for node_id in required_nodes - stored_nodes
    }
    leaf_positions = {
        position for positions in positions_by_node.values() for position in positions
    }

    node_hashes = await logs.load_node_hashes(connection, tenant, stored_nodes)
    leaf_hashes = {
        entry.position: merkle.hash_leaf(entry.event)
        async for entry in iterate_entries(connection, tenant, leaf_positions, with_values=False)
    }
    for node_id, positions in positions_by_node.items():
        levels = merkle.build_levels([leaf_hashes[position] for position in positions])
        node_hashes[node_id] = levels[-1][0]
    return {
        span: merkle.fold_hashes([node_hashes[node_id] for node_id in merkle.list_span_nodes(span)])
        for span in spans
    }


async def build_proofs(
    connection: Connection,
    tenant: str,
    size: int,
    proof_spans: list[list[merkle.Span]],
    key: SigningKey,
) -> ProofSet:
    """Sign the checkpoint of the first `size` entries, and hash the spans of each proof."""
    root_span = (0, size)
    all_spans = [root_span, *(span for spans in proof_spans for span in spans)]
    hashes = await _compute_span_hashes(connection, tenant, all_spans)
    checkpoint = Checkpoint(get_log_origin(tenant), size, hashes[root_span]).sign(key)
    proofs = [[encode_base64url(hashes[span]) for span in spans] for spans in proof_spans]
    return ProofSet(checkpoint, proofs)
