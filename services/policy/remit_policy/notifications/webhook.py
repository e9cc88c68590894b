"""The payloads of the webhooks that a tenant's `notify` endpoint receives."""

from typing import override

from remit_contracts.approval_config import ApprovalEventName
from remit_contracts.tenant_config import TenantConfig
from remit_contracts.types import Json
from remit_policy.notifications.notifier import create_update_delivery
from remit_policy.notifications.updates import (
    ActionFinished,
    ApprovalNotificationChannel,
    ApprovalUpdate,
    RequestDecided,
    RequestOpen,
    VoteAdded,
)
from remit_rules.approvals import get_required_approvals, list_approving_roles
from remit_runtime.jobs.deliveries import Delivery
from remit_runtime.jobs.webhooks import WebhookChannel


def _describe_update(
    update: RequestOpen | RequestDecided | ActionFinished,
) -> tuple[ApprovalEventName, dict[str, Json]]:
    match update:
        case RequestOpen(evaluation=evaluation):
            return update.kind, {
                "tool": evaluation.action.request.tool,
                "needs": get_required_approvals(evaluation),
                "roles": list_approving_roles(evaluation),
                "expires_at": update.expires_at.isoformat(),
            }
        case RequestDecided():
            return "decided", {
                "result": update.result,
                "by": [person.dump_without_defaults() for person in update.by],
                "code": update.code,
                "replacement": update.replacement_id,
            }
        case ActionFinished():
            return "finished", {"state": update.state, "code": update.code}


class ApprovalWebhookChannel(WebhookChannel, ApprovalNotificationChannel):
    """Sends the events that the tenant's `notify` lists."""

    @override
    def build_deliveries(self, config: TenantConfig, update: ApprovalUpdate) -> list[Delivery]:
        if config.notify is None or isinstance(update, VoteAdded):
            return []
        event_name, data = _describe_update(update)
        if event_name not in config.notify.events:
            return []
        if link := config.build_approval_url(update.action_id):
            data["link"] = link
        return [create_update_delivery(update, f"approval.{event_name}", data, self._clock())]
