"""Handles the payloads that a transport has proved to come from the tenant's Slack app."""

from pydantic_core import to_json

from remit_contracts.canonical_json import digest_bytes
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.identity import AuthenticatedSubject
from remit_contracts.slack import SlackSettings
from remit_contracts.types import Json
from remit_policy.approval_context import ApprovalContext
from remit_policy.approvals import ApprovalService
from remit_policy.notifications.slack import blocks, link_repository
from remit_policy.notifications.slack.clients import SlackClients
from remit_policy.notifications.slack.commands import run_command
from remit_policy.notifications.slack.links import SlackLinkService, get_linked_person
from remit_policy.notifications.slack.payloads import (
    APPROVE_ACTION,
    NOTE_INPUT,
    REJECT_ACTION,
    ButtonClick,
    RejectionSubmission,
    ShownRequest,
    SlackPayload,
    SlashCommand,
    parse_payload,
)
from remit_policy.notifications.slack.requests import (
    SLACK_CHECK,
    get_content,
    require_slack_channel,
)
from remit_policy.notifications.slack.wording import describe_refusal
from remit_runtime.errors import DependencyUnavailableError, is_transient_error, log_failure
from remit_runtime.refusal_recorder import AuthenticatedSender
from remit_runtime.resources import ServiceResources
from remit_runtime.retry import retry_on_conflict

_OUTAGE_TEXT = "Remit could not finish this. If the message does not change, try again."


def _create_refusal(detail: str, code: ErrorCode = ErrorCode.FORBIDDEN) -> RefusalError:
    return RefusalError(code, detail, SLACK_CHECK)


class SlackInteractionHandler:
    """Acts for the person who is linked to a payload's user, and tells them of any refusal."""

    def __init__(
        self,
        approvals: ApprovalService,
        links: SlackLinkService,
        clients: SlackClients,
        resources: ServiceResources,
    ) -> None:
        self._approvals = approvals
        self._links = links
        self._clients = clients
        self._control = resources.control
        self._database = resources.database
        self._refusals = resources.refusals
        self._clock = resources.clock

    async def handle_payload(self, tenant: str, settings: SlackSettings, data: Json) -> Json:
        """Handle a payload, and return the body of its acknowledgment, or None for no body."""
        payload = parse_payload(data)
        if isinstance(payload, ButtonClick) and payload.request is None:
            return None
        try:
            await self._check_origin(tenant, settings, payload, digest_bytes(to_json(data)))
            return await retry_on_conflict(lambda: self._run_payload(tenant, settings, payload))
        except RefusalError as refusal:
            sender = AuthenticatedSender(tenant, f"slack#{payload.team_id}/{payload.user_id}")
            await self._refusals.record_refusal("slack", refusal.reason, sender)
            text = describe_refusal(refusal)
        except Exception as error:
            if not is_transient_error(error):
                raise
            log_failure("handling a payload from Slack", error)
            text = _OUTAGE_TEXT
        return await self._report_failure(tenant, settings, payload, text)

    async def _check_origin(
        self, tenant: str, settings: SlackSettings, payload: SlackPayload, digest: str
    ) -> None:
        if payload.team_id != settings.team_id:
            raise _create_refusal("your Slack workspace is not the one that Remit is set up for")
        # A signature stays valid for minutes, in which a refused click could become a valid one.
        async with self._database.connect() as connection:
            if not await link_repository.record_interaction(connection, digest, self._clock()):
                raise _create_refusal("this was already received once", ErrorCode.CONFLICT)

    async def _run_payload(
        self, tenant: str, settings: SlackSettings, payload: SlackPayload
    ) -> Json:
        await self._control.wait_for_barrier()
        config = self._control.get_tenant_config(tenant).config
        if config.slack != settings:
            raise _create_refusal("the tenant's Slack settings have just changed; try again")
        match payload:
            case SlashCommand():
                return await run_command(self._links, config, payload)
            case RejectionSubmission():
                context = await self._load_request(tenant, payload, payload.request)
                await self._approvals.reject_loaded_request(context, payload.note, "slack")
            case ButtonClick(request=ShownRequest() as shown) if (
                payload.action_id == APPROVE_ACTION
            ):
                context = await self._load_request(tenant, payload, shown)
                if not get_content(context).is_complete:
                    raise _create_refusal("a value is too long for Slack; approve this in Remit")
                await self._approvals.approve_request(context, "slack")
            case ButtonClick(request=ShownRequest() as shown) if payload.action_id == REJECT_ACTION:
                context = await self._load_request(tenant, payload, shown)
                dialog = blocks.build_rejection_dialog(get_content(context))
                client = self._clients.create_web_client(tenant, settings)
                await client.views_open(trigger_id=payload.trigger_id, view=dialog)
        return None

    async def _load_request(
        self, tenant: str, payload: SlackPayload, shown: ShownRequest
    ) -> ApprovalContext:
        """Return the request that was shown. Raise `RefusalError` unless the user may answer it."""
        link = await self._links.find_link(tenant, payload.team_id, payload.user_id)
        if link is None:
            raise _create_refusal("your Slack account is not linked to anybody in Remit")
        person = get_linked_person(link)
        try:
            context = await self._approvals.load_request(
                tenant, shown.action_id, person, shown.digest
            )
        except RefusalError as refusal:
            if refusal.code is ErrorCode.FORBIDDEN and self._has_stale_groups(tenant, person):
                raise _create_refusal("open Remit first, so that it confirms your groups") from None
            raise
        require_slack_channel(context)
        if context.has_counted_vote:
            raise _create_refusal("you have already approved this request", ErrorCode.CONFLICT)
        return context

    def _has_stale_groups(self, tenant: str, person: AuthenticatedSubject) -> bool:
        tenant_config = self._control.get_tenant_config(tenant)
        roles = self._control.state.resolve_roles(tenant_config, person, self._clock())
        return roles.has_stale_groups

    async def _report_failure(
        self, tenant: str, settings: SlackSettings, payload: SlackPayload, text: str
    ) -> Json:
        """Show `text` to the payload's user alone, and return the body of the acknowledgment."""
        if isinstance(payload, SlashCommand):
            return blocks.build_notice(text)
        if isinstance(payload, RejectionSubmission):
            return {"response_action": "errors", "errors": {NOTE_INPUT: text}}
        try:
            await self._clients.create_web_client(tenant, settings).chat_postEphemeral(
                channel=payload.channel_id, user=payload.user_id, **blocks.build_notice(text)
            )
        except DependencyUnavailableError as error:
            log_failure("telling a Slack user of a refusal", error)
        return None
