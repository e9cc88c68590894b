"""Looks up the subjects, keys, tasks and mandates that the authority service has seen."""

from typing import override

from remit_authority import repository
from remit_contracts.scope_kinds import ScopeKind
from remit_rules.tombstones import build_scope_key
from remit_runtime.control.repository import SIMILAR_SCOPE_COUNT, find_known_scopes
from remit_runtime.control.routes import ScopeFinder
from remit_runtime.db.engine import Database


class MandateScopeFinder(ScopeFinder):
    """Finds scopes. Tasks and mandates are known for as long as their effects can be undone."""

    def __init__(self, database: Database) -> None:
        self._database = database

    @override
    async def find_scope_keys(self, tenant: str, kind: ScopeKind, scope_id: str) -> list[str]:
        """Return the scope's key alone if it is known, and otherwise keys that may resemble it."""
        scope_key = build_scope_key(tenant, kind, scope_id)
        async with self._database.connect() as connection:
            if kind not in ("task", "mandate"):
                return await find_known_scopes(connection, scope_key)
            if await repository.has_mandate_in_scope(connection, scope_key):
                return [scope_key]
            return await repository.list_recent_scope_keys(
                connection, build_scope_key(tenant, "tenant"), SIMILAR_SCOPE_COUNT
            )
