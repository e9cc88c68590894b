"""Builds the `context` of a Cedar request, as `cedar_schema.build_context_type` declares it."""

from collections.abc import Callable, Mapping
from datetime import UTC

from remit_contracts.types import Json
from remit_rules.cedar_schema import build_extension_value, build_typed_record
from remit_rules.evaluation_context import EvaluationContext
from remit_rules.policy_slicing import ContextSelection

type _FieldNames = frozenset[str] | None


def _select_fields[T](record: Mapping[str, T], names: _FieldNames) -> Mapping[str, T]:
    return record if names is None else {name: record[name] for name in record if name in names}


def _build_subject(evaluation: EvaluationContext, names: _FieldNames) -> Json:
    subject = evaluation.action.mandate.subject
    roles = evaluation.resolve_roles(subject).roles
    return _select_fields({"id": subject.id, "issuer": subject.issuer, "roles": roles}, names)


def _build_actor(evaluation: EvaluationContext, names: _FieldNames) -> Json:
    actor = evaluation.action.request.actor
    agent = evaluation.tenant_config.config.agents.get(actor.agent)
    record = {
        "agent": actor.agent,
        "owner": agent.owner if agent else "",
        "environment": agent.environment if agent else "",
        "model": actor.claimed.model or "",
        "prompt": actor.claimed.prompt or "",
        "workflow": actor.claimed.workflow or "",
        "attested": actor.workload is not None,
    }
    return _select_fields(record, names)


def _build_time(evaluation: EvaluationContext, _names: _FieldNames) -> Json:
    timestamp = evaluation.now.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
    return build_extension_value("datetime", timestamp)


def _build_params(evaluation: EvaluationContext, names: _FieldNames) -> Json:
    fields = _select_fields(evaluation.tool.definition.params, names)
    return build_typed_record(fields, evaluation.action.params)


def _build_facts(evaluation: EvaluationContext, names: _FieldNames) -> Json:
    fields = _select_fields(evaluation.tool.all_facts, names)
    return build_typed_record(fields, evaluation.constraint_context.facts)


def _build_labels(evaluation: EvaluationContext, names: _FieldNames) -> Json:
    history = evaluation.history
    record = {"classifications": history.classifications, "untrusted": history.untrusted}
    return _select_fields(record, names)


def _build_history(evaluation: EvaluationContext, names: _FieldNames) -> Json:
    counts_by_name = _select_fields(evaluation.history.counts, names)
    return {name: dict(counts) for name, counts in counts_by_name.items()}


_BUILDERS_BY_ATTRIBUTE: dict[str, Callable[[EvaluationContext, _FieldNames], Json]] = {
    "subject": _build_subject,
    "actor": _build_actor,
    "chain": lambda evaluation, _: [hop.agent for hop in evaluation.action.mandate.chain],
    "depth": lambda evaluation, _: len(evaluation.action.mandate.chain),
    "now": _build_time,
    "purpose": lambda evaluation, _: evaluation.action.mandate.purpose,
    "kind": lambda evaluation, _: evaluation.tool.definition.kind,
    "classification": lambda evaluation, _: evaluation.tool.definition.classification,
    "params": _build_params,
    "facts": _build_facts,
    "labels": _build_labels,
    "history": _build_history,
}


def build_cedar_context(evaluation: EvaluationContext, selection: ContextSelection) -> Json:
    """Return the attributes and fields of the context that are in `selection`."""
    return {
        attribute: _BUILDERS_BY_ATTRIBUTE[attribute](evaluation, names)
        for attribute, names in selection.items()
    }
