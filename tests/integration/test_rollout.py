"""Shadow policies, `remit what-if` and `remit suggest`."""

import json
from copy import deepcopy

from remit import TenantFiles
from remit_rules.explanation import explain_action
from tests.helpers.actions import (
    create_agent_with_mandate,
    fetch_verified_summary,
    get_state_and_code,
)
from tests.helpers.config_edits import add_policy, combine_edits, set_config_value
from tests.helpers.office import COLLEAGUE, GATEWAY_AUDIENCE, Work, create_office, open_work
from tests.helpers.processes import run_cli

MAIL = {"to": COLLEAGUE}
REFUND_SCOPE = '(principal, action == Action::"shop.refund", resource)'
SHADOW_POLICIES = f"""
@id("over-50") @shadow forbid {REFUND_SCOPE}
when {{ context.params.amount.greaterThan(decimal("50.00")) }};
@id("review-reviews") @shadow @approval("supervisor")
forbid (principal, action == Action::"shop.reviews", resource);
"""


def write_files(directory, config):
    """Write `config` as a tenant's files. Its YAML begins with a comment."""
    for name, text in config["policies"].items():
        (directory / name).write_text(text)
    document = json.dumps(config | {"policies": list(config["policies"])}, indent=1)
    (directory / "tenant.yaml").write_text(f"# Ours.\n{document}\n")


def run_tenant_cli(tenant, *arguments, **options):
    return run_cli(tenant.stack.home.path, *arguments, REMIT_TENANT=tenant.tenant, **options)


def refund(agent, mandate, order, amount):
    return agent.act(mandate, "shop.refund", {"order": order, "amount": amount})


def wait_for_evidence(tenant, *outcomes):
    """Wait until `outcomes` are logged, and check that their bundles replay."""
    for outcome in outcomes:
        assert fetch_verified_summary(tenant, outcome)["replayed"]


def compare_draft(tenant, *edits):
    """Return the what-if page of the tenant's configuration after `edits`."""
    draft = deepcopy(tenant.config)
    combine_edits(*edits)(draft)
    return tenant.admin.what_if(draft)


def list_changes(page):
    return [(change.action, change.after) for change in page.changes]


def test_search_and_why_show_what_shadow_policies_would_have_changed(create_tenant):
    shop = create_tenant(add_policy(SHADOW_POLICIES))
    agent, mandate = create_agent_with_mandate(shop, "returns")
    small = refund(agent, mandate, "o-77", "10")
    large = refund(agent, mandate, "o-78", "60")
    refused = refund(agent, mandate, "o-91", "60")
    agent, mandate = create_agent_with_mandate(shop)
    read = agent.act(mandate, "shop.reviews", {"product": "p-1"})
    assert [small.state, large.state, read.state] == ["succeeded"] * 3
    wait_for_evidence(shop, small, large, refused, read)

    def search(**filters):
        actions = shop.admin.search_actions(**filters).actions
        return [(row.action, row.shadow_verdict, row.shadow_policies) for row in actions]

    changed_read = (read.action, "needs_approval", ["review-reviews"])
    changed_refund = (large.action, "refuse", ["over-50"])
    assert search(shadow=True) == [changed_read, changed_refund]
    assert search(shadow=True, after=read.action) == [changed_refund]
    assert search(shadow_policy="over-50") == [changed_refund]
    assert search(shadow_policy="support") == []
    assert search(state="refused") == [(refused.action, None, [])]
    assert create_tenant().admin.search_actions(shadow=True).actions == []

    table = run_tenant_cli(shop, "search", "--shadow-policy", "over-50")
    assert table.split()[-2:] == ["refuse", "over-50"]
    assert small.action[-8:] not in table
    assert ",refuse,over-50" in run_tenant_cli(shop, "search", "--shadow", "--csv")
    explanation = run_tenant_cli(shop, "why", large.action)
    assert "In shadow, over-50 matched" in explanation
    assert "would have changed the verdict from allow to refuse" in explanation


def test_a_shadow_permit_lifts_no_policy_mandate_budget_or_revocation(create_tenant):
    shop = create_tenant(
        combine_edits(
            set_config_value("tasks/refund/budgets", {"EUR": "5"}),
            set_config_value(
                "policies",
                {
                    "p.cedar": f"permit {REFUND_SCOPE};"
                    '@id("all") @shadow permit (principal, action, resource);'
                },
            ),
        )
    )
    agent, mandate = create_agent_with_mandate(shop)
    outcomes = {
        "policy_silent": agent.act(mandate, "shop.orders", {}),
        "outside_mandate": refund(agent, mandate, "o-78", "1"),
        "budget_exceeded": refund(agent, mandate, "o-77", "6"),
    }
    shop.admin.revoke("tool", "shop.refund")
    revoked = refund(agent, mandate, "o-77", "1")

    assert [outcome.reason.code for outcome in outcomes.values()] == list(outcomes)
    assert get_state_and_code(revoked) == ("revoked", "revoked")
    assert shop.backend.effect_count == 0
    wait_for_evidence(shop, *outcomes.values())
    (changed,) = shop.admin.search_actions(shadow=True).actions
    assert (changed.action, changed.shadow_verdict) == (outcomes["policy_silent"].action, "allow")


def test_what_if_names_the_deciding_policies_and_fails_only_on_a_binding_change(shop, tmp_path):
    agent, mandate = create_agent_with_mandate(shop, "returns")
    allowed = refund(agent, mandate, "o-78", "60")
    held = refund(agent, mandate, "o-77", "120")
    wait_for_evidence(shop, allowed, held)

    def run_what_if(policies, *options, status=0):
        write_files(tmp_path, shop.config | {"policies": shop.config["policies"] | policies})
        return run_tenant_cli(shop, "what-if", tmp_path, *options, status=status)

    shadow_report = run_what_if({"new.cedar": SHADOW_POLICIES}, "--fail-on-change")
    assert "would change 2 decisions if they were enforced: over-50 2" in shadow_report
    assert "0 of 2 decisions would change" in shadow_report

    enforced = {"new.cedar": SHADOW_POLICIES.replace("@shadow", "")}
    report = run_what_if(enforced, "--fail-on-change", "--json", status=1)
    assert [
        (change["before"], change["before_policies"], change["after"], change["after_policies"])
        for change in report["changes"]
    ] == [
        ("allow", ["support"], "policy_forbids", ["over-50"]),
        ("needs_approval", ["large-refund"], "policy_forbids", ["over-50"]),
    ]

    more_approvers = set_config_value("approvals/supervisor/needs/supervisor", 2)
    assert list_changes(compare_draft(shop, more_approvers)) == [(held.action, "needs_approval")]
    for path, value in (
        ("fields/memo", {"type": "string", "optional": True}),
        ("fields/total", {"type": "money", "from": "net_total"}),
        ("path", "/invoices/$params.order"),
    ):
        page = compare_draft(shop, set_config_value(f"tools/shop.refund/facts/{path}", value))
        assert page.missing_inputs == {"facts": 2}
    is_large = {"type": "boolean", "expr": "params.amount > 100 && facts.total > 0"}
    page = compare_draft(
        shop,
        set_config_value("tools/shop.refund/derived/is_large", is_large),
        add_policy(f"forbid {REFUND_SCOPE} when {{ context.facts.is_large }};"),
    )
    assert (list_changes(page), page.unknowable) == ([(held.action, "policy_forbids")], 0)

    shop.admin.erase("action", allowed.action)
    assert "1 decision cannot be repeated" in run_what_if({}, "--fail-on-unknowable", status=1)


def test_what_if_rebuilds_the_history_that_the_stack_would_have_had(create_tenant):
    def run_calls(work):
        created = work.act("file.create")
        calls = [
            ("mail.send", MAIL),
            ("file.share", {"file": created.object}),
            ("file.share", {"file": "999"}),
            ("team.invite", {"to": [COLLEAGUE]}),
            ("team.read", {}),
            ("team.invite", {"to": [COLLEAGUE]}),
            ("order.refund", {"order": "o-1"}),
            ("order.read", {"order": "o-1"}),
            ("order.refund", {"order": "o-1"}),
            *[("order.remind", {"order": "o-1"})] * 3,
            ("web.read", {}),
            ("mail.send", MAIL),
            ("vault.read", {}),
            ("mail.send", MAIL),
        ]
        return [created, *(work.act(*call) for call in calls)]

    def remove_history_rules(config):
        config["policies"] = {"all.cedar": "permit (principal, action, resource);"}
        del config["systems"]["mail"]["accepts"]
        config["tools"] = deepcopy(config["tools"])
        for tool in config["tools"].values():
            tool.pop("history", None)
        config["tools"]["file.share"]["params"] = {"file": "string"}
        config["tools"]["team.invite"]["params"] = {"to": {"type": "list", "items": "email"}}

    office = create_office(create_tenant)
    office.apply(set_config_value("roles/owner/powers", ["admin", "audit", "govern"]))
    strict_config = deepcopy(office.config)
    enforced = run_calls(open_work(office))
    office.apply(remove_history_rules)
    unchecked = run_calls(open_work(office))
    wait_for_evidence(office, enforced[-1], unchecked[-1])

    page = office.admin.what_if(strict_config)

    expected = [
        (twin.action, "needs_approval" if not outcome.final else outcome.reason.code)
        for outcome, twin in zip(enforced, unchecked, strict=True)
        if outcome.reason
    ]
    assert len(expected) == 6
    assert (list_changes(page), page.unknowable) == (expected, 0)

    explanation = str(explain_action(fetch_verified_summary(office, enforced[2])))
    assert f"The parameter file came from action {enforced[0].action[-8:]}." in explanation
    explanation = str(explain_action(fetch_verified_summary(office, enforced[12])))
    assert "The count of reminders: 2 started, 2 succeeded." in explanation
    explanation = str(explain_action(fetch_verified_summary(office, enforced[-1])))
    assert "had read internal, secret data, including untrusted content." in explanation

    # A label needs no values. A count does, so the refund after the erased read is unknowable.
    for outcome in (unchecked[8], unchecked[-2]):
        office.admin.erase("action", outcome.action)
    page = office.admin.what_if(strict_config)
    assert (list_changes(page), page.missing_inputs) == (expected, {"values": 2, "history": 1})


def test_what_if_uses_only_the_recorded_labels_of_a_gateway_session(create_tenant):
    office = create_office(create_tenant)
    agent = office.create_agent("orchestrator")
    token = office.stack.home.sign_in("officer-1", audience=GATEWAY_AUDIENCE)
    Work(agent, agent.open_session("review", token=token)).act("vault.read")
    office.apply(set_config_value("tasks/review/budgets", {"actions": "9"}))
    session = Work(agent, agent.open_session("review", token=token))
    refused = session.act("mail.send", MAIL)
    wait_for_evidence(office, refused, session.act("file.create"))

    assert (compare_draft(office).changes, compare_draft(office).unknowable) == ([], 0)
    accept_secrets = set_config_value("systems/mail/accepts", ["internal", "secret"])
    assert list_changes(compare_draft(office, accept_secrets)) == [(refused.action, "allow")]
    for edit in (
        set_config_value("tools/vault.read/classification", "internal"),
        add_policy(
            'forbid (principal, action == Action::"file.create", resource) '
            'when { context.labels.classifications.contains("secret") };'
        ),
    ):
        page = compare_draft(office, edit)
        assert (page.changes, page.missing_inputs) == ([], {"history": 1})


def test_suggest_writes_a_narrower_draft_under_which_the_same_work_succeeds(shop, tmp_path):
    def run_task(order, amount):
        root = shop.create_person("c-104", "customers").open_task(
            "refund", agent="concierge", order=order
        )
        concierge = shop.create_agent("concierge")
        # Nothing is done under this mandate, but the agent's code asks for it.
        concierge.delegate(root, "research", ["shop.reviews"])
        return refund(concierge, root, order, amount)

    wait_for_evidence(
        shop, run_task("o-77", "12.50"), run_task("o-78", "31"), run_task("o-91", "99")
    )
    write_files(tmp_path, shop.config)
    draft_file = tmp_path / "tenant.suggested.yaml"

    def run_suggest(*options, status=0):
        return run_tenant_cli(shop, "suggest", tmp_path, *options, status=status)

    assert "Nothing was written" in run_suggest()
    assert not draft_file.exists()
    output = run_suggest("--min-actions", "2", "--since", "1h")
    assert "remove shop.export, which was not used" in output
    assert "0 recorded actions" in output
    assert "exists already" in run_suggest("--min-actions", "2", status=1)

    draft = TenantFiles(draft_file)
    assert draft_file.read_text().startswith("# Ours.\n")
    assert draft.document["roles"]["support"]["tools"] == {
        "shop.refund": {"params": {"amount": {"max": 40}}}
    }
    assert list(draft.document["tasks"]["refund"]["tools"]) == ["shop.reviews", "shop.refund"]
    differences = shop.admin.apply(draft).differences
    assert [(difference.place, difference.widens) for difference in differences[:-1]] == [
        ("roles.customer", []),
        ("roles.support", []),
    ]
    assert run_task("o-79", "31").state == "succeeded"
    assert run_task("o-80", "41").reason.code == "outside_subject_role"
    assert len(list(tmp_path.iterdir())) == 3
