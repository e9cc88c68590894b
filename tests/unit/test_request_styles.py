"""How lists and objects are written in a URL, a header and a form."""

from urllib.parse import unquote

import pytest

from remit_contracts.systems import System
from remit_contracts.tools import Call, Tool
from remit_rules.connectors.requests import build_request
from remit_rules.request_validation import validate_request
from remit_rules.templates import TemplateRenderError

SYSTEM = System(url="https://api.example")
QUERY = {"path": "/", "query": {"q": "$params.value"}}


def render_call(value, **call):
    return build_request(SYSTEM, Call(**call), {"params": {"value": value}})


@pytest.mark.parametrize(
    ("style", "value", "expected"),
    [
        ("repeat", ["a", True, 3], "q=a&q=true&q=3"),
        ("repeat", "a", "q=a"),
        ("comma", ["a", "b"], "q=a,b"),
        ("comma", {"min": 1, "max": 2}, "q=min,1,max,2"),
        ("pipe", ["a", "b"], "q=a|b"),
        ("tab", ["a", "b"], "q=a\tb"),
        ("fields", {"min": 1, "tags": ["a", "b"]}, "min=1&tags=a&tags=b"),
        ("deep_object", {"min": 1, "tags": ["a"]}, "q[min]=1&q[tags][0]=a"),
        ("json", {"a": []}, 'q={"a":[]}'),
    ],
)
def test_a_query_and_a_form_have_the_same_styles(style, value, expected):
    styles = {"value": style}
    assert unquote(render_call(value, styles=styles, **QUERY).url.partition("?")[2]) == expected
    form = render_call(value, styles=styles, path="/", body=QUERY["query"], encoding="form")
    assert unquote(form.body) == expected


def test_items_stay_data_in_a_path_a_header_and_a_query():
    request = render_call(
        ["a/b", "c&d=$params.value"],
        path="/items/${params.value}",
        headers={"item_ids": "$params.value"},
        query={"q": "$params.value"},
        styles={"value": "comma"},
    )
    assert request.url == (
        "https://api.example/items/a%2Fb,c%26d%3D%24params.value?q=a%2Fb%2Cc%26d%3D$params.value"
    )
    assert request.headers["item_ids"] == "a/b,c&d=$params.value"


@pytest.mark.parametrize(
    ("style", "value", "cause"),
    [
        ("comma", ["a,b"], "delimiter"),
        ("space", ["a b"], "delimiter"),
        ("repeat", [], "empty"),
        ("comma", [], "empty"),
        ("deep_object", {}, "empty"),
        ("repeat", {"admin": True}, "nested"),
        ("deep_object", {"a][b": 1}, "bracket"),
    ],
)
def test_a_value_that_the_system_would_read_differently_is_not_sent(style, value, cause):
    with pytest.raises(TemplateRenderError, match=cause):
        render_call(value, styles={"value": style}, **QUERY)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (QUERY | {"styles": {"valeu": "repeat"}}, "not among the parameters"),
        ({"path": "/", "body": {"a": "$params.value"}, "styles": {"value": "repeat"}}, "nothing"),
        ({"path": "/$params.value", "styles": {"value": "repeat"}}, "`comma` or `json`"),
        ({"path": "/a('$params.value')", "styles": {"value": "comma"}}, "quotes"),
        (QUERY | {"styles": {"value": "fields"}}, "needs the type `object`"),
        (
            {"path": "/", "query": {"s": "$params.size", "min": "1"}, "styles": {"size": "fields"}},
            "already sends",
        ),
    ],
)
def test_a_style_that_cannot_work_is_an_error(call, cause):
    params = {"value": "json", "size": {"type": "object", "fields": {"min": "integer"}}}
    tool = Tool(kind="write", system="api", params=params, call=call)
    (problem,) = validate_request(tool, tool.call)
    assert cause in problem.message


def test_a_header_replaces_its_default_in_any_case():
    headers = {"content-type": "application/merge-patch+json", "accept": "text/csv"}
    assert render_call({}, path="/", body="$params.value", headers=headers).headers == headers


def test_an_absent_body_is_not_sent_as_null():
    assert render_call(None, path="/", body="$params.other").body is None
    assert render_call(None, path="/", body="$params.value").body == b"null"
