"""Reads requests for Slack, under the checks of the console and the rules' `channels`."""

from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.identity import AuthenticatedSubject
from remit_policy.approval_context import ApprovalContext, authorize_approver
from remit_policy.job_payloads import (
    PolicyJob,
    PolicyJobPayload,
    get_approval_action,
    get_approval_facts,
)
from remit_policy.notifications.slack.content import RequestContent, select_content
from remit_rules.approvals import allows_channel
from remit_rules.control_state import ControlState
from remit_rules.decision import evaluate_action
from remit_rules.evaluation_context import EvaluationContext
from remit_runtime.clock import Clock
from remit_runtime.db.engine import Database
from remit_runtime.jobs.repository import JobRepository

# The `check` of a refusal whose detail is written for the person in Slack.
SLACK_CHECK = "slack"


def get_content(context: ApprovalContext) -> RequestContent:
    """Return what the tenant's current settings let Slack show of a request."""
    tool = context.evaluation.tool
    settings = context.evaluation.tenant_config.config.slack
    allowed_names = settings.values.get(tool.name, []) if settings else []
    return select_content(context.to_response(), tool.definition, allowed_names)


def require_slack_channel(context: ApprovalContext) -> None:
    """Raise `RefusalError` unless every applicable rule lists `slack` in its `channels`."""
    if not allows_channel(context.evaluation, "slack"):
        raise RefusalError(
            ErrorCode.FORBIDDEN, "this request can be answered only in Remit", SLACK_CHECK
        )


class RequestReader:
    """Reads the current state of a request, since a delivery holds none."""

    def __init__(
        self,
        jobs: JobRepository[PolicyJobPayload],
        database: Database,
        state: ControlState,
        clock: Clock,
    ) -> None:
        self._jobs = jobs
        self._database = database
        self._state = state
        self._clock = clock

    async def evaluate_request(self, action_id: str) -> EvaluationContext | None:
        """Return the evaluation of a request, or None unless it can get votes from Slack."""
        job = await self._find_job(action_id)
        if job is None or job.payload.pending_approval is None:
            return None
        decision, evaluation = evaluate_action(
            get_approval_action(job), self._state, get_approval_facts(job), self._clock()
        )
        is_open = decision.verdict == "needs_approval" and allows_channel(evaluation, "slack")
        return evaluation if is_open else None

    async def load_request(self, action_id: str, person: AuthenticatedSubject) -> ApprovalContext:
        """Return an open request. Raise `RefusalError` unless `person` may answer it in Slack."""
        job = await self._find_job(action_id)
        context = authorize_approver(job, person, self._state, self._clock())
        require_slack_channel(context)
        return context

    async def _find_job(self, action_id: str) -> PolicyJob | None:
        async with self._database.connect() as connection:
            return next(iter(await self._jobs.load_jobs(connection, [action_id])), None)
