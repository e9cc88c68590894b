"""Constraints on parameters, and the rule that delegation only narrows them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from remit_contracts.field_types import Field
from remit_contracts.permissions import Constraint, Permission
from remit_rules.approvals import count_matched_approvers
from remit_rules.constraints import ConstraintContext, find_violation, get_denial_reason
from remit_rules.narrowing import PermissionEscalationError, find_widened_tools, narrow_permissions
from remit_rules.normalization import FieldValidationError, normalize_value

CONTEXT = ConstraintContext("c-1", {"owner": "a"})


@pytest.mark.parametrize(
    ("rule", "allowed", "refused"),
    [
        ("a", ["a"], ["A", "a ", ["a"], None]),
        ({"one_of": [1, 2]}, [1], [True, "1", 3]),
        ({"none_of": ["Evil", "7"]}, ["fine"], ["evil", " EVIL ", "7.0", 7, ["x"]]),
        ({"min": "1", "max": "10.50"}, [1, "10.50"], ["10.51", 0, "NaN", "1e1", True, None]),
        ({"prefix": "docs/"}, ["docs/a"], ["doc", "docs/../x", "docs/%2e%2E/x", 1]),
        (
            {"prefix": "/srv/a-1"},
            ["/srv/a-1", "/srv/a-1/b"],
            ["/srv/a-10", "/srv/a-1.bak", "/srv/a-1/.\u200b./b"],
        ),
        (
            {"prefix": "https://a.example"},
            ["https://a.example/b", "https://a.example?b"],
            ["https://a.example.org"],
        ),
        ({"prefix": "/srv/a-"}, ["/srv/a-10"], ["/srv/b"]),
        ({"prefix": "INV2"}, ["INV27"], ["INV3"]),
        (
            {"none_of": ["/etc/shadow", "Ren\u00e9 Ltd", "a-b"]},
            ["/etc/shadows", "Rene Ltd"],
            [
                "/etc//shadow",
                "/tmp/../etc/./shadow/",
                "RENE\u0301\u202fLTD",
                "a\u2011b",
                "a\u00ad-b",
                "\uff41-b",
            ],
        ),
        ({"pattern": "o-[0-9]+"}, ["o-1"], ["o-1\n", "xo-1", "o-1x", 1]),
        (
            {"email_domain": "a.example"},
            ["x@A.example"],
            ["x@ba.example", "x@a.example@b.example", "x@a.example,y@b.example"],
        ),
        (
            {"url_host": "*.a.example"},
            ["https://x.a.example/p"],
            ["https://a.example", "https://x.a.example@b.example", "https://b.example\\.a.example"],
        ),
        (
            {"min_items": 1, "max_items": 2, "each": {"max": 3}},
            [[3], [1, 2]],
            [[], [1, 1, 1], [4], 1],
        ),
        ({"fields": {"x": {"fields": {"y": 1}}}}, [{"x": {"y": 1}}], [{"x": {}}, {"x": 1}, {}]),
        ({"is_subject": True}, ["c-1"], ["c-2"]),
        ({"equals_fact": "owner"}, ["a"], ["b"]),
        ({"equals_fact": "absent"}, [], ["a", None]),
    ],
)
def test_a_constraint_allows_exactly_the_expected_values(rule, allowed, refused):
    rule = Constraint.model_validate(rule)
    for value in allowed:
        assert find_violation(rule, value, CONTEXT) is None, value
    for value in refused:
        assert find_violation(rule, value, CONTEXT) is not None, value


def test_two_permissions_never_combine():
    permissions = [Permission(params={"a": 1, "b": 1}), Permission(params={"a": 2, "b": 2})]
    assert get_denial_reason(permissions, {"a": 2, "b": 2}, CONTEXT) is None

    reason = get_denial_reason(permissions, {"a": 1, "b": 2}, CONTEXT)
    assert reason == "params.b is not an allowed value"


SCALARS = [
    1,
    2,
    3,
    "2.5",
    "a",
    "ab",
    "abc",
    "a/b",
    "a/bc",
    "a/b/c",
    "c-1",
    "x@a.example",
    "x@b.a.example",
    "https://a.example",
    "https://b.a.example",
]
VALUES = [
    None,
    *SCALARS,
    [],
    [1],
    [1, 3],
    ["a", "ab"],
    [1, 2, 3],
    {},
    {"x": 1},
    {"x": 3},
    {"x": "ab"},
]
HOSTS = st.lists(
    st.sampled_from(["a.example", "*.a.example", "b.a.example", "*.example"]), max_size=2
)


def generate_constraints(depth):
    """Return a strategy for constraints, which may nest others if `depth` is not 0."""
    conditions = {
        "one_of": st.lists(st.sampled_from(SCALARS), max_size=4),
        "none_of": st.lists(st.sampled_from(SCALARS), max_size=2),
        "min": st.sampled_from("123"),
        "max": st.sampled_from("123"),
        "prefix": st.sampled_from(["a", "ab", "x", "a/", "a/b", "a/bc"]),
        "pattern": st.sampled_from(["a.*", ".*b", "[a-c]+"]),
        "email_domain": HOSTS,
        "url_host": HOSTS,
        "min_items": st.integers(0, 2),
        "max_items": st.integers(0, 3),
        "is_subject": st.booleans(),
        "equals_fact": st.just("owner"),
        "optional": st.booleans(),
    }
    if depth:
        conditions |= {
            "each": generate_constraints(0),
            "fields": st.fixed_dictionaries({"x": generate_constraints(0)}),
        }
    names = st.lists(st.sampled_from(sorted(conditions)), max_size=2, unique=True)
    return names.flatmap(
        lambda chosen: st.fixed_dictionaries({name: conditions[name] for name in chosen})
    )


def is_allowed(permissions, value):
    """Return whether `permissions` allow `value` for the parameter `p`. None omits it."""
    params = {} if value is None else {"p": value}
    return get_denial_reason(permissions["tool"], params, CONTEXT) is None


def build_permissions(rules):
    """Return permissions for one tool, with one alternative for each rule on its parameter `p`."""
    return {"tool": [Permission(params={"p": rule}) for rule in rules]}


@st.composite
def generate_parent_and_requests(draw):
    """Draw a parent's permissions and several requests for a child's.

    They often use the same conditions, since that is where a child could exceed its parent.
    """
    parent_rules = draw(st.lists(generate_constraints(1), min_size=1, max_size=2))
    requested_rules = draw(st.lists(generate_constraints(1), min_size=4, max_size=12))
    return build_permissions(parent_rules), [build_permissions([rule]) for rule in requested_rules]


@settings(max_examples=400)
@given(generate_parent_and_requests())
def test_whatever_a_child_allows_its_parent_allows(example):
    parent, requests = example
    for requested in requests:
        if not find_widened_tools(parent, requested):
            requested_values = [value for value in VALUES if is_allowed(requested, value)]
            assert all(is_allowed(parent, value) for value in requested_values)
        try:
            child = narrow_permissions(parent, requested)
        except PermissionEscalationError:
            continue
        child_values = [value for value in VALUES if is_allowed(child, value)]
        assert all(is_allowed(parent, value) for value in child_values)
        assert all(is_allowed(requested, value) for value in child_values)
        assert find_widened_tools(parent, child) == []


@pytest.mark.parametrize(
    ("parent_rule", "requested_rule", "difference"),
    [
        ({"max": 100}, {"max": 101}, "max"),
        ("a", {"one_of": ["a", "b"]}, "one_of"),
        ({"prefix": "ab"}, {"prefix": "a"}, "prefix"),
        ({"prefix": "/a/b"}, {"prefix": "/a/bc"}, "prefix"),
        ({"max": 1}, {"optional": True}, "optional"),
        ({"email_domain": "a.example"}, {"email_domain": "*.a.example"}, "email_domain"),
    ],
)
def test_asking_for_more_names_the_difference(parent_rule, requested_rule, difference):
    with pytest.raises(PermissionEscalationError, match=f"tool params.p: {difference}"):
        narrow_permissions(build_permissions([parent_rule]), build_permissions([requested_rule]))


@pytest.mark.parametrize(
    "amount", [120.0, 120, "", None, "1e3", "NaN", "-1", "1.001", "1,00", " 1", "\u0661", True]
)
def test_money_is_only_ever_a_plain_decimal_string(amount):
    assert normalize_value(Field(type="money"), "120.5") == "120.50"

    with pytest.raises(FieldValidationError):
        normalize_value(Field(type="money"), amount)


def test_a_person_counts_as_one_approver_whatever_their_roles():
    assert count_matched_approvers({"a": 1, "b": 1}, [{"a", "b"}]) == 1
    assert count_matched_approvers({"a": 1, "b": 1}, [{"a", "b"}, {"a"}]) == 2
