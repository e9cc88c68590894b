"""Which requests fetch a tool's facts, and what their responses mean."""

import json
import random
from datetime import timedelta

import pytest

from remit_contracts import limits
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.connectors.messages import OutboundResponse
from remit_rules.fact_collection import FactCollector, FactResponse, FactSourceUnavailableError
from remit_rules.paths import select_path
from remit_rules.templates import get_by_path, render_string
from tests.unit.decision_inputs import NOW, Row, build_config, make_id

IDS = {"type": "list", "items": "string", "optional": True}
PARAMS = {"ids": IDS, "id": {"type": "string", "optional": True}}
ORDER = {"name": "order", "path": "/order", "fields": {"owner": "string"}}
OWNER = {"name": "owner", "path": "/users/$facts.owner", "fields": {"tier": "string"}}
ITEMS = {"name": "items", "each": "$params.ids", "path": "/items/$item", "fields": {"n": "integer"}}
NOT_FOUND = (404, {"error": "not_found"})
DOCUMENT = {
    "contacts": [{"email": "a", "tags": [1, 2]}, {"tags": [3]}, {"email": "c"}],
    "by_id": {"z": {"n": 1}, "a.b": {"n": 2}, "*": {"n": 3}, "7": {"n": 4}},
    "empty": [],
}


def build_response(response):
    status, document = response if isinstance(response, tuple) else (200, response)
    body = document if isinstance(document, bytes) else json.dumps(document).encode()
    return FactResponse.from_response(OutboundResponse(status, {"ETag": "v1"}, body), NOW)


def create_collector(sources, params):
    config = build_config(Row({}, {"tools/pay/facts": sources, "tools/pay/params": PARAMS}))
    tool = CompiledTenantConfig(config, make_id(1), 1).get_tool("pay")
    return FactCollector(tool, {"params": params}, NOW - timedelta(seconds=1))


def collect(sources, responses, seed=0, **params):
    """Return the facts, and the paths of each round. Responses arrive in a random order."""
    collector = create_collector(sources, params)
    rounds = []
    while requests := collector.start_round():
        paths = {item: render_string(item.source.path, item.template_values) for item in requests}
        rounds.append(list(paths.values()))
        random.Random(seed).shuffle(requests)
        for request in requests:
            collector.add_response(request, build_response(responses[paths[request]]))
    return collector.build_facts(), rounds


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("contacts.0.email", "a"),
        ("contacts.*.email", ["a", None, "c"]),
        ("contacts.*.tags", [[1, 2], [3], None]),
        ("contacts.*.tags.*", [1, 2, 3, None]),
        ("by_id.*.n", [3, 4, 2, 1]),
        ("empty.*.n", []),
        ("missing.*.n", None),
        ("contacts.0.email.*", None),
        ('by_id."a.b".n', 2),
        ('by_id."*".n', 3),
        ("by_id.${params.dotted}.n", 2),
        ("by_id.${params.star}.n", 3),
        ("by_id.${params.number}.n", 4),
        ("by_id.${params.absent}.n", None),
        ("contacts.${params.digits}", None),
    ],
)
def test_a_path_selects_its_value(path, expected):
    params = {"dotted": "a.b", "star": "*", "number": 7, "digits": "1" * 5000}

    assert select_path(DOCUMENT, path, {"params": params}) == expected


def test_a_path_may_start_with_a_wildcard():
    assert get_by_path([{"email": "a"}, {"email": "b"}], "*.email") == ["a", "b"]


def test_a_source_waits_only_for_the_facts_that_it_uses():
    responses = {
        "/order": {"owner": "ann"},
        "/users/ann": {"tier": "gold"},
        "/items/b": {"n": 2, "undeclared": 1},
        "/items/a": {"n": "1"},
    }

    facts, rounds = collect([ORDER, OWNER, ITEMS], responses, ids=["b", "a", "b"])

    assert rounds == [["/order", "/items/b", "/items/a"], ["/users/ann"]]
    assert facts.values == {"owner": "ann", "tier": "gold", "items": {"a": {"n": 1}, "b": {"n": 2}}}
    assert [(origin.path, origin.version) for origin in facts.origins] == [
        ("/order", "v1"),
        ("/users/$facts.owner", "v1"),
        ("/items/$item", None),
    ]


def test_a_source_waits_for_a_fact_that_is_a_key_of_its_path():
    field = {"type": "integer", "from": "${facts.owner}"}
    responses = {"/order": {"owner": "a.b"}, "/quota": {"a.b": 5}}

    facts, rounds = collect([ORDER, {"path": "/quota", "fields": {"quota": field}}], responses)

    assert rounds == [["/order"], ["/quota"]]
    assert facts.values["quota"] == 5


def test_an_empty_list_gives_facts_without_a_request():
    facts, rounds = collect([ITEMS], {}, ids=[])

    assert (facts.values, rounds) == ({"items": {}}, [])
    assert [origin.at for origin in facts.origins] == [NOW - timedelta(seconds=1)]


def test_an_item_that_a_wildcard_cannot_read_is_skipped_only_if_it_is_optional():
    def collect_prices(item_type):
        field = {"type": "list", "items": item_type, "from": "*.price"}
        source = {"path": "/lines", "fields": {"prices": field}}
        return collect([source], {"/lines": [{"price": 1.1}, {}]})[0]

    assert "prices.1 must be a decimal" in collect_prices("money").problem
    assert collect_prices({"type": "money", "optional": True}).values == {"prices": ["1.10"]}


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (NOT_FOUND, "bank answered 404"),
        ((422, b""), "bank answered 422"),
        ({}, "owner is missing"),
        ({"owner": ["s3cret"]}, "owner must be a string without NUL characters"),
    ],
)
def test_a_failure_names_the_source_the_field_and_the_cause(response, cause):
    facts, rounds = collect([ORDER, OWNER], {"/order": response})

    assert (facts.values, facts.origins, rounds) == ({}, [], [["/order"]])
    assert facts.problem == f"the source order did not give owner: {cause}"


def test_the_problem_does_not_depend_on_the_order_of_the_responses():
    responses = {"/order": {"owner": "ann"}, "/items/a": NOT_FOUND, "/items/b": {}}

    results = [collect([ORDER, ITEMS], responses, seed, ids=["a", "b"]) for seed in range(10)]

    assert {facts.problem for facts, _ in results} == {
        "the source items did not give n: bank answered 404"
    }


def test_the_number_of_lookups_is_limited_before_any_is_sent():
    ids = list(map(str, range(limits.FACT_LOOKUPS)))
    responses = {f"/items/{item}": {"n": 1} for item in ids}
    assert len(collect([ITEMS], responses, ids=ids * 2)[0].values["items"]) == limits.FACT_LOOKUPS

    facts, rounds = collect([ORDER, ITEMS], {}, ids=[*ids, "more"])

    assert "FACT_LOOKUPS" in facts.problem
    assert rounds == []


def test_the_size_of_lookups_is_limited():
    record = {"text": "x" * (limits.FACT_LOOKUP_BYTES // 2)}
    source = ITEMS | {"fields": {"text": "string"}}

    facts, _ = collect([source], {"/items/a": record, "/items/b": record}, ids=["a", "b"])

    assert facts.values == {}
    assert "FACT_LOOKUP_BYTES" in facts.problem


@pytest.mark.parametrize(
    ("optional", "response", "expected"),
    [
        (True, NOT_FOUND, "absent"),
        (True, (410, {}), "absent"),
        (True, {"owner": "ann"}, "present"),
        (True, (404, b"<html>No route</html>"), "refused"),
        (True, (404, b""), "refused"),
        (True, (400, {}), "refused"),
        (True, {"error": "database is down"}, "refused"),
        (True, (200, b"<html>Sign in</html>"), "outage"),
        *((True, (status, {}), "outage") for status in (204, 302, 401, 403, 429, 500, 503)),
        (False, NOT_FOUND, "refused"),
        ({"empty_body": True}, (404, b""), "absent"),
        ({"empty_body": True}, (404, b"No route"), "refused"),
        ({"status": 204}, (204, b""), "absent"),
        ({"when": {"error": "not_found"}}, NOT_FOUND, "absent"),
        ({"when": {"error": "not_found"}}, (404, {"error": "no_route"}), "refused"),
        ({"status": 200, "when": {"results": []}}, {"results": []}, "absent"),
        ({"status": 200, "when": {"results": []}}, {"error": "timeout"}, "refused"),
    ],
)
def test_only_the_declared_response_means_absence(optional, response, expected):
    try:
        facts, _ = collect([ORDER | {"optional": optional}], {"/order": response})
    except FactSourceUnavailableError:
        result = "outage"
    else:
        result = "refused" if not facts.origins else "present" if facts.values else "absent"

    assert result == expected


def test_an_absent_record_has_only_defaults_and_an_absent_item_has_no_entry():
    fields = {"owner": "string", "risk": {"type": "integer", "default": 0}}
    sources = [ORDER | {"optional": True, "fields": fields}, ITEMS | {"optional": True}]
    responses = {"/order": NOT_FOUND, "/items/a": NOT_FOUND, "/items/b": {"n": 1}}

    facts, _ = collect(sources, responses, ids=["a", "b"])

    assert facts.values == {"risk": 0, "items": {"b": {"n": 1}}}


@pytest.mark.parametrize(
    "request_settings", [{}, {"path": "/users", "query": {"id": "$facts.owner"}}]
)
def test_a_source_that_uses_an_absent_record_is_never_requested(request_settings):
    order = ORDER | {"optional": True}
    owner = OWNER | request_settings

    refused, rounds = collect([order, owner], {"/order": NOT_FOUND})
    absent, _ = collect([order, owner | {"optional": True}], {"/order": NOT_FOUND})

    assert rounds == [["/order"]]
    assert refused.problem == "the source owner did not give tier: $facts.owner is absent"
    assert (absent.values, len(absent.origins)) == ({}, 2)


def test_an_omitted_filter_does_not_make_an_optional_source_absent():
    source = ORDER | {"optional": True, "query": {"id": "$params.id"}}

    assert collect([source], {"/order": {"owner": "ann"}})[0].values == {"owner": "ann"}


def test_an_omitted_list_is_not_an_empty_one():
    assert collect([ITEMS], {})[0].problem.endswith("$params.ids is absent")


def test_facts_cannot_be_built_from_some_of_the_responses():
    collector = create_collector([ITEMS], {"ids": ["a", "b"]})
    collector.add_response(collector.start_round()[0], build_response({"n": 1}))

    with pytest.raises(RuntimeError, match="1 fact requests have no response"):
        collector.build_facts()
