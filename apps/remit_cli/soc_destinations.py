"""Delivers OCSF events to Splunk's HTTP Event Collector (HEC), or to a webhook."""

import json
import re
import time
import uuid
from typing import Protocol

import httpx
from standardwebhooks import Webhook

from remit_contracts.types import Json, get_current_time
from remit_rules.templates import get_by_path

_ACK_TIMEOUT_S = 300
_ACK_POLL_INTERVAL_S = 0.5
_MAX_ERROR_TEXT_CHARACTERS = 200
# What may follow `/services/collector` in the path of HEC's event endpoint.
_EVENT_PATH_SUFFIX = re.compile(r"(/event)?(/1\.0)?/?\Z")


class DeliveryError(Exception):
    """The destination did not confirm every event, so they must be sent again."""


class Destination(Protocol):
    """Receives events. Its constructor raises if the URL or the secret is malformed."""

    def deliver_events(self, http_client: httpx.Client, events: list[Json]) -> None:
        """Send `events`. Raise `DeliveryError` unless all of them are confirmed."""


def get_timestamp_s(event: Json) -> float:
    """Return the Unix time of an OCSF event, whose `time` is in milliseconds."""
    return float(event["time"] / 1000)


def _post_json(
    http_client: httpx.Client, url: httpx.URL, body: str, headers: dict[str, str]
) -> httpx.Response:
    try:
        return http_client.post(
            url, content=body, headers=headers | {"Content-Type": "application/json"}
        )
    except httpx.RequestError as error:
        raise DeliveryError(type(error).__name__) from None


class SplunkDestination:
    """Sends batches to HEC. If `token` has indexer acknowledgment, it waits for the indexing."""

    def __init__(self, url: str, token: str, ack_timeout_s: float = _ACK_TIMEOUT_S) -> None:
        self._event_url = httpx.URL(url)
        ack_path = _EVENT_PATH_SUFFIX.sub("/ack", self._event_url.path, count=1)
        self._ack_url = self._event_url.copy_with(path=ack_path)
        self._ack_timeout_s = ack_timeout_s
        self._token = token
        # A token with indexer acknowledgment requires a channel, and any other token accepts one.
        self._channel = str(uuid.uuid4())

    def deliver_events(self, http_client: httpx.Client, events: list[Json]) -> None:
        """Send `events` in one request."""
        metadata = {"source": "remit", "sourcetype": "ocsf"}
        lines = [
            json.dumps({"time": get_timestamp_s(event), **metadata, "event": event})
            for event in events
        ]
        reply = self._send_request(http_client, self._event_url, "\n".join(lines))
        ack_id = get_by_path(reply, "ackId")
        if ack_id is not None:
            self._wait_for_ack(http_client, ack_id)

    def _wait_for_ack(self, http_client: httpx.Client, ack_id: int) -> None:
        deadline = time.monotonic() + self._ack_timeout_s
        while True:
            reply = self._send_request(http_client, self._ack_url, json.dumps({"acks": [ack_id]}))
            if get_by_path(reply, f"acks.{ack_id}") is True:
                return
            if time.monotonic() >= deadline:
                raise DeliveryError(f"Splunk did not index the events in {self._ack_timeout_s} s")
            time.sleep(_ACK_POLL_INTERVAL_S)

    def _send_request(self, http_client: httpx.Client, url: httpx.URL, body: str) -> Json:
        """Return the JSON of HEC's response, or None if it has none. Raise if HEC refuses."""
        headers = {
            "Authorization": f"Splunk {self._token}",
            "X-Splunk-Request-Channel": self._channel,
        }
        response = _post_json(http_client, url, body, headers)
        try:
            reply = response.json()
        except ValueError:
            reply = None
        if not response.is_success:
            raise DeliveryError(f"it answered {response.status_code}{self._format_cause(reply)}")
        return reply

    def _format_cause(self, reply: Json) -> str:
        text = get_by_path(reply, "text")
        if text is None:
            return ""
        cause = f"HEC code {get_by_path(reply, 'code')}: {text}".replace(self._token, "[token]")
        return f" ({cause[:_MAX_ERROR_TEXT_CHARACTERS]})"


class WebhookDestination:
    """Sends each event in a request that is signed as Standard Webhooks specifies."""

    def __init__(self, url: str, secret: str) -> None:
        self._url = httpx.URL(url)
        self._signer = Webhook(secret)

    def deliver_events(self, http_client: httpx.Client, events: list[Json]) -> None:
        """Send `events` in order, up to the first failure."""
        for event in events:
            event_id = event["metadata"]["uid"]
            signed_at = get_current_time()
            body = json.dumps(event)
            headers = {
                "webhook-id": event_id,
                "webhook-timestamp": str(int(signed_at.timestamp())),
                "webhook-signature": self._signer.sign(event_id, signed_at, body),
            }
            response = _post_json(http_client, self._url, body, headers)
            if not response.is_success:
                raise DeliveryError(f"it answered {response.status_code}")
