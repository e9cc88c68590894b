"""Derived facts in decisions, approvals and configurations."""

import subprocess
import sys
from dataclasses import replace
from datetime import timedelta

import pytest
from pydantic import ValidationError

from remit_contracts import limits
from remit_contracts.disclosures import Disclosures
from remit_rules.approvals import build_approval_binding
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.config_diff import diff_configs
from remit_rules.config_excerpt import CompiledConfigExcerpt, merge_fragments
from remit_rules.config_parts import ConfigParts
from remit_rules.config_validation import validate_config
from remit_rules.decision import decide_action, evaluate_action
from remit_rules.replay import dump_without_messages
from tests.helpers.constants import ROOT
from tests.unit.decision_inputs import (
    NEEDS_REVIEW,
    NOW,
    Row,
    build_config,
    build_inputs,
    forbid_when,
    make_id,
)

IDS = {"type": "list", "items": "string"}
SOURCE = {"path": "/invoice", "fields": {"payee": "string", "clerk": "string"}}
EACH = {"name": "lines", "each": "$params.ids", "path": "/$item", "fields": {"n": "integer"}}


def define_fact(result_type, expression, **settings):
    return {"type": result_type, "expr": expression, **settings}


def derive(**facts):
    return {"tools/pay/derived": facts}


def share(expression):
    return {
        "shared_facts": {"fee": define_fact("money", expression)},
        "tools/pay/shared_facts": "fee",
    }


def compile_config(config):
    return CompiledTenantConfig(build_config(Row({}, config)), make_id(10), 1)


def build_binding(row, now=NOW):
    action, state, facts, _ = build_inputs(row)
    return build_approval_binding(evaluate_action(action, state, facts, now)[1])


def list_errors(config, policy=""):
    errors = validate_config(build_config(Row({}, config, policy)))
    return [f"{'.'.join(map(str, error.place))}: {error.message}" for error in errors]


def test_a_tool_that_fetches_nothing_derives_facts_in_any_order():
    config = {"tools/pay/facts": [], "tools/pay/prepared_by": []} | derive(
        a_total=define_fact("money", "params.amount + facts.z_fee"),
        z_fee=define_fact("money", "params.amount * 0.015"),
    )
    action, state, _, now = build_inputs(Row({}, config))

    decision, evaluation = evaluate_action(action, state, None, now)

    assert decision.verdict == "allow"
    assert decision.engine.startswith("cel-python 0.")
    assert evaluation.constraint_context.facts == {"a_total": "101.50", "z_fee": "1.50"}


def test_a_recorded_value_never_stands_in_for_a_derived_fact():
    config = derive(fee=define_fact("money", "false ? 1 : null", optional=True))

    assert "facts.fee" not in build_binding(Row({}, config, facts={"fee": "1.00"}))


def test_a_tool_without_derived_facts_imports_nothing_for_them():
    code = """
import sys
from remit_rules.config_validation import validate_config
from tests.unit.decision_inputs import Row, build_config, build_inputs, decide_action
assert not validate_config(build_config(Row({})))
assert decide_action(*build_inputs(Row({}))).engine is None
print(*sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)

    assert not {"celpy", "lark", "remit_rules.derived_facts"} & set(output.split())


def test_an_approval_binds_derived_facts_unless_they_follow_the_time():
    due = f"timestamp('{NOW + timedelta(minutes=10):%FT%TZ}')"
    config = derive(
        seconds_left=define_fact("integer", f"({due} - now).getSeconds()"),
        minutes_left=define_fact("integer", "[facts.seconds_left].map(s, s / 60).first()"),
        is_late=define_fact("boolean", "facts.seconds_left < 0"),
        fee=define_fact("money", f"now > {due} ? 25 : 0"),
        hint=define_fact("string", "facts.clerk", material=False),
    )
    row = Row({}, config, NEEDS_REVIEW)

    binding = build_binding(row)

    fact_names = {name.removeprefix("facts.") for name in binding if name.startswith("facts.")}
    assert fact_names == {"payee", "clerk", "is_late", "fee"}
    assert build_binding(row, NOW + timedelta(minutes=9)) == binding
    assert build_binding(row, NOW + timedelta(minutes=11))["facts.fee"] == "25.00"


def test_an_approval_binds_only_the_material_fields_of_each_record():
    fields = {"n": "integer", "stock": {"type": "integer", "material": False}}
    config = {"tools/pay/facts": [SOURCE, EACH | {"fields": fields}]}

    binding = build_binding(Row({}, config, facts={"lines": {"a": {"n": 1, "stock": 2}}}))

    assert binding["facts.lines"] == {"a": {"n": 1}}


def test_a_changed_shared_fact_changes_and_widens_its_tools():
    before = compile_config(share("1"))
    after = compile_config(share("2"))

    differences = list(diff_configs(before.config, after.config))

    assert before.compute_tool_digest("pay") != after.compute_tool_digest("pay")
    assert [difference.place for difference in differences] == ["shared_facts.fee", "tools.pay"]
    assert all("agent back" in difference.widens for difference in differences)


def test_an_unused_shared_fact_changes_no_tool():
    config = compile_config(share("1") | {"tools/pay/shared_facts": []})

    assert config.compute_tool_digest("pay") == compile_config({}).compute_tool_digest("pay")


def test_the_parts_of_a_configuration_suffice_to_derive_facts_again():
    config = share("facts.lines.values().map(line, line.n).sum()") | {
        "tools/pay/facts": [SOURCE | {"optional": {"when": {"code": "private"}}}, EACH]
    }
    policy = forbid_when('context.facts.fee == decimal("3.0")')
    row = Row({}, config, policy, facts={"lines": {"a": {"n": 1}, "b": {"n": 2}}})
    action, state, facts, now = build_inputs(row)
    decision = decide_action(action, state, facts, now)
    parts = ConfigParts(state.tenants["acme"], Disclosures.bind({"config": {}}))
    excerpt = merge_fragments(parts.fragments.values())

    state.tenants["acme"] = CompiledConfigExcerpt(excerpt, make_id(10), 1)

    assert decision.reasons[0].code == "policy_forbids"
    assert decide_action(action, state, facts, now) == decision
    assert "private" not in str(excerpt)


def test_replay_accepts_another_version_of_the_parser():
    decision = decide_action(*build_inputs(Row({}, share("1"))))
    older = decision.model_copy(update={"engine": "cel-python 0.1.0"})

    assert dump_without_messages(older) == dump_without_messages(decision)


def replace_source(**settings):
    return {"tools/pay/facts": [SOURCE, settings], "tools/pay/params/ids": IDS}


def read_path(path, field_type="string"):
    return replace_source(path="/x", fields={"x": {"type": field_type, "from": path}})


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (derive(x=define_fact("money", "params.amuont")), "tools.pay.derived.x.expr: `amuont`"),
        (derive(payee=define_fact("string", "'a'")), "derived.payee: is already a fact"),
        (derive(x=define_fact("money", "1", default="a")), "derived.x.default: must be a decimal"),
        (share("params.fee"), "shared_facts.fee.expr: in the tool pay, `fee` is not among"),
        (share("1") | derive(fee=define_fact("money", "2")), "derived.fee: is already a fact"),
        (share("1") | {"tools/pay/shared_facts": "fe"}, "did you mean `fee`?"),
        (share("1") | {"tools/pay/call/body": "$facts.fee"}, "`facts.fee` is not among the values"),
        (share("1") | {"tools/pay/prior_state": "fee"}, "`fee` is not among the facts"),
        (share("1") | {"roles/clerk/tools/pay": {"facts": {"fee": {"prefix": "a"}}}}, "type money"),
        (
            derive(a=define_fact("money", "facts.b"), b=define_fact("money", "facts.a")),
            "depends on itself: a reads b reads a",
        ),
        (replace_source(**EACH | {"each": "$params.payee"}), "each: must name a list"),
        (replace_source(**EACH | {"each": "$params.ids.*.id"}), "each: must name a list"),
        (replace_source(**EACH | {"path": "/x"}), "does not use `$item`"),
        (replace_source(**EACH | {"each": None}), "`$item` needs `each`"),
        (replace_source(**EACH | {"name": "payee"}), "facts.1.name: is already a fact"),
        (read_path("${facts.x}"), "`facts.x` is not among the values"),
        (read_path("${params.ids}"), "must name one string or integer"),
        (read_path("${version}"), "must name one string or integer"),
        (read_path("a${params.payee}"), "must be a whole key"),
        (read_path('$.a[0]."b.c"'), 'did you mean `a.0."b.c"`?'),
        (read_path("a[*].b", "json"), "did you mean `a.*.b`?"),
        ({"tools/pay/call/object": "*.id"}, "only a fact's `from`"),
        (
            replace_source(path="/x", optional=True, fields={"x": IDS | {"default": []}}),
            "needs a field without `optional` or `default`",
        ),
    ],
)
def test_a_mistake_is_reported_with_its_setting(config, expected):
    errors = list_errors(config)

    assert any(expected in error for error in errors), errors


def test_a_policy_must_test_for_a_fact_of_an_optional_source():
    config = {"tools/pay/facts": SOURCE | {"optional": True}}
    condition = 'context.facts.payee == "a"'

    assert list_errors(config, forbid_when(condition))
    assert not list_errors(config, forbid_when(f"context.facts has payee && {condition}"))


def test_every_invalid_expression_is_reported():
    config = derive(a=define_fact("money", "1 +"), b=define_fact("money", "facts.a + 'x'"))

    assert len(list_errors(config)) == 2


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (share("1" + " " * limits.EXPRESSION_CHARACTERS), "at most 2000 characters"),
        (replace_source(**EACH | {"name": None}), "`each` needs `name`"),
        (replace_source(**SOURCE, optional={"status": 500}), "should be 200"),
        (replace_source(**SOURCE, optional={"status": 200}), "needs `when`"),
        (replace_source(**SOURCE, optional={"when": {"data": None}}), "cannot expect null"),
    ],
)
def test_an_unsafe_setting_does_not_parse(config, message):
    with pytest.raises(ValidationError, match=message):
        compile_config(config)


def test_a_shared_fact_counts_towards_the_limit_in_each_tool():
    tool = {"kind": "read", "system": "bank", "shared_facts": "fee"}
    tool_count = limits.TENANT_EXPRESSION_CHARACTERS // limits.EXPRESSION_CHARACTERS
    row = Row({}, share("1".ljust(limits.EXPRESSION_CHARACTERS)))
    tools = {f"tools/tool-{index}": tool for index in range(tool_count)}

    with pytest.raises(ValidationError, match="TENANT_EXPRESSION_CHARACTERS"):
        build_config(replace(row, config=row.config | tools))
