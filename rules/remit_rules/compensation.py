"""Decides whether an effect may be undone, using the orderer's roles instead of a mandate."""

from datetime import datetime

from remit_contracts.decisions import Decision
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.events.control import CompensationOrdered, Scope
from remit_rules.check_failure import CheckFailure
from remit_rules.control_state import ControlState
from remit_rules.evaluators import CURRENT_EVALUATOR, Evaluator
from remit_rules.tombstones import (
    GLOBAL_SCOPE_KEY,
    Scopes,
    Tombstone,
    build_scope_key,
    select_effective_tombstone,
)

_UNDO_CHECK_NAMES = ("revocation", "validity", "subject", "tool")


def validate_undo_period(scope: Scope, since: datetime | None) -> None:
    """Refuse to undo the effects of `everything`, or the whole history of a lasting scope."""
    if scope.kind == "everything" or (since is None and scope.kind not in ("task", "mandate")):
        detail = "an undo covers a task, a mandate, or one tenant's scope `since` a time"
        raise RefusalError(ErrorCode.MALFORMED, detail)


class UndoOrders:
    """Says which of a tombstone's orders covers an effect.

    Every order that lists its actions stays valid. Of the others, only the latest does.
    """

    def __init__(self, tombstone: Tombstone) -> None:
        self._orders = tombstone.orders
        self._unlisted_order_id: str | None = None
        self._order_ids_by_action: dict[str, list[str]] = {}
        for order_id, order in sorted(self._orders.items(), key=lambda item: item[1].version):
            if order.actions is None:
                self._unlisted_order_id = order_id
            for action_id in order.actions or ():
                self._order_ids_by_action.setdefault(action_id, []).append(order_id)

    def find_order_id(self, action_id: str, started_at: datetime, after_version: int) -> str | None:
        """Return the latest order that covers an effect, if it came after `after_version`."""
        candidates = {
            order.version: order_id
            for order_id in (self._unlisted_order_id, *self._order_ids_by_action.get(action_id, ()))
            if order_id is not None
            and (order := self._orders[order_id]).version > after_version
            and (order.since is None or started_at >= order.since)
        }
        return candidates[max(candidates)] if candidates else None


def build_undo_scopes(
    tenant: str, tool_name: str, order: CompensationOrdered, state: ControlState
) -> Scopes:
    """Return every scope in which a tombstone can stop a compensation."""
    tool = state.tenants[tenant].config.tools.get(tool_name)
    system = tool.system if tool else None
    keys = [
        GLOBAL_SCOPE_KEY,
        build_scope_key(tenant, "tenant"),
        build_scope_key(tenant, "subject", order.orderer.key),
        build_scope_key(tenant, "tool", tool_name),
        build_scope_key(tenant, "system", str(system)),
    ]
    return dict.fromkeys(keys, order.version)


def find_undo_tombstone(
    tenant: str, tool_name: str, tombstone_id: str, order_id: str, state: ControlState
) -> Tombstone | None:
    """Return the tombstone that blocks a compensation, or None.

    The compensation is exempt from `tombstone_id`, under which it was ordered.
    """
    order = state.tombstones.by_id[tombstone_id].orders[order_id]
    scopes = build_undo_scopes(tenant, tool_name, order, state)
    other_tombstones = [
        tombstone
        for tombstone in state.tombstones.find_matching(scopes)
        if tombstone.id != tombstone_id
    ]
    return select_effective_tombstone(other_tombstones, is_read=False)


def decide_undo(
    tenant: str,
    tool_name: str,
    tombstone_id: str,
    order_id: str,
    state: ControlState,
    now: datetime,
    evaluator: Evaluator = CURRENT_EVALUATOR,
) -> Decision:
    """Decide whether the tool's `undo` call may run under the compensation order `order_id`."""
    tenant_config = state.tenants[tenant]
    tombstone = state.tombstones.by_id[tombstone_id]
    order = tombstone.orders[order_id]
    compiled_tool = tenant_config.get_tool(tool_name)
    blocking_tombstone = find_undo_tombstone(tenant, tool_name, tombstone_id, order_id, state)
    effective_roles = state.resolve_roles(tenant_config, order.orderer, now, evaluator)

    failures: dict[str, CheckFailure] = {}
    if blocking_tombstone:
        reason = blocking_tombstone.reason
        failures["revocation"] = CheckFailure(reason.code, reason.detail)
    if tenant_config.config.suspended:
        failures["validity"] = CheckFailure(ErrorCode.TENANT_SUSPENDED)
    if "compensate" not in tenant_config.get_powers(effective_roles.roles):
        failures["subject"] = CheckFailure(
            ErrorCode.OUTSIDE_SUBJECT_ROLE, "the orderer may not compensate now"
        )
    if not (compiled_tool and compiled_tool.definition.undo):
        failures["tool"] = CheckFailure(ErrorCode.NO_UNDO)

    input_event_ids = {
        tenant_config.event_id,
        tombstone.events[0],
        order_id,
        effective_roles.directory_event_id,
    }
    if blocking_tombstone:
        input_event_ids.update(blocking_tombstone.events)
    digests = {"tool": compiled_tool.digest} if compiled_tool else {}
    digests["roles"] = tenant_config.roles_digest
    return Decision(
        verdict="refuse" if failures else "allow",
        at=now,
        evaluator=evaluator.version,
        control=state.versions,
        inputs=sorted(filter(None, input_event_ids)),
        used=digests,
        checks={name: "fail" if name in failures else "pass" for name in _UNDO_CHECK_NAMES},
        reasons=[failure.to_reason(name) for name, failure in failures.items()],
    )
