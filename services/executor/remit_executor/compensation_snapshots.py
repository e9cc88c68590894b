"""What is stored with a confirmed effect, so that it can be undone later."""

from remit_contracts.disclosures import Disclosures
from remit_contracts.types import Model
from remit_executor.attempts import AttemptResult
from remit_executor.job_payloads import ExecutionJob, ExecutionJobPayload
from remit_rules.compiled_config import CompiledTool
from remit_rules.templates import iterate_placeholders


class CompensationSnapshot(Model):
    """The inputs of an undo. Its field names are stored as JSON keys.

    `lane` is the job's fairness key, `work` its payload and `values` its disclosures.
    """

    tenant: str
    lane: str
    work: ExecutionJobPayload
    object: str | None
    values: str


def _is_used_by_undo(tool: CompiledTool | None, placeholder_root: str) -> bool:
    if tool is None or tool.definition.undo is None:
        return False
    placeholders = iterate_placeholders(tool.definition.undo.dump_without_defaults())
    return any(placeholder.partition(".")[0] == placeholder_root for placeholder in placeholders)


def needs_object(job: ExecutionJob, tool: CompiledTool | None) -> bool:
    """Return whether an undo needs an object id from whoever settles the action as applied."""
    payload = job.payload
    if payload.compensation or payload.object_id is not None:
        return False
    return _is_used_by_undo(tool, "object")


def serialize_snapshot(
    job: ExecutionJob, result: AttemptResult, tool: CompiledTool | None
) -> str | None:
    """Return the snapshot of an effect, or None if it has no undo or an input of that is absent."""
    if tool is None or tool.definition.undo is None or job.payload.compensation:
        return None
    if result.object is None and _is_used_by_undo(tool, "object"):
        return None
    if result.result is None and _is_used_by_undo(tool, "result"):
        return None
    disclosures = job.disclosures | Disclosures.bind({"result": result.result})
    snapshot = CompensationSnapshot(
        tenant=job.tenant,
        lane=job.fairness_key.serialize(),
        work=job.payload,
        object=result.object,
        values=disclosures.serialize().decode(),
    )
    return snapshot.model_dump_json(by_alias=True)
