"""Commands that check a tenant's files without a server."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from remit_cli.commands.tenants import TESTS_DIRECTORY, ConfigPathArgument
from remit_cli.options import JsonOption
from remit_cli.output import print_json, print_line
lazy from remit import RemitError
lazy from remit.source_files import SourceError
lazy from remit_cli.rule_tests.junit import write_junit_report
lazy from remit_cli.rule_tests.loading import find_test_files
lazy from remit_cli.rule_tests.runner import RuleTestResult, RuleTestRunner
lazy from remit_cli.tenant_validation import load_tenant_config, validate_tenant_files
lazy from remit_contracts.types import Json
lazy from remit_rules.cedar import Policy


def get_tenant_directory(path: Path) -> Path:
    """Return the directory of the tenant at `path`, which is its YAML file or that directory."""
    return path if path.is_dir() else path.parent


def validate_tenant(file: ConfigPathArgument = Path(), as_json: JsonOption = False) -> None:
    """List every error in a tenant's files. It needs no server."""
    config, errors, variables = validate_tenant_files(file)
    unset_names = sorted({variable.name for variable in variables if not variable.is_set})
    if as_json:
        print_json(
            {
                "valid": not errors,
                "errors": [_convert_error(error) for error in errors],
                "unset_variables": unset_names,
            }
        )
    else:
        for error in errors:
            print_line(error, "red")
        if unset_names:
            print_line(f"Not set here, but needed by `remit apply`: {', '.join(unset_names)}.")
        if config:
            print_line(f"{config.tenant} is valid.", "green")
    if errors:
        raise typer.Exit(1)


def run_rule_tests(
    file: ConfigPathArgument = Path(),
    test_paths: Annotated[
        list[Path] | None,
        typer.Option(
            "--tests", help="A test file, or a directory of them. Default: the tenant's `tests`."
        ),
    ] = None,
    name_filter: Annotated[
        str, typer.Option("--filter", "-k", help="Run only tests whose name contains this.")
    ] = "",
    junit_file: Annotated[
        Path | None, typer.Option("--junit", help="Also write the results here, as JUnit XML.")
    ] = None,
    require_coverage: Annotated[
        bool, typer.Option("--require-coverage", help="Fail if a policy never decided anything.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Run a tenant's tests against its rules. It needs no server."""
    runner = RuleTestRunner(load_tenant_config(file))
    tenant_directory = get_tenant_directory(file)
    tests_directory = tenant_directory / TESTS_DIRECTORY
    paths = test_paths or ([tests_directory] if tests_directory.is_dir() else [])
    results = list(runner.run_files(find_test_files(paths), name_filter))
    if not results:
        locations = ", ".join(map(str, test_paths or [tests_directory]))
        condition = f" whose name contains `{name_filter}`" if name_filter else ""
        raise RemitError(f"there is no test{condition} in {locations}")
    if junit_file:
        write_junit_report(results, junit_file)
    # A few selected tests leave most policies out.
    reports_coverage = require_coverage or not name_filter
    undecided_policies = runner.list_undecided_policies() if reports_coverage else []
    if as_json:
        print_json(_convert_results(results, undecided_policies))
    else:
        _print_results(results, undecided_policies, tenant_directory)
    has_problems = any(result.status != "passed" for result in results)
    if has_problems or (require_coverage and undecided_policies):
        raise typer.Exit(1)


def _convert_error(error: SourceError) -> Json:
    return {
        "file": error.file,
        "line": error.line,
        "path": error.location,
        "message": error.message,
    }


def _convert_results(results: list[RuleTestResult], undecided_policies: list[Policy]) -> Json:
    counts = Counter(result.status for result in results)
    return {
        "passed": counts["passed"],
        "failed": counts["failed"],
        "errors": counts["error"],
        "undecided_policies": [policy.name for policy in undecided_policies],
        "tests": [
            vars(result) | {"problems": [_convert_error(error) for error in result.problems]}
            for result in results
        ],
    }


def _print_results(
    results: list[RuleTestResult], undecided_policies: list[Policy], tenant_directory: Path
) -> None:
    for result in results:
        if result.problems:
            print_line(f"{result.status.upper()}: {result.name}", "red")
            for problem in result.problems:
                print_line(f"  {problem}")
    for policy in undecided_policies:
        position = f"{tenant_directory / policy.file}:{policy.line}"
        print_line(f"{position}: the policy {policy.name} never decided anything", "yellow")
    counts = Counter(result.status for result in results)
    summary = f"{counts['passed']} passed, {counts['failed']} failed"
    if counts["error"]:
        summary += f", {counts['error']} could not run"
    print_line(f"{summary}.", "green" if counts["passed"] == len(results) else "red")
