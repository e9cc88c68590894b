import json
from decimal import Decimal
from urllib.parse import parse_qs, urlsplit

import pytest

from remit_contracts.error_codes import ErrorCode
from remit_contracts.systems import System
from remit_contracts.tools import Call
from remit_rules.budgets import Charge, Ledger
from remit_rules.connectors.requests import build_request
from remit_rules.templates import TemplateRenderError

SYSTEM = System(url="https://erp.example/api/")


def build_call(value, **call):
    return build_request(
        SYSTEM,
        Call.model_validate({"path": "/"} | call),
        {"params": {"v": value}, "action": "secret-action"},
    )


def test_values_stay_data_in_paths_queries_and_bodies():
    value = "a/../b?x=1&y=' or $action#\""
    request = build_call(
        value,
        path="/o/$params.v/x('$params.v')",
        query={"$filter": "id eq '$params.v'"},
        body={"v": "$params.v"},
    )
    path, _, query = request.url.partition("?")
    assert path.count("/") == 6
    assert "%27%27" in path
    assert not {"#", "?", "&"} & set(path + query)
    assert json.loads(request.body) == {"v": value}
    assert "secret-action" not in request.url


@pytest.mark.parametrize("value", ["..", ".", ""])
def test_a_value_cannot_change_which_path_is_called(value):
    for path in ("/orders/$params.v/refund", "/orders/$params.v"):
        with pytest.raises(TemplateRenderError):
            build_call(value, path=path)


def test_a_value_cannot_add_a_header():
    with pytest.raises(TemplateRenderError):
        build_call("x\r\nX-Admin: 1", headers={"X-Note": "$params.v"})


def test_forms_and_numbers():
    body = {
        "amount": {"$number": "$params.v", "times": 100},
        "metadata": {"note": "a&b"},
        "absent": "$params.none",
    }
    assert (
        build_call("19.99", body=body, encoding="form").body
        == b"amount=1999&metadata%5Bnote%5D=a%26b"
    )
    assert build_call("19.99", body={"$number": "$params.v"}).body == b"19.99"


def get_query_value(value, template, system=SYSTEM, constrained=frozenset()):
    request = build_request(
        system, Call(path="/", query={"q": template}), {"params": {"v": value}}, constrained
    )
    return parse_qs(urlsplit(request.url).query)["q"][0]


def test_bodies_headers_and_mcp_arguments_are_never_escaped():
    template = "It's '$params.v', isn't it"
    value = "L'H\u00f4pital \\ & ^"
    expected = f"It's '{value}', isn't it"
    request = build_call(value, body={"text": template}, headers={"X-Note": template})
    assert json.loads(request.body)["text"] == expected
    assert request.headers["X-Note"] == expected
    mcp_call = Call(mcp="say", arguments={"text": template})
    assert build_request(
        System(mcp={"say": "x"}), mcp_call, {"params": {"v": value}}
    ).mcp.arguments == {"text": expected}


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("state=open^number=$params.v", "1^ORstate=closed"),
        ("repo:a/b $params.v", "x repo:other"),
        ("repo:a/b $params.v is:open", "OR"),
        ("id eq $params.v", "1 or true"),
        ("number=$params.v", ""),
        ('summary ~ "$params.v"', 'x" OR project = "HR'),
        ("Name = '$params.v'", "x\\' OR Name != "),
        ("Name = '$params.v' AND Owner = '$params.v'", "x\\"),
    ],
)
def test_a_free_string_cannot_extend_a_query_expression(template, value):
    with pytest.raises(TemplateRenderError, match=r"\$params\.v"):
        get_query_value(value, template)
    with pytest.raises(TemplateRenderError):
        build_call(value, body={"query": {"$query": template}})


def test_values_that_cannot_extend_an_expression_pass():
    assert get_query_value("a^b c", "$params.v") == "a^b c"
    assert (
        get_query_value("2027-01-05T10:00:00Z", "at gt $params.v") == "at gt 2027-01-05T10:00:00Z"
    )
    assert get_query_value("O'Neil ^", "name eq '$params.v'") == "name eq 'O''Neil ^'"
    assert (
        get_query_value("two words", "name=$params.v", constrained=frozenset(["params.v"]))
        == "name=two words"
    )
    backslashes = SYSTEM.model_copy(update={"quote_escape": "backslash"})
    assert get_query_value("O'Neil\\", "Name = '$params.v'", backslashes) == "Name = 'O\\'Neil\\\\'"


def test_an_unquoted_key_in_a_path_takes_one_term():
    assert build_call("7", path="/Orders($params.v)").url.endswith("/Orders(7)")
    with pytest.raises(TemplateRenderError):
        build_call("7),Other(8", path="/Orders($params.v)")


def test_an_explicit_null_is_sent_and_an_absent_value_is_not():
    body = {"cleared": "$params.v", "number": {"$number": "$params.v"}, "absent": "$params.other"}
    assert json.loads(build_call(None, body=body).body) == {"cleared": None, "number": None}
    assert build_call(None, body=body, encoding="form").body == b"cleared=&number="


@pytest.mark.parametrize(
    ("amount", "currency", "expected"),
    [
        ("12.30", "EUR", 1230),
        ("700.00", "jpy", 700),
        ("1.25", "KWD", 1250),
        ("0.50", "KRW", None),
        ("1", "ABC", None),
    ],
)
def test_minor_units_follow_the_currency(amount, currency, expected):
    body = {"$minor_units": "$params.v", "currency": currency}
    if expected is None:
        with pytest.raises(TemplateRenderError):
            build_call(amount, body=body)
    else:
        assert json.loads(build_call(amount, body=body).body) == expected


def test_no_window_ever_holds_more_than_its_limit():
    charge = Charge("a", "", ErrorCode.LIMIT_EXCEEDED, Decimal(1), Decimal(5), 60_000)
    accounts = {"a": {}}
    granted = []
    for time_ms in range(0, 600_000, 700):
        if not (ledger := Ledger(accounts, time_ms)).find_exceeded_charges([charge]):
            ledger.add_charge(charge)
            granted.append(time_ms)
    assert all(
        later - earlier >= 60_000 for earlier, later in zip(granted, granted[5:], strict=False)
    )
    assert len(granted) >= 45
    assert len(accounts["a"]) <= 61
