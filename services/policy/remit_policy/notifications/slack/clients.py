"""Creates a tenant's Slack clients from its secrets. The SDK is imported at the first use."""

from contextlib import suppress

lazy from slack_sdk.signature import SignatureVerifier

from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.slack import SlackSettings
from remit_runtime.auth.secret_store import SecretStore
from remit_runtime.connectors.http_client import RestrictedHttpClient
lazy from remit_policy.notifications.slack.web_client import RestrictedWebClient


class SlackClients:
    """Reads each secret when it is used, so that a rotation needs no restart."""

    def __init__(self, http_client: RestrictedHttpClient, secrets: SecretStore) -> None:
        self._http_client = http_client
        self._secrets = secrets

    def create_web_client(self, tenant: str, settings: SlackSettings) -> RestrictedWebClient:
        """Return a client that has the bot token."""
        token = self._secrets.get(tenant, settings.bot_token)
        return RestrictedWebClient(self._http_client, settings.api_url, token)

    def create_app_client(self, api_url: str) -> RestrictedWebClient:
        """Return a client without a token, for the method that is given the app token."""
        return RestrictedWebClient(self._http_client, api_url, None)

    def verify_signature(
        self,
        tenant: str,
        settings: SlackSettings | None,
        body: bytes,
        timestamp: str | None,
        signature: str | None,
    ) -> SlackSettings:
        """Return `settings` if their app signed `body` in the last five minutes, or else refuse."""
        if settings and settings.signing_secret:
            verifier = SignatureVerifier(self._secrets.get(tenant, settings.signing_secret))
            # The verifier raises this for a timestamp that is too large for a float.
            with suppress(OverflowError):
                if verifier.is_valid(body, timestamp, signature):
                    return settings
        raise RefusalError(
            ErrorCode.SIGNATURE_INVALID,
            "the request is not signed with `slack.signing_secret`, or is over five minutes old",
        )
