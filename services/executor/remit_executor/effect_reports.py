"""Describes the actions that had started under a tombstone, for an operator."""

from contextlib import suppress
from dataclasses import dataclass
from decimal import InvalidOperation

from remit_contracts.disclosures import Disclosures
from remit_contracts.error_codes import Reason
from remit_contracts.events.control import CompensationOrdered
from remit_contracts.identity import Subject
from remit_contracts.intents import FINAL_STATES
from remit_contracts.operations_schemas import Effect, Undo
from remit_contracts.scope_kinds import ScopeKind
from remit_contracts.tools import Tool
from remit_contracts.types import Json
from remit_executor import effect_repository
from remit_executor.compensation_snapshots import CompensationSnapshot
from remit_executor.effect_repository import EffectClaim
from remit_executor.job_payloads import (
    IN_DOUBT_TAG,
    ExecutionJob,
    ExecutionJobPayload,
    ExecutionJobRepository,
)
from remit_rules.budgets import compute_declared_spending
from remit_rules.control_state import ControlState
from remit_rules.titles import render_title
from remit_rules.tombstones import build_scope_key
from remit_runtime.db.connection import Connection


def _describe_amounts(tool: Tool | None, params: dict[str, Json]) -> dict[str, str]:
    # The tool's present definition may not fit the parameters of an earlier action.
    with suppress(InvalidOperation):
        spending = compute_declared_spending(tool, params) if tool else {}
        return {unit: str(amount) for unit, amount in spending.items()}
    return {}


@dataclass(frozen=True)
class EffectDescriber:
    """Converts a tenant's claims to effects. Without `shows_values`, they have no business data."""

    state: ControlState
    jobs: ExecutionJobRepository
    tenant: str
    shows_values: bool

    async def describe_claims(
        self, connection: Connection, claims: list[EffectClaim]
    ) -> list[Effect]:
        """Return an effect for each of `claims`."""
        running_ids = [claim.id for claim in claims if claim.state not in FINAL_STATES]
        running_ids += [
            claim.compensation_id
            for claim in claims
            if claim.compensation_id and claim.compensation_state not in FINAL_STATES
        ]
        jobs = {job.id: job for job in await self.jobs.load_jobs(connection, running_ids)}
        in_doubt_ids = {job.id for job in jobs.values() if job.tag == IN_DOUBT_TAG}
        snapshots = await effect_repository.load_snapshots(connection, [each.id for each in claims])
        has_undo = any(claim.compensation_id for claim in claims)
        orders = self.state.tombstones.index_orders() if has_undo else {}
        return [
            Effect(
                action=claim.id,
                task=claim.task,
                started_at=claim.started_at,
                state="unknown" if claim.id in in_doubt_ids else claim.state,
                is_reversible=claim.is_reversible,
                undo=_describe_undo(claim, orders, in_doubt_ids),
                **self._describe_request(claim, jobs.get(claim.id), snapshots.get(claim.id)),
            )
            for claim in claims
        ]

    def _describe_request(
        self, claim: EffectClaim, job: ExecutionJob | None, snapshot_json: str | None
    ) -> dict[str, Json]:
        """Return the fields of an `Effect` that say what was asked, from the best source."""
        if job:
            return self._describe_payload(job.payload, job.disclosures, job.payload.object_id)
        if snapshot_json:
            snapshot = CompensationSnapshot.model_validate_json(snapshot_json)
            values = Disclosures.unpack(snapshot.values.encode())
            return self._describe_payload(snapshot.work, values, snapshot.object)
        issuer, _, subject_id = (self._find_scope_id(claim, "subject") or "").partition("#")
        has_subject = subject_id and self.shows_values
        return {
            "tool": self._find_scope_id(claim, "tool"),
            "subject": Subject(issuer=issuer, id=subject_id) if has_subject else None,
        }

    def _describe_payload(
        self, payload: ExecutionJobPayload, values: Disclosures, object_id: str | None
    ) -> dict[str, Json]:
        request = payload.request
        fields = {"tool": request.tool, "agent": request.actor.agent}
        if not self.shows_values:
            return fields
        tool = self.state.tenants[self.tenant].config.tools.get(request.tool)
        params = values.get_by_prefix("params.")
        return fields | {
            "subject": request.subject,
            "title": render_title(request.tool, tool, params, values.get_by_prefix("facts.")),
            "amounts": _describe_amounts(tool, params),
            "object": object_id,
        }

    def _find_scope_id(self, claim: EffectClaim, kind: ScopeKind) -> str | None:
        prefix = build_scope_key(self.tenant, kind)
        keys = claim.scope_keys or []
        return next((key.removeprefix(prefix) for key in keys if key.startswith(prefix)), None)


def _describe_undo(
    claim: EffectClaim, orders: dict[str, CompensationOrdered], in_doubt_ids: set[str]
) -> Undo | None:
    if claim.compensation_id is None or claim.compensation_state is None:
        return None
    order = orders.get(claim.compensation_order_id or "")
    failure = claim.compensation_failure
    return Undo(
        action=claim.compensation_id,
        state="unknown" if claim.compensation_id in in_doubt_ids else claim.compensation_state,
        ordered_by=order.by if order else None,
        reason=Reason.model_validate_json(failure) if failure else None,
    )
