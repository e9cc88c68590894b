"""Writes test results as JUnit XML."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from remit_cli.output import escape_control_characters
from remit_cli.rule_tests.runner import RuleTestResult

_TAGS_BY_STATUS = {"failed": "failure", "error": "error"}


def _count_results(results: Sequence[RuleTestResult]) -> dict[str, str]:
    statuses = [result.status for result in results]
    return {
        "tests": str(len(statuses)),
        "failures": str(statuses.count("failed")),
        "errors": str(statuses.count("error")),
    }


def write_junit_report(results: Sequence[RuleTestResult], path: Path) -> None:
    """Write one suite for each file. Control characters, which XML cannot hold, are escaped."""
    root = Element("testsuites", _count_results(results), name="remit test")
    for file, group in groupby(results, key=lambda result: result.file):
        file_results = list(group)
        file_name = escape_control_characters(file)
        suite = SubElement(root, "testsuite", _count_results(file_results), name=file_name)
        for result in file_results:
            name = escape_control_characters(result.name)
            case = SubElement(suite, "testcase", name=name, classname=file_name, file=file_name)
            if result.line:
                case.set("line", str(result.line))
            if result.problems:
                lines = [escape_control_characters(problem) for problem in result.problems]
                problem_element = SubElement(case, _TAGS_BY_STATUS[result.status], message=lines[0])
                problem_element.text = "\n".join(lines)
    indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
