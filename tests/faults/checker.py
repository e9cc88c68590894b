"""Check the ledger, the outcomes that agents received and the evidence against the promises.

This module uses only the standard library, so that it shares no bug with what it checks. Each
`check_*` function yields one message for each violation.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

FINAL_STATES = {"succeeded", "failed", "refused", "rejected", "expired", "revoked"}


@dataclass
class Observations:
    """What the load generator and the business system recorded, independently of Remit."""

    reported_outcomes: list[dict]
    budgets: dict[str, int]
    tombstones: list[str]
    acknowledged_revocations: list[dict]
    ledger_entries: list[dict]
    arrivals: list[dict]
    attempt_timeout_s: float
    settles_in_s: float


def parse_timestamp(iso_time):
    """Convert an ISO 8601 time to seconds since the epoch."""
    return datetime.fromisoformat(iso_time).timestamp()


class History:
    """The events of the evidence log, indexed by action, tombstone and mandate."""

    def __init__(self, events):
        self.steps_by_action = defaultdict(list)
        self.tombstones = {}
        self.parent_mandates = {}
        # Tombstone id -> stage -> the revocation as it was reported at that stage.
        self.revocation_reports = defaultdict(dict)
        for event in events:
            data = event["data"] | {"type": event["type"], "time": parse_timestamp(event["time"])}
            if "step" in data:
                self.steps_by_action[data["action"]].append(data)
            elif data["type"] == "remit.tombstone.recorded":
                self.tombstones[data["tombstone"]] = data
            elif data["type"] == "remit.revocation.advanced":
                report = data["revocation"]
                self.revocation_reports[report["tombstone"]][report["stage"]] = report
            elif data["type"] == "remit.mandate.issued":
                self.parent_mandates[data["mandate"]] = data.get("parent")
        for steps in self.steps_by_action.values():
            steps.sort(key=lambda step: step["step"])

    def get_state(self, action):
        """Return the action's last state, or "missing" if the log has no step of it."""
        if action not in self.steps_by_action:
            return "missing"
        return self.steps_by_action[action][-1]["state"]

    def list_steps(self, action, event_type):
        """Return the action's steps of type `event_type`."""
        steps = self.steps_by_action.get(action, ())
        return [step for step in steps if step["type"] == f"remit.{event_type}"]

    def iter_fences(self):
        """Yield each fenced tombstone, with the fence time from its first report."""
        for tombstone_id, tombstone in self.tombstones.items():
            reports = list(self.revocation_reports[tombstone_id].values())
            if reports:
                yield tombstone, parse_timestamp(reports[0]["fenced_at"])

    def iter_requests(self):
        """Yield the id, the request and the steps of each action that starts with a request."""
        for action, steps in self.steps_by_action.items():
            request = steps[0].get("request")
            if request:
                yield action, request, steps


def check_step_sequences(history, observations):
    """Check that each action has consecutive steps, of which exactly the last is final."""
    for action, steps in history.steps_by_action.items():
        step_numbers = [step["step"] for step in steps]
        states = [step["state"] for step in steps]
        *earlier_states, last_state = states
        if step_numbers != list(range(1, len(steps) + 1)):
            yield f"steps missing or repeated: {action} has {step_numbers}"
        elif last_state not in FINAL_STATES or FINAL_STATES.intersection(earlier_states):
            yield f"lost action: {action} does not end in exactly one final state: {states}"


def check_reported_outcomes(history, observations):
    """Check that every agent received a final state, and that the evidence agrees with it."""
    acknowledged_actions = set()
    finished_actions = set()
    for outcome in observations.reported_outcomes:
        action = outcome["action"]
        reported_state = outcome["state"]
        logged_state = history.get_state(action)
        acknowledged_actions.add(action)
        if reported_state in FINAL_STATES:
            finished_actions.add(action)
        if logged_state == "missing":
            yield f"lost action: {action} was acknowledged and has no evidence"
        elif reported_state in FINAL_STATES and reported_state != logged_state:
            yield (
                f"contradictory answer: {action} was reported as {reported_state}, "
                f"and is {logged_state}"
            )
    for action in acknowledged_actions - finished_actions:
        yield f"lost action: the agent never received a final state for {action}"


def check_at_most_once(history, observations):
    """Check that no operation, invoice or action has two ledger entries."""
    for field in ("operation", "invoice", "action"):
        counts = Counter(entry[field] for entry in observations.ledger_entries)
        for value, count in counts.items():
            if count > 1:
                yield f"duplicate effect: {count} for the {field} {value}"


def check_ledger_matches_evidence(history, observations):
    """Check that exactly the succeeded actions had an effect, each recorded and approved."""
    for entry in observations.ledger_entries:
        action = entry["action"]
        state = history.get_state(action)
        if state != "succeeded":
            yield f"contradictory answer: {action} had its effect, and is {state}"
        attempts = history.list_steps(action, "effect.started")
        if not any(attempt["time"] <= entry["at"] for attempt in attempts):
            yield f"unrecorded effect: {action} had its effect before any record of an attempt"
        needs_approval = entry["invoice"].startswith("pay.approved")
        if needs_approval and not history.list_steps(action, "approval.given"):
            yield f"unapproved effect: {action}"
    applied_actions = {entry["action"] for entry in observations.ledger_entries}
    for action in history.steps_by_action.keys() - applied_actions:
        if history.get_state(action) == "succeeded":
            yield f"contradictory answer: {action} succeeded without an effect"


def check_budgets(history, observations):
    """Check that no task spent more than its budget."""
    spent_by_task = Counter()
    for entry in observations.ledger_entries:
        spent_by_task[entry["task"]] += Decimal(entry["amount"])
    for task, total in spent_by_task.items():
        if total > observations.budgets[task]:
            yield f"overspend: task {task} spent {total}"


def check_deadlines(history, observations):
    """Check that no request arrived later than its deadline plus the settling time."""
    for arrival in observations.arrivals:
        delay_s = arrival["at"] - arrival["deadline"]
        if delay_s > observations.settles_in_s:
            yield f"attempt after its deadline: {arrival['action']} arrived {delay_s:.1f} s late"


def check_revocations(history, observations):
    """Check that no attempt started after its fence, and that every revocation was contained."""
    fence_times = defaultdict(lambda: math.inf)
    for tombstone, fenced_at in history.iter_fences():
        scope_id = tombstone["scope"]["id"]
        fence_times[scope_id] = min(fenced_at, fence_times[scope_id])
    for action, request, _ in history.iter_requests():
        parent_mandate = history.parent_mandates.get(request["mandate"])
        scope_ids = (request["task"], request["mandate"], parent_mandate)
        first_fenced_at = min(fence_times[scope_id] for scope_id in scope_ids)
        attempts = history.list_steps(action, "effect.started")
        if any(attempt["time"] > first_fenced_at for attempt in attempts):
            yield f"attempt after the fence: {action}"
    for tombstone_id in set(observations.tombstones) | history.tombstones.keys():
        if "contained" not in history.revocation_reports[tombstone_id]:
            yield f"never contained: tombstone {tombstone_id}"


def check_recorded_revocations_bind(history, observations):
    """Check that no attempt entered the gate after a revocation was acknowledged, fenced or not."""
    acknowledged_at = defaultdict(lambda: math.inf)
    for revocation in observations.acknowledged_revocations:
        scope_id = revocation["scope"]
        acknowledged_at[scope_id] = min(revocation["at"], acknowledged_at[scope_id])
    for action, request, _ in history.iter_requests():
        revoked_at = min(acknowledged_at[request["task"]], acknowledged_at[request["mandate"]])
        for attempt in history.list_steps(action, "effect.started"):
            # An attempt's deadline is counted from when it enters the gate.
            entered_at = parse_timestamp(attempt["deadline"]) - observations.attempt_timeout_s
            if entered_at > revoked_at:
                yield f"attempt after the kill switch: {action}"


def check_control_state_is_current(history, observations):
    """Check that every decision saw each tombstone that was fenced before its intent was signed."""
    fences = [(fenced_at, tombstone["version"]) for tombstone, fenced_at in history.iter_fences()]
    for action, request, steps in history.iter_requests():
        signed_at = parse_timestamp(request["signed_at"])
        required_version = max(
            (version for fenced_at, version in fences if fenced_at < signed_at), default=0
        )
        seen_versions = [request["revocations"]]
        for step in steps:
            if "decision" in step:
                seen_versions.append(step["decision"]["control"]["revocations"])
        if min(seen_versions) < required_version:
            yield (
                f"stale view: {action} saw revocations up to {min(seen_versions)}, "
                f"when {required_version} was in force"
            )


CHECKS = (
    check_step_sequences,
    check_reported_outcomes,
    check_at_most_once,
    check_ledger_matches_evidence,
    check_budgets,
    check_deadlines,
    check_revocations,
    check_recorded_revocations_bind,
    check_control_state_is_current,
)


def check_promises(events, observations):
    """Run every check, and return the number of actions and the list of violations."""
    history = History(events)
    violations = []
    for check in CHECKS:
        violations.extend(check(history, observations))
    return len(history.steps_by_action), violations
