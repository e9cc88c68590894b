"""Indexed membership agrees with a pairwise comparison, and scans no list for each item."""

import re

import pytest

from remit_contracts.permissions import Constraint, Permission
from remit_rules.canonical_form import fold_canonical, fold_literal
from remit_rules.constraints import ConstraintContext, find_violation
from remit_rules.evaluators import EVALUATORS
from remit_rules.narrowing import find_widened_tools, narrow_permissions
from remit_rules.normalization import EMAIL
from remit_rules.value_sets import ValueSet, parse_number

VALUES = [
    *(None, True, False, 0, 1, 7, 70, -7, 0.0, -0.0, 1.0, 7.5, 1e22, 10**22, 2**63, float("inf")),
    *("", "0", "-0", "0.00", "1", "7", "7.0", "7.50", "007", "-07", " 7", "True", "none", "inf"),
    *(f"{10**22}", f"{10**22}.{1:024}", f"{10**22}.{2:024}"),
    *("Ann@example.com", "ann@example.com", "\u212aim@example.com", "kim@example.com"),
    *("/a/b", "/a//b/", "/a/c/../b", "Ren\u00e9", "RENE\u0301"),
    *([], {}, [1], [True], ["1"], [[1]], {"a": 1}, {"a": 1.0}, {"a": [1]}, [["a", 1]]),
]
HOSTS = ["a.com", "*.a.com", "b.a.com", "*.b.a.com", "ba.com", "*.com", "com", "*." + "a" * 253]
LIST_LENGTH = 200


def is_strictly_equal(left, right):
    return type(left) is type(right) and left == right


def is_same_number(left, right):
    return parse_number(left) is not None and parse_number(left) == parse_number(right)


def is_untyped_equal(value, member):
    if is_strictly_equal(value, member):
        return True
    if type(value) is str and type(member) is str:
        return bool(EMAIL.fullmatch(value)) and value.lower() == member.lower()
    has_padding = any(re.match("-?0[0-9]", str(operand)) for operand in (value, member))
    return not has_padding and is_same_number(value, member)


def test_membership_agrees_with_pairwise_comparison():
    for member in VALUES:
        members = ValueSet([member])
        for value in VALUES:
            assert members.contains_strictly(value) == is_strictly_equal(value, member)
            assert members.contains_untyped(value) == is_untyped_equal(value, member)
            for evaluator in EVALUATORS.values():
                fold = fold_canonical if evaluator.compares_canonical_form else fold_literal
                expected = is_same_number(value, member) or fold(value) == fold(member)
                assert members.contains_loosely(value, evaluator) == expected


def test_a_wildcard_host_matches_only_subdomains():
    for member in HOSTS:
        for host in [*HOSTS, "c.b.a.com", "a" * 253, "b" * 300 + "." + "a" * 253]:
            expected = host == member or (member.startswith("*.") and host.endswith(member[1:]))
            assert ValueSet([member]).contains_host(host.upper()) == expected


class CountingList(list):
    scan_count = 0

    def __iter__(self):
        self.scan_count += 1
        return super().__iter__()


def create_members(template):
    return CountingList(template.format(index) for index in range(LIST_LENGTH))


@pytest.mark.parametrize("is_untyped", [False, True])
@pytest.mark.parametrize(
    ("condition", "item"),
    [
        ("one_of", "h7.com"),
        ("none_of", "7"),
        ("email_domain", "ann@h7.com"),
        ("url_host", "https://h7.com/"),
    ],
)
def test_a_list_under_each_is_not_scanned_for_each_item(condition, item, is_untyped):
    members = create_members("h{}.com")
    constraint = Constraint(each=Constraint.model_construct(**{condition: members}))
    context = ConstraintContext(is_untyped=is_untyped)
    assert find_violation(constraint, [item] * LIST_LENGTH, context) is None
    assert members.scan_count <= 2


@pytest.mark.parametrize("condition", ["one_of", "none_of"])
def test_narrowing_does_not_scan_the_parents_list_for_each_value(condition):
    members = create_members("a{}")
    parent = {"do": [Permission(params={"id": Constraint.model_construct(**{condition: members})})]}
    choices = list(create_members("a{}" if condition == "one_of" else "b{}"))
    requested = Permission(params={"id": Constraint(one_of=choices)})
    child = narrow_permissions(parent, {"do": [requested, requested]})
    assert members.scan_count <= 5
    assert len(child["do"]) == 1
    assert find_widened_tools(parent, child) == []
