"""A tenant whose rules depend on the history of its tasks."""

import itertools
from dataclasses import dataclass

import remit
from remit_contracts.types import generate_id
from tests.helpers.actions import get_state_and_code
from tests.helpers.mock_server import MockHttpServer

SUCCEEDED = ("succeeded", None)
COLLEAGUE = "colleague@acme.example"
GATEWAY_AUDIENCE = "https://gateway.acme.example"
POLICIES = """
@id("all") permit (principal, action, resource);

@id("review-after-web") @approval("review") @description("Outsiders may have steered this.")
forbid (principal, action == Action::"mail.send", resource) when { context.labels.untrusted };

@id("read-first")
forbid (principal, action == Action::"order.refund", resource)
unless { context.history.reads.succeeded > 0 };

@id("two-reminders")
forbid (principal, action == Action::"order.remind", resource)
when { context.history.reminders.started >= 2 };
"""


def _define_tool(name, kind, system="office", call=None, **settings):
    return name, {
        "kind": kind,
        "system": system,
        "call": {"path": f"/{name}"} | (call or {}),
    } | settings


def _count_same_order(tool):
    return {"tools": tool, "params": {"order": "$params.order"}}


_ORDER = {"order": "string"}
_CREATED_FILE = {"type": "string", "designated": {"created_by": "file.create"}}
_CONTACTS = {"type": "list", "items": "email", "designated": {"read_from": {"team.read": "emails"}}}
TOOLS = dict(
    [
        _define_tool("vault.read", "read", classification="secret"),
        _define_tool("web.read", "read", untrusted=True),
        _define_tool(
            "team.read", "read", call={"result": "."}, trusted_fields={"emails": "emails"}
        ),
        _define_tool("team.invite", "send", params={"to": _CONTACTS}),
        _define_tool("mail.send", "send", "mail", params={"to": "email"}),
        _define_tool(
            "mail.reply",
            "send",
            "mail",
            params={"thread": "string"},
            facts={"path": "/threads/$params.thread", "fields": {"to": "email"}},
        ),
        _define_tool("file.create", "write", call={"object": "id"}),
        _define_tool("file.share", "write", params={"file": _CREATED_FILE}),
        _define_tool("order.read", "read", params=_ORDER),
        _define_tool(
            "order.refund",
            "write",
            params=_ORDER,
            history={"reads": _count_same_order("order.read")},
        ),
        _define_tool(
            "order.remind",
            "send",
            params=_ORDER,
            history={"reminders": _count_same_order("order.remind")},
        ),
    ]
)


def _replace_config(config):
    system = config["systems"]["library"]
    permissions = {name: {} for name in TOOLS}
    config["sign_in"]["people"] |= {"officer-2": "reader", "manager-1": "manager"}
    config["roles"]["reader"]["tools"] = permissions
    config["roles"]["manager"] = {"approves": {"mail.send": {}}}
    config["agents"]["orchestrator"]["audience"] = GATEWAY_AUDIENCE
    config["systems"] = {"office": system, "mail": system | {"accepts": ["public", "internal"]}}
    config["tools"] = dict(TOOLS)
    config["tasks"]["review"]["tools"] = permissions
    config["approvals"] = {"review": {"needs": {"manager": 1}}}
    config["policies"] = {"policies.cedar": POLICIES}


def create_office(create_tenant):
    """Return a new tenant that has `TOOLS` and `POLICIES`, on a mock server."""
    file_ids = itertools.count(1)
    responses = {
        "/file.create": lambda _: {"id": next(file_ids)},
        "/team.read": {"emails": ["colleague@ACME.example"], "note": "outsider@other.example"},
    }
    return create_tenant(_replace_config, "compliance", MockHttpServer(responses))


@dataclass
class Work:
    """An agent with a mandate."""

    agent: remit.Agent
    mandate: remit.Mandate

    def act(self, tool, params=None, **options):
        """Submit a new action, and return its outcome."""
        return self.agent.act(self.mandate, tool, params or {}, key=generate_id(), **options)

    def call(self, tool, **params):
        """Submit a new action, and return its state and code."""
        return get_state_and_code(self.act(tool, params))


def open_work(office):
    """Open a new task."""
    mandate = office.create_person("officer-1").open_task("review", agent="orchestrator")
    return Work(office.create_agent("orchestrator"), mandate)


def open_session(office, person="officer-1"):
    """Open or resume the gateway session of `person`."""
    agent = office.create_agent("orchestrator")
    token = office.stack.home.sign_in(person, audience=GATEWAY_AUDIENCE)
    return Work(agent, agent.open_session("review", token=token))
