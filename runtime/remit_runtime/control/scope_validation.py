"""Validates the scope of a kill switch. A mistyped one would stop nothing and report success."""

import re
from collections.abc import Collection

from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.events.control import Scope
from remit_contracts.identity import GRANT_ISSUER
from remit_contracts.suggestions import describe_choices
from remit_contracts.tenant_config import TenantConfig
from remit_contracts.types import PLATFORM
from remit_rules.control_state import ControlState

_ID_PATTERNS = {"task": "[0-9a-f]{32}", "mandate": "[0-9a-f]{32}", "key": "[A-Za-z0-9_-]{43}"}


def resolve_subject_key(person_id: str, config: TenantConfig) -> str:
    """Return `issuer#id`. `person_id` can omit the issuer if the tenant has only one."""
    issuers = [provider.issuer for provider in config.sign_in]
    issuer, _, name = person_id.partition("#")
    if issuer in (*issuers, GRANT_ISSUER) and name:
        return person_id
    if len(issuers) > 1 or not person_id or "://" in person_id:
        detail = f"name a person as `issuer#id`; the issuers are: {', '.join(issuers)}"
        raise RefusalError(ErrorCode.MALFORMED, detail)
    return f"{issuers[0]}#{person_id}"


def validate_scope(scope: Scope, tenant: str, state: ControlState) -> Scope:
    """Return `scope` with its id in full. Refuse an id that is malformed or not configured."""
    if (scope.kind == "everything") != (tenant == PLATFORM):
        detail = f"`everything`, and nothing else, is revoked in the tenant {PLATFORM}"
        raise RefusalError(ErrorCode.FORBIDDEN, detail)
    if scope.kind == "everything":
        return Scope(kind=scope.kind)
    if tenant not in state.tenants:
        raise RefusalError(ErrorCode.NOT_FOUND, "there is no such tenant")
    config = state.tenants[tenant].config
    scope_id = scope.id.strip()
    if scope.kind == "tenant" and scope_id in ("", tenant):
        return Scope(kind=scope.kind)
    if scope.kind in ("subject", "approver"):
        return Scope(kind=scope.kind, id=resolve_subject_key(scope_id, config))

    configured_ids: dict[str, Collection[str]] = {
        "agent": config.agents,
        "tool": config.tools,
        "system": config.systems,
        "tenant": [tenant],
    }
    if scope.kind in configured_ids and scope_id not in configured_ids[scope.kind]:
        choices = describe_choices(scope_id, configured_ids[scope.kind])
        raise RefusalError(
            ErrorCode.NOT_FOUND, f"there is no such {scope.kind}; there are: {choices}"
        )
    pattern = _ID_PATTERNS.get(scope.kind, ".+")
    if not re.fullmatch(pattern, scope_id):
        detail = f"scope.id is not the id of a {scope.kind}; it must match {pattern}"
        raise RefusalError(ErrorCode.MALFORMED, detail)
    return Scope(kind=scope.kind, id=scope_id)
