"""Brings one Slack message up to date with the current state of its request.

Deliveries are repeated and unordered, and run on several replicas. So a message is leased first,
then built from the current state, and sent only if it differs from what Slack already shows.
"""

import asyncio
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

from remit_contracts.canonical_json import compute_digest
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.identity import AuthenticatedSubject
from remit_contracts.slack import SlackSettings
from remit_contracts.tenant_config import TenantConfig
from remit_policy.approval_context import ApprovalContext
from remit_policy.notifications.slack import blocks, link_repository, message_repository
from remit_policy.notifications.slack.errors import UndeliverableError
from remit_policy.notifications.slack.links import get_linked_person
from remit_policy.notifications.slack.requests import RequestReader, get_content
from remit_policy.notifications.slack.wording import NOTICE_BY_KIND
from remit_policy.tables import SlackMessageRow
from remit_rules.control_state import ControlState
from remit_runtime.clock import Clock
from remit_runtime.db.engine import Database
from remit_runtime.errors import ConcurrentUpdateError, log_failure
from remit_runtime.jobs.deliveries import SEND_TIMEOUT_S, Delivery

if TYPE_CHECKING:
    from remit_policy.notifications.slack.web_client import RestrictedWebClient

# A lease covers two calls to Slack. Unlike a row lock, it holds no database connection.
_LEASE_DURATION = timedelta(seconds=3 * SEND_TIMEOUT_S)
_LEASE_ATTEMPTS = 20
_LEASE_RETRY_DELAY_S = 0.1


@dataclass(frozen=True)
class DeliveryContext:
    """One delivery, and the tenant's means of sending it."""

    delivery: Delivery
    config: TenantConfig
    settings: SlackSettings
    client: RestrictedWebClient

    async def post_message(
        self, channel_id: str, message: blocks.Message, thread_ts: str | None = None
    ) -> tuple[str, str]:
        """Post `message` to a user or a conversation, and return its conversation and `ts`."""
        response = await self.client.chat_postMessage(
            channel=channel_id,
            text=message["text"],
            blocks=message["blocks"],
            thread_ts=thread_ts,
            reply_broadcast=True if thread_ts else None,
            unfurl_links=False,
            unfurl_media=False,
        )
        return response["channel"], response["ts"]

    async def update_message(self, row: SlackMessageRow, message: blocks.Message) -> None:
        """Replace the message of `row`, if it has been posted and differs from `message`."""
        content_digest = compute_digest(message)
        if row.channel_id and row.message_ts and content_digest != row.content_digest:
            # If the response is lost, what Slack shows is unknown.
            row.content_digest = None
            await self.client.chat_update(channel=row.channel_id, ts=row.message_ts, **message)
            row.content_digest = content_digest


class MessageUpdater:
    """Posts, updates and closes the messages that `SlackChannel` has added rows for."""

    def __init__(
        self, requests: RequestReader, database: Database, state: ControlState, clock: Clock
    ) -> None:
        self._requests = requests
        self._database = database
        self._state = state
        self._clock = clock

    async def refresh_message(self, context: DeliveryContext, user_id: str) -> None:
        """Update one user's message. Raise `DependencyUnavailableError` to have that retried."""
        row = await self._lease_message(context.delivery.action, user_id)
        if row is None:
            return
        is_final = False
        try:
            is_final = await self._send_current_state(context, row)
        except UndeliverableError as error:
            log_failure("sending a message to a Slack user", error)
            is_final = True
        finally:
            async with self._database.connect() as connection:
                if is_final:
                    await message_repository.delete_message(connection, row)
                else:
                    await message_repository.release_message(connection, row)

    async def _lease_message(self, action_id: str, user_id: str) -> SlackMessageRow | None:
        """Return the leased row, or None if it has been deleted."""
        for _ in range(_LEASE_ATTEMPTS):
            async with self._database.connect() as connection:
                row = await message_repository.lease_message(
                    connection, action_id, user_id, self._clock(), _LEASE_DURATION
                )
                if row or user_id not in await message_repository.list_recipients(
                    connection, action_id
                ):
                    return row
            await asyncio.sleep(_LEASE_RETRY_DELAY_S)
        raise ConcurrentUpdateError(f"a Slack message about action {action_id} is still leased")

    async def _send_current_state(self, context: DeliveryContext, row: SlackMessageRow) -> bool:
        """Send what the reader may see now, and return whether no further update is due."""
        try:
            person = await self._authorize_reader(context, row)
            request = await self._requests.load_request(row.action_id, person)
        except RefusalError as refusal:
            if refusal.code is ErrorCode.CONFLICT:
                raise ConcurrentUpdateError(
                    f"action {row.action_id} is being decided again"
                ) from None
            if refusal.code is ErrorCode.NOT_FOUND:
                return await self._send_result(context, row)
            status = "You can no longer answer this request here."
            url = context.config.build_approval_url(row.action_id)
            await context.update_message(row, blocks.build_closed_message(None, status, url))
            return True
        await self._send_request(context, row, request)
        return False

    async def _authorize_reader(
        self, context: DeliveryContext, row: SlackMessageRow
    ) -> AuthenticatedSubject:
        """Return the person for whom a message is. Raise `RefusalError` if they lost access."""
        tenant = context.config.tenant
        async with self._database.connect() as connection:
            link = await link_repository.find_user_link(
                connection, tenant, context.settings.team_id, row.user_id
            )
        if link is None or link.person_key != row.person_key:
            raise RefusalError(ErrorCode.FORBIDDEN, "the Slack account was unlinked")
        person = get_linked_person(link)
        roles = self._state.resolve_roles(self._state.tenants[tenant], person, self._clock()).roles
        if not roles or self._state.find_approver_tombstone(tenant, person):
            raise RefusalError(ErrorCode.FORBIDDEN, "the person has no role, or is revoked")
        return person

    async def _send_request(
        self, context: DeliveryContext, row: SlackMessageRow, request: ApprovalContext
    ) -> None:
        delivery = context.delivery
        content = get_content(request)
        url = context.config.build_approval_url(row.action_id)
        message = blocks.build_request_message(content, url, has_voted=request.has_counted_vote)
        row.title = content.title
        if row.channel_id is None:
            row.channel_id, row.message_ts = await context.post_message(row.user_id, message)
            row.content_digest = compute_digest(message)
            row.notified_at = self._clock()
            return
        await context.update_message(row, message)
        # An update notifies nobody, so a reply in the message's thread does.
        is_notified = row.notified_at is not None and row.notified_at >= delivery.created_at
        if delivery.type in NOTICE_BY_KIND and not is_notified and not request.has_counted_vote:
            notice = blocks.build_notice(NOTICE_BY_KIND[delivery.type])
            await context.post_message(row.channel_id, notice, row.message_ts)
            row.notified_at = self._clock()

    async def _send_result(self, context: DeliveryContext, row: SlackMessageRow) -> bool:
        """Close the message of a request that has ended. Return whether that is its last update."""
        # With neither, the delivery that carries the decision is still to come.
        if row.decision or row.outcome:
            outcome = row.outcome or "The action has not finished yet."
            status = f"{row.decision} {outcome}" if row.decision else outcome
            url = context.config.build_approval_url(row.action_id)
            await context.update_message(row, blocks.build_closed_message(row.title, status, url))
        return row.outcome is not None or row.message_ts is None
