"""Evaluates OpenID AuthZEN 1.0 access requests. Each is recorded, and none causes an action."""

import asyncio
from typing import NamedTuple

from pydantic import ValidationError

from remit_contracts.api_schemas import Evaluation, EvaluationResponse
from remit_contracts.decisions import ActionRequest
from remit_contracts.disclosures import Disclosures, generate_salt
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.events.audit import AccessEvaluated
from remit_contracts.identity import Actor, AuthenticatedSubject, Subject
from remit_contracts.mandates import Hop, Mandate
from remit_contracts.tenant_config import TenantConfig
from remit_contracts.types import PERSON, Json, format_first_error, generate_id
from remit_policy.history import HistoryReader
from remit_rules.action import Action
from remit_rules.decision import decide_action
from remit_rules.delegation import EVALUATION_PURPOSE, create_direct_mandate
from remit_rules.normalization import FieldValidationError, normalize_fields
from remit_runtime.auth.keyring import Keyring
from remit_runtime.auth.mandate_tokens import MandateTokenVerifier
from remit_runtime.clock import Clock
from remit_runtime.connectors.facts import bind_facts, fetch_facts
from remit_runtime.connectors.system_client import SystemClient
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.db.bulk import dump_json
from remit_runtime.db.transactions import TransactionManager

_MAX_CONCURRENT_FACT_FETCHES = 16
# AuthZEN defines no subject types. Its examples use `user`, and mappings from tokens `identity`.
_PERSON_SUBJECT_TYPES = ("user", "identity", "person")


class _ToolCall(NamedTuple):
    tool: str
    params: dict[str, Json]


class _Principal(NamedTuple):
    mandate: Mandate
    actor: Actor


class _EvaluationResult(NamedTuple):
    event: AccessEvaluated
    disclosures: Disclosures


def _get_properties(entity: dict[str, Json] | None) -> dict[str, Json]:
    properties = (entity or {}).get("properties", {})
    if not isinstance(properties, dict):
        raise RefusalError(ErrorCode.MALFORMED, "`properties` must be an object")
    return properties


def _parse_tool_call(config: TenantConfig, evaluation: Evaluation) -> _ToolCall:
    """Return the tool that the action names, with parameters from the resource and the action."""
    tool_name = str((evaluation.action or {}).get("name"))
    if tool_name not in config.tools:
        raise RefusalError(ErrorCode.TOOL_UNKNOWN, check="inputs")
    declared_params = config.tools[tool_name].params
    resource = evaluation.resource or {}
    identifiers = {name: value for name, value in resource.items() if name in ("id", "type")}
    resource_fields = _get_properties(resource) | identifiers
    params = {name: value for name, value in resource_fields.items() if name in declared_params}
    params |= _get_properties(evaluation.action)
    try:
        return _ToolCall(tool_name, normalize_fields(declared_params, params))
    except FieldValidationError as error:
        raise RefusalError(ErrorCode.PARAMS_INVALID, f"params.{error}", "inputs") from None


class AccessEvaluator:
    """Decides whether hypothetical actions would be allowed now."""

    def __init__(
        self,
        systems: SystemClient,
        history: HistoryReader,
        mandate_tokens: MandateTokenVerifier,
        keyring: Keyring,
        transactions: TransactionManager,
        control: ControlStateFollower,
        clock: Clock,
    ) -> None:
        self._systems = systems
        self._history = history
        self._mandate_tokens = mandate_tokens
        self._keyring = keyring
        self._transactions = transactions
        self._control = control
        self._state = control.state
        self._clock = clock

    async def evaluate_batch(
        self,
        tenant: str,
        caller: Subject,
        evaluations: list[Evaluation],
        stop_decision: bool | None = None,
    ) -> list[EvaluationResponse]:
        """Record and return each decision, up to the first that equals `stop_decision`."""
        for evaluation in evaluations:
            if None in (evaluation.subject, evaluation.action, evaluation.resource):
                raise RefusalError(
                    ErrorCode.MALFORMED, "each evaluation needs `subject`, `action` and `resource`"
                )
        fetch_semaphore = asyncio.Semaphore(_MAX_CONCURRENT_FACT_FETCHES)
        coroutines = [
            self._evaluate_access(tenant, caller, evaluation, fetch_semaphore)
            for evaluation in evaluations
        ]
        results = await asyncio.gather(*coroutines)
        responses = []
        async with self._transactions.begin() as unit_of_work:
            for event, disclosures in results:
                unit_of_work.emit_event(event, tenant, generate_id(), disclosures)
                context = {"reason": event.reason.model_dump(mode="json")} if event.reason else None
                responses.append(EvaluationResponse(decision=event.allowed, context=context))
                if event.allowed is stop_decision:
                    break
        return responses

    async def _evaluate_access(
        self,
        tenant: str,
        caller: Subject,
        evaluation: Evaluation,
        fetch_semaphore: asyncio.Semaphore,
    ) -> _EvaluationResult:
        config = self._control.get_tenant_config(tenant).config
        # The context is not recorded, since it can hold a mandate token.
        request_json = dump_json(evaluation.model_dump(exclude={"context"}))
        disclosures = Disclosures.bind({"request": request_json})
        try:
            call = _parse_tool_call(config, evaluation)
            principal = self._resolve_principal(config, evaluation, call)
        except RefusalError as refusal:
            event = AccessEvaluated(by=caller, allowed=False, reason=refusal.reason)
            return _EvaluationResult(event, disclosures)

        action = self._build_action(principal, call)
        async with fetch_semaphore:
            action = await self._history.attach_history(action)
            facts = await fetch_facts(self._systems, self._state, action, self._clock)
        decision = decide_action(action, self._state, facts, self._clock())
        event = AccessEvaluated(
            by=caller,
            subject=action.request.subject,
            allowed=decision.verdict == "allow",
            reason=decision.reasons[0] if decision.reasons else None,
            decision=decision,
        )
        return _EvaluationResult(event, disclosures | bind_facts(facts))

    def _resolve_principal(
        self, config: TenantConfig, evaluation: Evaluation, call: _ToolCall
    ) -> _Principal:
        """Return the agent whose token is in the context, or else the subject acting directly."""
        subject = evaluation.subject or {}
        context = evaluation.context or {}
        try:
            if "token" in context:
                return self._resolve_agent(config.tenant, subject, context)
            return self._resolve_person(config, subject, call)
        except ValidationError as error:
            raise RefusalError(ErrorCode.MALFORMED, format_first_error(error)) from None

    def _resolve_agent(
        self, tenant: str, subject: dict[str, Json], context: dict[str, Json]
    ) -> _Principal:
        verified = self._mandate_tokens.verify_token(str(context["token"]))
        mandate = verified.mandate
        holder = verified.token.cnf
        if mandate.tenant != tenant or mandate.subject.id != subject.get("id") or holder is None:
            raise RefusalError(
                ErrorCode.TOKEN_INVALID,
                "the token is unbound, or for another tenant or subject",
                "token",
            )
        if self._clock().timestamp() >= verified.token.exp:
            raise RefusalError(ErrorCode.TOKEN_EXPIRED, check="token")
        actor = Actor(
            agent=mandate.agent,
            key=holder.jwk.x,
            workload=holder.workload,
            claimed=context.get("versions", {}),
        )
        return _Principal(mandate, actor)

    def _resolve_person(
        self, config: TenantConfig, subject: dict[str, Json], call: _ToolCall
    ) -> _Principal:
        if str(subject.get("type", "user")).lower() not in _PERSON_SUBJECT_TYPES:
            raise RefusalError(
                ErrorCode.MALFORMED,
                "without `context.token`, `subject.type` must be one of: "
                + ", ".join(_PERSON_SUBJECT_TYPES),
            )
        properties = _get_properties(subject)
        person = AuthenticatedSubject(
            issuer=properties.get("issuer", config.sign_in[0].issuer),
            id=subject.get("id", ""),
            groups=properties.get("groups", []),
            at=self._clock(),
        )
        hop = Hop(mandate=generate_id(), agent=PERSON, revocations=self._state.versions.revocations)
        mandate = create_direct_mandate(
            config, call.tool, call.params, person, generate_id(), hop, self._clock()
        )
        actor = Actor(agent=PERSON, key=self._keyring.key.id)
        return _Principal(mandate.model_copy(update={"purpose": EVALUATION_PURPOSE}), actor)

    def _build_action(self, principal: _Principal, call: _ToolCall) -> Action:
        mandate = principal.mandate
        request = ActionRequest(
            task=mandate.task,
            mandate=mandate.id,
            subject=mandate.subject.subject,
            actor=principal.actor,
            tool=call.tool,
            signed_at=self._clock(),
            revocations=self._state.versions.revocations,
        )
        disclosures = (
            mandate.to_disclosures(generate_salt())
            | Disclosures.bind(call.params, "params.")
            | Disclosures.bind({"salt": generate_salt()})
        )
        return Action.from_request(generate_id(), request, None, disclosures)
