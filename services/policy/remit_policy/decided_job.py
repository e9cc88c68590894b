"""A job with its decision."""

from dataclasses import dataclass

from remit_contracts.decisions import Decision
from remit_policy.job_payloads import PolicyJob
from remit_rules.action import Facts
from remit_rules.evaluation_context import EvaluationContext


@dataclass(slots=True)
class DecidedJob:
    """A job, its decision, and the inputs of that decision."""

    job: PolicyJob
    facts: Facts | None
    decision: Decision
    evaluation: EvaluationContext
