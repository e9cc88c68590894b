"""Sends webhooks, signed as Standard Webhooks specifies."""

import time
from http import HTTPStatus
from typing import override

import standardwebhooks
from pydantic_core import to_json

from remit_contracts.approval_config import Webhook
from remit_contracts.tenant_config import TenantConfig
from remit_rules.connectors.messages import OutboundRequest
from remit_rules.templates import PLACEHOLDER
from remit_runtime.auth.secret_store import SecretStore
from remit_runtime.clock import Clock
from remit_runtime.connectors.http_client import RestrictedHttpClient
from remit_runtime.connectors.request_credentials import add_api_key
from remit_runtime.errors import DependencyUnavailableError
from remit_runtime.jobs.deliveries import SEND_TIMEOUT_S, Delivery, DeliveryChannel
from remit_runtime.jobs.job import Job


def _find_endpoint(config: TenantConfig, delivery: Delivery) -> Webhook | None:
    if delivery.agent is None:
        return config.notify
    agent = config.agents.get(delivery.agent)
    if agent is None or agent.lifecycle != "active" or config.suspended:
        return None
    return agent.callback


class WebhookChannel(DeliveryChannel):
    """Sends a delivery to its agent's `callback`, or to the tenant's `notify` if it has none."""

    name = "webhook"

    def __init__(
        self, http_client: RestrictedHttpClient, secrets: SecretStore, clock: Clock
    ) -> None:
        self._http_client = http_client
        self._secrets = secrets
        self._clock = clock

    @override
    def is_configured(self, config: TenantConfig, delivery: Delivery) -> bool:
        return _find_endpoint(config, delivery) is not None

    @override
    async def send_delivery(self, config: TenantConfig, job: Job[Delivery]) -> None:
        endpoint = _find_endpoint(config, job.payload)
        if endpoint:
            await self.send_webhook(job, endpoint)

    async def send_webhook(self, job: Job[Delivery], endpoint: Webhook) -> None:
        """Send `job` to `endpoint`. Raise `DependencyUnavailableError` unless it answers 2xx."""
        delivery = job.payload
        data = {"tenant": job.tenant, "action": delivery.action} | delivery.data
        if endpoint.link:
            data["link"] = PLACEHOLDER.sub(
                lambda match: str(data.get(match[1] or match[2], match[0])), endpoint.link
            )
        body = to_json({"type": delivery.type, "timestamp": delivery.created_at, "data": data})
        try:
            signer = standardwebhooks.Webhook(self._secrets.get(job.tenant, endpoint.secret))
        except ValueError:
            raise DependencyUnavailableError(
                f"the secret {job.tenant}/{endpoint.secret} is not `whsec_` and base64"
            ) from None
        sent_at = self._clock()
        headers = {
            "Content-Type": "application/json",
            "webhook-id": job.id,
            "webhook-timestamp": str(int(sent_at.timestamp())),
            "webhook-signature": signer.sign(job.id, sent_at, body.decode()),
        }
        request = OutboundRequest("POST", endpoint.url, headers, body)
        if endpoint.api_key:
            add_api_key(request, self._secrets, job.tenant, endpoint.api_key)
        response = await self._http_client.send(request, time.monotonic() + SEND_TIMEOUT_S)
        if not HTTPStatus.OK <= response.status < HTTPStatus.MULTIPLE_CHOICES:
            raise DependencyUnavailableError(f"a webhook answered {response.status}")
