"""A bundle discloses exactly the parts of the configuration that its decisions read."""

import json

import pytest

from remit_contracts.events import SignedEvent, encode_event, parse_event
from remit_contracts.events.actions import ApprovalGiven, DecisionMade, IntentAccepted
from remit_contracts.events.control import TenantApplied
from remit_rules.config_excerpt import CompiledConfigExcerpt, merge_fragments
from remit_rules.config_parts import ConfigParts
from remit_rules.config_selection import find_participants, select_part_names
from remit_rules.decision import decide_action
from tests.unit.decision_inputs import NEEDS_REVIEW, NOW, Row, build_inputs, build_records, make_id
from tests.unit.decision_table import ROWS


def build_step(step, values):
    """Return `step` as an event of the policy service."""
    event_bytes = encode_event(
        step, id=make_id(50), service="policy", time=NOW, tenant="acme", key="", trace=make_id(50)
    )
    return SignedEvent(parse_event(event_bytes), event_bytes, "", values)


def split_config(row):
    """Return the row's configuration, split into parts that can be disclosed separately."""
    applied = next(
        record for record in build_records(row) if isinstance(record.data, TenantApplied)
    )
    _, state, _, _ = build_inputs(row)
    return ConfigParts(state.tenants["acme"], applied.values)


def disclose_fragments(row):
    """Return the fragments that a bundle of the row's action would hold."""
    action, state, facts, now = build_inputs(row)
    step = {"action": action.id, "step": 1, "state": "accepted"}
    steps = [
        IntentAccepted(**step, request=action.request, config=make_id(10)),
        DecisionMade(**step, decision=decide_action(action, state, facts, now)),
        *(ApprovalGiven(**step, vote=vote) for vote in action.consent.votes),
    ]
    records = build_records(row) + [build_step(step, action.values) for step in steps]
    parts = split_config(row)
    names = select_part_names(parts, find_participants(action.id, records))
    return [json.loads(part.disclosure)[2] for part in parts.disclose(names)]


@pytest.mark.parametrize("name", ROWS)
def test_the_disclosed_parts_give_the_same_decision_as_the_whole(name):
    action, state, facts, now = build_inputs(ROWS[name])
    expected = decide_action(action, state, facts, now)
    fragments = disclose_fragments(ROWS[name])
    excerpt = CompiledConfigExcerpt(merge_fragments(fragments), make_id(10), 1)
    state.tenants["acme"] = excerpt
    assert excerpt.has_all_policies()
    assert decide_action(action, state, facts, now) == expected


def test_the_parts_hold_nothing_that_the_decision_did_not_read():
    config = {
        "tools/pay/call/headers": {"X-Region": "unread-header"},
        "tools/other": {"kind": "write", "system": "bank", "description": "unread-tool"},
        "roles/clerk/tools/other": {},
        "systems/bank/credential": {"bearer": "unread-secret"},
        "agents/back/callback": {"url": "https://hooks.example/unread-path", "secret": "hook"},
    }
    policy = (
        NEEDS_REVIEW
        + '@id("unread-policy") forbid (principal, action == Action::"other", resource);'
    )
    disclosed = json.dumps(disclose_fragments(Row({}, config, policy, voters=("max",))))
    for text in ('"ann"', '"max"', '"front"', "review"):
        assert text in disclosed
    for text in ("unread", "https:", '"other"', '"mia"', '"admin"', "clerks"):
        assert text not in disclosed


def test_a_withheld_policy_is_detected():
    fragments = disclose_fragments(Row({}, policy=NEEDS_REVIEW))
    remaining = [fragment for fragment in fragments if "1" not in fragment.get("policies", {})]
    assert not CompiledConfigExcerpt(merge_fragments(remaining), make_id(10), 1).has_all_policies()


def test_the_split_is_a_stored_format():
    """Events commit to this root. A change that moves it needs a new version of the split."""
    parts = split_config(Row({}, policy=NEEDS_REVIEW))
    assert parts.commitment.dump_without_defaults() == {
        "root": "l_uqv4m8iAyAnIUzPzMJRJ12J3ngybZnKu05MMue-38",
        "size": 23,
    }
