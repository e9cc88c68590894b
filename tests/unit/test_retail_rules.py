"""The retail tenant of `make taubench`, run offline against the independent reference rules."""

import json

from benchmarks.retail.cases import build_reference_cases, iterate_calls
from benchmarks.retail.mutations import build_mutations
from benchmarks.retail.offline_run import run_offline
from benchmarks.retail.stack_run import TENANT_DIRECTORY, CallResult
from benchmarks.retail.store import Store
from remit_cli.tenant_validation import validate_tenant_files
from tests.helpers.prerequisites import get_shared_path


def test_the_retail_tenant_is_valid():
    _, errors, _ = validate_tenant_files(TENANT_DIRECTORY)
    assert errors == []


def build_expected_result(broken_rules):
    if not broken_rules:
        return CallResult("succeeded", None, None, is_replayed=False)
    code = "params_invalid" if "nothing-else" in broken_rules else None
    return CallResult("refused", code, None, is_replayed=False)


def test_remit_test_refuses_exactly_the_calls_that_break_a_written_rule():
    database = json.loads(get_shared_path("tau2-retail/db.json").read_bytes())
    tasks = json.loads(get_shared_path("tau2-retail/tasks.json").read_bytes())
    references = build_reference_cases(database, tasks)
    cases = [*references, *(mutation.case for mutation in build_mutations(database, references))]
    expected = {
        case.name: [
            build_expected_result(rules) for _, rules in iterate_calls(case, Store(database))
        ]
        for case in cases
    }

    report = run_offline(database, cases, expected)

    assert [test["problems"] for test in report["tests"] if test["problems"]] == []
    assert report["passed"] == len(cases) > 500
    assert report["undecided_policies"] == []
