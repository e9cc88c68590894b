"""The history ledger, and the validation of the settings that use it."""

from dataclasses import replace
from datetime import timedelta

import pytest

from remit_contracts import limits
from remit_contracts.history import TaskHistory
from remit_contracts.mandates import Hop
from remit_rules.config_validation import validate_config
from remit_rules.decision import decide_action
from remit_rules.delegation import create_child_mandate
from remit_rules.evaluators import EVALUATORS
from remit_rules.history import HistoryLedger
from tests.unit.decision_inputs import (
    NOW,
    Row,
    build_action,
    build_config,
    build_inputs,
    forbid_when,
    make_id,
)
from tests.unit.decision_table import ACCEPTS_INTERNAL

LOOKUP = {"kind": "read", "system": "bank", "trusted_fields": {"payees": "payees"}}


def designate_payee(designation, **field):
    param = {"type": "string", "designated": designation} | field
    return {"tools/lookup": LOOKUP, "tools/pay/params/payee": param}


def is_designated(result, payee, path="payees", **field):
    config = designate_payee({"read_from": {"lookup": "payees"}}, **field)
    row = Row({}, config | {"tools/lookup": LOOKUP | {"trusted_fields": {"payees": path}}})
    action, state, facts, now = build_inputs(replace(row, params={"payee": payee}))
    tenant_config = state.tenants["acme"]
    ledger = HistoryLedger()
    read = build_action(replace(row, request={"tool": "lookup"}))
    ledger.record_success(read, tenant_config, {"payees": result})
    decision = decide_action(ledger.attach_history(action, tenant_config), state, facts, now)
    return decision.checks["designation"] == "pass"


@pytest.mark.parametrize(
    ("result", "payee", "field", "expected"),
    [
        ("acme", "acme", {}, True),
        ([["other"], ["acme"]], "acme", {}, True),
        ([104], "104", {}, True),
        (["104"], 104, {"type": "integer"}, True),
        (["a@ACME.example"], "a@acme.example", {"type": "email"}, True),
        (["A@acme.example"], "a@acme.example", {"type": "email"}, False),
        (["acme"], "ACME", {}, False),
        (["acme"], "acme ", {}, False),
        ([{"name": "acme"}], "acme", {}, False),
        ([True], "True", {}, False),
        ([""], "", {}, False),
        ([None], None, {"nullable": True}, False),
        (["a", "b"], ["b", "a"], {"type": "list", "items": "string"}, True),
        (["a", "b"], ["a", "c"], {"type": "list", "items": "string"}, False),
        (["a"], ["a"] * limits.HISTORY_VALUES + ["c"], {"type": "list", "items": "string"}, False),
        (["a"] * limits.HISTORY_VALUES + ["acme"], "acme", {}, False),
    ],
)
def test_only_an_equal_identifier_in_a_trusted_field_designates(result, payee, field, expected):
    assert is_designated(result, payee, **field) is expected


def test_a_wildcard_trusts_one_field_of_each_item():
    members = [{"name": "acme", "note": "other"}, {"note": "third"}]
    assert is_designated(members, "acme", "payees.*.name")
    assert not is_designated(members, "other", "payees.*.name")


def test_a_tool_without_history_rules_reads_and_records_no_history():
    action, state, facts, now = build_inputs(Row({}, history=None))

    decision = decide_action(
        HistoryLedger().attach_history(action, state.tenants["acme"]), state, facts, now
    )

    assert decision.history is None
    assert "history" not in decision.checks


def test_an_earlier_evaluator_ignores_labels():
    row = Row({}, ACCEPTS_INTERNAL, history={"classifications": ["secret"]})

    decision = decide_action(*build_inputs(row), EVALUATORS[3])

    assert decision.verdict == "allow"
    assert "history" not in decision.checks


def test_entries_of_a_short_lived_delegate_last_as_long_as_the_task():
    row = Row({}, {"tools/pay/history": {"payments": {"tools": "pay"}}})
    action, state, _, _ = build_inputs(row)
    root = action.mandate.model_copy(update={"chain": action.mandate.chain[:1]})
    hop = Hop(mandate=make_id(3), agent="back", revocations=0)
    child = create_child_mandate(
        build_config(row), root, hop, None, NOW + timedelta(minutes=1), False
    )
    ledger = HistoryLedger()

    (key,) = ledger.record_start(replace(action, mandate=child), state.tenants["acme"])

    assert ledger.entries[key].expires_at == root.expires_at
    history = ledger.attach_history(action, state.tenants["acme"]).history
    assert history == TaskHistory(counts={"payments": {"started": 1}})


def query_payments(**query):
    return {"tools/pay/history": {"payments": {"tools": "pay"} | query}}


@pytest.mark.parametrize(
    ("config", "policy", "expected"),
    [
        ({"tools/pay/untrusted": True}, "", "needs `kind: read`"),
        ({"tools/lookup": LOOKUP | {"trusted_fields": {"a": "$.a[0]"}}}, "", "can never match"),
        ({"tools/lookup": LOOKUP | {"trusted_fields": {"a": "${params.a}"}}}, "", "a placeholder"),
        ({"tools/lookup": LOOKUP | {"call": {"path": "/"}}}, "", "needs `result`"),
        (query_payments(tools="pai"), "", "`pai` is not among the tools"),
        (query_payments(params={"paye": "$params.payee"}), "", "parameters of pay"),
        (query_payments(params={"payee": "$params.paye"}), "", "`paye` is not among"),
        (query_payments(params={"payee": "$params.amount"}), "", "another type or scale"),
        (designate_payee({"created_by": "pay"}), "", "report an `object`"),
        (designate_payee({"read_from": {"lookup": "payee"}}), "", "`trusted_fields` of lookup"),
        (designate_payee({"read_from": {"lookup": "payees"}}, type="money"), "", "only: string"),
        ({}, forbid_when("context.history.payments.started > 0"), "payments"),
        ({}, forbid_when('context.labels.classifications.contains("secrt")'), "`secrt` is not"),
    ],
)
def test_a_history_setting_that_could_never_match_is_refused(config, policy, expected):
    (error,) = validate_config(build_config(Row({}, config, policy)))
    assert expected in error.message
