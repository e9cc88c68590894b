"""Delivery to Splunk's HTTP Event Collector (HEC), with and without indexer acknowledgment."""

import json
import uuid

import httpx
import pytest

from remit_cli.soc_destinations import DeliveryError, SplunkDestination
from tests.helpers.mock_server import respond_in_sequence

EVENT_PATH = "/services/collector/event"
ACK_PATH = "/services/collector/ack"
CHANNEL_HEADER = "X-Splunk-Request-Channel"
TOKEN = "hec-token-1"
SUCCESS = {"text": "Success", "code": 0}


def deliver_event(url, **options):
    with httpx.Client() as http_client:
        SplunkDestination(url, TOKEN, **options).deliver_events(http_client, [{"time": 1500}])


def accept_only_with_channel(request):
    if CHANNEL_HEADER not in request.headers:
        return 400, {"text": "Data channel is missing", "code": 10}
    return SUCCESS | {"ackId": 0}


def test_delivery_waits_for_the_acknowledgment_on_the_same_channel(mock_server):
    mock_server.responses[EVENT_PATH] = accept_only_with_channel
    mock_server.responses[ACK_PATH] = respond_in_sequence(
        {"acks": {"0": False}}, {"acks": {"0": True}}
    )
    deliver_event(mock_server.url + EVENT_PATH)

    assert [request.path for request in mock_server.requests] == [EVENT_PATH, ACK_PATH, ACK_PATH]
    assert json.loads(mock_server.requests[1].body) == {"acks": [0]}
    (channel,) = {request.headers[CHANNEL_HEADER] for request in mock_server.requests}
    assert str(uuid.UUID(channel)) == channel


@pytest.mark.parametrize("suffix", ["", "/", "/event", "/event/", "/event/1.0"])
def test_the_acknowledgment_endpoint_is_beside_the_event_endpoint(mock_server, suffix):
    event_path = f"/proxy/services/collector{suffix}"
    mock_server.responses[event_path] = accept_only_with_channel
    mock_server.responses[f"/proxy{ACK_PATH}"] = {"acks": {"0": True}}
    deliver_event(mock_server.url + event_path, ack_timeout_s=0)
    assert mock_server.requests[-1].path == f"/proxy{ACK_PATH}"


@pytest.mark.parametrize("reply", [SUCCESS, b"OK"])
def test_a_token_without_acknowledgment_needs_one_request(mock_server, reply):
    mock_server.responses[EVENT_PATH] = reply
    deliver_event(mock_server.url + EVENT_PATH)
    assert len(mock_server.requests) == 1


@pytest.mark.parametrize("ack_reply", [{"acks": {"0": False}}, {"acks": {"1": True}}, [], b"OK"])
def test_unacknowledged_events_are_not_delivered(mock_server, ack_reply):
    mock_server.responses |= {EVENT_PATH: accept_only_with_channel, ACK_PATH: ack_reply}
    with pytest.raises(DeliveryError, match="did not index"):
        deliver_event(mock_server.url + EVENT_PATH, ack_timeout_s=0)


@pytest.mark.parametrize(
    ("reply", "expected_cause"),
    [
        ({"text": "Invalid token", "code": 4}, " (HEC code 4: Invalid token)"),
        ({"text": f"{TOKEN} is disabled", "code": 1}, " (HEC code 1: [token] is disabled)"),
        ({"text": "x" * 1000, "code": 4}, f" (HEC code 4: {'x' * 188})"),
        (b"<html>Forbidden</html>", ""),
    ],
)
def test_a_refusal_quotes_the_cause_without_the_token(mock_server, reply, expected_cause):
    mock_server.responses[EVENT_PATH] = (403, reply)
    with pytest.raises(DeliveryError) as raised:
        deliver_event(mock_server.url + EVENT_PATH)
    assert str(raised.value) == f"it answered 403{expected_cause}"
