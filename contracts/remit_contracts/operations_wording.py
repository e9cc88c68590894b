"""How the console and the commands describe kill switches, their effects and actions in doubt."""

from collections.abc import Mapping

from remit_contracts.api_schemas import UnsettledAction
from remit_contracts.events.control import PurgeReport, Revocation, Scope, UndoOrder, classify_undo
from remit_contracts.identity import AGENT_ISSUER, GRANT_ISSUER, RULE_ISSUER, Subject
from remit_contracts.operations_schemas import EffectGroup, Undo
from remit_contracts.wording import format_count, format_person, format_short_id, humanize_name

ALLOW_UNKNOWN_ADVICE = " To stop it anyway, pass --allow-unknown (`allow_unknown` in the API)."
EFFECT_GROUP_LABELS: dict[EffectGroup, str] = {
    "in_flight": "Running at the time",
    "completed": "Completed",
    "undoable": "Can be undone",
    "irreversible": "Cannot be undone",
    "undo_pending": "Undo running",
    "undo_failed": "Undo failed",
    "compensated": "Undone",
}
# The singular and the plural of each kind of work in a preview or a purge report.
_WORK_NOUNS = {
    "mandates": ("mandate", "mandates"),
    "approvals": ("approval request", "approval requests"),
    "queued": ("queued action", "queued actions"),
    "messages": ("new action", "new actions"),
    "commands": ("command for a worker", "commands for workers"),
    "retries": ("retry", "retries"),
    "unknown": ("action in doubt", "actions in doubt"),
    "callbacks": ("callback", "callbacks"),
    "notices": ("notification", "notifications"),
}


def get_scope_noun(kind: str) -> str:
    """Return what a kind of scope is called."""
    return "person" if kind == "subject" else kind


def describe_scope(scope: Scope) -> str:
    """Return text such as "the agent research" or "the task 1a2b3c4d"."""
    match scope.kind:
        case "everything":
            return "all tenants"
        case "tenant":
            return "the whole tenant"
        case "subject" if scope.id.startswith(f"{GRANT_ISSUER}#"):
            return f"the grant {format_person(scope.id)}"
        case "subject" | "approver":
            name = format_person(scope.id) or scope.id
        case "task" | "mandate" | "key":
            name = format_short_id(scope.id)
        case _:
            name = scope.id
    return f"the {get_scope_noun(scope.kind)} {name}"


def describe_kill_switch(scope: Scope, quarantine: bool) -> str:
    """Return text such as "Kill switch on the agent research" or "Quarantine of all tenants"."""
    return f"{'Quarantine of' if quarantine else 'Kill switch on'} {describe_scope(scope)}"


def describe_author(author: Subject | None) -> str:
    """Return who recorded a kill switch. None stands for the platform's operators."""
    if author is None:
        return "the platform"
    if author.issuer == RULE_ISSUER:
        return f"the anomaly rule “{humanize_name(author.id)}”"
    return f"the agent {author.id}" if author.issuer == AGENT_ISSUER else author.id


def describe_work(counts: Mapping[str, int]) -> list[str]:
    """Return text such as "1 mandate" for each kind of work that has a count above 0."""
    return [
        format_count(count, *_WORK_NOUNS.get(kind, (kind, kind)))
        for kind, count in counts.items()
        if count
    ]


def describe_cancelled_work(revocation: Revocation) -> list[str]:
    """Describe the work that all services have purged for a kill switch."""
    counts: dict[str, int] = {}
    for report in revocation.services.values():
        for kind, count in report.purged.items():
            counts[kind] = counts.get(kind, 0) + count
    return describe_work(counts)


def describe_pending_work(revocation: Revocation) -> str:
    """Return what a report that is not complete waits for."""
    report = revocation.services.get("executor", PurgeReport())
    in_doubt_count = list(report.in_flight.values()).count("unknown")
    descriptions = [f"the {name} service" for name in revocation.list_pending_services()]
    if in_doubt_count:
        actions = format_count(in_doubt_count, *_WORK_NOUNS["unknown"])
        descriptions.append(f"somebody to settle {actions}")
    return ", and ".join(descriptions)


def describe_undo_order(order: UndoOrder) -> str:
    """Return which effects `order` covers, without its period."""
    if order.action_count is None:
        return "all effects"
    return format_count(order.action_count, "listed effect")


def get_undo_label(undo: Undo) -> str:
    """Return the label of the state of `undo`."""
    if undo.state == "unknown":
        return "Undo in doubt"
    return EFFECT_GROUP_LABELS[classify_undo(undo.state)]


def describe_undo_failure(undo: Undo) -> str:
    """Return why `undo` did not succeed."""
    if undo.reason is None:
        return "Its evidence has the reason."
    if undo.reason.check == "revocation":
        return "Another kill switch stopped it."
    return format_sentence(undo.reason.detail)


def describe_amounts(amounts: Mapping[str, str]) -> str:
    """Return text such as "120.00 EUR"."""
    return ", ".join(f"{amount} {unit}" for unit, amount in amounts.items())


def format_sentence(detail: str) -> str:
    """Return the `detail` of a reason as a sentence without backticks."""
    text = detail.replace("`", "").rstrip(".")
    return f"{text[:1].upper()}{text[1:]}."


def describe_doubt_cause(action: UnsettledAction) -> str:
    """Return why the outcome of `action` is not known."""
    if action.cause:
        return format_sentence(action.cause)
    if action.is_acknowledged:
        return "The system has the request, and has not said that it is complete."
    return "The attempt got no clear answer."


def describe_doubt_progress(action: UnsettledAction) -> str:
    """Return what Remit has tried in order to resolve the doubt, and whether it still tries."""
    tries = format_count(action.attempt, "attempt")
    if action.lookup_count:
        tries += f" and {format_count(action.lookup_count, 'lookup')}"
    if action.is_reconciling:
        return f"{tries}. Remit is still checking with the system."
    return f"{tries}. Only a person can settle it."
