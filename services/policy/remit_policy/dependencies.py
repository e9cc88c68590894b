"""The FastAPI dependencies of the policy service."""

from typing import Annotated

from remit_policy.access_evaluation import AccessEvaluator
from remit_policy.approvals import ApprovalService
from remit_policy.inbox import InboxService
from remit_runtime.api.dependencies import provide
from remit_runtime.auth.authenticator import Caller
from remit_runtime.auth.dependencies import require_power

ApprovalServiceDep = Annotated[ApprovalService, provide(ApprovalService)]
InboxServiceDep = Annotated[InboxService, provide(InboxService)]
AccessEvaluatorDep = Annotated[AccessEvaluator, provide(AccessEvaluator)]
EvaluationCallerDep = Annotated[Caller, require_power("decide")]
