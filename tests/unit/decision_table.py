"""Inputs of the decision function, each with the checks that it must fail."""

from remit_contracts.events.control import (
    TombstoneLifted,
)
from tests.unit.decision_inputs import (
    ADMIN,
    HOUR,
    KEY,
    NEEDS_REVIEW,
    NOW,
    OTHER_KEY,
    SCIM_MACHINE,
    Row,
    forbid_when,
    limit_mandate,
    make_id,
    make_person_change,
    make_tombstone,
)

APPROVAL_REQUIRED = {"approval": "approval_required"}
FORBIDDEN = {"policy": "policy_forbids"}
OUTSIDE_MANDATE = {"mandate": "outside_mandate"}
NO_ROLE = {"subject": "outside_subject_role"}
MAX_50 = {"params": {"amount": {"max": 50}}}
ACCEPTS_INTERNAL = {"systems/bank/accepts": "internal"}
CREATED_PAYEE = {
    "tools/pay/params/payee": {"type": "string", "designated": {"created_by": "pay"}},
    "tools/pay/call/object": "id",
}
DERIVED_FEE = {"tools/pay/derived": {"fee": {"type": "money", "expr": "params.amount * 0.025"}}}
LIFT = TombstoneLifted(version=2, by=ADMIN, tombstone=make_id(90))

ROWS = {
    "all checks pass": Row({}),
    "task has read accepted data": Row(
        {}, config=ACCEPTS_INTERNAL, history={"classifications": ["internal"]}
    ),
    "task has read data that is not accepted": Row(
        {"history": "data_not_accepted"},
        config=ACCEPTS_INTERNAL,
        history={"classifications": ["internal", "secret"]},
    ),
    "source of facts does not accept what the task has read": Row(
        {"history": "data_not_accepted"},
        config={
            "systems/registry": {"url": "https://registry.example", "accepts": "public"},
            "tools/pay/facts/system": "registry",
        },
        history={"classifications": ["internal"]},
    ),
    "history not loaded": Row({"history": "unavailable"}, config=ACCEPTS_INTERNAL, history=None),
    "policy reads a label": Row(
        FORBIDDEN, policy=forbid_when("context.labels.untrusted"), history={"untrusted": True}
    ),
    "policy reads a count": Row(
        FORBIDDEN,
        config={"tools/pay/history": {"payments": {"tools": "pay"}}},
        policy=forbid_when("context.history.payments.started >= 2"),
        history={"counts": {"payments": {"started": 2}}},
    ),
    "payee created by the task": Row(
        {}, config=CREATED_PAYEE, history={"origins": {"payee": [make_id(7)]}}
    ),
    "payee not created by the task": Row(
        {"designation": "not_designated"},
        config=CREATED_PAYEE,
        history={"origins": {"payee": [None]}},
    ),
    "tombstone on the task": Row(
        {"revocation": "revoked"}, changes=(make_tombstone("task", make_id(1)),)
    ),
    "tombstone on a delegator": Row(
        {"revocation": "revoked"}, changes=(make_tombstone("agent", "front"),)
    ),
    "tombstone on another subject": Row({}, changes=(make_tombstone("subject", "local#bob"),)),
    "lifted tombstone": Row(
        {"revocation": "revoked"}, changes=(make_tombstone("tool", "pay"), LIFT)
    ),
    "quarantined write": Row(
        {"revocation": "quarantined"}, changes=(make_tombstone("tenant", quarantine=True),)
    ),
    "quarantined read": Row(
        {}, {"tools/pay/kind": "read"}, changes=(make_tombstone("tenant", quarantine=True),)
    ),
    "suspended tenant": Row({"validity": "tenant_suspended"}, {"suspended": True}),
    "mandate expires now": Row({"validity": "mandate_expired"}, mandate={"expires_at": NOW}),
    "start_by is now": Row({"validity": "action_expired"}, request={"start_by": NOW}),
    "start_by is later": Row({}, request={"start_by": NOW + HOUR}),
    "suspended delegator": Row(
        {"agents": "agent_inactive"}, {"agents/front/lifecycle": "suspended"}
    ),
    "unregistered key": Row({"agents": "instance_unknown"}, {"agents/back/keys": OTHER_KEY}),
    "unapproved model": Row({"agents": "version_unapproved"}, {"agents/back/models": "m-2"}),
    "approved model": Row(
        {},
        {"agents/back/models": "m-2"},
        request={"actor": {"agent": "back", "key": KEY, "claimed": {"model": "m-2"}}},
    ),
    "delegation no longer allowed": Row(
        {"hops": "hop_forbidden"}, {"agents/front/delegates_to": []}
    ),
    "task given to another agent": Row({"hops": "hop_forbidden"}, {"tasks/pay/agents": "back"}),
    "chain too deep": Row({"hops": "chain_too_deep"}, {"tasks/pay/max_depth": 1}),
    "tool outside the mandate": Row(
        {"scope": "outside_mandate"} | OUTSIDE_MANDATE, mandate={"permissions": {}}
    ),
    "unknown tool": Row(
        {"scope": "outside_mandate", "inputs": "tool_unknown"}, request={"tool": "wire"}
    ),
    "parameter type changed": Row(
        {"inputs": "params_invalid"}, {"tools/pay/params/payee": "integer"}
    ),
    "derived fact fails": Row(
        {"inputs": "fact_error"},
        config={"tools/pay/derived": {"share": {"type": "money", "expr": "params.amount / 3"}}},
    ),
    "policy reads a derived fact": Row(
        FORBIDDEN, config=DERIVED_FEE, policy=forbid_when('context.facts.fee == decimal("2.5")')
    ),
    "mandate constrains a derived fact": Row(
        OUTSIDE_MANDATE,
        config=DERIVED_FEE,
        mandate={"permissions": {"pay": {"facts": {"fee": {"max": "2.49"}}}}},
    ),
    "payee designated by a derived fact": Row(
        {},
        config={
            "tools/pay/derived": {"firm": {"type": "string", "expr": "facts.payee"}},
            "tools/pay/params/payee": {"type": "string", "designated": {"fact": "firm"}},
        },
    ),
    "absent facts": Row({"inputs": "facts_missing"}, facts=None),
    "subject without a role": Row(NO_ROLE, subject={"id": "bob"}),
    "role from a group": Row({}, subject={"id": "bob", "groups": ["clerks"]}),
    "stale groups": Row(
        {"subject": "roles_stale"},
        subject={"id": "bob", "groups": ["clerks"], "at": NOW - 25 * HOUR},
    ),
    "deactivated subject": Row(NO_ROLE, changes=(make_person_change("ann", active=False),)),
    "amount beyond the subject's role": Row(NO_ROLE, {"roles/clerk/tools/pay": MAX_50}),
    "amount beyond the mandate": Row(
        OUTSIDE_MANDATE, mandate=limit_mandate(amount={"max": "99.99"})
    ),
    "amount at the mandate's maximum": Row({}, mandate=limit_mandate(amount={"max": 100})),
    "amount beyond a delegator's role": Row(
        {"agent_roles": "outside_agent_role"}, {"roles/planner/tools/pay": MAX_50}
    ),
    "amount beyond the tool": Row(
        {"tool": "outside_tool"},
        {"tools/pay/params/amount": {"type": "money", "allow": {"max": 50}}},
    ),
    "classification not accepted": Row(
        {"tool": "outside_tool"}, {"systems/bank/accepts": "public"}
    ),
    "designated and not pinned": Row(
        {"designation": "not_designated"},
        {"tools/pay/params/payee": {"type": "string", "designated": True}},
    ),
    "designated and pinned": Row(
        {},
        {"tools/pay/params/payee": {"type": "string", "designated": True}},
        mandate={"pinned": {"pay": {"payee": ["acme-ltd"]}}},
    ),
    "designated by a fact": Row(
        {}, {"tools/pay/params/payee": {"type": "string", "designated": {"fact": "payee"}}}
    ),
    "designated by approval": Row(
        APPROVAL_REQUIRED,
        {"tools/pay/params/payee": {"type": "string", "designated": {"approval": "review"}}},
    ),
    "no permit": Row({"policy": "policy_silent"}, permit=""),
    "matching forbid": Row(FORBIDDEN, policy=forbid_when('context.params.payee == "acme-ltd"')),
    "forbid that overflows": Row(
        {"policy": "policy_error"}, policy=forbid_when("context.depth * 9223372036854775807 > 0")
    ),
    "subject prepared it": Row({"separation": "duties_not_separate"}, facts={"clerk": "Ann"}),
    "delegator prepared it": Row({"separation": "duties_not_separate"}, facts={"clerk": "front"}),
    "no vote": Row(APPROVAL_REQUIRED, policy=NEEDS_REVIEW),
    "one vote": Row({}, policy=NEEDS_REVIEW, voters=("max",)),
    "expired vote": Row(APPROVAL_REQUIRED, policy=NEEDS_REVIEW, voters=("max",), vote_age=HOUR),
    "vote for another amount": Row(
        APPROVAL_REQUIRED, policy=NEEDS_REVIEW, voters=("max",), params_at_vote={"amount": "1.00"}
    ),
    "vote beyond the approver's role": Row(
        APPROVAL_REQUIRED, policy=NEEDS_REVIEW, voters=("max",), params={"amount": "501.00"}
    ),
    "vote by the subject": Row(
        APPROVAL_REQUIRED,
        {"sign_in/people/ann": ["clerk", "manager"]},
        NEEDS_REVIEW,
        voters=("ann",),
    ),
    "two seats and one voter": Row(
        APPROVAL_REQUIRED,
        {"approvals/review/needs/manager": 2},
        NEEDS_REVIEW,
        voters=("max", "max"),
    ),
    "two seats and two voters": Row(
        {}, {"approvals/review/needs/manager": 2}, NEEDS_REVIEW, voters=("max", "mia")
    ),
    "removed approval rule": Row({"approval": "policy_error"}, {"approvals": {}}, NEEDS_REVIEW),
    # Evaluator 1 decides each of the following rows differently.
    "empty string": Row({}, params={"payee": ""}),
    "16-digit integer": Row({}, params={"count": 2 * 10**15}),
    "excluded value in decomposed form": Row(
        OUTSIDE_MANDATE,
        params={"payee": "Mu\u0308ller"},
        mandate=limit_mandate(payee={"none_of": ["M\u00fcller"]}),
    ),
    "sibling of the prefix": Row(
        OUTSIDE_MANDATE,
        params={"payee": "eu/bank-12"},
        mandate=limit_mandate(payee={"prefix": "eu/bank-1"}),
    ),
    "forbidden address in another case": Row(
        FORBIDDEN,
        params={"payee": "CFO@rival.example"},
        policy=forbid_when('context.params.payee like "cfo@*"'),
    ),
    "preparer with a zero-width space": Row(
        {"separation": "duties_not_separate"}, facts={"clerk": "an\u200bn"}
    ),
    "deactivated in another case": Row(
        NO_ROLE, {"machines": SCIM_MACHINE}, changes=(make_person_change("ANN", active=False),)
    ),
    "unknown to SCIM and people": Row(
        NO_ROLE, {"machines": SCIM_MACHINE}, subject={"id": "bob", "groups": ["clerks"]}
    ),
}
