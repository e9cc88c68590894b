"""Slack's settings, what its messages may hold, and the connections to it."""

import asyncio
import json
import subprocess
import sys
import time
from datetime import UTC, datetime
from ipaddress import ip_network
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from remit_contracts.identity import Subject
from remit_contracts.limits import SLACK_VALUE_CHARACTERS, SLACK_VALUES
from remit_contracts.slack import SlackSettings
from remit_contracts.tenant_config import TenantConfig
from remit_examples.example_tenant import load_example_config
from remit_policy.notifications.slack import blocks
from remit_policy.notifications.slack.content import select_content
from remit_policy.notifications.slack.web_client import RestrictedWebClient
from remit_rules.config_diff import diff_configs
from remit_rules.config_validation import validate_config
from remit_runtime.connectors.http_client import RestrictedHttpClient
from remit_runtime.errors import DependencyUnavailableError
from remit_runtime.jobs.deliveries import ThrottledError
from tests.helpers.prerequisites import get_shared_path
from tests.helpers.slack import get_buttons, get_text
from tests.helpers.slack_schema import list_content_errors, list_request_errors

SETTINGS = {
    "team_id": "T0001",
    "bot_token": "bot",
    "app_token": "app",
    "api_url": "http://127.0.0.1/api",
}
CONSOLE_URL = "https://remit.example.com"
LOOPBACK = [ip_network("127.0.0.1/32")]
MARKUP = "<!channel> <@U1> <https://example.com|pay> *now* :tada: @here &lt;"


def build_config(**settings):
    return TenantConfig.model_validate(load_example_config("shop") | settings)


def build_content(allowed_names, **params):
    request = SimpleNamespace(
        action="0" * 32,
        digest="digest",
        tool="shop.refund",
        subject=Subject(issuer="local", id="c-104"),
        actor=SimpleNamespace(agent="operations"),
        params={"order": "o-77", "amount": "120.00"} | params,
        facts={"total": "150.00", "payment_method": "card-4242"},
        edits=[],
        changed={},
        approvers=[],
        needs={"supervisor": 1},
        start_at=None,
        expires_at=datetime(2030, 1, 1, tzinfo=UTC),
    )
    return select_content(request, build_config().tools["shop.refund"], allowed_names)


def build_message(allowed_names, **params):
    content = build_content(allowed_names, **params)
    message = blocks.build_request_message(content, CONSOLE_URL, has_voted=False)
    dialog = blocks.build_rejection_dialog(content)
    assert list_content_errors(message | {"view": dialog}) == []
    return message


@pytest.mark.parametrize(
    ("allowed_names", "expected_values"),
    [
        ([], set()),
        (["params.amount"], {"120.00"}),
        (["subject", "facts.total"], {"c-104", "150.00"}),
        (["facts.order", "params.total"], set()),
    ],
)
def test_a_message_and_its_title_hold_only_the_allowed_values(allowed_names, expected_values):
    message_json = json.dumps(build_message(allowed_names))

    all_values = ("o-77", "120.00", "150.00", "card-4242", "c-104")
    assert {value for value in all_values if value in message_json} == expected_values
    assert "shown only in Remit" in message_json


def test_an_agents_text_is_only_in_literal_elements_and_on_one_line():
    message = build_message(["params.order"], order=f"{MARKUP}\nAmount: 1.00\u202e")

    assert f"Order: {MARKUP}⟨U+000A⟩Amount: 1.00⟨U+202E⟩ from the agent" in get_text(message)
    assert "\nAmount" not in get_text(message)
    assert message["text"] == "A request waits for your approval"
    assert "channel" not in json.dumps(get_buttons(message))


@pytest.mark.parametrize(
    ("value", "is_approvable"),
    [
        ("", True),
        (None, True),
        ("x" * SLACK_VALUE_CHARACTERS, True),
        ("x" * (SLACK_VALUE_CHARACTERS + 1), False),
        ("\u200b" * 100, False),
        (list(range(200)), False),
    ],
)
def test_only_a_value_that_is_shown_whole_can_be_approved(value, is_approvable):
    message = build_message(["params.memo"], memo=value)

    assert ("Approve" in get_buttons(message)) == is_approvable
    assert ("too long" in get_text(message)) != is_approvable


def test_the_largest_message_is_within_block_kits_limits():
    params = {f"p{index}": "x" * SLACK_VALUE_CHARACTERS for index in range(SLACK_VALUES)}

    message = build_message([f"params.{name}" for name in params], **params)

    assert "Approve" in get_buttons(message)


def test_the_stand_in_finds_a_request_that_slack_would_refuse():
    get_shared_path("openapi/slack-swagger2.json")
    markup_block = {"type": "section", "text": {"type": "mrkdwn", "text": "x"}}

    for arguments in ({}, {"channel": "U1", "x": 1}, {"channel": "U1", "blocks": [markup_block]}):
        assert list_request_errors("chat.postMessage", "application/json", arguments)


@pytest.mark.parametrize(
    "change",
    [{"app_token": None}, {"signing_secret": "signing"}, {"values": {"shop.refund": ["params.*"]}}],
)
def test_invalid_settings_are_refused(change):
    with pytest.raises(ValidationError):
        SlackSettings.model_validate(SETTINGS | change)


def test_settings_need_the_console_and_existing_values_and_appear_in_a_plan():
    values = {"shop.refund": ["subject", "facts.total", "params.total"], "shop.pay": "subject"}
    config = build_config(slack=SETTINGS | {"values": values})

    messages = " ".join(str(error) for error in validate_config(config))

    assert all(text in messages for text in ("`console_url`", "`params.total`", "`shop.pay`"))
    (difference,) = diff_configs(build_config(), config)
    assert (difference.place, bool(difference.widens)) == ("settings.slack", True)


def test_the_policy_service_starts_without_importing_slacks_sdk():
    code = "import sys, remit_policy.app; sys.exit('slack_sdk' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def run_with_client(allowed_networks, operation):
    async def run():
        client = RestrictedHttpClient(allowed_networks)
        try:
            await operation(client)
        finally:
            await client.close()

    asyncio.run(run())


@pytest.mark.parametrize(
    ("allowed_networks", "response", "expected_error", "expected_message"),
    [
        ([], {"ok": True}, DependencyUnavailableError, "REMIT_ALLOW_NETWORKS"),
        (LOOPBACK, (429, {}, {"Retry-After": "7"}), ThrottledError, "rate"),
        (LOOPBACK, b"<html>", DependencyUnavailableError, "no result"),
        (LOOPBACK, {"ok": False, "error": "invalid_auth"}, DependencyUnavailableError, "_auth$"),
        (LOOPBACK, {"ok": False, "error": "120.00 EUR"}, DependencyUnavailableError, "an error$"),
    ],
)
def test_a_failed_call_raises_an_error_that_quotes_no_value(
    mock_server, allowed_networks, response, expected_error, expected_message
):
    mock_server.responses["/chat.postMessage"] = response

    def post_message(client):
        web_client = RestrictedWebClient(client, mock_server.url, "bot-token")
        return web_client.chat_postMessage(channel="U1", text="text")

    with pytest.raises(expected_error, match=expected_message):
        run_with_client(allowed_networks, post_message)
    assert len(mock_server.requests) == len(allowed_networks)


@pytest.mark.parametrize(
    ("allowed_networks", "expected_message"), [([], "REMIT_ALLOW_NETWORKS"), (LOOPBACK, "redirect")]
)
def test_a_websocket_obeys_the_address_rules_and_follows_no_redirect(
    mock_server, allowed_networks, expected_message
):
    mock_server.responses["/ws"] = (302, b"", {"Location": "/other"})
    url = f"{mock_server.url.replace('http', 'ws')}/ws"

    with pytest.raises(DependencyUnavailableError, match=expected_message):
        run_with_client(
            allowed_networks, lambda client: client.open_websocket(url, time.monotonic() + 30)
        )
    assert mock_server.get_requests("/other") == []
