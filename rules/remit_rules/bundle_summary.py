"""Summarizes an action in seven sections, using only the signed content of its bundle.

The keys are the output format of `remit why --json`. A withheld value appears as None.
"""

from typing import Any

from remit_contracts.bundle import Bundle
from remit_contracts.decisions import EditRecord
from remit_contracts.events import SignedEvent
from remit_contracts.events.actions import (
    ActionEdited,
    ActionEvent,
    ApprovalClosed,
    ApprovalGiven,
    CompensationBegun,
    EffectReported,
    EffectStarted,
    OwnershipTransferEvent,
    RequestRejected,
)
from remit_contracts.events.audit import IntentRepeated, MandateIssued
from remit_contracts.events.control import (
    RevocationAdvanced,
    TenantApplied,
    TombstoneLifted,
    TombstoneRecorded,
)
from remit_contracts.events.governance import HoldChanged, NoteAdded, ValuesErased
from remit_contracts.keys import Trust
from remit_contracts.types import Json, Model
from remit_rules.action import list_edits
from remit_rules.bundle_verification import VerifiedBundle, authenticate_bundle
from remit_rules.replay import replay_decisions
from remit_rules.templates import get_by_path


def _dump_model(model: Model | None) -> Json:
    return model.model_dump(mode="json", exclude_none=True) if model else None


def _get_values_by_prefix(record: SignedEvent[Any], prefix: str) -> dict[str, Json]:
    """Return the values whose names start with `prefix`, including withheld ones as None."""
    return {
        name.removeprefix(prefix): record.values.get(name)
        for name in record.data.digests
        if name.startswith(prefix)
    }


def summarize_hop(record: SignedEvent[MandateIssued]) -> dict[str, Json]:
    """Summarize one mandate of a delegation chain."""
    payload = record.data
    mandate = record.values.get("mandate")
    return {
        "mandate": payload.mandate,
        "parent": payload.parent,
        "agent": payload.agent,
        "tools": payload.tools,
        "issued_at": record.event.time.isoformat(),
        "expires_at": payload.expires_at.isoformat(),
        "permissions": get_by_path(mandate, "permissions"),
        "budgets": mandate["chain"][-1].get("budgets") if mandate else None,
    }


def _find_chain(bundle: VerifiedBundle, mandate_id: str | None) -> list[SignedEvent[MandateIssued]]:
    """Return the events that issued `mandate_id` and its ancestors, root first."""
    records = {record.data.mandate: record for record in bundle.list_events(MandateIssued)}
    chain: list[SignedEvent[MandateIssued]] = []
    while mandate_id in records:
        # Removing each visited record ends the loop even if the parent links form a cycle.
        record = records.pop(mandate_id)
        chain.insert(0, record)
        mandate_id = record.data.parent
    return chain


def _summarize_attempt(
    start: SignedEvent[EffectStarted], reports: list[SignedEvent[EffectReported]]
) -> dict[str, Json]:
    findings = [
        {
            "result": report.data.result,
            "source": report.data.source,
            "by": report.data.by.key if report.data.by else None,
            "system_message": report.values.get("system_message"),
        }
        for report in reports
        if report.data.attempt == start.data.attempt
    ]
    return {
        "attempt": start.data.attempt,
        "started_at": start.event.time.isoformat(),
        "deadline": start.data.deadline.isoformat(),
        "balances": start.values.get("balances"),
        "findings": findings,
        **({"runs_in": start.data.runs_in} if start.data.runs_in else {}),
    }


def _summarize_revocations(bundle: VerifiedBundle) -> list[dict[str, Json]]:
    stages = {
        record.data.revocation.tombstone: record.data.revocation.stage
        for record in bundle.list_events(RevocationAdvanced)
    }
    lifted_ids = {record.data.tombstone for record in bundle.list_events(TombstoneLifted)}
    return [
        {
            "tombstone": record.data.tombstone,
            "scope": _dump_model(record.data.scope),
            "quarantine": record.data.quarantine,
            "by": record.data.by.key,
            "at": record.event.time.isoformat(),
            "stage": stages.get(record.data.tombstone, "recorded"),
            "lifted": record.data.tombstone in lifted_ids,
        }
        for record in bundle.list_events(TombstoneRecorded)
    ]


class _BundleSummarizer:
    """Builds the sections of one bundle's summary."""

    def __init__(self, bundle: VerifiedBundle) -> None:
        self._bundle = bundle
        self._steps = bundle.steps
        self._first_record = self._steps[0]
        first_step = self._first_record.data
        # A refused intent or a compensation has no `ActionRequest`. Its first event has some of the
        # same fields instead.
        self._request: Any = (
            first_step.request if isinstance(first_step, OwnershipTransferEvent) else first_step
        )
        self._decision_records: list[SignedEvent[Any]] = [
            record for record in self._steps if getattr(record.data, "decision", None)
        ]
        self._config_records = sorted(
            bundle.list_events(TenantApplied), key=lambda record: record.data.version
        )
        self._latest_config: Json = None
        if self._config_records:
            latest_record = self._config_records[-1]
            excerpt = bundle.config_excerpts.get(latest_record.event.id)
            self._latest_config = excerpt or latest_record.values.get("config")
        self._chain = _find_chain(bundle, getattr(self._request, "mandate", None))

    def _list_steps[D: ActionEvent](self, payload_type: type[D]) -> list[SignedEvent[D]]:
        steps: list[SignedEvent[Any]] = self._steps
        return [record for record in steps if isinstance(record.data, payload_type)]

    def _list_edits(self) -> list[EditRecord]:
        record = self._first_record
        if not isinstance(record.data, ActionEdited):
            return []
        param_names = _get_values_by_prefix(record, "params.")
        *earlier_edits, last_edit = list_edits(self._request, record.values, param_names)
        return [*earlier_edits, last_edit.model_copy(update={"original": record.data.related})]

    def summarize_event(self) -> dict[str, Json]:
        first_step = self._first_record.data
        root_record = self._chain[0] if self._chain else None
        return {
            "action": self._bundle.manifest.action,
            "tenant": self._bundle.manifest.tenant,
            "task": self._request.task,
            "at": self._first_record.event.time.isoformat(),
            "tool": self._request.tool,
            "params": _get_values_by_prefix(self._first_record, "params."),
            "purpose": root_record.data.purpose if root_record else None,
            "goal": root_record.values.get("goal") if root_record else None,
            "undoes": first_step.related if isinstance(first_step, CompensationBegun) else None,
            "edits": [edit.model_dump(mode="json") for edit in self._list_edits()],
            "repeats": len(self._bundle.list_events(IntentRepeated)),
        }

    def summarize_actors(self) -> dict[str, Json]:
        # The subject of a compensation is the person who ordered it.
        orderer = getattr(self._request, "by", None)
        subject = getattr(self._request, "subject", orderer)
        actor = getattr(self._request, "actor", None)
        attested = None
        claimed = None
        agent_settings: dict[str, Json] = {}
        if actor:
            workload = actor.workload.key if actor.workload else None
            attested = {"agent": actor.agent, "key": actor.key, "workload": workload}
            claimed = {"instance": actor.instance, **actor.claimed.model_dump()}
            agents = get_by_path(self._latest_config, "agents") or {}
            agent_settings = agents.get(actor.agent, {})
        return {
            "subject": subject.key if subject else None,
            "attested": attested,
            "claimed": claimed,
            "owner": agent_settings.get("owner"),
            "operator": agent_settings.get("operator"),
            "editors": [editor.key for editor in getattr(self._request, "editors", ())],
        }

    def summarize_chain(self) -> list[dict[str, Json]]:
        return [summarize_hop(record) for record in self._chain]

    def summarize_facts(self) -> list[dict[str, Json]]:
        return [
            {
                "step": record.data.step,
                "facts": _get_values_by_prefix(record, "facts."),
                "origins": [_dump_model(origin) for origin in record.data.decision.facts],
            }
            for record in self._decision_records
            if record.data.decision.facts
        ]

    def summarize_policy(self) -> dict[str, Json]:
        decisions = [
            {
                "step": record.data.step,
                "by": record.event.service,
                **_dump_model(record.data.decision),
            }
            for record in self._decision_records
        ]
        configurations = [
            {
                "version": record.data.version,
                "applied_at": record.event.time.isoformat(),
                "applied_by": record.data.by.key,
                "proposed_by": record.data.proposed_by.key if record.data.proposed_by else None,
            }
            for record in self._config_records
        ]
        return {"decisions": decisions, "configurations": configurations}

    def summarize_outcome(self) -> dict[str, Json]:
        last_record = self._steps[-1]
        reports = self._list_steps(EffectReported)
        object_ids = [report.data.object for report in reports if report.data.object]
        votes = [record.data.vote for record in self._list_steps(ApprovalGiven)]
        approvals = [
            {
                "by": vote.approver.key,
                "at": vote.at.isoformat(),
                "digest": vote.digest,
                "channel": vote.channel,
            }
            for vote in votes
        ]
        closures = [
            {
                "by": record.data.by.key,
                "state": record.data.state,
                "note": record.values.get("note"),
                "channel": record.data.channel or "console",
            }
            for record in self._list_steps(ApprovalClosed)
            if record.data.by
        ]
        withdrawals = [
            {
                "by": record.data.by.key,
                "at": record.event.time.isoformat(),
                "note": record.values.get("note"),
            }
            for record in self._bundle.list_events(RequestRejected)
            if record.data.is_withdrawal
        ]
        attempts = [_summarize_attempt(start, reports) for start in self._list_steps(EffectStarted)]
        return {
            "state": last_record.data.state,
            "final": self._bundle.is_final,
            "reason": _dump_model(last_record.data.reason),
            "related": last_record.data.related,
            "object": object_ids[-1] if object_ids else None,
            "result": last_record.values.get("result"),
            "object_state": _get_values_by_prefix(last_record, "state."),
            "approvals": approvals,
            "closed_by": closures,
            "withdrawals": withdrawals,
            "attempts": attempts,
        }

    def summarize_governance(self) -> dict[str, Json]:
        bundle = self._bundle
        # In step order, so that the latest state of each compensation is reported.
        compensation_records = sorted(
            (record for record in bundle.list_events(ActionEvent) if record not in self._steps),
            key=lambda record: record.data.step,
        )
        # Releases sort last, so that a released hold is reported as not held.
        hold_records = sorted(
            bundle.list_events(HoldChanged), key=lambda record: not record.data.held
        )
        notes = [
            {
                "kind": record.data.kind,
                "by": record.data.by.key,
                "at": record.event.time.isoformat(),
                "note": record.values.get("note"),
            }
            for record in bundle.list_events(NoteAdded)
        ]
        erasures = bundle.list_events(ValuesErased)
        return {
            "retention": get_by_path(self._latest_config, "retention.values"),
            "challenge_route": get_by_path(self._latest_config, "retention.contact"),
            "revocations": _summarize_revocations(bundle),
            "compensations": {
                record.data.action: record.data.state for record in compensation_records
            },
            "notes": notes,
            "holds": {record.data.hold: record.data.held for record in hold_records},
            "erased_at": erasures[0].event.time.isoformat() if erasures else None,
            "withheld": bundle.withheld,
        }


def summarize_bundle(bundle: VerifiedBundle) -> dict[str, Json]:
    """Return the seven sections of the summary of an authenticated bundle."""
    summarizer = _BundleSummarizer(bundle)
    return {
        "event": summarizer.summarize_event(),
        "actors": summarizer.summarize_actors(),
        "mandate": summarizer.summarize_chain(),
        "evidence": summarizer.summarize_facts(),
        "policy": summarizer.summarize_policy(),
        "outcome": summarizer.summarize_outcome(),
        "governance": summarizer.summarize_governance(),
    }


def verify_and_summarize_bundle(bundle: Bundle, trust: Trust) -> dict[str, Json]:
    """Authenticate `bundle`, replay it if possible, and return its summary.

    Raise `VerificationError` if it is not authentic or does not replay.
    """
    verified_bundle = authenticate_bundle(bundle, trust)
    skip_reason, derived_facts = replay_decisions(verified_bundle)
    return {
        "valid": True,
        "authentic": True,
        "replayed": skip_reason is None,
        "not_replayed_because": skip_reason,
        "derived_facts": derived_facts,
        **summarize_bundle(verified_bundle),
    }


def needs_full_config(summary: dict[str, Json]) -> bool:
    """Return whether the bundle lacks a configuration that has no separately disclosable parts."""
    return "config" in summary["governance"]["withheld"]
