"""Turns each update of a request into one delivery, which refreshes all of its Slack messages."""

from contextlib import suppress
from datetime import datetime
from typing import override

from remit_contracts.tenant_config import TenantConfig
from remit_contracts.types import Json
from remit_policy.notifications.notifier import create_update_delivery
from remit_policy.notifications.recipients import is_awaited_approver
from remit_policy.notifications.slack import blocks, link_repository, message_repository
from remit_policy.notifications.slack.clients import SlackClients
from remit_policy.notifications.slack.errors import UndeliverableError
from remit_policy.notifications.slack.links import get_linked_person
from remit_policy.notifications.slack.messages import DeliveryContext, MessageUpdater
from remit_policy.notifications.slack.requests import RequestReader
from remit_policy.notifications.slack.wording import (
    NOTICE_BY_KIND,
    describe_decision,
    describe_outcome,
)
from remit_policy.notifications.updates import (
    ActionFinished,
    ApprovalNotificationChannel,
    ApprovalUpdate,
    RequestDecided,
    RequestOpen,
    VoteAdded,
)
from remit_policy.tables import SlackLinkRow
from remit_rules.evaluation_context import EvaluationContext
from remit_runtime.clock import Clock
from remit_runtime.db.engine import Database
from remit_runtime.errors import DependencyUnavailableError
from remit_runtime.jobs.deliveries import Delivery, ThrottledError
from remit_runtime.jobs.job import Job

_SIGN_IN_NOTICE = (
    "To keep getting approval requests here, open Remit. "
    "It has to confirm your groups from time to time."
)


def _describe_update(update: ApprovalUpdate) -> tuple[str, dict[str, Json]]:
    match update:
        case RequestOpen():
            return update.kind, {"expires_at": update.expires_at.isoformat()}
        case VoteAdded():
            return "voted", {}
        case RequestDecided(result="approved"):
            return "decided", {"sentence": describe_decision(update)}
        case RequestDecided():
            return "finished", {"sentence": describe_decision(update)}
        case ActionFinished():
            return "finished", {"sentence": describe_outcome(update)}


def _needs_sign_in(evaluation: EvaluationContext, link: SlackLinkRow) -> bool:
    """Return whether only the age of their groups keeps a person from being asked."""
    person = get_linked_person(link)
    return (
        not link.is_sign_in_requested
        and not is_awaited_approver(evaluation, person)
        and is_awaited_approver(evaluation, person.model_copy(update={"at": evaluation.now}))
    )


class SlackChannel(ApprovalNotificationChannel):
    """Sends a direct message to each linked approver, and keeps it up to date."""

    name = "slack"

    def __init__(
        self,
        clients: SlackClients,
        requests: RequestReader,
        updater: MessageUpdater,
        database: Database,
        clock: Clock,
    ) -> None:
        self._clients = clients
        self._requests = requests
        self._updater = updater
        self._database = database
        self._clock = clock

    @override
    def build_deliveries(self, config: TenantConfig, update: ApprovalUpdate) -> list[Delivery]:
        if config.slack is None:
            return []
        delivery = create_update_delivery(update, *_describe_update(update), self._clock())
        return [delivery.model_copy(update={"channel": self.name})]

    @override
    def is_configured(self, config: TenantConfig, delivery: Delivery) -> bool:
        return config.slack is not None

    @override
    async def send_delivery(self, config: TenantConfig, job: Job[Delivery]) -> None:
        if config.slack is None:
            return
        delivery = job.payload
        await self._save_progress(delivery)
        client = self._clients.create_web_client(job.tenant, config.slack)
        context = DeliveryContext(delivery, config, config.slack, client)
        expired_links = []
        if delivery.type in NOTICE_BY_KIND:
            expired_links = await self._add_recipients(context)
        await self._refresh_messages(context)
        for link in expired_links:
            await self._request_sign_in(context, link)

    async def _save_progress(self, delivery: Delivery) -> None:
        """Store what became of the request, since the policy service does not keep it."""
        sentence = delivery.data.get("sentence")
        async with self._database.connect() as connection:
            if delivery.type in ("requested", "decided"):
                await message_repository.save_decision(
                    connection, delivery.action, sentence, delivery.created_at
                )
            elif sentence:
                await message_repository.save_outcome(connection, delivery.action, sentence)

    async def _add_recipients(self, context: DeliveryContext) -> list[SlackLinkRow]:
        """Add the awaited approvers. Return the links of those whose groups have expired."""
        action_id = context.delivery.action
        evaluation = await self._requests.evaluate_request(action_id)
        if evaluation is None:
            return []
        expires_at = datetime.fromisoformat(context.delivery.data["expires_at"])
        async with self._database.connect() as connection:
            links = await link_repository.list_links(
                connection, context.config.tenant, context.settings.team_id
            )
            awaited_links = [
                link for link in links if is_awaited_approver(evaluation, get_linked_person(link))
            ]
            await message_repository.add_recipients(
                connection, action_id, awaited_links, expires_at
            )
        return [link for link in links if _needs_sign_in(evaluation, link)]

    async def _refresh_messages(self, context: DeliveryContext) -> None:
        """Refresh every message, so that a failure for one user delays no other."""
        async with self._database.connect() as connection:
            user_ids = await message_repository.list_recipients(connection, context.delivery.action)
        errors = []
        for user_id in user_ids:
            try:
                await self._updater.refresh_message(context, user_id)
            except ThrottledError:
                raise
            except DependencyUnavailableError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    async def _request_sign_in(self, context: DeliveryContext, link: SlackLinkRow) -> None:
        """Send a notice that says nothing about any request, once for each sign-in."""
        notice = blocks.build_notice(_SIGN_IN_NOTICE, context.config.build_console_url("slack"))
        with suppress(UndeliverableError):
            await context.post_message(link.user_id, notice)
        async with self._database.connect() as connection:
            await link_repository.mark_sign_in_requested(connection, link)
