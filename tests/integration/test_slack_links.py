"""Linking a Slack account proves both identities, once."""

import asyncio
from datetime import timedelta

import pytest
from psycopg.conninfo import make_conninfo

from remit_contracts.types import get_current_time
from remit_policy.notifications.slack.link_repository import delete_expired_links
from remit_policy.notifications.slack.message_repository import delete_expired_messages
from remit_runtime.db.engine import Database
from tests.helpers.actions import (
    create_agent_with_mandate,
    create_person_with_token,
    expect_refusal,
    submit_refund,
)
from tests.helpers.config_edits import add_machine
from tests.helpers.constants import LARGE_REFUND
from tests.helpers.database import execute_sql, list_logged_events
from tests.helpers.polling import wait_until
from tests.helpers.slack import LINK_CODE, connect_slack


@pytest.fixture
def slack(shop):
    with connect_slack(shop, add_machine("robot", "watch")) as workspace:
        yield workspace


def test_a_code_that_somebody_else_sends_links_nothing(shop, slack):
    person = shop.create_person("supervisor-1")
    code = person.start_slack_link().pending.code
    assert person.start_slack_link().pending.code == code
    with expect_refusal("malformed"):
        person.confirm_slack_link(code)
    assert "workspace" in slack.run_command("U8", f"link {code}", team_id="T0002")

    (confirmation_code,) = LINK_CODE.findall(slack.run_command("U8", f"link {code.lower()}"))

    assert "used by another" in slack.run_command("U1", f"link {code}")
    status = person.get_slack_link()
    assert (status.account, status.pending.account.user_id) == (None, "U8")
    assert confirmation_code not in status.model_dump_json()
    with expect_refusal("not_found"):
        shop.create_person("supervisor-2").confirm_slack_link(confirmation_code)
    assert person.remove_slack_link().pending is None
    with expect_refusal("not_found"):
        person.confirm_slack_link(confirmation_code)
    assert "not linked" in slack.run_command("U8", "")


def test_a_code_expires_and_is_for_one_tenant(shop, slack, create_tenant):
    person = shop.create_person("supervisor-1")
    code = person.start_slack_link().pending.code
    with connect_slack(create_tenant()) as other_slack:
        assert "is wrong" in other_slack.run_command("U1", f"link {code}")
    (confirmation_code,) = LINK_CODE.findall(slack.run_command("U1", f"link {code}"))

    statement = "UPDATE remit_policy.slack_link_codes SET expires_at = now() WHERE tenant = %s"
    execute_sql(shop.stack, statement, shop.tenant)

    assert "has expired" in slack.run_command("U1", f"link {code}")
    with expect_refusal("not_found"):
        person.confirm_slack_link(confirmation_code)
    assert person.start_slack_link().pending.code != code


def test_an_account_has_one_person_until_it_is_unlinked(shop, slack):
    first_person = shop.create_person("supervisor-1")
    second_person = shop.create_person("supervisor-2")
    code = second_person.start_slack_link().pending.code
    (confirmation_code,) = LINK_CODE.findall(slack.run_command("U1", f"link {code}"))
    status = slack.link_account(first_person, "U1")
    assert (status.account.user_id, status.groups_expire_at) == ("U1", None)
    assert first_person.confirm_slack_link("a repeated request") == status

    assert "already linked" in slack.run_command("U1", f"link {code}")
    with expect_refusal("conflict"):
        second_person.confirm_slack_link(confirmation_code)
    assert second_person.get_slack_link().account is None

    outcome = submit_refund(shop, LARGE_REFUND)
    message = slack.wait_for_message("U1", "Refund")
    assert "now unlinked" in slack.run_command("U1", "unlink")
    assert "not linked" in slack.click_button("U1", message, "Approve")
    shop.approve("supervisor-2", outcome)
    slack.wait_for_message("U1", "You can no longer answer")
    wait_until(lambda: len(list_logged_events(shop.stack, shop.tenant, "slack-link.changed")) == 2)
    changes = list_logged_events(shop.stack, shop.tenant, "slack-link.changed")
    assert {(change["subject"]["id"], change["is_linked"]) for change in changes} == {
        ("supervisor-1", True),
        ("supervisor-1", False),
    }


def test_only_a_person_who_has_a_role_can_link(shop, slack):
    _, mandate = create_agent_with_mandate(shop)

    with expect_refusal("sign_in_invalid"):
        create_person_with_token(shop, mandate.token).start_slack_link()
    for caller in (create_person_with_token(shop, "robot"), shop.create_person("stranger")):
        with expect_refusal("forbidden"):
            caller.start_slack_link()


async def apply_retention_rules(stack, cutoff):
    database = Database(make_conninfo(stack.database_admin, options="-csearch_path=remit_policy"))
    try:
        async with database.connect() as connection:
            await delete_expired_links(connection, cutoff)
            await delete_expired_messages(connection, cutoff)
    finally:
        await database.close()


def test_retention_deletes_old_rows_and_keeps_a_link_for_a_year(shop, slack):
    def list_nonempty_tables(days_ahead):
        cutoff = get_current_time() + timedelta(days=days_ahead)
        asyncio.run(apply_retention_rules(shop.stack, cutoff))
        return [
            name
            for name in ("links", "link_codes", "messages", "interactions")
            if execute_sql(shop.stack, f"SELECT 1 FROM remit_policy.slack_{name}")
        ]

    slack.link_account(shop.create_person("supervisor-1"), "U1")
    shop.create_person("supervisor-2").start_slack_link()
    submit_refund(shop, LARGE_REFUND)
    slack.wait_for_message("U1", "Refund")

    assert list_nonempty_tables(-1) == ["links", "link_codes", "messages", "interactions"]
    assert list_nonempty_tables(364) == ["links"]
    assert list_nonempty_tables(366) == []
