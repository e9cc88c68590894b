"""The titles and currencies with which people see an action."""

import pytest

from remit_contracts.tools import Tool
from remit_rules.config_errors import ErrorCollector
from remit_rules.currencies import find_currencies
from remit_rules.display_validation import check_display_settings
from remit_rules.titles import MAX_VALUE_CHARACTERS, build_title_parts, render_title


def create_tool(**settings):
    fact_fields = {
        "total": {"type": "money", "currency": "$facts.currency"},
        "currency": "string",
        "views": {"type": "integer", "material": False},
    }
    definition = {
        "kind": "write",
        "system": "shop",
        "params": {"amount": "money", "order": "string"},
        "facts": {"path": "/orders", "fields": fact_fields},
        "business_key": "order",
    }
    return Tool.model_validate(definition | settings)


def render_order(order):
    tool = create_tool(title="Refund $params.order with $params.amount EUR")
    return render_title("shop.refund", tool, {"order": order, "amount": "120.00"}, {})


@pytest.mark.parametrize(
    ("order", "expected_text"),
    [
        ("o-77", "o-77"),
        ("2027-01-10T01:00:00Z", "2027-01-10T01:00:00Z"),
        (True, "true"),
        ("nothing", "“nothing”"),
        ("", "“”"),
        ("o-77 with 1.00 EUR", "“o-77 with 1.00 EUR”"),
        ("o-77_with_1.00_EUR", "“o-77_with_1.00_EUR”"),
        ("a” with 1.00 EUR “b", "“a' with 1.00 EUR 'b”"),
        ("a'' with \u2033", "“a' with '”"),
        ("a\nb\u202e\u3164", "“a b\ufffd\ufffd”"),
        ("o-77\n", "“o-77 ”"),
        ("\u05d0", "“\u05d0”\u200e"),
        ("$params.amount", "“$params.amount”"),
        (["o-1", "x", "y", "z"], "o-1, “x” and 2 more"),
        ([{"id": 1}], "1 item"),
        ([], "0 items"),
        (None, "[order]"),
    ],
)
def test_a_value_cannot_imitate_the_rest_of_a_title(order, expected_text):
    assert render_order(order) == f"Refund {expected_text} with 120.00 EUR"


def test_a_long_value_keeps_both_ends_and_displaces_nothing():
    title = render_order("ceo@example.com" + "." * 5000 + "evil.example")
    assert title.startswith("Refund “ceo@example.com")
    assert title.endswith("evil.example” with 120.00 EUR")
    assert len(title) == len(render_order("")) + MAX_VALUE_CHARACTERS


def test_each_part_names_its_source():
    tool = create_tool(title="$$${params.amount} $facts.currency")
    parts = build_title_parts("pay", tool, {"amount": "1.00"}, {"currency": "USD"})
    assert [(part.text, part.source) for part in parts] == [
        ("$", None),
        ("1.00", "params.amount"),
        (" ", None),
        ("USD", "facts.currency"),
    ]


def test_without_a_template_the_title_is_the_tool_and_its_first_parameters():
    params = {"amount": "120.00", "order": "o-77"}
    assert render_title("refund", create_tool(), params, {}) == "refund: order o-77; amount 120.00"
    assert render_title("refund", create_tool(), {}, {}) == "refund"
    assert render_title("refund", None, params, {}) == "refund"


@pytest.mark.parametrize(
    ("settings", "expected_text"),
    [
        ({"title": "Refund $params.amont"}, "`params.amont` is not among"),
        ({"title": "Refund $params.order.id"}, "`params.order.id` is not among"),
        ({"title": "Refund $facts.views"}, "`facts.views` is not among"),
        ({"title": "Refund for $subject"}, "`subject` is not among"),
        ({"params": {"amount": {"type": "money", "currency": "EUX"}}}, "not an ISO 4217 code"),
        ({"params": {"amount": {"type": "money", "currency": "$params.x"}}}, "`params.x` is not"),
    ],
)
def test_an_unusable_title_or_currency_is_an_error(settings, expected_text):
    collector = ErrorCollector()
    check_display_settings(create_tool(**settings), ("tools", "refund"), collector)
    [error] = collector.errors
    assert expected_text in error.message


def test_a_currency_is_declared_or_spent_and_never_guessed():
    tool = create_tool(spends={"EUR": "amount"})
    assert find_currencies(tool, {}, {"currency": "usd"}) == {
        "params.amount": "EUR",
        "facts.total": "USD",
    }
    assert find_currencies(create_tool(spends={"all": "amount"}), {}, {"currency": "<b>"}) == {}
