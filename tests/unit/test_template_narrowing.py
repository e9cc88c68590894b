"""Which changes to a task template are proved not to widen it."""

import pytest

from remit_contracts.tenant_config import TaskTemplate
from remit_contracts.tools import Tool
from remit_rules.template_narrowing import is_template_widened

PARAMS = {"order": "string", "amount": "money", "payee": {"type": "string", "designated": True}}
TOOLS = dict.fromkeys(("pay", "read", "other"), Tool(kind="write", system="shop", params=PARAMS))
CONSTRAINTS = {"order": "$order", "amount": {"max": 100}}
TEMPLATE = {
    "purpose": "paying",
    "roles": "clerk",
    "agents": "payer",
    "inputs": {"order": "string", "budget": "money"},
    "tools": {"pay": {"params": CONSTRAINTS}, "read": {}},
    "budgets": {"EUR": "100", "records": "$budget"},
}


def change_payment(**constraints):
    return {"tools": {"pay": {"params": CONSTRAINTS | constraints}}}


def change_budgets(**budgets):
    return {"budgets": TEMPLATE["budgets"] | budgets}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"tools": {"read": {}}}, False),
        ({"tools": {"read": {"params": {"amount": {"max": 5}}}}}, False),
        (change_payment(amount={"min": 0, "max": 99}), False),
        (change_budgets(EUR="99", actions="5"), False),
        ({"tools": {"other": {}}}, True),
        ({"tools": {"read": [{}, {}]}}, True),
        ({"tools": {"pay": {"params": {"order": "$order"}}}}, True),
        ({"tools": {"pay": {"params": {"amount": {"max": 1}}}}}, True),
        (change_payment(amount={"max": 101}), True),
        (change_payment(amount={"max": "$budget"}), True),
        (change_payment(order="x"), True),
        (change_payment(payee="acme"), True),
        (change_budgets(EUR="101"), True),
        (change_budgets(EUR="$budget"), True),
        (change_budgets(records="1"), True),
        (change_budgets(USD="1"), True),
        ({"budgets": {"records": "$budget"}}, True),
        ({"agents": ["payer", "other"]}, True),
        ({"expires_in": "48h"}, True),
    ],
)
def test_only_a_change_that_is_narrower_for_every_input_is_not_widening(changes, expected):
    old = TaskTemplate.model_validate(TEMPLATE)
    new = TaskTemplate.model_validate(TEMPLATE | changes)
    assert is_template_widened(old, new, TOOLS) is expected
