"""Remembers which database has been checked against Kafka, and stops commits on any other."""

import asyncio

from remit_runtime.background import ChangeNotifier
from remit_runtime.errors import DependencyUnavailableError


class DatabaseGuard:
    """`verified_identity` names the database that was found complete, or was brought up to date.

    Commits are guarded only if `is_enforced`, which is for services that recover from a restore.
    """

    def __init__(self) -> None:
        self.verified_identity: str | None = None
        self.is_enforced = False
        self.check_requested = asyncio.Event()
        self._changed = ChangeNotifier()

    def set_verified_identity(self, identity: str | None) -> None:
        """Record the result of a check, or with None that one is running."""
        self.verified_identity = identity
        self._changed.notify_all()

    async def wait_for_identity(self, timeout_s: float) -> str | None:
        """Return the verified identity, or None if there is none after `timeout_s`."""
        await self._changed.wait_until(lambda: self.verified_identity, timeout_s)
        return self.verified_identity

    def require_verified(self, identity: str) -> None:
        """Stop a transaction from committing on a database that may have lost earlier ones."""
        if self.is_enforced and identity != self.verified_identity:
            self.check_requested.set()
            raise DependencyUnavailableError("the database is being checked against Kafka")
