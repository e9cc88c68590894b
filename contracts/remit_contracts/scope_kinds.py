"""The kinds of scope. The command line's help lists them without importing pydantic."""

from typing import Literal

# What a tombstone can cover.
ScopeKind = Literal[
    "everything",
    "tenant",
    "subject",
    "task",
    "mandate",
    "agent",
    "key",
    "tool",
    "system",
    "approver",
]
# What a legal hold or an erasure can cover.
EvidenceScopeKind = Literal["action", "task", "subject", "tenant"]
