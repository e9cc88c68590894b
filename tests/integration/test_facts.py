"""The example of docs/facts.md, on the running services."""

import pytest

from remit_contracts.types import generate_id, get_current_time
from tests.helpers.actions import fetch_verified_summary, get_state_and_code
from tests.helpers.config_edits import add_policy, set_config_value
from tests.helpers.exchange import PARAMS, TOOL, build_records, load_example_settings, read_example
from tests.helpers.mock_server import MockHttpServer, respond_in_sequence
from tests.helpers.polling import wait_until
from tests.helpers.processes import run_cli

CUSTOMER = "officer-1"
EFFECT_PATH = "/orders/o-1/exchange"
NEEDS_REVIEW = '@id("review") @approval("review") forbid (principal, action, resource);'


def _replace_config(config):
    example = load_example_settings()
    config["sign_in"]["people"]["manager-1"] = "manager"
    config["roles"]["reader"] = example["roles"]["customer"]
    config["roles"]["manager"] = {"approves": {TOOL: {}}}
    config["systems"] = {"shop": config["systems"]["library"]}
    config["shared_facts"] = example["shared_facts"]
    config["tools"] = example["tools"]
    config["tasks"]["review"]["tools"] = {TOOL: {}}
    config["approvals"] = {"review": {"needs": {"manager": 1}}}
    config["policies"] = {"policies.cedar": read_example("cedar")}


@pytest.fixture
def store(create_tenant):
    backend = MockHttpServer(build_records(CUSTOMER, get_current_time()))
    return create_tenant(_replace_config, "compliance", backend)


def exchange_items(store, **params):
    mandate = store.create_person(CUSTOMER).open_task("review", agent="orchestrator")
    agent = store.create_agent("orchestrator")
    return agent.act(mandate, TOOL, PARAMS | params, key=generate_id())


def test_only_an_exchange_within_the_rules_has_an_effect_and_every_decision_replays(store):
    records = store.backend.responses
    records["/orders/missing"] = (404, {})
    records["/orders/old"] = records["/orders/o-1"] | {"delivered_at": "2020-01-01 12:00:00"}
    cases = [
        ({"payment_method": "gift.2"}, "policy_forbids", "must cover the price difference"),
        ({"new_items": ["blue-shirt", "pink-shirt"]}, "policy_silent", "available variants"),
        ({"new_items": ["blue-shirt", "sandal"]}, "policy_silent", "same product"),
        ({"items": ["boot", "boot"], "new_items": ["sandal"] * 2}, "policy_silent", "the order"),
        ({"order": "old"}, "outside_subject_role", "facts.age is above the maximum"),
        ({"new_items": ["blue-shirt"]}, "fact_error", "the lists differ in length"),
        ({"payment_method": "other"}, "facts_missing", "customer did not give method_kind"),
        ({"order": "missing"}, "facts_missing", "shop answered 404"),
    ]
    outcomes = []
    for params, code, detail in cases:
        outcomes.append(exchange_items(store, **params))
        assert get_state_and_code(outcomes[-1]) == ("refused", code)
        assert detail in outcomes[-1].reason.detail
    store.backend.requests.clear()

    outcomes.append(exchange_items(store))

    assert outcomes[-1].state == "succeeded"
    assert len(store.backend.get_requests(EFFECT_PATH)) == 1
    # Once for the decision and once at the gate, although the order has two shirts.
    assert len(store.backend.get_requests("/products/shirt")) == 2
    for outcome in outcomes:
        assert fetch_verified_summary(store, outcome)["replayed"]
    explanation = run_cli(
        store.stack.home.path, "why", outcomes[0].action, "--tenant", store.tenant
    )
    assert "is_covered = false" in explanation


def test_an_approval_outlives_the_clock_but_not_a_change_in_a_derived_fact(store):
    variants_path = f"tools/{TOOL}/facts"
    sources = load_example_settings()["tools"][TOOL]["facts"]
    sources[2]["fields"]["variants"]["material"] = False
    store.apply(set_config_value(variants_path, sources))
    store.apply(add_policy(NEEDS_REVIEW))
    manager = store.create_person("manager-1")
    variants = store.backend.responses["/products/shirt"]["variants"]
    outcome = exchange_items(store)
    (request,) = manager.list_approvals()
    assert request.facts["price_difference"] == "0.30"

    variants["silk-shirt"]["price"] = 20.25
    store.approve("manager-1", outcome)

    (request,) = wait_until(
        lambda: [request for request in manager.list_approvals() if request.changed]
    )
    assert list(request.changed) == ["facts.price_difference"]
    assert store.backend.get_requests(EFFECT_PATH) == []
    variants["pink-shirt"]["price"] = 1
    wait_until(lambda: manager.list_approvals()[0].facts["age"] > request.facts["age"])
    store.approve("manager-1", outcome)
    assert outcome.wait(30).state == "succeeded"
    assert fetch_verified_summary(store, outcome)["replayed"]


def test_an_outage_of_an_optional_source_delays_the_action_and_is_not_absence(store):
    source = {"path": "/holds/$params.order", "optional": True, "fields": {"held_on": "date"}}
    sources = [*load_example_settings()["tools"][TOOL]["facts"], source]
    store.apply(set_config_value(f"tools/{TOOL}/facts", sources))
    policy = '@id("held") forbid (principal, action, resource) when { context.facts has held_on };'
    store.apply(add_policy(policy))
    responses = store.backend.responses
    responses["/holds/o-1"] = respond_in_sequence((503, {}), {"held_on": "2027-01-01"})

    held = exchange_items(store).wait(30)
    responses["/holds/o-1"] = (404, {"error": "not found"})
    free = exchange_items(store)

    assert get_state_and_code(held) == ("refused", "policy_forbids")
    assert free.state == "succeeded"
    for outcome in (held, free):
        assert fetch_verified_summary(store, outcome)["replayed"]


def test_what_if_derives_facts_again_under_a_changed_shared_definition(store):
    outcome = exchange_items(store)
    fetch_verified_summary(store, outcome)
    assert store.admin.what_if(store.config).changes == []

    store.config["shared_facts"]["items_are_in_order"]["expr"] = "size(facts.products) == 1"

    (change,) = store.admin.what_if(store.config).changes
    assert (change.action, change.after) == (outcome.action, "policy_silent")
