"""An approver's inbox and their part in a request, through the API."""

from remit_contracts.approval_inbox import InboxQuery
from tests.helpers.actions import create_agent_with_mandate, expect_refusal
from tests.helpers.config_edits import set_config_value
from tests.helpers.constants import LARGE_REFUND
from tests.helpers.polling import wait_until


def list_titles(person, **query):
    return [request.title for request in person.search_approvals(InboxQuery(**query)).requests]


def test_the_inbox_follows_votes_roles_and_kill_switches(shop):
    shop.apply(set_config_value("approvals/supervisor/needs/supervisor", 2))
    agent, mandate = create_agent_with_mandate(shop)
    actions = [
        agent.act(mandate, "shop.refund", {"order": "o-77", "amount": amount}).action
        for amount in ("105", "110", "120")
    ]
    titles = [f"Refund {amount}.00 EUR for o-77" for amount in (105, 110, 120)]
    first, second = shop.create_person("supervisor-1"), shop.create_person("supervisor-2")
    assert list_titles(first) == titles
    assert list_titles(first, sort="newest", limit=2) == [titles[2], titles[1]]
    assert list_titles(first, search="C-104 110.00") == [titles[1]]
    assert list_titles(first, search=actions[2]) == [titles[2]]
    assert list_titles(first, tool="shop.export") == []
    page = first.search_approvals(InboxQuery(offset=1, limit=1))
    assert (page.match_count, page.next_offset, page.tools) == (3, 2, ["shop.refund"])
    for outsider in (shop.admin, shop.create_person("c-104", "customers")):
        assert outsider.search_approvals(InboxQuery()).tools == []

    first.approve(first.get_approval(actions[0]))
    assert dict(first.count_approvals()) == {"unanswered": 2, "answered": 1}
    assert dict(second.count_approvals()) == {"unanswered": 3, "answered": 0}
    assert list_titles(first) == [*titles[1:], titles[0]]
    assert list_titles(first, show="answered") == [titles[0]]

    shop.apply(set_config_value("roles/supervisor/approves/shop.refund/params/amount/max", 115))
    assert second.count_approvals().unanswered == 2
    shop.admin.revoke("approver", "local#supervisor-2")
    wait_until(lambda: second.count_approvals().unanswered == 0)


def test_only_its_approvers_learn_a_requests_goal_replacement_or_status(shop):
    customer = shop.create_person("c-104", "customers")
    mandate = customer.open_task("refund", agent="operations", order="o-77", goal="It broke.")
    original = shop.create_agent("operations").act(mandate, "shop.refund", LARGE_REFUND).action
    editor, approver = shop.create_person("supervisor-1"), shop.create_person("supervisor-2")
    shop.admin.get_bundle(original)
    assert approver.get_request_goal(original).goal == "It broke."
    with expect_refusal("not_found"):
        customer.get_request_goal(original)

    replacement = editor.edit(editor.get_approval(original), {"amount": "110"}).related
    wait_until(approver.list_approvals)
    assert approver.get_approval_status(original).replacement == replacement
    for outsider in (editor, shop.admin):
        with expect_refusal("not_found"):
            outsider.get_approval_status(original)

    approver.approve(approver.get_approval(replacement))
    assert approver.get_approval_status(replacement).has_approved
    wait_until(lambda: shop.backend.effect_count)
    assert approver.get_approval_status(replacement).has_approved
    with expect_refusal("not_found"):
        editor.get_approval_status(replacement)
