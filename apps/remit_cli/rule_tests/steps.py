"""Runs the steps of one test in a simulation."""

from dataclasses import replace
from datetime import datetime
from typing import NamedTuple, assert_never

from remit_cli.rule_tests.json_data import convert_to_received_data, encode_data
from remit_cli.rule_tests.stubs import InvalidStepError, StubbedSystems
from remit_contracts.canonical_json import parse_json_floats_as_strings
from remit_contracts.error_codes import RefusalError
from remit_contracts.identity import GRANT_ISSUER, AuthenticatedSubject, Subject
from remit_contracts.mandates import Mandate
from remit_contracts.rule_tests import (
    AnyStep,
    ApproveStep,
    CallStep,
    DelegateStep,
    OpenStep,
    RejectStep,
    SignedInPerson,
    WaitStep,
)
from remit_contracts.suggestions import describe_choices
from remit_contracts.types import Json, parse_duration
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.normalization import FieldValidationError, normalize_fields
from remit_rules.simulation.actions import ActionSimulator, SimulatedAction, SimulatedIntent
from remit_rules.simulation.mandates import SimulatedAuthority


class StepOutcome(NamedTuple):
    """The state of the step's action. A step without one has `succeeded` or is `refused`.

    With `is_response_refused`, the reason is why an approval or a rejection was not accepted.
    """

    actual: SimulatedAction
    is_response_refused: bool = False


class _AliasTable[T]:
    """The mandates or the actions of a test. The key None is the latest."""

    def __init__(self, label: str, creating_step: str) -> None:
        self._label = label
        self._creating_step = creating_step
        self._values: dict[str | None, T] = {}

    def add(self, alias: str | None, value: T) -> None:
        self._values[None] = value
        self._values[alias] = value

    def get(self, alias: str | None) -> T:
        if alias in self._values:
            return self._values[alias]
        if alias is None:
            raise InvalidStepError(f"this step needs an earlier `{self._creating_step}` step")
        choices = describe_choices(alias, filter(None, self._values))
        raise InvalidStepError(f"`{alias}` is not among the {self._label} named by `as`: {choices}")


class StepRunner:
    """The tasks, actions, spending and history of one test."""

    def __init__(self, tenant_config: CompiledTenantConfig, now: datetime) -> None:
        self._config = tenant_config.config
        self._authority = SimulatedAuthority(tenant_config, now)
        self.systems = StubbedSystems(self._config)
        self.simulator = ActionSimulator(self._authority, self.systems)
        self._mandates = _AliasTable[Mandate]("mandates", "open")
        self._actions = _AliasTable[SimulatedAction]("actions", "call")

    def run_step(self, step: AnyStep) -> StepOutcome:
        """Run `step`, or raise `InvalidStepError`."""
        self.systems.add_replies(step.replies)
        try:
            match step:
                case OpenStep():
                    self._mandates.add(step.alias, self._open_task(step))
                case DelegateStep():
                    self._mandates.add(step.alias, self._delegate_mandate(step))
                case CallStep():
                    return StepOutcome(self._call_tool(step))
                case ApproveStep() | RejectStep():
                    return self._respond_to_request(step)
                case WaitStep():
                    self.simulator.advance_clock(parse_duration(step.wait))
                    if step.action and not step.expect:
                        raise InvalidStepError("`action` does nothing without `expect`")
                    if step.expect:
                        return StepOutcome(self._actions.get(step.action))
                case _:
                    assert_never(step)
        except RefusalError as refusal:
            return StepOutcome(SimulatedAction(None, "refused", refusal.reason))
        return StepOutcome(SimulatedAction(None, "succeeded"))

    def _sign_in(self, person: SignedInPerson) -> AuthenticatedSubject:
        issuers = [provider.issuer for provider in self._config.sign_in]
        issuer = person.issuer or issuers[0]
        if issuer not in issuers:
            choices = describe_choices(issuer, issuers)
            raise InvalidStepError(f"`{issuer}` is not among the issuers: {choices}")
        return self._authority.sign_in(Subject(issuer=issuer, id=person.id), person.groups)

    def _open_task(self, step: OpenStep) -> Mandate:
        agents = self._config.tasks[step.open].agents
        if step.subject:
            subject = self._sign_in(step.subject)
        else:
            grant = str(step.grant)
            subject = self._authority.sign_in(Subject(issuer=GRANT_ISSUER, id=grant), [])
            agents = [self._config.grants[grant].agent]
        if step.agent is None and len(agents) != 1:
            raise InvalidStepError(f"needs `agent`, one of: {', '.join(agents)}")
        inputs = convert_to_received_data(step.inputs)
        return self._authority.open_task(step.open, subject, step.agent or agents[0], inputs)

    def _delegate_mandate(self, step: DelegateStep) -> Mandate:
        return self._authority.delegate_mandate(
            self._mandates.get(step.mandate),
            step.delegate,
            step.tools,
            budgets=step.budgets,
            lifetime=parse_duration(step.expires_in) if step.expires_in else None,
            is_final=step.final,
        )

    def _call_tool(self, step: CallStep) -> SimulatedAction:
        mandate = self._mandates.get(step.mandate)
        params = convert_to_received_data(step.params)
        facts = self._normalize_given_facts(step)
        intent = SimulatedIntent(step.call, params, step.versions, facts, step.history)
        action = self.simulator.submit_intent(mandate, intent)
        self._actions.add(step.alias, action)
        return action

    def _normalize_given_facts(self, step: CallStep) -> dict[str, Json] | None:
        tool = self._config.tools.get(step.call)
        if step.facts is None or tool is None:
            return None
        values = parse_json_floats_as_strings(encode_data(step.facts))
        try:
            return normalize_fields(tool.fact_fields, values, lenient=True)
        except FieldValidationError as error:
            raise InvalidStepError(f"facts.{error}") from None

    def _respond_to_request(self, step: ApproveStep | RejectStep) -> StepOutcome:
        action = self._actions.get(step.action)
        try:
            if isinstance(step, ApproveStep):
                self.simulator.approve_action(action, self._sign_in(step.approve))
            else:
                self.simulator.reject_action(action, self._sign_in(step.reject))
        except RefusalError as refusal:
            return StepOutcome(replace(action, reason=refusal.reason), is_response_refused=True)
        return StepOutcome(action)
