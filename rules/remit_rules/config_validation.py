"""Parses a tenant's configuration, and finds the errors that its schema cannot express."""

from collections.abc import Iterable, Set

from pydantic import ValidationError

from remit_contracts.api_schemas import ConfigError
from remit_contracts.canonical_json import encode_canonical_json, parse_json
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.identity import LOCAL_ISSUER
from remit_contracts.tenant_config import SUBJECT_ROLE, Provider, TaskTemplate, TenantConfig
from remit_contracts.types import Json
from remit_rules.approvals import count_matched_approvers
from remit_rules.config_errors import ErrorCollector
from remit_rules.constraint_validation import validate_permission_patterns, validate_permissions
from remit_rules.credential_validation import validate_credentials
from remit_rules.delegation import render_budgets, render_permissions
from remit_rules.example_task import build_example_inputs, open_example_task
from remit_rules.history_validation import HistoryValidator
from remit_rules.json_values import JsonPath
from remit_rules.partial_config import build_partial_config
from remit_rules.patterns.matcher import PatternMatcher
from remit_rules.policy_syntax_errors import parse_valid_policies
from remit_rules.policy_validation import convert_policy_error, validate_policies
from remit_rules.schema_errors import describe_schema_errors
from remit_rules.subject_claims import find_stable_subject_claim
from remit_rules.templates import find_mappings, iterate_placeholders
from remit_rules.tool_validation import ToolValidator
from remit_rules.units import find_unspent_units


class InvalidConfigError(RefusalError):
    """A configuration was refused, because of `errors`."""

    def __init__(self, errors: list[ConfigError]) -> None:
        super().__init__(ErrorCode.CONFIG_INVALID)
        self.errors = errors


def _get_role_assignments(provider: Provider) -> dict[JsonPath, list[str]]:
    """Return each list of roles in `provider`, by its path within the provider."""
    assignments: dict[JsonPath, list[str]] = {("everyone",): provider.everyone}
    assignments |= {("groups", name): roles for name, roles in provider.groups.items()}
    assignments |= {("people", name): roles for name, roles in provider.people.items()}
    return assignments


class _ConfigValidator(ErrorCollector):
    """Checks the sections of one configuration, and accumulates their errors."""

    def __init__(self, config: TenantConfig) -> None:
        super().__init__()
        self._config = config

    def check_sign_in(self) -> None:
        config = self._config
        seen_issuers: set[str] = set()
        assigned_roles: set[str] = set()
        for index, provider in enumerate(config.sign_in):
            path = ("sign_in", index)
            if provider.issuer in seen_issuers:
                self.add_error((*path, "issuer"), "appears twice; merge the two entries")
            seen_issuers.add(provider.issuer)
            stable_claim = find_stable_subject_claim(provider.issuer)
            if provider.subject_claim == "sub" and stable_claim:
                self.add_error(
                    (*path, "issuer"),
                    "this provider's `sub` differs by application, so one person would be several "
                    "subjects and could approve their own request; "
                    f"add `subject_claim: {stable_claim}`",
                )
            for assignment_path, roles in _get_role_assignments(provider).items():
                self.check_references((*path, *assignment_path), roles, "roles", config.roles)
                assigned_roles.update(roles)
        admin_roles = {name for name, role in config.roles.items() if "admin" in role.powers}
        if not admin_roles & assigned_roles:
            self.add_error(
                ("roles",),
                "nobody could change this tenant again; give someone a role with `powers: [admin]`",
            )

    def check_machines(self) -> None:
        issuers = [provider.issuer for provider in self._config.sign_in]
        for name, machine in self._config.machines.items():
            path = ("machines", name)
            self.check_references((*path, "issuer"), [machine.issuer], "issuers", issuers)
            if "provision" in machine.powers and machine.issuer is None and len(issuers) > 1:
                self.add_error(path, "needs `issuer`: whose people it provisions")

    def check_roles(self) -> None:
        config = self._config
        for name, role in config.roles.items():
            path = ("roles", name)
            if name == SUBJECT_ROLE:
                self.add_error(path, "is reserved for approval rules; choose another name")
            for key, permissions in (("tools", role.tools), ("approves", role.approves)):
                for tool_name, alternatives in permissions.items():
                    with self.capture_errors((*path, key)):
                        validate_permissions({tool_name: alternatives}, config.tools)
                        validate_permission_patterns(
                            {tool_name: alternatives}, self.pattern_matcher
                        )
            if role.relies_on:
                self.check_references(
                    (*path, "relies_on"), role.relies_on.systems, "systems", config.systems
                )

    def _check_non_human_roles(self, path: JsonPath, role_names: list[str]) -> None:
        """Require that the roles of an agent or a grant exist, and permit only tools."""
        self.check_references(path, role_names, "roles", self._config.roles)
        for name in role_names:
            role = self._config.roles.get(name)
            if role and (role.powers or role.approves or role.relies_on):
                self.add_error(
                    path,
                    f"`{name}` has powers or approves, which only people may; "
                    "use a role with tools only",
                )

    def check_agents(self) -> None:
        config = self._config
        sign_in_audiences = [provider.audience for provider in config.sign_in]
        agent_by_credential: dict[str, str] = {}
        for name, agent in config.agents.items():
            path = ("agents", name)
            self._check_non_human_roles((*path, "roles"), agent.roles)
            self.check_references(
                (*path, "delegates_to"), agent.delegates_to, "agents", config.agents
            )
            workload_ids = [f"{workload.issuer}#{workload.subject}" for workload in agent.workloads]
            for credential in [*agent.keys, *workload_ids]:
                first_agent = agent_by_credential.setdefault(credential, name)
                if first_agent != name:
                    self.add_error(
                        path, f"shares a key or workload with {first_agent}; give each its own"
                    )
            if agent.audience in sign_in_audiences:
                self.add_error(
                    (*path, "audience"),
                    "is also Remit's own, so its tokens could approve; give it another",
                )
            if any(workload.issuer == LOCAL_ISSUER for workload in agent.workloads):
                self.add_error((*path, "workloads"), "the local sign-in is for people only")

    def check_grants(self) -> None:
        for name, grant in self._config.grants.items():
            path = ("grants", name)
            self._check_non_human_roles((*path, "roles"), grant.roles)
            self.check_references((*path, "agent"), [grant.agent], "agents", self._config.agents)

    def _check_units(self, path: JsonPath, units: Iterable[str], tool_names: Iterable[str]) -> None:
        tools = [self._config.tools[name] for name in tool_names if name in self._config.tools]
        for unit, message in find_unspent_units(units, tools):
            self.add_error((*path, unit), message)

    def check_limits(self) -> None:
        config = self._config
        for name, limit in config.limits.items():
            path = ("limits", name)
            self.check_references((*path, "tools"), limit.tools, "tools", config.tools)
            self.check_references(
                (*path, "approval"), [limit.approval], "approval rules", config.approvals
            )
            self._check_units((*path, "max"), limit.max, limit.tools)
            if "." not in limit.per:
                continue
            param_name = limit.per.removeprefix("params.")
            for tool_name in limit.tools:
                if tool_name in config.tools:
                    params = config.tools[tool_name].params
                    self.check_references((*path, "per"), [param_name], "parameters", params)

    def check_task(self, name: str, template: TaskTemplate) -> None:
        config = self._config
        path = ("tasks", name)
        self.check_references((*path, "roles"), template.roles, "roles", config.roles)
        self.check_references((*path, "agents"), template.agents, "agents", config.agents)
        self._check_units((*path, "budgets"), template.budgets, template.tools)
        initial_error_count = len(self.errors)
        for setting, names in (("roles", template.roles), ("agents", template.agents)):
            if not names:
                self.add_error((*path, setting), "is empty, so the task could never open")
        self.check_placeholders(path, [template.tools, template.budgets], template.inputs)
        self.check_defaults((*path, "inputs"), template.inputs)
        for input_name, field in template.inputs.items():
            has_nested_fields = (field.element or field).fields
            can_be_absent = field.optional and field.default is None
            if has_nested_fields or can_be_absent:
                self.add_error(
                    (*path, "inputs", input_name),
                    "an input is a value or a list of values, required or with a default",
                )
        patterns = [mapping["pattern"] for mapping in find_mappings("pattern", template.tools)]
        if any(iterate_placeholders(patterns)):
            self.add_error(
                (*path, "tools"), "an input cannot be part of a `pattern`; use `prefix` or `one_of`"
            )
        if len(self.errors) == initial_error_count:
            self._check_rendered_task(path, template, build_example_inputs(template))
        if len(self.errors) == initial_error_count:
            self._check_mandate_size(name)

    def _check_rendered_task(
        self, path: JsonPath, template: TaskTemplate, inputs: dict[str, Json]
    ) -> None:
        """Render the template with example `inputs`, to find errors in the result."""
        # Opening the task applies the lower limit of one mandate.
        mandate_matcher = PatternMatcher()
        for tool_name, entry in template.tools.items():
            with self.capture_errors((*path, "tools")):
                part = template.model_copy(update={"tools": {tool_name: entry}})
                permissions = render_permissions(self._config, part, inputs)
                validate_permission_patterns(permissions, self.pattern_matcher)
                validate_permission_patterns(permissions, mandate_matcher)
        with self.capture_errors((*path, "budgets")):
            render_budgets(template, inputs)

    def _check_mandate_size(self, task_name: str) -> None:
        try:
            open_example_task(self._config, task_name)
        except RefusalError as refusal:
            if refusal.reason.code == ErrorCode.TOO_LARGE:
                self.add_error(
                    ("tasks", task_name, "tools"),
                    f"could never open, because {refusal.reason.detail}; move constraints to a "
                    "role, or split the template",
                )

    def check_approval_rules(self) -> None:
        config = self._config
        approver_roles = [{SUBJECT_ROLE}]
        # The size of a group is unknown, so its roles are assumed to have enough members.
        group_roles: set[str] = set()
        for provider in config.sign_in:
            approver_roles += [set(roles) for roles in provider.people.values()]
            group_roles.update(provider.everyone, *provider.groups.values())
        valid_roles = [SUBJECT_ROLE]
        valid_roles += [name for name, role in config.roles.items() if role.approves]
        for name, rule in config.approvals.items():
            path = ("approvals", name, "needs")
            self.check_references(path, rule.needs, "roles that have `approves`", valid_roles)
            if rule.escalate:
                self.check_references(
                    ("approvals", name, "escalate", "to"),
                    [rule.escalate.to],
                    "roles that have `approves`",
                    valid_roles[1:],
                )
            required_counts = {
                role: count for role, count in rule.needs.items() if role not in group_roles
            }
            required_total = sum(required_counts.values())
            available_total = count_matched_approvers(required_counts, approver_roles)
            if available_total < required_total:
                self.add_error(
                    path,
                    f"needs {required_total} different people, "
                    f"but only {available_total} could approve",
                )

    def check_email(self) -> None:
        config = self._config
        if config.email is None:
            return
        if config.console_url is None:
            self.add_error(("email",), "needs `console_url`, since each message links to it")
        self.check_references(("email", "roles"), config.email.roles, "roles", config.roles)

    def check_slack(self) -> None:
        config = self._config
        if config.slack is None:
            return
        if config.console_url is None:
            self.add_error(("slack",), "needs `console_url`, since each message links to it")
        self.check_references(("slack", "values"), config.slack.values, "tools", config.tools)
        for tool_name in config.slack.values.keys() & config.tools.keys():
            tool = config.tools[tool_name]
            valid_names = [
                "subject",
                *(f"params.{name}" for name in tool.params),
                *(f"facts.{name}" for name in tool.all_fact_fields),
            ]
            path = ("slack", "values", tool_name)
            self.check_references(path, config.slack.values[tool_name], "values", valid_names)


def validate_config(
    config: TenantConfig, omitted_names: Set[str] = frozenset()
) -> list[ConfigError]:
    """Return every error in a configuration that has passed schema validation.

    `omitted_names` are those of the entries that had to be left out for it to pass.
    """
    validator = _ConfigValidator(config)
    validator.check_sign_in()
    validator.check_machines()
    validator.check_roles()
    validator.check_agents()
    validator.check_grants()
    validate_credentials(config, validator)
    for name in config.tools:
        ToolValidator(config, name, validator).check_tool()
        HistoryValidator(config, name, validator).check_tool()
    for name, template in config.tasks.items():
        validator.check_task(name, template)
    validator.check_approval_rules()
    validator.check_email()
    validator.check_slack()
    validator.check_limits()
    validate_policies(config, validator, omitted_names)
    return validator.errors


def _find_further_errors(document: Json, schema_errors: list[ConfigError]) -> list[ConfigError]:
    """Return the errors in the parts of `document` that `schema_errors` do not affect."""
    partial = build_partial_config(document, schema_errors)
    if partial:
        errors = validate_config(partial.config, partial.omitted_names)
        return [error for error in errors if not partial.may_be_consequence(error)]
    files = document.get("policies") if isinstance(document, dict) else None
    if isinstance(files, dict) and all(isinstance(source, str) for source in files.values()):
        _, syntax_errors = parse_valid_policies(files)
        return [convert_policy_error(error) for error in syntax_errors]
    return []


def _normalize_config(document: Json) -> TenantConfig:
    settings = TenantConfig.model_validate(document).dump_without_defaults()
    return TenantConfig.model_validate(parse_json(encode_canonical_json(settings)))


def parse_tenant_config(document: Json) -> TenantConfig:
    """Parse and validate a configuration, or raise `InvalidConfigError` with all of its errors.

    The result has been through canonical JSON, so it equals what the services read from its event.
    """
    try:
        config = _normalize_config(document)
    except ValidationError as error:
        errors = describe_schema_errors(error)
        raise InvalidConfigError(errors + _find_further_errors(document, errors)) from None
    except ValueError:
        raise InvalidConfigError(
            [ConfigError(place=[], message="a number is too large; put it in quotes")]
        ) from None
    errors = validate_config(config)
    if errors:
        raise InvalidConfigError(errors)
    return config
