"""A stand-in for a Slack workspace on loopback: the Web API, Socket Mode and its users' clicks."""

import asyncio
import hashlib
import hmac
import itertools
import json
import re
import secrets
import time
from collections import deque
from contextlib import contextmanager
from urllib.parse import urlencode

from aiohttp import web

from remit_examples.systems.base import Backend, run_in_background
from tests.helpers.config_edits import set_config_value
from tests.helpers.http import send_http_request
from tests.helpers.polling import wait_until
from tests.helpers.slack_schema import list_content_errors, list_request_errors

TEAM_ID = "T0001"
SECRETS = {
    "slack-bot": "bot-token-for-tests",
    "slack-app": "app-token-for-tests",
    "slack-signing": "signing-secret-for-tests",
}
LINK_CODE = re.compile(r"[A-Z0-9]{4}-[A-Z0-9]{4}")


def get_text(message):
    """Return the rich text of a message or a dialog, with a line for each section."""
    return "\n".join(
        "".join(element.get("text", "") for element in section["elements"])
        for block in message["blocks"]
        if block["type"] == "rich_text"
        for section in block["elements"]
    )


def get_buttons(message):
    """Return the buttons of a message, by label."""
    return {
        button["text"]["text"]: button
        for block in message["blocks"]
        if block["type"] == "actions"
        for button in block["elements"]
    }


def build_signature_headers(body, secret=SECRETS["slack-signing"], age_s=0):
    timestamp = str(int(time.time()) - age_s)
    digest = hmac.new(secret.encode(), f"v0:{timestamp}:{body}".encode(), hashlib.sha256)
    return {"X-Slack-Request-Timestamp": timestamp, "X-Slack-Signature": f"v0={digest.hexdigest()}"}


def build_click(user_id, message, label, team_id=TEAM_ID):
    """Return the payload of a click on a button of `message`."""
    button = get_buttons(message)[label]
    return {
        "type": "block_actions",
        "team": {"id": team_id},
        "user": {"id": user_id, "team_id": team_id},
        "trigger_id": secrets.token_hex(8),
        "container": {"type": "message", "channel_id": f"D{user_id}", "message_ts": message["ts"]},
        "message": message,
        "actions": [{name: button[name] for name in button.keys() & {"action_id", "value"}}],
    }


def build_submission(user_id, view, note):
    """Return the payload of a submitted dialog that has one input."""
    (block,) = [block for block in view["blocks"] if block["type"] == "input"]
    value = {block["element"]["action_id"]: {"type": "plain_text_input", "value": note}}
    return {
        "type": "view_submission",
        "team": {"id": TEAM_ID},
        "user": {"id": user_id, "team_id": TEAM_ID},
        "trigger_id": secrets.token_hex(8),
        "view": view | {"state": {"values": {block["block_id"]: value}}},
    }


class MockSlack(Backend):
    """One tenant's workspace. A call that Slack would refuse is added to `errors`.

    `messages` holds what each user sees now. `failures` holds pairs of a method and the response
    that its next call gets.
    """

    def __init__(self):
        super().__init__(allow_anonymous=True)
        self.tenant = None
        self.calls = []
        self.errors = []
        self.failures = deque()
        self.messages = []
        self.sockets = []
        self._acknowledgments = {}
        self._sequence = itertools.count(1)

    def list_routes(self):
        return [web.post("/api/{method}", self._handle_call), web.get("/ws", self._handle_socket)]

    def build_config_edit(self, transport="signing_secret", values=None):
        """Return an edit that gives the shop this workspace, and lets its rule use it."""
        secret_name = {"signing_secret": "slack-signing", "app_token": "slack-app"}[transport]
        settings = {
            "team_id": TEAM_ID,
            "bot_token": "slack-bot",
            transport: secret_name,
            "api_url": f"{self.url}/api",
            "values": {"shop.refund": values} if values else {},
        }

        def edit(config):
            config["slack"] = settings
            config["console_url"] = self.tenant.stack.addresses["console"]
            set_config_value("approvals/supervisor/channels", ["slack"])(config)

        return edit

    def list_calls(self, method):
        return [arguments for name, arguments in self.calls if name == method]

    def list_messages(self, user_id):
        return [message for message in self.messages if message["channel"] == f"D{user_id}"]

    def wait_for_message(self, user_id, text):
        """Return the first of a user's messages that contains `text`, once there is one."""
        messages = wait_until(
            lambda: [item for item in self.list_messages(user_id) if text in get_text(item)]
        )
        return messages[0]

    def post_body(self, body, headers):
        path = f"/v1/tenants/{self.tenant.tenant}/slack/events"
        headers = headers | {"Content-Type": "application/x-www-form-urlencoded"}
        stack = self.tenant.stack
        return send_http_request(stack, "policy", "POST", path, content=body, headers=headers)

    def send_payload(self, payload):
        """Send a payload by the tenant's transport, and return its acknowledgment's body."""
        if "app_token" in self.tenant.config["slack"]:
            wait_until(lambda: self.sockets)
            return run_in_background(self._send_envelope(payload)).result(30)
        body = urlencode(payload if "command" in payload else {"payload": json.dumps(payload)})
        response = self.post_body(body, build_signature_headers(body))
        assert response.status_code == 200, response.text
        return response.json() if response.content else None

    def send_click(self, payload):
        """Send a click, and return the text that only its user is shown, if there is any."""
        call_count = len(self.list_calls("chat.postEphemeral"))
        assert self.send_payload(payload) is None
        notices = self.list_calls("chat.postEphemeral")[call_count:]
        assert all(notice["user"] == payload["user"]["id"] for notice in notices)
        return get_text(notices[0]) if notices else None

    def click_button(self, user_id, message, label):
        return self.send_click(build_click(user_id, message, label))

    def run_command(self, user_id, text, team_id=TEAM_ID):
        """Send the slash command, and return the text of its response."""
        user = {"team_id": team_id, "user_id": user_id, "user_name": user_id.lower()}
        response = self.send_payload(
            {"command": "/remit", "text": text, "trigger_id": secrets.token_hex(8), **user}
        )
        assert list_content_errors(response) == []
        return get_text(response)

    def link_account(self, person, user_id):
        code = person.start_slack_link().pending.code
        (confirmation_code,) = LINK_CODE.findall(self.run_command(user_id, f"link {code}"))
        return person.confirm_slack_link(confirmation_code)

    def request_reconnection(self):
        """Tell the app that its newest connection will soon be closed."""
        message = {"type": "disconnect", "reason": "warning"}
        run_in_background(self.sockets[-1].send_json(message)).result()

    async def _send_envelope(self, payload):
        envelope_id = secrets.token_hex(8)
        acknowledgment = self._acknowledgments[envelope_id] = asyncio.Future()
        kind = "slash_commands" if "command" in payload else "interactive"
        await self.sockets[-1].send_json(
            {"type": kind, "envelope_id": envelope_id, "payload": payload}
        )
        return await acknowledgment

    async def _handle_socket(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"type": "hello"})
        self.sockets.append(socket)
        try:
            async for frame in socket:
                message = frame.json()
                self._acknowledgments.pop(message["envelope_id"]).set_result(message.get("payload"))
        finally:
            self.sockets.remove(socket)
        return socket

    async def _handle_call(self, request):
        method = request.match_info["method"]
        is_json = request.content_type == "application/json"
        arguments = await request.json() if is_json else dict(await request.post())
        self.errors += list_request_errors(method, request.content_type, arguments)
        token = SECRETS["slack-app" if method == "apps.connections.open" else "slack-bot"]
        if request.headers["Authorization"] != f"Bearer {token}":
            self.errors.append(f"{method} has the wrong token")
        if self.failures and self.failures[0][0] == method:
            return self.failures.popleft()[1]
        result = self._apply_call(method, arguments)
        self.calls.append((method, arguments))
        return web.json_response({"ok": True} | result)

    def _apply_call(self, method, arguments):
        if method == "apps.connections.open":
            return {"url": f"{self.url.replace('http', 'ws')}/ws?ticket={secrets.token_hex(8)}"}
        if method == "chat.postMessage":
            channel = "D" + arguments["channel"].removeprefix("D")
            address = {"channel": channel, "ts": f"1700000000.{next(self._sequence):06}"}
            self.messages.append(arguments | address)
            return address
        if method == "chat.update":
            addresses = [(message["channel"], message["ts"]) for message in self.messages]
            self.messages[addresses.index((arguments["channel"], arguments["ts"]))] = arguments
        return {}


@contextmanager
def connect_slack(tenant, edit=None, **options):
    """Yield a running `MockSlack` that `tenant` uses. No call to it may be invalid."""
    slack = MockSlack()
    slack.tenant = tenant
    slack.start()
    for name, value in SECRETS.items():
        tenant.write_secret("policy", name, value)
    slack.build_config_edit(**options)(tenant.config)
    tenant.apply(edit)
    try:
        yield slack
    finally:
        # This closes the tenant's connections, and discards its deliveries.
        tenant.apply(lambda config: config.pop("slack", None))
        slack.stop()
    assert slack.errors == []
