"""Finds and reads test files, and checks the names in them against the tenant."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from remit.source_files import (
    JsonFile,
    Location,
    SourceError,
    SourceFile,
    UnreadableFileError,
    YamlFile,
    drop_consequences,
)
from remit_cli.rule_tests.json_data import convert_to_received_data
from remit_cli.rule_tests.request_patterns import (
    MCP_METHOD,
    WORKER_METHOD,
    RequestCatalog,
    parse_reply_key,
)
from remit_contracts import limits
from remit_contracts.error_codes import RefusalError
from remit_contracts.history import TaskHistory
from remit_contracts.rule_tests import (
    AnyStep,
    CallStep,
    DelegateStep,
    OpenStep,
    Replies,
    RuleTestFile,
)
from remit_contracts.suggestions import describe_choices
from remit_contracts.tools import Tool
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.config_errors import ErrorCollector
from remit_rules.schema_errors import describe_schema_errors

_SUFFIXES = (".yaml", ".yml", ".json")
_HTTP_SETTINGS = {"status", "headers", "body", "text", "when", "then"}
_SETTINGS_BY_METHOD = {
    MCP_METHOD: {"body", "text", "error", "when", "then"},
    WORKER_METHOD: {"body", "object", "error", "when", "then"},
}


class LoadedTestFile(NamedTuple):
    """A valid test file, and its source for line numbers."""

    source: SourceFile
    content: RuleTestFile


class InvalidTestFileError(Exception):
    """A test file has `errors`, so none of its tests can run."""

    def __init__(self, errors: list[SourceError]) -> None:
        super().__init__("\n".join(map(str, errors)))
        self.errors = errors


def find_test_files(paths: Iterable[Path]) -> list[Path]:
    """Return the files in `paths`, and the YAML and JSON files under its directories."""
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        for file in sorted(path.rglob("*")):
            is_hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
            if file.suffix.lower() in _SUFFIXES and not is_hidden:
                files.append(file)
    return list(dict.fromkeys(files))


def iterate_steps(content: RuleTestFile, test_index: int) -> Iterator[tuple[Location, AnyStep]]:
    """Yield each step that a test runs, with its location."""
    for index, step in enumerate(content.setup):
        yield ("setup", index), step
    for index, step in enumerate(content.tests[test_index].steps):
        yield ("tests", test_index, "steps", index), step


class _TestFileValidator(ErrorCollector):
    """Finds the names in a test file that the tenant does not define."""

    def __init__(self, tenant_config: CompiledTenantConfig) -> None:
        super().__init__()
        self._config = tenant_config.config
        self._policy_names = {policy.name for policy in tenant_config.policies}
        self._catalog = RequestCatalog(self._config)

    def check_file(self, content: RuleTestFile) -> None:
        self._check_replies(("replies",), content.replies)
        steps: dict[Location, AnyStep] = {}
        seen_names: set[str] = set()
        for index, test in enumerate(content.tests):
            self._check_replies(("tests", index, "replies"), test.replies)
            steps.update(iterate_steps(content, index))
            if test.name in seen_names:
                self.add_error(("tests", index, "name"), "is the name of an earlier test too")
            seen_names.add(test.name)
            if not any(step.expect for step in test.steps):
                self.add_error(("tests", index), "expects nothing; give a step an `expect`")
        for location, step in steps.items():
            self._check_step(location, step)

    def _check_replies(self, location: Location, replies: Replies) -> None:
        for key, alternatives in replies.items():
            with self.capture_errors((*location, key)):
                pattern = parse_reply_key(key)
                if not self._catalog.can_match(pattern):
                    choices = describe_choices(key, self._catalog.keys)
                    raise ValueError(f"matches no request of a tool or its facts: {choices}")
                settings = _SETTINGS_BY_METHOD.get(pattern.method, _HTTP_SETTINGS)
                for index, reply in enumerate(alternatives):
                    for name in sorted(reply.model_fields_set - settings):
                        message = f"does nothing in a reply to {pattern.method}"
                        self.add_error((*location, key, index, name), message)
                    self._check_replies((*location, key, index, "then"), reply.then)

    def _check_step(self, location: Location, step: AnyStep) -> None:
        config = self._config
        self._check_replies((*location, "replies"), step.replies)
        if step.expect:
            path = (*location, "expect", "policies")
            self.check_references(path, step.expect.policies, "policies", self._policy_names)
        match step:
            case OpenStep():
                self.check_references((*location, "open"), [step.open], "tasks", config.tasks)
                self.check_references((*location, "agent"), [step.agent], "agents", config.agents)
                self.check_references((*location, "grant"), [step.grant], "grants", config.grants)
            case DelegateStep():
                path = (*location, "delegate")
                self.check_references(path, [step.delegate], "agents", config.agents)
                self.check_references((*location, "tools"), step.tools or (), "tools", config.tools)
            case CallStep() if step.expect.code != "tool_unknown":
                self.check_references((*location, "call"), [step.call], "tools", config.tools)
                if step.history and step.call in config.tools:
                    self._check_history(
                        (*location, "history"), step.history, config.tools[step.call]
                    )

    def _check_history(self, location: Location, history: TaskHistory, tool: Tool) -> None:
        classifications = {other.classification for other in self._config.tools.values()}
        for setting, label, valid_names in (
            ("classifications", "classifications", classifications),
            ("counts", "queries in the tool's `history`", tool.history),
            ("origins", "parameters that history designates", tool.history_designations),
        ):
            self.check_references(
                (*location, setting), getattr(history, setting), label, valid_names
            )


def load_test_file(path: Path, tenant_config: CompiledTenantConfig) -> LoadedTestFile:
    """Read a test file, or raise `InvalidTestFileError` with all of its errors."""
    source: SourceFile
    try:
        if path.suffix.lower() == ".json":
            source = JsonFile(path, limits.IMPORT_BYTES)
        else:
            source = YamlFile(path, limits.IMPORT_BYTES, holds_data=True)
    except UnreadableFileError as unreadable:
        raise InvalidTestFileError([unreadable.error]) from None
    try:
        convert_to_received_data(source.document)
    except RefusalError, RecursionError, UnicodeError:
        problem = f"it has a lone surrogate, or nests deeper than {limits.NESTING_LEVELS} levels"
        raise InvalidTestFileError([SourceError(path, None, (), problem)]) from None
    try:
        content = RuleTestFile.model_validate({} if source.document is None else source.document)
    except ValidationError as error:
        errors = describe_schema_errors(error, root_model=RuleTestFile)
    else:
        validator = _TestFileValidator(tenant_config)
        validator.check_file(content)
        errors = validator.errors
    located_errors = [source.build_error(error.place, error.message) for error in errors]
    source.errors += drop_consequences(located_errors, source.errors)
    if source.errors:
        raise InvalidTestFileError(sorted(source.errors, key=lambda error: error.line or 0))
    return LoadedTestFile(source, content)
