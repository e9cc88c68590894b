"""A webhook whose URL needs a secret in its query."""

import asyncio
from unittest.mock import AsyncMock, Mock

from remit_contracts.approval_config import Webhook
from remit_contracts.types import get_current_time
from remit_rules.connectors.messages import OutboundResponse
from remit_runtime.auth.secret_store import SecretStore
from remit_runtime.jobs.webhooks import WebhookChannel


def test_the_api_key_is_added_to_the_configured_query(tmp_path):
    (tmp_path / "acme.signing").write_text("whsec_c2lnbmluZy1rZXk=")
    (tmp_path / "acme.sig").write_text("a+b c&d=e")
    http_client = Mock(send=AsyncMock(return_value=OutboundResponse(202, {}, b"")))
    endpoint = Webhook(
        url="https://hooks.test/run?api-version=1&sp=%2Frun",
        secret="signing",
        api_key={"query": "sig", "secret": "sig"},
    )
    delivery = Mock(type="test", action="a", data={}, created_at=get_current_time())
    client = WebhookChannel(http_client, SecretStore(tmp_path), get_current_time)
    asyncio.run(client.send_webhook(Mock(id="1", tenant="acme", payload=delivery), endpoint))
    assert http_client.send.call_args.args[0].url == f"{endpoint.url}&sig=a%2Bb%20c%26d%3De"
