"""The expressions of derived facts: their values, their errors and their cost."""

import random
from datetime import UTC, datetime
from decimal import ROUND_HALF_UP, Decimal

import celpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from remit_contracts import limits
from remit_contracts.tools import Tool
from remit_rules.derived_facts import DerivedFactError, DerivedFacts
from remit_rules.normalization import normalize_fields

NOW = datetime(2027, 1, 1, 3, 30, tzinfo=UTC)
SECRET = "s3cret"
ABSENT = object()
STRINGS = {"type": "list", "items": "string"}
LINE = {"type": "object", "fields": {"id": "string", "price": "money"}}
FIELDS = {
    "amount": "money",
    "count": "integer",
    "ratio": "number",
    "text": "string",
    "note": {"type": "string", "optional": True},
    "limit": {"type": "integer", "nullable": True},
    "limits": {"type": "list", "items": {"type": "integer", "nullable": True}},
    "ids": STRINGS,
    "lines": {"type": "list", "items": LINE},
    "prices": {"type": "map", "values": "money"},
    "at": "datetime",
    "day": "date",
    "blob": "json",
}
PARAMS = {
    "amount": "10.00",
    "count": 3,
    "ratio": 0.1,
    "text": SECRET,
    "limit": None,
    "limits": [1, None],
    "ids": ["b", "a", "b"],
    "lines": [{"id": "a", "price": "0.20"}, {"id": "b", "price": "0.10"}],
    "prices": {"z": "1.00", "a.b": "2.50"},
    "at": "2026-12-30T02:00:00.250Z",
    "day": "2026-12-25",
    "blob": {},
}


def compile_expression(expression, result_type="boolean"):
    field = {"type": result_type} if isinstance(result_type, str) else result_type
    derived = {"result": field | {"expr": expression}}
    return DerivedFacts(Tool(kind="read", system="shop", params=FIELDS, derived=derived))


def evaluate(expression, result_type="boolean", **params):
    derived_facts = compile_expression(expression, result_type)
    assert not derived_facts.problems
    return derived_facts.add_values(PARAMS | params, {}, "ann", NOW).get("result", ABSENT)


def test_the_parameters_of_these_tests_are_normalized():
    tool = Tool(kind="read", system="shop", params=FIELDS)

    assert normalize_fields(tool.params, PARAMS) == PARAMS


@pytest.mark.parametrize(
    ("expression", "result_type", "expected"),
    [
        ("params.lines.map(line, line.price).sum()", "money", "0.30"),
        ("params.amount / 3 * 3", "money", "10.00"),
        ("params.amount / 4 - params.count", "decimal", "-0.50"),
        ("params.count", {"type": "decimal", "scale": 0}, "3"),
        ("(true ? 1 : 0.5) / 2", "decimal", "0.50"),
        ("round(params.amount / 3, 2)", "money", "3.33"),
        ("ceil(params.amount / 3, 2)", "money", "3.34"),
        ("floor(-0.5)", "integer", -1),
        ("round(-2.5)", "integer", -3),
        ("abs(-params.amount)", "money", "10.00"),
        ("params.ratio * 3", "number", 0.3),
        ("params.count-1", "integer", 2),
        ("-7 / 2", "integer", -3),
        ("-7 % 2", "integer", -1),
        ("[].sum()", "integer", 0),
        ("[params.amount, 12].min()", "money", "10.00"),
        ("params.ids.max()", "string", "b"),
        ("params.ids.filter(id, id == 'b').size()", "integer", 2),
        ("params.ids.distinct()", STRINGS, ["b", "a"]),
        ("[params.ids, [], ['c']].flatten() + ['d']", STRINGS, ["b", "a", "b", "c", "d"]),
        ("params.lines.sortBy(line, line.price).first().id", "string", "b"),
        ("params.lines.last()", LINE, {"id": "b", "price": "0.10"}),
        ("params.lines.map(line, line.price > 0.15, line.id)", STRINGS, ["a"]),
        ("zip(params.ids, [1, 2, 3]).map(p, p.first + string(p.second))[2]", "string", "b3"),
        ("params.prices['a.b'] + params.prices.z", "money", "3.50"),
        ("params.prices.map(key, key)", STRINGS, ["a.b", "z"]),
        ("params.prices.keys().first()", "string", "a.b"),
        ("params.prices.values().first()", "money", "2.50"),
        ("{'a': 1, 'b': 2.5}[params.ids[0]]", "decimal", "2.50"),
        ("{'b': 1, 'a': 2}", {"type": "map", "values": "integer"}, {"a": 2, "b": 1}),
        ("{'id': subject.id, 'price': 1, 'extra': true}", LINE, {"id": "ann", "price": "1.00"}),
        ("has(params.note) ? params.note : null", {"type": "string", "optional": True}, ABSENT),
        ("false ? 1 : null", {"type": "integer", "default": 7}, 7),
        ("params.limit", {"type": "integer", "nullable": True}, None),
        ("canonical(' Ann@Example.COM\u200b')", "string", "ann@example.com"),
        ("'ÀB'.lowerAscii()", "string", "Àb"),
        ("(now - params.at).getHours()", "integer", 49),
        ("(params.at - now).getDays()", "integer", -2),
        ("params.at + duration('1d') * 2", "datetime", "2027-01-01T02:00:00.250Z"),
        ("params.day + duration('7d')", "date", "2027-01-01"),
        ("date(now, 'America/New_York')", "date", "2026-12-31"),
        ("now.getHours('+05:30')", "integer", 9),
        ("now.getDayOfWeek()", "integer", 5),
        ("timestamp(86400)", "datetime", "1970-01-02T00:00:00Z"),
    ],
)
def test_an_expression_has_its_exact_value(expression, result_type, expected):
    result = evaluate(expression, result_type)

    assert (type(result), result) == (type(expected), expected)


@pytest.mark.parametrize(
    "expression",
    [
        "0.1 + 0.2 == 0.3 && params.amount == 10",
        "params.ids.exists(id, id == 'a') && !params.ids.all(id, id == 'a')",
        "params.ids.exists_one(id, id == 'a') && !params.ids.exists_one(id, id == 'b')",
        "'z' in params.prices && !('q' in params.prices) && 10 in [params.amount]",
        "has(params.prices.z) && !has(params.prices.q) && has(params.blob)",
        "has(params.limit) && params.limit == null && params.limit != 1",
        "!has(params.note) || params.note == 'x'",
        "params.text.startsWith('s3') && params.text.endsWith('t') && params.text.contains('cr')",
        "now - params.day < duration('8d') && params.day == timestamp('2026-12-25')",
        "params.lines[0] == {'price': 0.2, 'id': 'a'} // A comment.",
    ],
)
def test_a_condition_holds(expression):
    assert evaluate(expression) is True


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("params.count >", "is not valid CEL (line 1, column 14)"),
        ("params.amuont > 1", "did you mean `amount`?"),
        ("params.lines.all(line,\n line.prize > 1)", "did you mean `price`? (line 2, column 2)"),
        ("amount > 1", "did you mean `params.amount`?"),
        ("nwo > params.at", "did you mean `now`?"),
        ("size(params) > 1", "needs a field"),
        ("params.ids.frist() == 'a'", "did you mean `first`?"),
        ("has(params.nte)", "did you mean `note`?"),
        ("has(params.ids[0])", "takes one field"),
        ("true + 1", "`+` cannot take (boolean, integer)"),
        ("params.true", "is not valid CEL"),
        ("params.count == '3'", "`==` cannot take (integer, string)"),
        ("params.at > '2027-01-01'", "cannot take (datetime, string)"),
        ("params.limits.sum() > 1", "cannot take (list of nullable integer)"),
        ("params.count", "has the type integer, which does not fit the declared boolean"),
        ("params.count && true", "must be boolean"),
        ("params.ids.all(id, id)", "`all` cannot take (string)"),
        ("params.ids.all(true)", "takes a variable"),
        ("params.count.all(x, true)", "needs a list or a map"),
        ("params.ids.all(params, true)", "already in use"),
        ("params.text.size == 1", "has no fields"),
        ("size([1, 'a']) > 1", "must have one type"),
        ("true ? true : null", "`optional` fact"),
        ("params.note == null", "test an optional field with `has`"),
        ("params.blob.a == 1", "has the type json"),
        ("now - params.at < duration('30 days')", "must be a duration"),
        ("now < timestamp('2027-01-01T00:00')", "with an offset"),
        ("now.getHours('Mars/Olympus') > 1", "must be a time zone"),
        ("now.getHours(params.text) > 1", "must be a time zone"),
        ("1e999999999 > 1", "a literal must be"),
        ("b'a' == b'a'", "a literal must be"),
        ("{params.text: 1}.size() > 1", "distinct strings"),
        ("Order{id: 1}", "not supported"),
        ('"' + r"\a" * 500, "backslash"),
        ('"""' + "\r" * 500, "carriage return"),
        ("!" * 1000 + "true", "EXPRESSION_NESTING_LEVELS"),
        ("[1].all(a, [1].all(b, [1].all(c, [1].all(d, true))))", "EXPRESSION_LOOP_LEVELS"),
        ("[1]" + ".map(x, {'a': x, 'b': x})" * 40 + " == []", "EXPRESSION_TYPE_FIELDS"),
        ("facts.result", "depends on itself: result reads result"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_is_found_without_any_input(expression, message):
    derived_facts = compile_expression(expression)

    assert message in derived_facts.problems["result"]
    assert "line None" not in derived_facts.problems["result"]
    with pytest.raises(DerivedFactError):
        derived_facts.add_values(PARAMS, {}, "ann", NOW)


@pytest.mark.parametrize(
    ("expression", "result_type", "message"),
    [
        ("params.prices[params.text]", "money", "`params.prices[...]`: the map has no such key"),
        ("params.ids[-1]", "string", "no such index"),
        ("params.note == 'a' || true", "boolean", "`params.note` is absent"),
        ("has(params.lines[5].id)", "boolean", "no such index"),
        ("size({'a': params.note})", "integer", "`params.note` is absent"),
        ("params.limit < 5", "boolean", "`params.limit` is null"),
        ("params.limits.all(limit, limit < 5)", "boolean", "`limit` is null"),
        ("params.ids.filter(id, false).first()", "string", "the list is empty"),
        ("params.ids.filter(id, false).max()", "string", "the list is empty"),
        ("size(zip(params.ids, params.lines))", "integer", "differ in length"),
        ("params.amount / (params.count - 3)", "money", "the divisor is zero"),
        ("params.count * 999999999999999999 * 10", "integer", "out of range"),
        ("params.amount" + " / 999999999999999989" * 5 + " > 0", "boolean", "out of range"),
        ("now + duration('9999d') * 9999", "datetime", "out of range"),
        ("timestamp(params.text)", "datetime", "must be a date"),
        ("round(params.amount, params.count * 1000000)", "money", "number of places"),
        ("params.amount / 3", "money", "more than 2 decimal places"),
        ("params.amount / 3", "number", "too many digits"),
        ("-params.amount", "money", "must not be negative"),
        ("params.at", "date", "has a time of day"),
        ("params.text", "email", "email address"),
    ],
)
def test_an_error_names_its_cause_and_no_value(expression, result_type, message):
    with pytest.raises(DerivedFactError, match="the derived fact result: ") as error:
        evaluate(expression, result_type)

    assert message in str(error.value)
    assert SECRET not in str(error.value)


@pytest.mark.parametrize(
    ("expression", "result_type"),
    [
        ("params.ids.all(a, params.ids.all(b, params.ids.all(c, true)))", "boolean"),
        ("params.ids.all(a, a in params.ids)", "boolean"),
        ("params.ids.all(a, !params.text.contains('y'))", "boolean"),
        ("params.ids.map(a, params.ids) == params.ids.map(a, params.ids)", "boolean"),
        ("params.ids.map(a, params.ids).flatten().size()", "integer"),
        ("params.ids.sortBy(a, params.text).size()", "integer"),
        ("[params.text]" + ".map(x, x + x)" * 40 + ".size()", "integer"),
        ("[params.ids]" + ".map(x, x + x)" * 40 + ".size()", "integer"),
        ("params.ids.map(a, params.text)", STRINGS),
        ("params.ids.map(a, params.ids)", {"type": "list", "items": STRINGS}),
    ],
    ids=lambda value: str(value)[:50],
)
def test_large_inputs_stop_at_the_step_limit(expression, result_type):
    evaluate(expression.replace(".map(x, x + x)", "", 35), result_type)

    with pytest.raises(DerivedFactError, match=f"EXPRESSION_STEPS, {limits.EXPRESSION_STEPS}"):
        evaluate(expression, result_type, ids=list(map(str, range(5000))), text="x" * 100_000)


@given(st.permutations([("a", "1.00"), ("b", "2.00"), ("B", "3.00"), ("é", "4.00")]))
@settings(derandomize=True)
def test_the_order_of_a_map_does_not_matter(entries):
    assert evaluate("params.prices.filter(k, true)", STRINGS, prices=dict(entries)) == list("Babé")


@given(st.lists(st.decimals(0, 10**10, places=2), max_size=20), st.integers(1, 1000))
@settings(derandomize=True)
def test_money_arithmetic_equals_that_of_decimals(prices, count):
    lines = [{"id": "a", "price": f"{price:f}"} for price in prices]
    expression = "round(params.lines.map(line, line.price).sum() / params.count, 2)"

    expected = (sum(prices, Decimal(0)) / count).quantize(Decimal("0.01"), ROUND_HALF_UP)
    assert evaluate(expression, "money", lines=lines, count=count) == f"{expected:f}"


def generate_expression(generator, kind, depth, variables=()):
    """Return a random expression of standard CEL that has the type `kind` and cannot fail."""
    variable = f"v{len(variables)}"
    leaves = {
        "integer": [*variables, *map(str, range(-3, 8))],
        "boolean": ["true", "false"],
        "list": ["[1, 2, 2]", "[-5]", "[3, 0]"],
    }
    templates = {
        "integer": ["I + I", "I - I", "I * I", "I / 3", "I % -4", "-(I)", "size(L)", "(B ? I : I)"],
        "boolean": [
            *("I < I", "I >= I", "I == I", "I in L", "B && B", "B || B", "!(B)"),
            *("L.all(V, b)", "L.exists(V, b)", "L.exists_one(V, b)"),
        ],
        "list": ["L.filter(V, b)", "L.map(V, j)", "[I, I]"],
    }
    if depth == 0:
        return generator.choice(leaves[kind])
    operands = {
        "I": ("integer", depth - 1, variables),
        "B": ("boolean", depth - 1, variables),
        "L": ("list", depth - 1, variables),
        "j": ("integer", depth - 1, (*variables, variable)),
        "b": ("boolean", depth - 1, (*variables, variable)),
    }
    return "".join(
        generate_expression(generator, *operands[character]) if character in operands else character
        for character in generator.choice(templates[kind]).replace("V", variable)
    )


def test_standard_expressions_agree_with_the_evaluator_of_cel_python():
    generator = random.Random(1)
    environment = celpy.Environment()
    for kind in ["integer", "boolean"] * 150:
        expression = generate_expression(generator, kind, depth=3)

        expected = environment.program(environment.compile(expression)).evaluate({})
        assert evaluate(expression, kind) == int(expected), expression


@given(st.lists(st.sampled_from([*"()[]{}.,:?!-+*/<'\n", *FIELDS, "params.", "true", "1", "null"])))
@settings(derandomize=True, max_examples=300)
def test_any_text_compiles_or_is_reported(tokens):
    derived_facts = compile_expression("".join(tokens) or " ")

    assert all("None" not in problem for problem in derived_facts.problems.values())
