"""The in-memory index by which an approver's requests are counted, searched and sorted.

It only selects requests. Each one is authorized again before it is shown or answered.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Self

from pydantic_core import to_json

from remit_contracts import limits
from remit_contracts.approval_inbox import InboxQuery
from remit_contracts.approval_schemas import ApprovalRequest


class InboxEntry(NamedTuple):
    """What the index holds of one request."""

    action_id: str
    tool: str
    search_text: str
    is_answered: bool
    is_changed: bool
    requested_at: datetime
    expires_at: datetime

    @classmethod
    def from_request(cls, request: ApprovalRequest) -> Self:
        """Return the entry of `request`."""
        words = [request.action, request.tool, request.subject.id, *request.chain, request.title]
        params_text = to_json(list(request.params.values())).decode()
        words.append(params_text[: limits.INBOX_SEARCH_CHARACTERS])
        return cls(
            action_id=request.action,
            tool=request.tool,
            search_text=" ".join(words).casefold(),
            is_answered=request.is_answered,
            is_changed=bool(request.changed),
            requested_at=request.requested_at,
            expires_at=request.expires_at,
        )


class IndexedJob(NamedTuple):
    """A waiting job as it was last evaluated. `entry` is None if the approver may not respond."""

    version: int
    refresh_at: datetime
    entry: InboxEntry | None


class IndexKey(NamedTuple):
    """An approver, with the inputs of their eligibility that are not part of a job."""

    tenant: str
    approver_key: str
    roles: frozenset[str]
    config_version: int


@dataclass
class ApproverIndex:
    """A tenant's waiting jobs by id, as evaluated for one approver. Hold `lock` to update it."""

    jobs: dict[str, IndexedJob] = field(default_factory=dict)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class IndexCache:
    """The most recently used indexes, with at most `INBOX_INDEX_ENTRIES` entries besides one's."""

    def __init__(self) -> None:
        self._indexes: OrderedDict[IndexKey, ApproverIndex] = OrderedDict()

    def get_index(self, key: IndexKey) -> ApproverIndex:
        """Return the index of `key`, which is empty if it is new or was evicted."""
        index = self._indexes.pop(key, None) or ApproverIndex()
        entry_count = sum(len(other.jobs) + 1 for other in self._indexes.values())
        while entry_count > limits.INBOX_INDEX_ENTRIES:
            _, evicted = self._indexes.popitem(last=False)
            entry_count -= len(evicted.jobs) + 1
        self._indexes[key] = index
        return index

    def evict_unused(self, cutoff: datetime) -> None:
        """Drop each index whose entries were all due for a refresh before `cutoff`."""
        for key, index in list(self._indexes.items()):
            is_unused = all(job.refresh_at < cutoff for job in index.jobs.values())
            if is_unused and not index.lock.locked():
                del self._indexes[key]


def _is_match(entry: InboxEntry, query: InboxQuery, search_words: list[str]) -> bool:
    is_shown = {
        "all": True,
        "unanswered": not entry.is_answered,
        "answered": entry.is_answered,
        "changed": entry.is_changed,
    }[query.show]
    return (
        is_shown
        and query.tool in ("", entry.tool)
        and all(word in entry.search_text for word in search_words)
    )


def select_entries(entries: Iterable[InboxEntry], query: InboxQuery) -> list[InboxEntry]:
    """Return all `entries` that match `query`, in its order."""
    search_words = query.search.casefold().split()

    def get_sort_key(entry: InboxEntry) -> tuple[bool, float, str]:
        time = entry.expires_at if query.sort == "expiry" else entry.requested_at
        sign = -1 if query.sort == "newest" else 1
        return entry.is_answered, sign * time.timestamp(), entry.action_id

    matches = (entry for entry in entries if _is_match(entry, query, search_words))
    return sorted(matches, key=get_sort_key)
