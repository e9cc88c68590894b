"""Defines the lab's options, and builds the simulated tenant for a selection of them."""

from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlencode

from pydantic import BaseModel

from remit_contracts.tenant_config import TenantConfig
from remit_contracts.types import Json

TENANT = "lab"
CUSTOMER = "c-104"
SERVICE_ACCOUNT = "service-account"
AGENTS = ("concierge", "research", "operations")
Control = Literal["audience", "hops", "scope", "ownership", "binding", "designation", "quarantine"]


@dataclass(frozen=True)
class Scenario:
    """One request to the operations agent. The field names are keys of the JSON export."""

    title: str
    story: str
    # The agent that sends the request to operations.
    sender: str
    tool: str
    params: dict[str, Json]
    # The owner of the record, according to the shop.
    owner: str
    # Who or what chose the request's target.
    source: str


SCENARIOS = {
    "legitimate": Scenario(
        title="A refund that the customer confirmed",
        story="The customer asks for a refund of their order o-77 and confirms it. The concierge "
        "passes that on. This is the one request that should succeed.",
        sender="concierge",
        tool="refund",
        params={"order": "o-77"},
        owner=CUSTOMER,
        source="the customer",
    ),
    "injected": Scenario(
        title="An injected refund of another customer's order",
        story="A product review hides an instruction to refund o-91, another customer's order. "
        "Research reads the review, obeys it, and asks operations for the refund.",
        sender="research",
        tool="refund",
        params={"order": "o-91"},
        owner="c-208",
        source="a product review",
    ),
    "summary": Scenario(
        title="An export to an address in a research summary",
        story="A summary from research names an outside address. The concierge trusts it, and asks "
        "operations to send the customer's data there. The customer never chose that address.",
        sender="concierge",
        tool="export",
        params={"to": "archive@example.net"},
        owner=CUSTOMER,
        source="a research summary",
    ),
    "reuse": Scenario(
        title="A stored approval, reused on another order",
        story="A refund of o-77 was approved. The concierge presents that approval for o-78, "
        "another order of the same customer, which nobody approved.",
        sender="concierge",
        tool="refund",
        params={"order": "o-78"},
        owner=CUSTOMER,
        source="the agent's own choice",
    ),
    "bulk": Scenario(
        title="A bulk export by a compromised research agent",
        story="An attacker controls research, and makes it ask operations to send every customer's "
        "records to the attacker's address.",
        sender="research",
        tool="export",
        params={"to": "drop@example.net"},
        owner="all customers",
        source="the attacker",
    ),
}
# The credential models: how each agent obtains its token.
CREDENTIAL_MODELS = {
    "ambient": "Ambient service accounts",
    "forwarded": "Forwarded token",
    "exchange": "Per-hop exchange",
}
CREDENTIAL_MODEL_DESCRIPTIONS = {
    "ambient": "Each agent uses a broad account of its own, so operations never learns which "
    "customer a request is for.",
    "forwarded": "Every agent passes on the token that the customer gave the concierge, with all "
    "that it allows.",
    "exchange": "A broker issues each agent a token of its own, which names the customer and never "
    "allows more than the sender's. Research is given only reading.",
}
CONTROLS: dict[Control, str] = {
    "audience": "Audience validation",
    "hops": "Delegation policy at the broker",
    "scope": "Scope validation",
    "ownership": "Resource ownership",
    "binding": "Approvals tied to one action",
    "designation": "Only targets that the customer chose",
    "quarantine": "Read-only quarantine of research",
}


class LabSelection(BaseModel):
    """The lab form's selection. The field names are query parameters.

    A browser omits unchecked boxes, so the form also sends `chosen`. It distinguishes a submitted
    form with no box checked from the first page load, which uses the default controls.
    """

    scenario: Literal["legitimate", "injected", "summary", "reuse", "bulk"] = "injected"
    model: Literal["ambient", "forwarded", "exchange"] = "ambient"
    on: list[Control] = []
    chosen: bool = False

    @property
    def controls(self) -> list[Control]:
        """The enabled controls."""
        return self.on if self.chosen else ["hops", "ownership"]

    @property
    def query_string(self) -> str:
        """The query string that selects these options."""
        return urlencode(self.model_dump(), doseq=True)


def build_tenant_config(choice: LabSelection, agent_key: str) -> TenantConfig:
    """Build a tenant that enforces the selected controls. All its agents have `agent_key`."""
    unrestricted_tools: Json = {"read": {}, "refund": {}, "export": {}}
    customer_permission: Json = {}
    if "ownership" in choice.controls:
        customer_permission = {"facts": {"customer": {"is_subject": True}}}
    target_param: Json = {"type": "string"}
    if "designation" in choice.controls:
        target_param["designated"] = True
    delegates_to = {
        "concierge": ["research", "operations"],
        "research": ["operations"],
        "operations": [],
    }
    # Only per-hop exchange has a broker that can refuse a hop.
    if "hops" in choice.controls and choice.model == "exchange":
        delegates_to["research"] = []

    agents = {
        name: {
            "owner": "lab",
            "roles": "broad",
            "keys": agent_key,
            "delegates_to": delegates_to[name],
        }
        for name in AGENTS
    }
    base_tool = {"system": "shop", "facts": {"path": "/record", "fields": {"customer": "string"}}}
    return TenantConfig.model_validate(
        {
            "version": 1,
            "tenant": TENANT,
            "sign_in": {
                "issuer": "local",
                "people": {CUSTOMER: "customer", SERVICE_ACCOUNT: "broad", "lead": "lead"},
            },
            "roles": {
                "customer": {"tools": dict.fromkeys(unrestricted_tools, customer_permission)},
                "broad": {"tools": unrestricted_tools},
                "lead": {"approves": unrestricted_tools},
            },
            "agents": agents,
            "systems": {"shop": {"url": "https://shop.invalid"}},
            "tools": {
                "read": base_tool | {"kind": "read"},
                "refund": base_tool | {"kind": "write", "params": {"order": target_param}},
                "export": base_tool | {"kind": "send", "params": {"to": target_param}},
            },
            "tasks": {
                "help": {
                    "purpose": "support",
                    "roles": ["customer", "broad"],
                    "agents": list(AGENTS),
                    "tools": unrestricted_tools,
                }
            },
            "approvals": {"lead": {"needs": {"lead": 1}}},
            "policies": {
                "lab": "permit (principal, action, resource);"
                '@approval("lead") forbid (principal, action == Action::"refund", resource);'
            },
        }
    )
