"""Search, a person's own tasks and an approver's decisions, through the evidence API."""

import pytest

from remit_contracts.types import generate_id
from remit_contracts.wording import format_short_id
from tests.helpers.actions import (
    create_agent_with_mandate,
    expect_refusal,
    fetch_verified_summary,
    submit_refund,
)
from tests.helpers.config_edits import set_config_value
from tests.helpers.constants import LARGE_REFUND, SMALL_REFUND
from tests.helpers.database import execute_sql, list_logged_events
from tests.helpers.polling import wait_until
from tests.helpers.processes import restart_process, run_cli


def search_ids(person, text=None, **filters):
    return [summary.action for summary in person.search_actions(text, **filters).actions]


def wait_for_final_decision(approver, action_id):
    return wait_until(lambda: (item := approver.get_decision(action_id)).is_final and item)


@pytest.fixture
def shop(create_tenant):
    """The shop, whose refunds show a fact in their titles, with a bank that sees only amounts."""

    def edit(config):
        config["tools"]["shop.refund"]["title"] += " to $facts.payment_method"
        config["roles"]["bank"] = {"relies_on": {"systems": "shop", "values": ["params.amount"]}}
        config["sign_in"]["people"]["bank-1"] = "bank"

    return create_tenant(edit)


def test_one_text_finds_an_action_by_any_of_its_names_until_it_is_erased(shop, create_tenant):
    agent, mandate = create_agent_with_mandate(shop, "returns")
    approved = agent.act(mandate, "shop.refund", LARGE_REFUND)
    shop.approve("supervisor-1", approved)
    approved.wait(30)
    other = agent.act(mandate, "shop.refund", SMALL_REFUND | {"order": "o-78"})
    refused = submit_refund(shop, {"order": "o-91", "amount": "5"})
    for outcome in (approved, other, refused):
        shop.admin.get_bundle(outcome)
    short_id = format_short_id(approved.action)
    names = ["o-77", " O-77", "r-1", "supervisor-1", "local#supervisor-1", short_id.upper()]

    for text in [*names, approved.action]:
        assert search_ids(shop.admin, text) == [approved.action], text
    assert search_ids(shop.admin, format_short_id(mandate.task)) == [other.action, approved.action]
    assert search_ids(shop.admin, key="o-91") == [refused.action]
    assert search_ids(shop.admin, code=refused.reason.code) == [refused.action]
    assert search_ids(shop.admin, approver="supervisor-1") == [approved.action]
    assert search_ids(shop.admin, "o-77", state="refused") == []
    assert search_ids(shop.admin, "120.00") == []
    assert search_ids(shop.admin, "c-104", after=refused.action, limit=1) == [other.action]
    other_admin = create_tenant().admin
    for text in [*names, mandate.task]:
        assert search_ids(other_admin, text) == [], text

    table = run_cli(shop.stack.home.path, "search", "supervisor-1", "--tenant", shop.tenant)
    assert f"{short_id}  " in table
    assert "Refund 120.00 EUR for o-77" in table
    explanation = run_cli(shop.stack.home.path, "why", short_id, "--tenant", shop.tenant)
    assert explanation.startswith("Refund 120.00 EUR for o-77")
    assert "supervisor-1 approved it in the console" in explanation

    bank = shop.create_person("bank-1")
    assert search_ids(bank, "o-77") == search_ids(bank, key="o-77") == []
    (summary,) = bank.search_actions("r-1", titles=True).actions
    assert summary.title == "Refund 120.00 EUR for [order] to [payment method]"

    assert shop.admin.erase("action", approved.action).actions == 1
    assert search_ids(shop.admin, "o-77") == []
    assert search_ids(shop.admin, "o-78") == [other.action]
    query = "SELECT key_digests FROM remit_evidence.actions WHERE id = %s"
    assert execute_sql(shop.stack, query, approved.action) == [([],)]
    decision = shop.create_person("supervisor-1").get_decision(approved.action)
    assert decision.title == "Refund [amount] EUR for [order] to [payment method]"

    def list_reads():
        return [
            read["what"] for read in list_logged_events(shop.stack, shop.tenant, "evidence.read")
        ]

    wait_until(lambda: any("/decisions/" in line for line in list_reads()))
    assert "o-77" not in str(list_reads()).lower()


def test_an_approver_sees_their_own_decisions_with_the_outcomes(shop, create_tenant):
    first, second = shop.create_person("supervisor-1"), shop.create_person("supervisor-2")
    paid = submit_refund(shop)
    duplicate = submit_refund(shop, LARGE_REFUND)
    shop.admin.get_bundle(paid)

    related = first.list_related_actions(duplicate.action)
    assert related.params == ["order"]
    assert [(action.title, action.state) for action in related.actions] == [
        ("Refund 80.00 EUR for o-77 to [payment method]", "succeeded")
    ]
    strangers = [shop.create_person("bank-1"), create_tenant().create_person("supervisor-1")]
    for stranger in strangers:
        with expect_refusal("not_found"):
            stranger.list_related_actions(duplicate.action)

    edit = first.edit(first.get_approval(duplicate.action), {"amount": "110"}, note="Too much.")
    wait_until(second.list_approvals)
    second.approve(second.get_approval(edit.related))

    refused = wait_for_final_decision(second, edit.related)
    assert (refused.state, refused.reason.code) == ("refused", "already_done")
    assert refused.title.startswith("Refund 110.00 EUR for o-77 to ")
    assert "[" not in refused.title
    assert [(item.kind, item.channel) for item in refused.answers] == [("approved", "console")]
    (edited,) = first.list_decisions().decisions
    assert [(answer.kind, answer.note) for answer in edited.answers] == [("edited", "Too much.")]
    assert (edited.replacement.action, edited.replacement.state) == (edit.related, "refused")
    for person in (second, strangers[1]):
        with expect_refusal("not_found"):
            person.get_decision(duplicate.action)
    assert strangers[1].list_decisions().decisions == []


def test_an_approval_that_an_earlier_release_recorded_is_indexed_afterwards(shop):
    outcome = submit_refund(shop, LARGE_REFUND)
    shop.approve("supervisor-1", outcome)
    outcome.wait(30)
    shop.admin.get_bundle(outcome)
    for statement in (
        "DELETE FROM remit_evidence.approvers WHERE tenant = %s",
        "UPDATE remit_evidence.actions SET key_digests = NULL WHERE tenant = %s",
    ):
        execute_sql(shop.stack, statement, shop.tenant)

    restart_process(shop.stack, "evidence")

    assert wait_until(lambda: search_ids(shop.admin, "o-77")) == [outcome.action]
    assert search_ids(shop.admin, approver="supervisor-1") == [outcome.action]


def test_an_approver_does_not_see_another_approvers_note(shop):
    shop.apply(set_config_value("approvals/supervisor/needs/supervisor", 2))
    first, second = shop.create_person("supervisor-1"), shop.create_person("supervisor-2")
    outcome = submit_refund(shop, LARGE_REFUND)
    first.approve(first.get_approval(outcome.action))
    second.reject(second.get_approval(outcome.action), "Not this one.")

    for approver, expected_note in ((first, None), (second, "Not this one.")):
        answers = wait_for_final_decision(approver, outcome.action).answers
        assert [(answer.by, answer.kind, answer.note) for answer in answers] == [
            ("local#supervisor-1", "approved", None),
            ("local#supervisor-2", "rejected", expected_note),
        ]
    details = shop.create_person("c-104", "customers").get_action(outcome.action)
    assert [(answer.by, answer.note) for answer in details.answers] == [
        (None, None),
        (None, "Not this one."),
    ]


def test_a_person_reads_only_what_their_own_agents_asked_for_and_were_told(shop):
    hiding_rows = {"status": {"one_of": ["no such status"]}}
    shop.apply(set_config_value("roles/customer/tools/shop.refund/rows", hiding_rows))
    agent, mandate = create_agent_with_mandate(shop)
    outcome = agent.act(mandate, "shop.refund", SMALL_REFUND)
    assert (outcome.state, outcome.object) == ("succeeded", None)
    shop.admin.get_bundle(outcome)
    owner = shop.create_person("c-104", "customers")
    stranger = shop.create_person("c-205", "customers")

    assert [task.task for task in owner.list_tasks(mine=True).tasks] == [mandate.task]
    assert owner.get_task(mandate.task).total == 2
    (summary,) = owner.search_actions(task=mandate.task).actions
    details = owner.get_action(outcome.action)
    assert summary.title == details.title == "Refund 80.00 EUR for o-77 to [payment method]"
    assert (summary.object, details.object) == (None, None)
    assert search_ids(owner, "o-77", mine=True) == [outcome.action]
    assert search_ids(owner, "r-1", mine=True) == []
    assert shop.admin.get_action(outcome.action).object == "r-1"

    assert stranger.list_tasks(mine=True).tasks == []
    assert search_ids(stranger, "o-77", mine=True) == []
    assert search_ids(stranger, subject="c-104", mine=True) == []
    later_outcome = agent.act(mandate, "shop.refund", SMALL_REFUND | {"amount": "1"})
    foreign_task = stranger.open_task("refund", agent="concierge", order="o-91")
    foreign_outcome = shop.create_agent("concierge").act(foreign_task, "shop.orders", {})
    shop.admin.get_bundle(later_outcome)
    shop.admin.get_bundle(foreign_outcome)
    assert search_ids(owner, mine=True, after=later_outcome.action) == [outcome.action]
    assert search_ids(owner, mine=True, after=foreign_outcome.action) == []
    assert [task.task for task in shop.admin.list_tasks(foreign_task.task).tasks] == [mandate.task]
    assert owner.list_tasks(foreign_task.task, mine=True).tasks == []
    for call in (
        owner.list_tasks,
        owner.search_actions,
        lambda: owner.search_actions(object="r-1", mine=True),
        lambda: owner.get_bundle(outcome.action),
        lambda: shop.create_person("c-104").list_tasks(mine=True),
    ):
        with expect_refusal("forbidden"):
            call()
    # The refusal is the same for somebody else's id as for one that does not exist.
    for read, existing_id in (
        (stranger.get_task, mandate.task),
        (stranger.get_action, outcome.action),
        (lambda task: stranger.search_actions(task=task), mandate.task),
    ):
        reasons = []
        for requested_id in (existing_id, generate_id()):
            with expect_refusal("forbidden") as exc_info:
                read(requested_id)
            reasons.append(exc_info.value.reason)
        assert reasons[0] == reasons[1]

    note_id = generate_id()
    for _ in range(2):
        shop.admin.challenge(outcome.action, "Not mine.", id=note_id)
    shop.admin.correct(outcome.action, "It was.")

    def list_note_kinds():
        notes = fetch_verified_summary(shop, outcome.action)["governance"]["notes"]
        return [note["kind"] for note in notes]

    wait_until(lambda: "correction" in list_note_kinds())
    assert list_note_kinds() == ["challenge", "correction"]


def test_a_title_has_derived_facts_only_for_who_may_see_them_and_an_undo_is_shown(shop):
    def derive_title(config):
        tool = config["tools"]["shop.refund"]
        tool["derived"] = {"is_sent": {"type": "boolean", "expr": "facts.status == 'delivered'"}}
        tool["title"] = "Refund $params.order, sent: $facts.is_sent"

    shop.apply(derive_title)
    agent, mandate = create_agent_with_mandate(shop)
    outcome = agent.act(mandate, "shop.refund", LARGE_REFUND)
    shop.approve("supervisor-1", outcome)
    outcome.wait(30)
    approver = shop.create_person("supervisor-1")
    owner = shop.create_person("c-104", "customers")
    decision = wait_for_final_decision(approver, outcome.action)
    assert (decision.title, decision.is_undone) == ("Refund o-77, sent: true", False)
    assert shop.admin.get_action(outcome.action).title == decision.title
    assert owner.get_action(outcome.action).title == "Refund o-77, sent: [is sent]"

    shop.admin.compensate(shop.admin.revoke("task", mandate.task).tombstone)

    wait_until(lambda: approver.get_decision(outcome.action).is_undone)
    assert [summary.is_undone for summary in owner.search_actions(mine=True).actions] == [True]
    undo, _ = shop.admin.search_actions(task=mandate.task, titles=True).actions
    assert undo.title == f"Undo action {format_short_id(outcome.action)} (shop.refund)"
