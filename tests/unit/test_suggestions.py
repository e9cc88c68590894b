"""A suggested draft admits all recorded usage, and widens nothing."""

import io
import json
import random
import re
from collections import defaultdict
from copy import deepcopy
from datetime import UTC, datetime
from typing import NamedTuple

import pytest
from ruamel.yaml import YAML

from remit import SigningKey, TenantFiles
from remit_cli.suggest.draft_writer import find_changed_admissions
from remit_cli.suggest.tenant_editor import apply_suggestion
from remit_contracts.decisions import ActionRequest
from remit_contracts.disclosures import Disclosures
from remit_contracts.error_codes import RefusalError
from remit_contracts.evidence_schemas import ChangedDecision, WhatIfPage
from remit_contracts.identity import Actor, AuthenticatedSubject
from remit_contracts.mandates import Hop
from remit_contracts.permissions import Permission
from remit_contracts.usage import ActionUsage
from remit_rules.action import Action
from remit_rules.budgets import Ledger, compute_charges
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.config_validation import parse_tenant_config
from remit_rules.control_state import ControlState
from remit_rules.decision import evaluate_action
from remit_rules.delegation import create_child_mandate, create_root_mandate
from remit_rules.normalization import normalize_fields
from remit_rules.suggestion.drafting import suggest_changes
from remit_rules.suggestion.recorded_usage import RecordedUsage
from remit_rules.suggestion.usage import describe_action_usage, describe_delegation_usage
from remit_rules.suggestion.verification import find_draft_problems
from tests.helpers.config_edits import set_config_value

NOW = datetime(2027, 1, 5, tzinfo=UTC)
KEYS = {"front": SigningKey().id, "back": SigningKey().id}
POLICIES = "permit (principal, action, resource);"
TOOLS = {
    "pay": {
        "params": {
            "payee": {"type": "string", "designated": {"approval": "review"}},
            "amount": "money",
            "currency": {"type": "string", "allow": {"one_of": ["EUR", "USD", "CHF"]}},
            "urgent": {"type": "boolean", "optional": True},
        },
        "spends": {"$params.currency": "amount"},
    },
    "export": {
        "params": {
            "rows": "integer",
            "tags": {"type": "list", "items": "string"},
            "rate": {"type": "decimal", "optional": True, "nullable": True},
        },
        "spends": {"records": "rows"},
    },
    "comment": {"params": {"ticket": "integer", "text": "string"}},
}
PERMISSIONS = {
    "pay": [
        {},
        {"params": {"amount": {"max": 800}}},
        {"params": {"currency": {"one_of": ["EUR", "USD"]}, "payee": {"one_of": ["a", "b"]}}},
        [{"params": {"amount": {"max": 50}}}, {"params": {"currency": "EUR"}}],
    ],
    "export": [{}, {"params": {"rows": {"min": -5, "max": 900}, "tags": {"max_items": 8}}}],
    "comment": [{}, {"params": {"ticket": {"one_of": [1, "2", 3]}}}],
}
DELEGATIONS = [
    (None, {}),
    (None, {"EUR": "700"}),
    ({"pay": {"params": {"amount": {"max": 600}}}}, {}),
    ({"export": {}, "comment": {}}, {"records": "400"}),
]


class Task(NamedTuple):
    """The calls that one agent makes in a task. With `delegation`, that is the agent `back`."""

    calls: list
    delegation: tuple | None = None


def build_document(choose=lambda options: options[0]):
    def choose_permissions():
        return {name: deepcopy(choose(options)) for name, options in PERMISSIONS.items()}

    template = {
        "purpose": "work",
        "roles": "clerk",
        "agents": "front",
        "inputs": {"payee": "string"},
        "tools": choose_permissions(),
    }
    template["tools"] |= choose([{}, {"pay": {"params": {"payee": "$payee"}}}])
    template |= choose(
        [{}, {"budgets": {"EUR": 2000}}, {"budgets": {"records": 999, "actions": 9}}]
    )
    return {
        "version": 1,
        "tenant": "acme",
        "sign_in": {"issuer": "local", "people": {"ann": "clerk", "admin": "owner"}},
        "roles": {
            "owner": {"powers": "admin", "approves": {"pay": {}}, "tools": {"comment": {}}},
            "clerk": {"powers": "audit", "tools": choose_permissions()},
            "bot": {"tools": choose_permissions()},
        },
        "agents": {
            name: {"owner": "it", "roles": "bot", "keys": key, "delegates_to": "back"}
            for name, key in KEYS.items()
        },
        "systems": {"erp": {"url": "https://erp.example"}},
        "tools": {
            name: {"kind": "write", "system": "erp", **deepcopy(tool)}
            for name, tool in TOOLS.items()
        },
        "tasks": {"work": template},
        "approvals": {"review": {"needs": {"owner": 1}}},
        "policies": {"policies.cedar": POLICIES},
    }


def compile_document(document):
    return CompiledTenantConfig(parse_tenant_config(document), "0" * 32, 0)


def open_mandates(config, task, task_id):
    """Return the task's root mandate, followed by its child if it delegates."""
    subject = AuthenticatedSubject(issuer="local", id="ann", at=NOW)
    hop = Hop(mandate=task_id, agent="front", revocations=0)
    root = create_root_mandate(config, "work", {"payee": "a"}, subject, task_id, hop, NOW)
    if task.delegation is None:
        return [root]
    tools, budgets = task.delegation
    requested = tools and {name: [Permission(**entry)] for name, entry in tools.items()}
    child_hop = Hop(mandate="c" * 32, agent="back", revocations=0, budgets=budgets)
    return [root, create_child_mandate(config, root, child_hop, requested, None, False)]


def evaluate_call(compiled, mandate, tool, params):
    state = ControlState()
    state.tenants["acme"] = compiled
    request = ActionRequest(
        task=mandate.task,
        mandate=mandate.id,
        subject=mandate.subject.subject,
        actor=Actor(agent=mandate.agent, key=KEYS[mandate.agent]),
        tool=tool,
        signed_at=NOW,
        revocations=0,
    )
    values = Disclosures.bind({"mandate": mandate.dump_without_defaults(), "salt": "s"})
    values |= Disclosures.bind(
        normalize_fields(compiled.config.tools[tool].params, params), "params."
    )
    return evaluate_action(Action.from_request("a" * 32, request, None, values), state, None, NOW)


def run_tasks(compiled, tasks):
    """Return the verdict of each call, by task and call index, and the usage that they leave."""
    verdicts = {}
    actions = []
    delegations = []
    for task_index, task in enumerate(tasks):
        try:
            root, *children = open_mandates(compiled.config, task, f"{task_index:032x}")
        except RefusalError:
            continue
        verdicts[task_index, "delegation"] = "allow"
        delegations += [describe_delegation_usage(child, root) for child in children]
        ledger = Ledger(defaultdict(dict), 0)
        for call_index, call in enumerate(task.calls):
            decision, evaluation = evaluate_call(compiled, [root, *children][-1], *call)
            if decision.verdict == "refuse":
                continue
            actions.append(describe_action_usage(evaluation))
            charges = compute_charges(evaluation)
            if not ledger.find_exceeded_charges(charges):
                verdicts[task_index, call_index] = decision.verdict
                for charge in charges:
                    ledger.add_charge(charge)
    return verdicts, actions, delegations


def generate_call(rng, tools, scale):
    params = {
        "pay": {
            "payee": rng.choice("aabc"),
            "amount": f"{rng.uniform(0, scale):.2f}",
            "currency": rng.choice(["EUR", "USD", "CHF"][: 1 + scale // 300]),
            **rng.choice([{}, {"urgent": scale > 500 and rng.random() < 0.5}]),
        },
        "export": {
            "rows": rng.randint(-(scale // 500), scale),
            "tags": ["t"] * rng.randint(0, 1 + scale // 100),
            **rng.choice([{}, {"rate": "0.25"}, {"rate": None if scale > 500 else "0.03"}]),
        },
        "comment": {"ticket": rng.randint(1, 2 + scale // 500), "text": "done"},
    }
    tool = rng.choice(tools)
    return tool, params[tool]


def format_yaml(document, rng):
    """Return `document` in a random layout, with a numbered comment on many lines."""
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = rng.choice([False, None, True])
    yaml.width = rng.choice([60, 400])
    stream = io.StringIO()
    yaml.dump(json.loads(json.dumps(document | {"policies": "policies.cedar"})), stream)
    lines = stream.getvalue().splitlines()
    templates = ["{}\n", "{}  # note {}\n", "{}\n# note {}\n"]
    return "".join(rng.choice(templates).format(*item[::-1]) for item in enumerate(lines))


def read_document(directory, text):
    (directory / "policies.cedar").write_text(POLICIES)
    (directory / "tenant.yaml").write_text(text)
    return TenantFiles(directory).document


def draft_document(directory, text, tasks, extra_actions=(), min_actions=3):
    """Return the edited text, its document, and the usage of `tasks` under the original `text`."""
    document = read_document(directory, text)
    current = compile_document(document)
    _, actions, delegations = run_tasks(current, tasks)
    usage = RecordedUsage([*actions, *extra_actions], delegations)
    edited = apply_suggestion(
        text, document, suggest_changes(document, current, usage, min_actions)
    )
    return edited, read_document(directory, edited.text), usage


@pytest.mark.parametrize("seed", range(40))
def test_a_draft_admits_its_history_and_nothing_that_was_refused(seed, tmp_path):
    rng = random.Random(seed)
    document = build_document(rng.choice)
    tools = rng.sample(sorted(TOOLS), rng.randint(1, 3))
    scale = rng.choice([40, 350, 700])
    delegations = [None, *rng.sample(DELEGATIONS, rng.randint(0, 2))]
    history = [
        Task([generate_call(rng, tools, scale) for _ in range(5)], rng.choice(delegations))
        for _ in range(12)
    ]
    probes = [
        Task([generate_call(rng, sorted(TOOLS), rng.choice([40, 1500]))], rng.choice(delegations))
        for _ in range(60)
    ]
    text = format_yaml(document, rng)

    edited, drafted_document, usage = draft_document(tmp_path, text, history)

    current = compile_document(document)
    draft = compile_document(drafted_document)
    assert edited.changes
    assert run_tasks(draft, history)[0] == run_tasks(current, history)[0]
    assert run_tasks(draft, probes)[0].items() < run_tasks(current, probes)[0].items()
    assert list(find_draft_problems(current, draft, usage)) == []
    assert re.findall("#.*", edited.text) == re.findall("#.*", text)


PAYMENT = ("pay", {"payee": "b", "amount": "120", "currency": "EUR"})
COMMENT = ("comment", {"ticket": 5812, "text": "done"})
PLAIN_TEXT = json.dumps(build_document() | {"policies": "policies.cedar"})
NARROWED_PAYMENT = {"params": {"amount": {"max": 200}, "currency": {"one_of": ["EUR"]}}}


def test_quantities_and_declared_choices_narrow_but_ids_text_and_powers_stay(tmp_path):
    edited, draft, _ = draft_document(tmp_path, PLAIN_TEXT, [Task([PAYMENT, PAYMENT, COMMENT])] * 3)

    expected_tools = {"pay": NARROWED_PAYMENT, "comment": {}}
    assert draft["roles"]["clerk"] == {"powers": "audit", "tools": expected_tools}
    assert draft["tasks"]["work"]["tools"] == expected_tools
    assert draft["tasks"]["work"]["budgets"] == {"EUR": 300}
    assert draft["roles"]["owner"] == build_document()["roles"]["owner"]
    assert [(omission.place, omission.detail) for omission in edited.omissions] == [
        ("roles.owner", "0 recorded actions, and 3 are needed")
    ]


def test_a_delegator_keeps_the_tools_that_only_its_delegate_used(tmp_path):
    document = json.loads(PLAIN_TEXT)
    document["roles"]["router"] = deepcopy(document["roles"]["bot"])
    document["agents"]["front"]["roles"] = "router"
    history = [Task([PAYMENT], ({"pay": {}}, {}))] * 3

    _, draft, _ = draft_document(tmp_path, json.dumps(document), history)

    assert list(draft["roles"]["router"]["tools"]) == ["pay"]


def test_a_tool_with_erased_actions_and_its_templates_budgets_stay(tmp_path):
    erased = ActionUsage(at=NOW, task="e" * 32, tool="export", is_unknowable=True)

    edited, draft, _ = draft_document(tmp_path, PLAIN_TEXT, [Task([PAYMENT])] * 3, [erased])

    assert draft["roles"]["bot"]["tools"] == {"pay": NARROWED_PAYMENT, "export": {}}
    assert "budgets" not in draft["tasks"]["work"]
    assert edited.omissions[0].place == "tools.export"


def test_a_tool_list_is_spelled_out_and_variables_and_anchors_stay(tmp_path, monkeypatch):
    monkeypatch.setenv("ERP_URL", "https://erp.example")
    document = build_document() | {"policies": "policies.cedar"}
    document["tool_lists"] = {"all": sorted(TOOLS)}
    document["systems"]["erp"]["url"] = "VARIABLE"
    # Removing only the entry of `export` would give it the list's wider permission.
    document["roles"]["bot"]["tools"] = {"all": {}, "export": {"params": {"rows": {"max": 1}}}}
    document["roles"]["clerk"]["tools"] = "ANCHOR"
    document["tasks"]["work"]["tools"] = "ALIAS"
    text = json.dumps(document).replace('"VARIABLE"', "!env ERP_URL")
    text = text.replace('"ANCHOR"', "&shared {all: {}}").replace('"ALIAS"', "*shared")

    edited, draft, _ = draft_document(tmp_path, text, [Task([PAYMENT])] * 3)

    assert draft["roles"]["bot"]["tools"] == {"pay": NARROWED_PAYMENT}
    assert draft["roles"]["clerk"]["tools"] == {name: {} for name in TOOLS}
    assert "!env ERP_URL" in edited.text
    assert "by hand, remove export" in str(edited.omissions)


def test_too_little_history_changes_nothing(tmp_path):
    edited, _, _ = draft_document(tmp_path, PLAIN_TEXT, [Task([PAYMENT])] * 3, min_actions=4)

    assert (edited.text, edited.changes) == (PLAIN_TEXT, [])


@pytest.mark.parametrize(
    ("path", "value", "expected"),
    [
        ("roles/bot/tools/pay", {}, "roles.bot is wider"),
        ("roles/clerk/tools", {"comment": {}}, "refuses recorded actions of pay"),
        ("roles/clerk/powers", [], "changes more than"),
        ("roles/owner/approves", {"pay": {"params": {"urgent": False}}}, "changes more than"),
        ("tasks/work/tools/pay", {}, "tasks.work is wider"),
        ("tasks/work/tools/pay/params/payee", "b", "tasks.work is wider"),
        ("tasks/work/tools/pay/params/amount/max", 100, "refuses recorded actions of pay"),
        ("tasks/work/tools/pay/params/amount/max", 500, "may refuse a recorded delegation"),
        ("tasks/work/budgets", {}, "tasks.work is wider"),
        ("tasks/work/budgets/USD", 1, "tasks.work is wider"),
        ("tasks/work/budgets/EUR", 239, "too small a budget in EUR"),
    ],
)
def test_verification_finds_a_wrong_draft(path, value, expected):
    document = build_document(lambda options: options[1])
    document["tasks"]["work"]["tools"]["pay"] = {"params": {"amount": {"max": 800}}}
    current = compile_document(deepcopy(document))
    _, actions, delegations = run_tasks(current, [Task([PAYMENT, PAYMENT], DELEGATIONS[2])])
    set_config_value(path, value)(document)

    usage = RecordedUsage(actions, delegations)
    assert expected in str(list(find_draft_problems(current, compile_document(document), usage)))


@pytest.mark.parametrize(
    ("recorded", "current", "draft", "is_problem"),
    [
        ("allow", "allow", "outside_agent_role", True),
        ("needs_approval", "needs_approval", "allow", True),
        ("allow", "policy_forbids", "allow", True),
        ("allow", "policy_forbids", "outside_agent_role", False),
        ("allow", "needs_approval", "needs_approval", False),
        ("policy_forbids", "policy_forbids", "outside_agent_role", False),
        ("policy_forbids", "allow", "outside_agent_role", False),
    ],
)
def test_what_if_must_admit_the_same_actions(recorded, current, draft, is_problem):
    def build_page(verdict):
        change = ChangedDecision(
            action="a" * 32, agent="front", tool="pay", before=recorded, after=verdict
        )
        return WhatIfPage(changes=[change] if verdict != recorded else [], examined=1, unknowable=0)

    assert any(find_changed_admissions(build_page(current), build_page(draft))) == is_problem
