"""Slack's own Web API client, on Remit's HTTP client. Import this module lazily."""

import json
import time
from datetime import timedelta
from http import HTTPStatus
from typing import Any, override
from urllib.parse import urlencode

from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from remit_contracts import limits
from remit_contracts.http_types import append_path
from remit_contracts.types import Json
from remit_policy.notifications.slack.errors import create_api_error
from remit_rules.connectors.messages import OutboundRequest, OutboundResponse
from remit_runtime.connectors.http_client import RestrictedHttpClient
from remit_runtime.connectors.outage_responses import get_retry_after_s
from remit_runtime.errors import DependencyUnavailableError
from remit_runtime.jobs.deliveries import SEND_TIMEOUT_S, ThrottledError


def _parse_response(api_method: str, response: OutboundResponse) -> dict[str, Json]:
    if response.status == HTTPStatus.TOO_MANY_REQUESTS:
        delay = timedelta(seconds=min(get_retry_after_s(response), limits.RETRY_AFTER_S))
        raise ThrottledError(f"Slack limits the rate of {api_method}", delay)
    if response.status != HTTPStatus.OK or not isinstance(response.json, dict):
        raise DependencyUnavailableError(
            f"Slack answered {api_method} with the status {response.status} and no result"
        )
    if not response.json.get("ok"):
        raise create_api_error(api_method, str(response.json.get("error")))
    return response.json


class RestrictedWebClient(AsyncWebClient):
    """Obeys the address rules and the egress proxy, and leaves retries to its caller.

    Each method raises `DependencyUnavailableError` unless Slack answers `ok`.
    """

    def __init__(self, http_client: RestrictedHttpClient, api_url: str, token: str | None) -> None:
        super().__init__(token)
        self._http_client = http_client
        self._api_url = api_url

    @override
    async def api_call(self, api_method: str, **options: Any) -> AsyncSlackResponse:
        """POST the `json` or the `params` that a method of the base class has built."""
        params = dict(options.get("params") or {})
        token = params.pop("token", self.token)
        if options.get("json") is None:
            content_type = "application/x-www-form-urlencoded"
            body = urlencode(params)
        else:
            content_type = "application/json;charset=utf-8"
            body = json.dumps(options["json"])
        request = OutboundRequest(
            "POST",
            append_path(self._api_url, f"/{api_method}"),
            {**self.headers, "Authorization": f"Bearer {token}", "Content-Type": content_type},
            body.encode(),
            secrets_to_redact=[token],
        )
        response = await self._http_client.send(request, time.monotonic() + SEND_TIMEOUT_S)
        return AsyncSlackResponse(
            client=self,
            http_verb=request.method,
            api_url=request.url,
            req_args={},
            data=_parse_response(api_method, response),
            headers=dict(response.headers),
            status_code=response.status,
        )
