"""Answers ten audit questions about one action in plain English, from its bundle summary."""

import json
from collections.abc import Callable, Container, Iterator
from itertools import pairwise

from remit_contracts.decisions import EditRecord, ShadowResult
from remit_contracts.error_codes import ErrorCode
from remit_contracts.history import TaskHistory
from remit_contracts.outcome_wording import (
    format_channel,
    format_reason,
    get_code_label,
    get_outcome_label,
)
from remit_contracts.types import PERSON, Json
from remit_contracts.wording import (
    format_count,
    format_person,
    format_short_id,
    get_state_label,
    humanize_name,
)
from remit_rules.permission_wording import list_narrowings

# The result of `bundle_summary.verify_and_summarize_bundle`.
Summary = dict[str, Json]
_VERDICT_LABELS = {"allow": "allowed", "refuse": "refused", "needs_approval": "needs approval"}


def _format_json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)


def _format_values(values: dict[str, Json], disclosed_names: Container[str] = ()) -> str:
    """Format `name = value` pairs. None means withheld, unless its name is in `disclosed_names`."""
    pairs = []
    for name, value in values.items():
        is_withheld = value is None and name not in disclosed_names
        text = "(withheld)" if is_withheld else _format_json(value)
        pairs.append(f"{name} = {text}")
    return ", ".join(pairs) or "none"


def _format_time(iso_timestamp: str) -> str:
    date, _, time = iso_timestamp.partition("T")
    return f"{date} {time[: len('HH:MM:SS')]} UTC"


def _format_action(action_id: str) -> str:
    return f"action {format_short_id(action_id)}"


def describe_edit(edit: EditRecord) -> str:
    """Return a sentence that says who changed which parameters."""
    original = _format_action(edit.original) if edit.original else "an earlier request"
    note = f", with the note {_format_json(edit.note)}" if edit.note else ""
    return f"{edit.by.id} changed {', '.join(edit.params)} of {original}{note}."


def _describe_narrowing(parent: Json, child: Json) -> list[str]:
    """List the ways in which the hop summary `child` has less authority than `parent`."""
    parent_permissions = parent["permissions"] or {}
    child_permissions = child["permissions"] or {}
    child_tools = set(child["tools"])
    differences = [f"lost {tool}" for tool in parent["tools"] if tool not in child_tools]
    for tool, permissions in child_permissions.items():
        if tool in parent_permissions and permissions != parent_permissions[tool]:
            for name, before, after in list_narrowings(parent_permissions[tool], permissions):
                limit_name = f"{tool} {name}".rstrip()
                differences.append(f"{limit_name} narrowed from {before} to {after}")
    if child["budgets"]:
        differences.append(f"a budget of its own ({_format_values(child['budgets'])})")
    if child["expires_at"] < parent["expires_at"]:
        differences.append("an earlier expiry")
    return differences


def get_check_results(decision: Json) -> dict[str, str]:
    """Return the result of each check in a decision's summary, with `skip` if it did not run.

    No facts are fetched for an action that an earlier check refuses. The decision records that as a
    failure of `inputs`.
    """
    results = dict(decision["checks"])
    for reason in decision["reasons"][1:]:
        if reason["code"] == ErrorCode.FACTS_MISSING and "facts" not in decision:
            results[reason["check"]] = "skip"
    return results


def _describe_shadow_result(shadow: ShadowResult, verdict: str) -> str:
    findings = []
    if shadow.policies:
        findings.append(f"{', '.join(shadow.policies)} matched")
    if shadow.errors:
        findings.append(f"{', '.join(shadow.errors)} could not be evaluated")
    consequence = "would not have changed the verdict"
    if shadow.verdict != verdict:
        consequence = (
            f"would have changed the verdict from {humanize_name(verdict)} "
            f"to {humanize_name(shadow.verdict)}"
        )
    return f"In shadow, {' and '.join(findings)}. Enforcement {consequence}."


def describe_shadow_results(summary: Summary) -> list[str]:
    """Describe each distinct result of the shadow policies in the action's decisions."""
    descriptions = [
        _describe_shadow_result(ShadowResult.model_validate(shadow), decision["verdict"])
        for decision in summary["policy"]["decisions"]
        if (shadow := decision.get("shadow"))
    ]
    return list(dict.fromkeys(descriptions))


def _explain_history(history: TaskHistory) -> Iterator[str]:
    classifications = ", ".join(history.classifications) or "no"
    trust = ", including untrusted content" if history.untrusted else ""
    yield f"The task had read {classifications} data{trust}."
    for name, counts in history.counts.items():
        label = humanize_name(name)
        yield f"The count of {label}: {counts.started} started, {counts.succeeded} succeeded."
    for name, origins in history.origins.items():
        sources = [_format_action(origin) if origin else "no earlier action" for origin in origins]
        if sources:
            yield f"The parameter {name} came from {', and from '.join(dict.fromkeys(sources))}."


def _explain_goal(summary: Summary) -> Iterator[str]:
    event = summary["event"]
    subject = format_person(summary["actors"]["subject"])
    if event["undoes"]:
        yield f"{subject} ordered that {_format_action(event['undoes'])} be undone."
    elif not summary["mandate"]:
        yield "Nobody: the agent held no mandate of its own."
    else:
        opened_at = _format_time(summary["mandate"][0]["issued_at"])
        task_id = format_short_id(event["task"])
        yield f"{subject} opened task {task_id} at {opened_at}, for: {event['purpose']}."
        if event["goal"]:
            yield f"The goal was given as: {event['goal']}"


def _explain_actors(summary: Summary) -> Iterator[str]:
    actors = summary["actors"]
    attested = actors["attested"]
    subject = format_person(actors["subject"]) or "nobody"
    if not attested or attested["agent"] == PERSON:
        yield f"{subject} is both: no agent acted."
        return
    owner = f", owned by {actors['owner']}" if actors["owner"] else ""
    yield f"It was for {subject}, by the agent {attested['agent']}{owner}."
    workload = format_person(attested["workload"])
    yield f"The agent proved its key{f' and its workload, {workload}' if workload else ''}."
    claims = {name: value for name, value in actors["claimed"].items() if value}
    if claims:
        yield f"Only claimed by the agent: {_format_values(claims)}."


def _explain_delegation(summary: Summary) -> Iterator[str]:
    subject = format_person(summary["actors"]["subject"]) or "(nobody)"
    agents = [hop["agent"] for hop in summary["mandate"] if hop["agent"] != PERSON]
    tool = summary["event"]["tool"] or "(no tool)"
    yield " → ".join([subject, *agents, tool])


def _explain_narrowing(summary: Summary) -> Iterator[str]:
    chain = summary["mandate"]
    if not chain:
        yield "No mandate is involved."
        return
    root = chain[0]
    yield f"{root['agent']} was given: {', '.join(root['tools'])}."
    for parent, child in pairwise(chain):
        differences = "; ".join(_describe_narrowing(parent, child)) or "no more than its parent"
        yield f"{child['agent']} holds {', '.join(child['tools'])}: {differences}."


def _explain_parameters(summary: Summary) -> Iterator[str]:
    decisions = summary["policy"]["decisions"]
    if not decisions:
        yield "No policy has examined it."
        return
    params = summary["event"]["params"]
    withheld_names = summary["governance"]["withheld"]
    disclosed_names = [name for name in params if f"params.{name}" not in withheld_names]
    yield f"Parameters: {_format_values(params, disclosed_names)}."
    for edit in summary["event"]["edits"]:
        yield f"Not the agent's words: {describe_edit(EditRecord.model_validate(edit))}"
    if summary["evidence"]:
        last_evidence = summary["evidence"][-1]
        systems = ", ".join(origin["system"] for origin in last_evidence["origins"])
        yield f"Facts from {systems}: {_format_values(last_evidence['facts'])}."
    if derived_facts := summary["derived_facts"]:
        yield f"Derived facts, computed again: {_format_values(derived_facts, derived_facts)}."
    last_decision = decisions[-1]
    if "history" in last_decision:
        yield from _explain_history(TaskHistory.model_validate(last_decision["history"]))
    yield f"Policies that applied: {', '.join(last_decision['policies']) or 'none'}."
    results = get_check_results(last_decision)
    for reason in last_decision["reasons"]:
        if results.get(reason["check"]) == "skip":
            continue
        check_name = get_code_label(reason["check"]).lower()
        yield f"The {check_name} check did not pass. {format_reason(reason['detail'])}"
    yield from describe_shadow_results(summary)


def _explain_decisions(summary: Summary) -> Iterator[str]:
    decisions = summary["policy"]["decisions"]
    for decision in decisions:
        results = list(get_check_results(decision).values())
        stage = "Just before an attempt" if decision["by"] == "executor" else "As a request"
        skipped_count = results.count("skip")
        yield (
            f"{stage}, at {_format_time(decision['at'])}: {_VERDICT_LABELS[decision['verdict']]}, "
            f"{results.count('pass')} of {len(results)} checks passed"
            + (f" and {skipped_count} not checked." if skipped_count else ".")
        )
    if not any(decision["by"] == "executor" for decision in decisions):
        yield "It has not come to the check just before an attempt."


def _explain_approvals(outcome: dict[str, Json]) -> Iterator[str]:
    for vote in outcome["approvals"]:
        channel = format_channel(vote["channel"])
        yield f"{format_person(vote['by'])} approved it {channel} at {_format_time(vote['at'])}."
    for closure in outcome["closed_by"]:
        verb = "rejected" if closure["state"] == "rejected" else "edited"
        channel = format_channel(closure["channel"])
        note = closure["note"] or "(no note)"
        yield f"{format_person(closure['by'])} {verb} it {channel}: {note}"
    for withdrawal in outcome["withdrawals"]:
        is_too_late = outcome["state"] != "rejected" and outcome["attempts"]
        timing = _format_time(withdrawal["at"]) + (", too late" if is_too_late else "")
        note = withdrawal["note"] or "(no note)"
        yield f"{format_person(withdrawal['by'])} withdrew at {timing}: {note}"


def _explain_versions(summary: Summary) -> Iterator[str]:
    configurations = summary["policy"]["configurations"]
    for config in configurations:
        proposer = format_person(config["proposed_by"])
        proposal = f", after {proposer} proposed it" if proposer else ""
        yield (
            f"Policies, roles, tools and agents were those of version {config['version']}, "
            f"applied by {format_person(config['applied_by'])}{proposal}."
        )
    yield from _explain_approvals(summary["outcome"])
    if not configurations:
        yield "No configuration was consulted beyond the agent's registration."


def _describe_finding(finding: dict[str, Json], worker_name: str) -> str:
    source = worker_name if finding["source"] == "worker" else finding["source"]
    reporter = format_person(finding["by"]) or f"the {source}"
    return f"{get_state_label(finding['result']).lower()} (by {reporter})"


def _explain_attempts(summary: Summary) -> Iterator[str]:
    attempts = summary["outcome"]["attempts"]
    for attempt in attempts:
        worker_name = attempt.get("runs_in", "worker")
        findings = [_describe_finding(finding, worker_name) for finding in attempt["findings"]]
        results = ", then ".join(findings) or "no answer yet"
        deadline = _format_time(attempt["deadline"])
        yield f"Attempt {attempt['attempt']}, to end by {deadline}: {results}."
        for finding in attempt["findings"]:
            if finding["system_message"]:
                yield f"The system's own words: {_format_json(finding['system_message'])}"
    if any(attempt.get("runs_in") == "agent" for attempt in attempts):
        yield (
            "The tool ran in the agent's process, so its credentials were in that process, "
            "and what it reported is the agent's own claim."
        )
    if not attempts:
        yield "No attempt was made."
    repeat_count = summary["event"]["repeats"]
    if repeat_count:
        yield f"{format_count(repeat_count, 'repeat')} of the request got this action's answer."


def _explain_outcome(summary: Summary) -> Iterator[str]:
    outcome = summary["outcome"]
    reason = outcome["reason"]
    label = get_outcome_label(outcome["state"], reason["code"] if reason else None)
    yield f"{label}. {format_reason(reason['detail'])}" if reason else f"{label}."
    related_id = outcome["related"]
    if outcome["state"] == "rejected" and related_id not in (None, summary["event"]["action"]):
        yield f"It repeats {_format_action(related_id)}, which has the approver's note."
    if outcome["object"]:
        yield f"The business system knows it as {outcome['object']}."
    if outcome["object_state"]:
        yield f"The object's state: {_format_values(outcome['object_state'])}."
    for note in summary["governance"]["notes"]:
        yield f"A {note['kind']} by {format_person(note['by'])}: {note['note'] or '(withheld)'}"


def _explain_revocations(summary: Summary) -> Iterator[str]:
    governance = summary["governance"]
    for revocation in governance["revocations"]:
        noun = "a quarantine" if revocation["quarantine"] else "a kill switch"
        kind = revocation["scope"]["kind"]
        stage = "lifted" if revocation["lifted"] else revocation["stage"]
        yield (
            f"{format_person(revocation['by'])} put {noun} on the "
            f"{'person' if kind == 'subject' else kind} at {_format_time(revocation['at'])}. "
            f"It is {get_state_label(stage).lower()}."
        )
    for action_id, state in governance["compensations"].items():
        yield f"Its undo is {_format_action(action_id)}: {get_state_label(state).lower()}."
    if not governance["revocations"]:
        yield (
            "No kill switch covers it. "
            "One on its task, or on any agent or mandate above it, would reach it."
        )


_EXPLAINER_BY_QUESTION: dict[str, Callable[[Summary], Iterator[str]]] = {
    "Whose goal was this?": _explain_goal,
    "For whom was it done, and by whom?": _explain_actors,
    "How did authority get there?": _explain_delegation,
    "What was narrowed on the way?": _explain_narrowing,
    "What did policy make of the actual values?": _explain_parameters,
    "Was it checked again when it ran?": _explain_decisions,
    "Which versions and approvals did it rest on?": _explain_versions,
    "What attempts were made?": _explain_attempts,
    "What came of it in the business system?": _explain_outcome,
    "Was it stopped or undone?": _explain_revocations,
}


def explain_action(summary: Summary) -> list[dict[str, Json]]:
    """Return each question with its answer, which is a list of sentences."""
    return [
        {"question": question, "answer": list(explain(summary))}
        for question, explain in _EXPLAINER_BY_QUESTION.items()
    ]
