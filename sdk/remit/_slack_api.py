"""Methods by which a person links their Slack account."""

from remit._authenticated_client import AuthenticatedClient
from remit.transport import sync_or_async_method
lazy from remit_contracts.slack import SlackLinkStatus


class SlackApi(AuthenticatedClient):
    """The Slack methods of `Person` and `AsyncPerson`."""

    @sync_or_async_method
    async def get_slack_link(self) -> SlackLinkStatus:
        """Return this person's Slack account, or their link in progress."""
        return await self._get(SlackLinkStatus, "policy", "slack", "link")

    @sync_or_async_method
    async def start_slack_link(self) -> SlackLinkStatus:
        """Start a link. The person must send `/remit link` and `pending.code` from Slack."""
        return await self._post(SlackLinkStatus, "policy", {}, "slack", "link", "start")

    @sync_or_async_method
    async def confirm_slack_link(self, confirmation_code: str) -> SlackLinkStatus:
        """Complete a link, with the code that Slack gave in response to `/remit link`.

        Raises:
            Refused: The code is wrong or has expired, or the account is linked to somebody else.
        """
        body = {"confirmation_code": confirmation_code}
        return await self._post(SlackLinkStatus, "policy", body, "slack", "link", "confirm")

    @sync_or_async_method
    async def remove_slack_link(self) -> SlackLinkStatus:
        """Unlink this person's Slack account, or cancel their link in progress."""
        return await self._post(SlackLinkStatus, "policy", {}, "slack", "link", "remove")
