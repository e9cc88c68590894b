"""Derives the SOC's two streams, denials and anomalies, from one batch of events."""

from datetime import datetime

from pydantic_core import to_json

from remit_contracts import topics
from remit_contracts.canonical_json import derive_id
from remit_contracts.error_codes import Reason
from remit_contracts.events import SignedEvent, parse_event
from remit_contracts.events.actions import IntentAccepted, IntentRefused
from remit_contracts.events.audit import InputRefused
from remit_contracts.events.governance import AnomalyFound
from remit_contracts.events.summaries import SignedStep
from remit_contracts.types import PERSON, Json
from remit_evidence.action_index import AttributedSignal, StepSignal
from remit_evidence.merkle_log import LogWriter
from remit_evidence.repository.action_writes import ActionIndexRow
from remit_evidence.repository.anomalies import insert_anomaly, update_anomaly_total
from remit_evidence.repository.soc import (
    insert_blocked_attempts,
    load_counters,
    pop_blocked_attempts,
    save_counters,
)
from remit_evidence.schemas import SocStream
from remit_evidence.soc import ocsf
from remit_evidence.soc.rules import (
    RULES,
    Rule,
    SocSignal,
    count_signal,
    get_rule_config,
    select_rule_names,
)
from remit_evidence.tables import CANCELLED_CODE, AnomalyRow
from remit_rules.action import Action
from remit_rules.control_state import ControlState
from remit_rules.templates import get_by_path
from remit_runtime.clock import Clock
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.metrics import ANOMALIES

_TOPICS_BY_STREAM = {"denials": topics.SOC_DENIALS, "anomalies": topics.SOC_ANOMALIES}
# Created in advance: a metric that first appears at 1 shows no increase, and raises no alert.
_METRICS_BY_RULE = {rule_name: ANOMALIES.labels(rule_name) for rule_name in RULES}
# A repeated request is denied by this step. An approver's own rejection or edit comes later.
_LAST_REUSE_DENIAL_STEP = 2


class AnomalyDetector:
    """Publishes one transaction's denials, and collects its signals for `evaluate_rules`."""

    def __init__(
        self, unit_of_work: UnitOfWork, log_writer: LogWriter, state: ControlState, clock: Clock
    ) -> None:
        self._unit_of_work = unit_of_work
        self._log_writer = log_writer
        self._state = state
        self._clock = clock
        self._signals: list[SocSignal] = []

    def add_signal(self, signal: SocSignal) -> None:
        """Queue `signal` for `evaluate_rules`."""
        self._signals.append(signal)

    async def observe_steps(self, steps: list[SignedStep], signals: list[AttributedSignal]) -> None:
        """Handle a batch of `steps`, and the `signals` whose action's first step is logged."""
        await self._observe_intents(steps)
        cancelled_ids = await self._select_cancelled_actions(signals)
        for action, signal in signals:
            if "denied" in signal:
                self._observe_denied_step(action, signal, is_cancelled=action.id in cancelled_ids)
            else:
                self._observe_allowed_step(action, signal)

    async def _observe_intents(self, steps: list[SignedStep]) -> None:
        """Count the intents among `steps` that an agent sent after its revocation."""
        action_ids = []
        for step in steps:
            agent = self._find_revoked_agent(step)
            if agent is not None:
                action_id = step.event.data.action
                action_ids.append(action_id)
                rule_name = "activity_after_revocation"
                self.add_signal(SocSignal(step.event.tenant, rule_name, agent, agent, action_id))
        await insert_blocked_attempts(self._unit_of_work, action_ids)

    async def _select_cancelled_actions(self, signals: list[AttributedSignal]) -> set[str]:
        """Return the ids of the actions that a tombstone ended, and that were sent before it."""
        revoked_ids = {
            action.id
            for action, signal in signals
            if "denied" in signal and signal["denied"].get("check") == "revocation"
        }
        return revoked_ids.difference(await pop_blocked_attempts(self._unit_of_work, revoked_ids))

    def observe_refused_input(self, record: SignedEvent[InputRefused]) -> None:
        """Publish the denial of an input that began no action."""
        refusal = record.data
        event = record.event
        context = ocsf.DenialContext(refusal.agent, None if refusal.agent else refusal.caller)
        denial = ocsf.build_denial(
            event.id, event.time, event.tenant, refusal.where, refusal.reason, context
        )
        self._publish_event(event.tenant, "denials", denial)
        is_from_kafka = refusal.where.startswith("remit.")
        rule_names = select_rule_names(refusal.reason, is_from_kafka=is_from_kafka)
        if refusal.reason.check == "revocation" and refusal.agent is not None:
            rule_names.append("activity_after_revocation")
        counter_key = refusal.agent or refusal.caller or ""
        for rule_name in rule_names:
            self.add_signal(SocSignal(event.tenant, rule_name, counter_key, refusal.agent))

    def _find_revoked_agent(self, record: SignedStep) -> str | None:
        """Return the agent that sent this intent after a revocation, or None.

        Work that was already waiting when the tombstone was recorded does not count.
        """
        event = record.event
        reason = event.data.reason
        if reason and reason.check == "revocation" and event.type == IntentRefused.TYPE:
            refusal: IntentRefused = parse_event(record.raw).data
            return refusal.actor.agent
        if event.type == IntentAccepted.TYPE and self._state.tombstones.by_id:
            payload: IntentAccepted = parse_event(record.raw).data
            request = payload.request
            action = Action.from_request(payload.action, request, None, record.values)
            tombstone = self._state.find_tombstone(action)
            if (
                tombstone
                and tombstone.version <= request.revocations
                and tombstone.recorded_at < request.signed_at
            ):
                return request.actor.agent
        return None

    def _observe_allowed_step(self, action: ActionIndexRow, signal: StepSignal) -> None:
        tenant = action.tenant
        agent = action.agent or ""
        if "rows" in signal:
            self.add_signal(
                SocSignal(tenant, "unusual_export", agent, agent, action.id, weight=signal["rows"])
            )
        else:
            tool = self._state.tenants[tenant].config.tools.get(action.tool or "")
            if tool and tool.spends:
                counter_key = f"{agent} {action.subject} {action.tool}"
                is_trigger = "asked" in signal
                self.add_signal(
                    SocSignal(
                        tenant, "splitting", counter_key, agent, action.id, is_trigger=is_trigger
                    )
                )

    def _observe_denied_step(
        self, action: ActionIndexRow, signal: StepSignal, *, is_cancelled: bool
    ) -> None:
        agent = action.agent or ""
        reason = Reason.model_validate(signal["denied"])
        denied_at = datetime.fromisoformat(signal["at"])
        context = ocsf.DenialContext(agent, action.subject, action.id, action.task, is_cancelled)
        denial = ocsf.build_denial(
            signal["event"], denied_at, action.tenant, action.tool or "", reason, context
        )
        self._publish_event(action.tenant, "denials", denial)
        for rule_name in select_rule_names(reason):
            if rule_name != "approval_reuse" or signal["step"] <= _LAST_REUSE_DENIAL_STEP:
                self.add_signal(SocSignal(action.tenant, rule_name, agent, agent, action.id))

    async def evaluate_rules(self) -> None:
        """Count the queued signals, and report an anomaly for each rule that fires."""
        if not self._signals:
            return
        keys = {(signal.tenant, signal.rule_name, signal.counter_key) for signal in self._signals}
        counter_ids = {key: derive_id(*key) for key in keys}
        counters = await load_counters(self._unit_of_work, counter_ids.values())
        current_time = self._clock()
        totals_by_anomaly: dict[tuple[str, str], int] = {}
        # Triggers come first, so that they apply to every other signal in the batch.
        for signal in sorted(self._signals, key=lambda signal: not signal.is_trigger):
            counter_id = counter_ids[signal.tenant, signal.rule_name, signal.counter_key]
            rule = get_rule_config(self._state, signal.tenant, signal.rule_name)
            counter, should_fire = count_signal(
                counters.get(counter_id), signal, rule, current_time
            )
            if counter is None:
                counters.pop(counter_id, None)
                continue
            counters[counter_id] = counter
            if should_fire:
                counter.anomaly_id = await self._report_anomaly(
                    signal, rule, counter.total, current_time
                )
            elif counter.anomaly_id and not signal.is_trigger:
                totals_by_anomaly[signal.tenant, counter.anomaly_id] = counter.total
        for (tenant, anomaly_id), total in totals_by_anomaly.items():
            await update_anomaly_total(self._unit_of_work, tenant, anomaly_id, total, current_time)
        await save_counters(self._unit_of_work, counters)

    async def _report_anomaly(
        self, signal: SocSignal, rule: Rule, count: int, current_time: datetime
    ) -> str:
        """Publish and store a new anomaly, and return its id."""
        tenant = signal.tenant
        anomaly = AnomalyFound(
            rule=signal.rule_name,
            count=count,
            agent=signal.agent,
            action=signal.action_id,
            quarantine=rule.should_quarantine and signal.agent not in (None, PERSON),
        )
        self._unit_of_work.after_commit.append(_METRICS_BY_RULE[signal.rule_name].inc)
        event_id = self._unit_of_work.emit_event(anomaly, tenant, partition_key=tenant)
        finding = ocsf.build_finding(event_id, current_time, tenant, anomaly, rule)
        self._publish_event(tenant, "anomalies", finding)
        row = AnomalyRow(
            tenant=tenant,
            id=event_id,
            rule=anomaly.rule,
            agent=anomaly.agent,
            action_id=anomaly.action,
            is_quarantining=anomaly.quarantine,
            threshold=rule.threshold,
            total=count,
            found_at=current_time,
            last_seen_at=current_time,
        )
        await insert_anomaly(self._unit_of_work, row)
        return event_id

    def _publish_event(self, tenant: str, stream: SocStream, event: dict[str, Json]) -> None:
        """Add an OCSF event to the tenant's feed and to its topic."""
        body = to_json(event)
        agent = get_by_path(event, "actor.app_name")
        is_cancelled = get_by_path(event, "unmapped.cancelled")
        code = CANCELLED_CODE if is_cancelled else event.get("status_code")
        self._log_writer.append_soc_event(tenant, stream, body, agent, code)
        topic_name = _TOPICS_BY_STREAM[stream].get_member_name(tenant)
        self._unit_of_work.emit_message(topic_name, tenant, body)
