"""The inputs that the checks read for one action, and the results that they accumulate."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from remit_contracts.decisions import Approval, Result
from remit_contracts.error_codes import ErrorCode, Reason
from remit_contracts.history import TaskHistory
from remit_contracts.identity import AuthenticatedSubject, Subject
from remit_contracts.types import Json
from remit_rules.action import Action, Facts
from remit_rules.cedar import Policy
from remit_rules.check_failure import CheckFailure
from remit_rules.compiled_config import CompiledTenantConfig, CompiledTool
from remit_rules.constraints import ConstraintContext
from remit_rules.control_state import ControlState, EffectiveRoles
from remit_rules.evaluators import CURRENT_EVALUATOR, Evaluator
from remit_rules.normalization import FieldValidationError, normalize_fields, refuse_extended_values
lazy from remit_rules.derived_facts import DerivedFactError


@dataclass(slots=True)
class EvaluationContext:
    """The state that the checks of one decision share."""

    action: Action
    state: ControlState
    tenant_config: CompiledTenantConfig
    # None if the configuration does not define the requested tool.
    compiled_tool: CompiledTool | None
    now: datetime
    constraint_context: ConstraintContext
    # Why the tool, parameters or facts are unusable. The checks that need them are then skipped.
    input_error: CheckFailure | None
    # The ids of the control events that the decision has read.
    input_event_ids: set[str]
    # The result of each check that has run, by name, and the reasons of those that did not pass.
    results: dict[str, Result] = field(default_factory=dict)
    reasons: list[Reason] = field(default_factory=list)
    # The Cedar policies that matched, set by the `policy` check.
    matched_policies: list[Policy] = field(default_factory=list)
    # The policies with `@shadow` that matched, and the names of those that could not be evaluated.
    shadow_policies: Sequence[Policy] = ()
    failed_shadow_names: Sequence[str] = ()
    # The names of the approval rules that the action must satisfy.
    approval_rules: set[str] = field(default_factory=set)
    # Set by the `approval` check if any approval rule applies.
    approval: Approval | None = None

    @classmethod
    def create(
        cls,
        action: Action,
        state: ControlState,
        facts: Facts | None,
        now: datetime,
        evaluator: Evaluator = CURRENT_EVALUATOR,
    ) -> EvaluationContext:
        """Look up the action's tool, validate its parameters and `facts`, and derive facts."""
        tenant_config = state.tenants[action.tenant]
        compiled_tool = tenant_config.get_tool(action.request.tool)
        fact_values = facts.values if facts else {}
        subject_id = action.mandate.subject.id
        input_error = _find_input_error(compiled_tool, action.params, facts, evaluator)
        if compiled_tool and not input_error and (derived_facts := compiled_tool.derived_facts):
            try:
                fact_values = derived_facts.add_values(action.params, fact_values, subject_id, now)
            except DerivedFactError as error:
                input_error = CheckFailure(ErrorCode.FACT_ERROR, str(error))
        return cls(
            action=action,
            state=state,
            tenant_config=tenant_config,
            compiled_tool=compiled_tool,
            now=now,
            constraint_context=ConstraintContext(subject_id, fact_values, evaluator),
            input_error=input_error,
            input_event_ids={tenant_config.event_id},
            approval_rules=set(action.consent.demanded),
        )

    @property
    def tool(self) -> CompiledTool:
        """The compiled tool. Raises `LookupError` if the configuration does not define it."""
        if self.compiled_tool is None:
            raise LookupError("a check that needs the tool ran without it")
        return self.compiled_tool

    @property
    def uses_history(self) -> bool:
        """Whether the decision reads the task's history."""
        return (
            self.compiled_tool is not None
            and self.compiled_tool.uses_history
            and self.constraint_context.evaluator.checks_history
        )

    @property
    def history(self) -> TaskHistory:
        """The task's history. If that is missing, it is empty and the `history` check fails."""
        return self.action.history or TaskHistory()

    def resolve_roles(self, person: AuthenticatedSubject) -> EffectiveRoles:
        """Return the current roles of `person`, and cite their directory event as an input."""
        effective_roles = self.state.resolve_roles(
            self.tenant_config, person, self.now, self.constraint_context.evaluator
        )
        if effective_roles.directory_event_id:
            self.input_event_ids.add(effective_roles.directory_event_id)
        return effective_roles

    def identify_person(self, person: Subject) -> str:
        """Return a key that is equal for all spellings of one person's name."""
        ignores_case = (
            self.constraint_context.evaluator.requires_directory_entry
            and person.issuer in self.tenant_config.scim_issuers
        )
        return person.key.casefold() if ignores_case else person.key


def _find_input_error(
    compiled_tool: CompiledTool | None,
    params: dict[str, Json],
    facts: Facts | None,
    evaluator: Evaluator,
) -> CheckFailure | None:
    if compiled_tool is None:
        return CheckFailure(ErrorCode.TOOL_UNKNOWN)
    try:
        if normalize_fields(compiled_tool.definition.params, params) != params:
            return CheckFailure(
                ErrorCode.PARAMS_INVALID,
                "the tool's parameters have changed since the intent was accepted",
            )
        if not evaluator.accepts_extended_values:
            refuse_extended_values(compiled_tool.definition.params, params)
    except FieldValidationError as error:
        return CheckFailure(ErrorCode.PARAMS_INVALID, str(error))
    has_current_facts = facts is not None and facts.origins and facts.tool == compiled_tool.digest
    if compiled_tool.facts and not has_current_facts:
        return CheckFailure(ErrorCode.FACTS_MISSING, facts.problem if facts else "")
    return None
