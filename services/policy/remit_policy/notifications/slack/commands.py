"""Answers the app's slash command, which links and unlinks the account that sends it."""

from remit_contracts.error_codes import RefusalError
from remit_contracts.outcome_wording import format_reason
from remit_contracts.slack import SlackAccount
from remit_contracts.tenant_config import TenantConfig
from remit_contracts.wording import format_person
from remit_policy.notifications.slack import blocks
from remit_policy.notifications.slack.links import SlackLinkService
from remit_policy.notifications.slack.payloads import SlashCommand


async def _claim_code(
    links: SlackLinkService, tenant: str, command: SlashCommand, code: str
) -> str:
    account = SlackAccount(team_id=command.team_id, user_id=command.user_id, name=command.user_name)
    try:
        row = await links.claim_code(tenant, code, account)
    except RefusalError as refusal:
        return format_reason(refusal.reason.detail)
    return (
        f"Your confirmation code is {row.confirmation_code}. Enter it in Remit to link this Slack "
        f"account to {format_person(row.person_key)}. If that is not you, do nothing. "
        "Never give this code to anybody."
    )


async def run_command(
    links: SlackLinkService, config: TenantConfig, command: SlashCommand
) -> blocks.Message:
    """Run `link CODE` or `unlink`, and return the response. Any other text gets the status."""
    verb, _, code = command.text.strip().partition(" ")
    if verb.lower() == "link" and code:
        return blocks.build_notice(await _claim_code(links, config.tenant, command, code))
    link = await links.find_link(config.tenant, command.team_id, command.user_id)
    if link is None:
        text = "This Slack account is not linked. Start on the Slack page in Remit."
    elif verb.lower() == "unlink":
        await links.unlink_person(config.tenant, link.person_key)
        text = "This Slack account is now unlinked."
    else:
        name = format_person(link.person_key)
        text = f"This Slack account is linked to {name}. To end that, send /remit unlink."
    return blocks.build_notice(text, config.build_console_url("slack"))
