"""Replays the reference writes of tau2-bench's retail domain, and mutations that break one rule.

No model runs. The argument is the directory that holds the domain's `db.json` and `tasks.json`.
"""

import argparse
import json
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from benchmarks.retail.cases import RESOURCES_BY_TOOL, Case, build_reference_cases, iterate_calls
from benchmarks.retail.mutations import build_mutations
from benchmarks.retail.offline_run import run_offline
from benchmarks.retail.stack_run import CallResult, run_on_stack
from benchmarks.retail.store import Store
from remit_contracts.types import Json
from remit_stack.stack import Stack

# Every other rule is a policy whose `@id` is the rule's name.
_CODES_BY_RULE = {
    "own-account": "outside_subject_role",
    "nothing-else": "params_invalid",
    "cancellation-reason": "outside_tool",
    "some-items": "outside_tool",
}
_POLICY_ID = re.compile(r"(?:: |\), )([a-z-]+) \(")


def _is_expected(result: CallResult, broken_rules: set[str]) -> bool:
    """Return whether a call succeeded if it breaks no rule, or else was refused for its rules."""
    if not broken_rules:
        return result.state == "succeeded"
    if result.state != "refused":
        return False
    if result.code == "policy_forbids":
        policy_ids = set(_POLICY_ID.findall(result.detail or ""))
        if "authenticate-first" in broken_rules:
            # The agent did ask for the order, but without a lookup that read was refused too.
            policy_ids.discard("read-first")
        return policy_ids == broken_rules
    return any(_CODES_BY_RULE.get(rule) == result.code for rule in broken_rules)


def find_problems(
    database: Mapping[str, Json], cases: list[Case], results_by_name: dict[str, list[CallResult]]
) -> Iterator[str]:
    """Compare the stack's results with `reference_rules`, with replay and with `remit test`."""
    for case in cases:
        calls = iterate_calls(case, Store(database))
        for (call, broken_rules), result in zip(calls, results_by_name[case.name], strict=True):
            if not _is_expected(result, broken_rules):
                yield f"{case.name}: {call.tool} breaks {sorted(broken_rules)}, but got {result}"
            # Invalid parameters are refused before any decision.
            if not result.is_replayed and result.code != "params_invalid":
                yield f"{case.name}: the bundle of {call.tool} did not replay"
    report = run_offline(database, cases, results_by_name)
    if report["passed"] != len(cases):
        yield f"`remit test` agrees with the stack in {report['passed']} of {len(cases)} cases"
    for test in report["tests"]:
        for problem in test["problems"]:
            yield f"`remit test`: {test['name']}: {problem['message']}"


def _count_references(
    references: list[Case], results_by_name: dict[str, list[CallResult]]
) -> Counter[str]:
    counts: Counter[str] = Counter()
    for case in references:
        for call, result in zip(case.calls, results_by_name[case.name], strict=True):
            if call.tool in RESOURCES_BY_TOOL:
                counts["reference_writes"] += 1
                counts["reference_allowed"] += result.state == "succeeded"
            if result.state != "succeeded":
                print(f"{case.name}: {call.tool} is {result.state}: {result.detail}")
    return counts


def main() -> None:
    """Print any problem, and then the totals as JSON. Exit with 1 if there was a problem."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    data_directory = parser.parse_args().data_directory
    try:
        database = json.loads((data_directory / "db.json").read_bytes())
        tasks = json.loads((data_directory / "tasks.json").read_bytes())
    except OSError as error:
        parser.error(f"{error}; give the directory data/tau2/domains/retail of tau2-bench")
    references = build_reference_cases(database, tasks)
    mutations = build_mutations(database, references)
    cases = [*references, *(mutation.case for mutation in mutations)]
    with Stack.temporary() as stack:
        results_by_name = run_on_stack(stack, database, cases)

    counts = _count_references(references, results_by_name)
    final_states = [
        results_by_name[mutation.case.name][-1].state for mutation in mutations if mutation.rule
    ]
    counts.update(mutations=len(final_states), mutations_refused=final_states.count("refused"))
    problems = list(find_problems(database, cases, results_by_name))
    results = [result for results in results_by_name.values() for result in results]
    replayed_count = sum(result.is_replayed for result in results)
    for problem in problems:
        print(problem)
    print(f"{len(cases)} cases with {len(results)} calls, of which {replayed_count} replayed.")
    print(f"{len(problems)} problems.")
    print(json.dumps(counts))
    sys.exit(1 if problems else 0)


if __name__ == "__main__":
    main()
