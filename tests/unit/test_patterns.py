"""Patterns match what Rust's engine matches, within a limit on their steps."""

import random

import pytest
from pydantic_core import SchemaError, SchemaValidator, core_schema

from remit import TenantFiles
from remit_contracts import limits
from remit_contracts.permissions import Constraint, Permission
from remit_rules import cedar
from remit_rules.config_validation import InvalidConfigError, parse_tenant_config
from remit_rules.constraint_validation import validate_permission_patterns
from remit_rules.constraints import ConstraintContext, find_violation
from remit_rules.evaluators import EVALUATORS
from remit_rules.narrowing import PermissionEscalationError, narrow_permissions
from remit_rules.normalization import FieldValidationError
from remit_rules.patterns.matcher import PatternCostError, PatternMatcher
from remit_rules.patterns.parser import PatternSyntaxError
from remit_rules.policy_terms import iterate_comparisons
from tests.helpers.constants import EXAMPLES

TOKENS = [
    *"aabb k-é_#]}{&^$.|(())[*+?\\\u2003",
    *("(?i)", "(?x)", "(?-x)", "(?-u)", "(?m)", "(?mR)", "(?s)", "(?i:", "(?x:", "(?:", "( ?:"),
    *("(?P<n>", "(?<n>", "(?=", "{0}", "{2}", "{1,2}", "{2,}", "{ 1, 3 }", "{2, }", "{,2}"),
    *(r"\b", r"\B", r"\<", r"\>", r"\b{start}", r"\b{end-half}", r"\A", r"\z"),
    *(r"\w", r"\W", r"\d", r"\s", r"\n", r"\r", r"\x61", r"\x 6 1", r"\u{e9}", r"\pL", r"\p{Lu}"),
    *("[a-k]", "[^a]", "[]a]", "[!-[]", "[[:alpha:]]", "[a[b]]", "[a-z&&[^b]]", "[^ ]a]"),
]
CHARACTERS = "ab kK\u212aé\u0301\u0663_-\n\r]1"
# Its automaton has a different state for each combination of the last 500 characters.
COSTLY_PATTERN = "[ab]*a[ab]{500}"
COSTLY_VALUE = "".join(random.Random(1).choices("ab", k=2000)) + "a" * 501
LIMIT_MESSAGE = f"exceeds the limit of {limits.PATTERN_STEPS} steps for patterns"


def compile_with_rust(pattern):
    """Return the validator that evaluators 1 and 2 define, or None for an invalid pattern."""
    try:
        SchemaValidator(core_schema.str_schema(pattern=pattern))
        return SchemaValidator(core_schema.str_schema(pattern=f"^(?:{pattern})$", strict=True))
    except SchemaError:
        return None


def generate_pattern(rng):
    pattern = "".join(rng.choices(TOKENS, k=rng.randint(1, 5)))
    while rng.random() < 0.4:
        repetition = rng.choice(["*", "+", "??", "{1,3}", "{2}", "{0,2}"])
        pattern = f"({pattern}){repetition}{rng.choice(['', *TOKENS])}"
    return f"(?x){pattern}" if rng.random() < 0.15 else pattern


def test_random_patterns_are_valid_and_match_exactly_as_with_rust():
    rng = random.Random(1)
    match_count = 0
    for _ in range(2500):
        pattern = generate_pattern(rng)
        validator = compile_with_rust(pattern)
        matcher = PatternMatcher()
        if validator is None:
            with pytest.raises(PatternSyntaxError):
                matcher.validate_pattern(pattern)
            continue
        matcher.validate_pattern(pattern)
        for _ in range(30):
            alphabet = rng.choice([CHARACTERS, "ab", pattern])
            value = "".join(rng.choices(alphabet, k=rng.randint(0, 4)))
            expected = validator.isinstance_python(value)
            assert matcher.is_match(pattern, value) == expected, (pattern, value)
            match_count += expected
    assert match_count > 1000


@pytest.mark.parametrize(
    ("pattern", "matching_value", "other_value"),
    [
        (r"\w{1,255}", "é" * 255, "é" * 256),
        (r"order-7/[\w .-]{1,200}", "order-7/Zoë 1.pdf", "order-7/a/b"),
        (r"(\w{1,20} ?){1,50}", "word " * 50, "word " * 51),
        (r".{0,4000}", "x" * 4000, "x" * 4001),
        (r"([A-Za-z0-9+/]{4})*", "QUJD" * 60_000, "QUJD" * 60_000 + "Q"),
        ("(a+)+b", "a" * 1000 + "b", "a" * 1000),
        (".", "a", "\ud800"),
    ],
    ids=lambda argument: ascii(argument[:20]),
)
def test_ordinary_patterns_stay_within_the_limit(pattern, matching_value, other_value):
    matcher = PatternMatcher()
    matcher.validate_pattern(pattern)
    assert matcher.is_match(pattern, matching_value)
    assert not matcher.is_match(pattern, other_value)


@pytest.mark.parametrize("pattern", ["a)|(b", "(" * 255, "(?x)a#", r"(a)\1", "a{2,1}"])
def test_an_invalid_pattern_is_refused(pattern):
    with pytest.raises(PatternSyntaxError):
        PatternMatcher().validate_pattern(pattern)


def test_the_step_count_is_fixed_and_does_not_depend_on_caches():
    """Stored decisions of evaluator 3 replay only if this count stays the same."""
    pattern = r"^(?i)step-[\w.]{1,9}(a|b)*$"
    step_count = 69_501
    for _ in range(2):
        assert PatternMatcher(step_count).is_match(pattern, "Step-é.abab")
        with pytest.raises(PatternCostError):
            PatternMatcher(step_count - 1).is_match(pattern, "Step-é.abab")


def test_a_costly_match_is_a_violation_except_under_earlier_evaluators():
    constraint = Constraint(pattern=[COSTLY_PATTERN])
    assert find_violation(constraint, COSTLY_VALUE, ConstraintContext()) == LIMIT_MESSAGE
    for version in (1, 2):
        context = ConstraintContext(evaluator=EVALUATORS[version])
        assert find_violation(constraint, COSTLY_VALUE, context) is None
        assert find_violation(constraint, "b" * 600, context) == "pattern"


def test_all_patterns_of_a_context_share_the_limit():
    context = ConstraintContext()
    violations = [
        find_violation(Constraint(pattern=[f".*|{number}"]), "x" * 250_000, context)
        for number in range(9)
    ]
    assert violations[0] is None
    assert violations[-1] == LIMIT_MESSAGE


def test_narrowing_is_within_the_limit():
    parent = {"tool": [Permission(params={"text": {"pattern": COSTLY_PATTERN}})]}
    with pytest.raises(PermissionEscalationError, match=LIMIT_MESSAGE):
        narrow_permissions(parent, {"tool": [Permission(params={"text": COSTLY_VALUE})]})


def test_patterns_that_are_too_costly_to_compile_are_refused_where_they_enter():
    constraint = {"each": {"pattern": "(?i)[" + r"\S~~" * 60 + "a]"}}
    with pytest.raises(FieldValidationError, match=f"tool.rows.tags.each.pattern {LIMIT_MESSAGE}"):
        validate_permission_patterns(
            {"tool": [Permission(rows={"tags": constraint})]}, PatternMatcher()
        )

    document = TenantFiles(EXAMPLES / "shop").document
    document["roles"]["customer"]["tools"]["shop.orders"] = {"rows": {"tags": constraint}}
    with pytest.raises(InvalidConfigError) as exc_info:
        parse_tenant_config(document)
    assert [error.message for error in exc_info.value.errors] == [LIMIT_MESSAGE]


def test_a_like_pattern_with_many_wildcards_does_not_backtrack():
    text = f'forbid (principal, action, resource) when {{ context.tool like "{"*a" * 30}*b" }};'
    (comparison,) = iterate_comparisons(cedar.parse_policy("test.cedar", 1, text))
    assert comparison.matches("xa" * 30 + "bb")
    assert not comparison.matches("a" * 120)
