"""Routes through which an operator checks the scope of a kill switch before using it."""

from abc import ABC, abstractmethod
from typing import Annotated

from fastapi import APIRouter

from remit_contracts.api_schemas import RevocationPreview, SimilarIds
from remit_contracts.events.control import Scope
from remit_contracts.scope_kinds import ScopeKind
from remit_contracts.types import Name, TenantName
from remit_rules.tombstones import build_scope_key
from remit_runtime.api.dependencies import ControlDep, provide
from remit_runtime.api.parameters import TENANT_PATH
from remit_runtime.api.route import StrictRoute
from remit_runtime.auth.dependencies import RoleFreshness, require_power
from remit_runtime.control.purge import Purger
from remit_runtime.control.scope_validation import validate_scope

preview_router = APIRouter(route_class=StrictRoute)
similar_ids_router = APIRouter(route_class=StrictRoute)


class ScopeFinder(ABC):
    """Looks up the ids that a service has seen, so that a mistyped kill switch is refused."""

    @abstractmethod
    async def find_scope_keys(self, tenant: str, kind: ScopeKind, scope_id: str) -> list[str]:
        """Return the scope's key alone if it is known, and otherwise keys that resemble it."""


@preview_router.post(
    f"{TENANT_PATH}/preview",
    dependencies=[require_power("revoke", freshness=RoleFreshness.CURRENT_IF_AVAILABLE)],
)
async def preview_revocation(
    tenant: TenantName,
    scope: Scope,
    control: ControlDep,
    purger: Annotated[Purger, provide(Purger)],
) -> RevocationPreview:
    """Count this service's waiting work under a scope."""
    scope = validate_scope(scope, tenant, control.state)
    counts = await purger.count_work(build_scope_key(tenant, scope.kind, scope.id))
    return RevocationPreview(counts=counts)


@similar_ids_router.post(
    f"{TENANT_PATH}/similar-ids",
    dependencies=[require_power("revoke", freshness=RoleFreshness.LAST_KNOWN)],
)
async def find_similar_ids(
    tenant: Name, scope: Scope, finder: Annotated[ScopeFinder, provide(ScopeFinder)]
) -> SimilarIds:
    """Return the scope's id if this service has seen it, and otherwise similar ids of its kind."""
    # An approver is a person, and people's ids are stored under the kind `subject`.
    kind = "subject" if scope.kind == "approver" else scope.kind
    prefix = build_scope_key(tenant, kind)
    keys = await finder.find_scope_keys(tenant, kind, scope.id)
    return SimilarIds(ids=[key.removeprefix(prefix) for key in keys if key.startswith(prefix)])
