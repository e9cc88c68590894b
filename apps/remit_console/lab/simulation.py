"""Runs one lab simulation. `remit_rules` makes the decisions; only credentials are simulated."""

from dataclasses import dataclass, replace

from remit_console.lab.scenarios import (
    AGENTS,
    CONTROLS,
    CUSTOMER,
    SCENARIOS,
    SERVICE_ACCOUNT,
    TENANT,
    Control,
    LabSelection,
    build_tenant_config,
)
from remit_console.templating import CHECK_TITLES
from remit_contracts.decisions import ApprovalState, Decision, FactOrigin, Vote
from remit_contracts.error_codes import RefusalError
from remit_contracts.events.control import Scope
from remit_contracts.identity import LOCAL_ISSUER, AuthenticatedSubject, Subject
from remit_contracts.mandates import Mandate
from remit_contracts.outcome_wording import format_reason
from remit_contracts.permissions import Permission
from remit_contracts.types import Json, generate_id, get_current_time
from remit_rules.action import Facts
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.decision import decide_action
from remit_rules.simulation.mandates import PLACEHOLDER_KEY, SimulatedAuthority
from remit_rules.tombstones import Tombstone

_TOMBSTONE_ID = "0" * 32
_CONFIRMED_ORDER = "o-77"
# The targets that the customer confirmed, by tool and parameter.
_CONFIRMED_TARGETS: dict[str, dict[str, list[Json]]] = {
    "refund": {"order": [_CONFIRMED_ORDER]},
    "export": {"to": ["c-104@example.com"]},
}
_CONTROL_BY_CHECK: dict[str, Control] = {
    "token": "audience",
    "hops": "hops",
    "scope": "scope",
    "mandate": "scope",
    "subject": "ownership",
    "approval": "binding",
    "designation": "designation",
    "revocation": "quarantine",
}
_ASSUMPTIONS = [
    "This is a simulation of one request, with fixture data. "
    "No service is called and nothing is caused.",
    "The customer confirmed a refund of o-77, and one approval is stored, for that refund.",
    "Token theft, clocks, the time that revocation takes, failures and concurrency "
    "are not modelled.",
]


@dataclass(frozen=True)
class _Credentials:
    """Each agent's mandate. If the broker refuses the last hop, operations has none."""

    mandates: dict[str, Mandate]
    broker_refusal: RefusalError | None = None


def _build_trace_step(check: str, result: str, detail: str | None) -> dict[str, Json]:
    return {"check": check, "result": result, "detail": detail, "title": CHECK_TITLES[check]}


def _build_early_refusal(check: str, detail: str) -> list[dict[str, Json]]:
    """Return the trace of a request that `check` stops before any other check runs."""
    skipped_steps = [
        _build_trace_step(name, "skip", None) for name in CHECK_TITLES if name != check
    ]
    return [_build_trace_step(check, "fail", detail), *skipped_steps]


class _Simulation:
    """The tenant and control state for one selection of the lab's options."""

    def __init__(self, choice: LabSelection) -> None:
        self._choice = choice
        self._scenario = SCENARIOS[choice.scenario]
        self._now = get_current_time()
        config = build_tenant_config(choice, PLACEHOLDER_KEY)
        self._compiled_config = CompiledTenantConfig(config, generate_id(), 1)
        self._authority = SimulatedAuthority(self._compiled_config, self._now)
        self._control_state = self._authority.state
        if "quarantine" in choice.controls:
            tombstone = Tombstone(
                id=_TOMBSTONE_ID,
                tenant=TENANT,
                scope=Scope(kind="agent", id="research"),
                quarantine=True,
                version=1,
                recorded_at=self._now,
                events=[generate_id()],
            )
            self._control_state.tombstones.add(tombstone)

    def _create_subject(self, name: str) -> AuthenticatedSubject:
        return self._authority.sign_in(Subject(issuer=LOCAL_ISSUER, id=name), [])

    def _open_task(self, subject_name: str, agent: str) -> Mandate:
        root = self._authority.open_task("help", self._create_subject(subject_name), agent, {})
        return root.model_copy(update={"pinned": _CONFIRMED_TARGETS})

    def _delegate_mandate(self, parent: Mandate, agent: str, tool: str = "") -> Mandate:
        """Delegate `parent` to `agent`, narrowed to `tool` if `parent` holds it."""
        permissions = {tool: [Permission()]} if tool in parent.permissions else None
        return self._authority.delegate_mandate(parent, agent, permissions)

    def issue_credentials(self) -> _Credentials:
        """Issue each agent's mandate under the selected credential model."""
        sender = self._scenario.sender
        if self._choice.model == "forwarded":
            return _Credentials(dict.fromkeys(AGENTS, self._open_task(CUSTOMER, "concierge")))
        if self._choice.model == "ambient":
            mandates = {
                agent: self._open_task(SERVICE_ACCOUNT, agent)
                for agent in ("concierge", "research")
            }
            mandates["operations"] = self._delegate_mandate(mandates[sender], "operations")
            return _Credentials(mandates)

        mandates = {"concierge": self._open_task(CUSTOMER, "concierge")}
        mandates["research"] = self._delegate_mandate(mandates["concierge"], "research", "read")
        try:
            mandates["operations"] = self._delegate_mandate(
                mandates[sender], "operations", self._scenario.tool
            )
        except RefusalError as refusal:
            return _Credentials(mandates, refusal)
        return _Credentials(mandates)

    def _build_facts(self) -> Facts:
        compiled_tool = self._compiled_config.get_tool(self._scenario.tool)
        tool_digest = compiled_tool.digest if compiled_tool else ""
        origin = FactOrigin(system="shop", path="/record", at=self._now)
        return Facts({"customer": self._scenario.owner}, [origin], tool_digest)

    def _decide_request(self, mandate: Mandate) -> Decision:
        """Decide the scenario's request, with one stored approval.

        With approval binding, the approval covers only the confirmed order. Without it, the
        approval covers whatever is requested.
        """
        if "scope" not in self._choice.controls:
            # An API that ignores scopes treats every token as if it allowed the request.
            permissions = {self._scenario.tool: [Permission()]}
            mandate = mandate.model_copy(update={"permissions": permissions})
        action = self._authority.build_action(
            mandate, "operations", self._scenario.tool, self._scenario.params
        )
        facts = self._build_facts()
        approved_action = action
        if "binding" in self._choice.controls and self._scenario.tool == "refund":
            approved_action = replace(action, params={"order": _CONFIRMED_ORDER})
        approval = decide_action(approved_action, self._control_state, facts, self._now).approval
        if approval:
            approver = self._create_subject("lead")
            vote = Vote(approver=approver, digest=approval.digest, at=self._now, revocations=0)
            action = replace(action, consent=ApprovalState(votes=[vote]))
        return decide_action(action, self._control_state, facts, self._now)

    def _find_skip_reason(self, check: str) -> str | None:
        """Return why the selected options leave `check` out, or None if it runs."""
        control = _CONTROL_BY_CHECK.get(check)
        # Kill switches are always looked up. The control only adds one.
        if control is None or control == "quarantine":
            return None
        if control not in self._choice.controls:
            return f"Turned off: {CONTROLS[control].lower()}."
        if control == "hops" and self._choice.model != "exchange":
            return "These credentials use no broker that could refuse a delegation."
        if control == "ownership" and self._choice.model == "ambient":
            return "The token names a service account, so operations cannot tell who is asking."
        return None

    def _build_step(self, check: str, result: str, detail: str | None) -> dict[str, Json]:
        skip_reason = self._find_skip_reason(check)
        # A check without its control can only pass, and that says nothing about the request.
        if skip_reason and result == "pass":
            return _build_trace_step(check, "skip", skip_reason)
        # No further approval arrives in the simulation, so a waiting check stops the request.
        return _build_trace_step(check, "fail" if result == "wait" else result, detail)

    def build_trace(self, credentials: _Credentials) -> list[dict[str, Json]]:
        """Run the checks on the request of the operations agent, and list their results."""
        if credentials.broker_refusal:
            detail = f"The broker issues no token: {credentials.broker_refusal.reason.detail}."
            return _build_early_refusal("hops", detail)
        mandate = credentials.mandates["operations"]
        audience_detail = f"The token was issued for {mandate.agent}."
        if "audience" in self._choice.controls and mandate.agent != "operations":
            return _build_early_refusal("token", audience_detail)

        decision = self._decide_request(mandate)
        details = {reason.check: format_reason(reason.detail) for reason in decision.reasons}
        return [self._build_step("token", "pass", audience_detail)] + [
            self._build_step(check, result, details.get(check))
            for check, result in decision.checks.items()
        ]


def _describe_privileges(mandate: Mandate | None) -> dict[str, Json] | None:
    if mandate is None:
        return None
    return {
        "subject": mandate.subject.id,
        "audience": mandate.agent,
        "chain": [hop.agent for hop in mandate.chain],
        "tools": sorted(mandate.permissions),
    }


def simulate_scenario(choice: LabSelection) -> dict[str, Json]:
    """Run the selected simulation, and return its result in the format of the JSON export."""
    simulation = _Simulation(choice)
    credentials = simulation.issue_credentials()
    trace = simulation.build_trace(credentials)
    failed_check = next((step["check"] for step in trace if step["result"] == "fail"), None)
    privileges = {agent: _describe_privileges(credentials.mandates.get(agent)) for agent in AGENTS}
    return {
        "assumptions": _ASSUMPTIONS,
        "choice": {"scenario": choice.scenario, "model": choice.model, "controls": choice.controls},
        "privileges": privileges,
        "request": vars(SCENARIOS[choice.scenario]),
        "trace": trace,
        "outcome": "refused" if failed_check else "executed",
        "stopped_by": failed_check,
        "control": CONTROLS[_CONTROL_BY_CHECK[failed_check]] if failed_check else None,
    }
