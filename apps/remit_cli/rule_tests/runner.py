"""Runs test files, and finds the policies that decided nothing in them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC
from pathlib import Path
from typing import Literal

from remit.source_files import SourceError
from remit_cli.rule_tests.expectations import list_mismatches
from remit_cli.rule_tests.loading import (
    InvalidTestFileError,
    LoadedTestFile,
    iterate_steps,
    load_test_file,
)
from remit_cli.rule_tests.steps import StepRunner
from remit_cli.rule_tests.stubs import InvalidStepError
from remit_contracts.decisions import Decision
from remit_contracts.error_codes import Reason
from remit_contracts.intents import State
from remit_contracts.rule_tests import Expectation
from remit_contracts.tenant_config import TenantConfig
from remit_contracts.types import generate_id, get_current_time
from remit_rules.cedar import Policy
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.simulation.mandates import register_placeholder_keys

_DEFAULT_EXPECTATION = Expectation(state="succeeded")


@dataclass(frozen=True, slots=True)
class StepResult:
    """What one step led to."""

    state: State
    reason: Reason | None


@dataclass
class RuleTestResult:
    """The result of a test, or of a file that is invalid. `steps` includes those of `setup`."""

    name: str
    file: Path
    line: int | None
    status: Literal["passed", "failed", "error"] = "passed"
    problems: list[SourceError] = field(default_factory=list)
    steps: list[StepResult] = field(default_factory=list)


class RuleTestRunner:
    """Runs the tests of one tenant."""

    def __init__(self, config: TenantConfig) -> None:
        self._tenant_config = CompiledTenantConfig(
            register_placeholder_keys(config), generate_id(), 1
        )
        self._policies_by_name = {policy.name: policy for policy in self._tenant_config.policies}
        self._deciding_names: set[str] = set()
        self._start_time = get_current_time()

    def run_files(self, paths: Iterable[Path], name_filter: str = "") -> Iterator[RuleTestResult]:
        """Run each test whose name contains `name_filter`, ignoring case."""
        for path in paths:
            try:
                file = load_test_file(path, self._tenant_config)
            except InvalidTestFileError as invalid:
                yield RuleTestResult(path.name, path, None, "error", invalid.errors)
                continue
            for index, test in enumerate(file.content.tests):
                if name_filter.casefold() in test.name.casefold():
                    yield self.run_test(file, index)

    def list_undecided_policies(self) -> list[Policy]:
        """Return the policies that have not determined the verdict of any action so far."""
        policies = self._tenant_config.policies
        return [policy for policy in policies if policy.name not in self._deciding_names]

    def run_test(self, file: LoadedTestFile, test_index: int) -> RuleTestResult:
        """Run a test up to its first step that is invalid or has an unexpected outcome."""
        source, content = file
        test = content.tests[test_index]
        result = RuleTestResult(test.name, source.path, source.find_line(("tests", test_index)))
        now = test.now or content.now or self._start_time
        runner = StepRunner(self._tenant_config, now.astimezone(UTC))
        runner.systems.add_replies(content.replies)
        runner.systems.add_replies(test.replies)
        for location, step in iterate_steps(content, test_index):
            try:
                actual, is_response_refused = runner.run_step(step)
            except InvalidStepError as error:
                result.status = "error"
                messages = [str(error)]
            else:
                result.steps.append(StepResult(actual.state, actual.reason))
                messages = list_mismatches(
                    step.expect or _DEFAULT_EXPECTATION, actual, needs_code=is_response_refused
                )
                result.status = "failed" if messages else "passed"
            if messages:
                line = source.find_line(location)
                result.problems = [SourceError(source.path, line, (), text) for text in messages]
                break
        for decision in runner.simulator.decisions:
            self._deciding_names.update(self._list_deciding_names(decision))
        return result

    def _list_deciding_names(self, decision: Decision) -> list[str]:
        """A policy that matched decides nothing if an earlier check or a forbid outweighs it."""
        names = list(decision.shadow.policies) if decision.shadow else []
        if decision.verdict != "refuse":
            return names + decision.policies
        if decision.reasons[0].check == "policy":
            matched_policies = (self._policies_by_name[name] for name in decision.policies)
            names += [
                policy.name
                for policy in matched_policies
                if not policy.is_permit and not policy.approval
            ]
        return names
