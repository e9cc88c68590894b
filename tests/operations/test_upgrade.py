"""Data that earlier releases stored still opens after an upgrade."""

import gzip
import json

import pytest

import remit
from remit.transport import run_sync
from remit_contracts import topics
from remit_contracts.types import SERVICES
from remit_examples.example_tenant import ExampleTenant
from remit_examples.systems.shop import Shop
from remit_stack import processes
from remit_stack.stack import Stack
from tests.helpers.actions import expect_refusal, fetch_verified_summary, get_state_and_code
from tests.helpers.constants import ROOT, SMALL_REFUND
from tests.helpers.database import execute_sql
from tests.helpers.kafka import publish_records
from tests.helpers.logs import list_logged_bugs
from tests.helpers.polling import wait_until
from tests.helpers.processes import pause_process, run_cli, run_setup, wait_until_ready
from tests.operations import backups
from tests.operations.capture_fixture import AGENT_KEY


def upgrade_from(stack, fixture):
    """Replace the stack's data with the fixture's, and run `remit setup` to migrate it."""
    with pause_process(stack, "supervisor"):
        processes.stop_processes(
            process for name, process in stack.get_processes().items() if name in SERVICES
        )
        backups.restore_schemas(stack, SERVICES, fixture["database"])
        for topic, records in fixture["topics"].items():
            encoded_records = [
                (value.encode(), [(name, text.encode()) for name, text in headers])
                for value, headers in records
            ]
            publish_records(stack.kafka_admin, topic, encoded_records)
        trust = json.loads(stack.home.trust_path.read_text())
        stack.home.trust_path.write_text(
            json.dumps(trust | {"keys": fixture["trust"]["keys"] + trust["keys"]})
        )
        run_setup(stack)
    wait_until_ready(stack, *SERVICES)


def load_fixture(path):
    """Read a gzipped JSON fixture."""
    return json.loads(gzip.decompress(path.read_bytes()))


def restore_shop(stack, fixture):
    """Upgrade `stack` from the fixture, and return the tenant that the fixture holds."""
    upgrade_from(stack, fixture)
    shop = ExampleTenant(
        stack,
        "shop",
        Shop(),
        lambda config: config["agents"]["concierge"].update(keys=[AGENT_KEY.id]),
    )
    shop.config = fixture["config"]
    shop.tenant = fixture["config"]["tenant"]
    shop.keys["concierge"] = AGENT_KEY
    return shop


@pytest.mark.parametrize(
    "fixture_path",
    sorted(ROOT.glob("tests/fixtures/*/stack.json.gz")),
    ids=lambda fixture_path: fixture_path.parent.name,
)
def test_data_stored_by_an_earlier_release_opens_without_loss(fixture_path, tmp_path):
    fixture = load_fixture(fixture_path)
    with Stack.temporary() as stack:
        with restore_shop(stack, fixture) as shop:
            agent = shop.create_agent("concierge")
            mandate = remit.Mandate(fixture["mandate"])
            outcome = agent.act(mandate, "shop.refund", SMALL_REFUND, key="paid")
            assert outcome.action == fixture["paid"]

            outcome = agent.act(mandate, "shop.refund", SMALL_REFUND, key="again")
            assert get_state_and_code(outcome) == ("refused", "already_done")

            with expect_refusal("revoked"):
                agent.delegate(mandate, "payments")
            pending = agent.resume(mandate, fixture["waiting"])
            wait_until(lambda: shop.create_person("supervisor-1").list_approvals())
            shop.approve("supervisor-1", pending)
            pending.wait(60)
            assert pending.state == "succeeded"
            assert shop.backend.effect_count == 1

            outcome = agent.act(mandate, "shop.refund", SMALL_REFUND | {"order": "o-79"})
            assert get_state_and_code(outcome) == ("refused", "budget_exceeded")

            for action in (fixture["paid"], pending):
                assert fetch_verified_summary(shop, action, full_config=True)["replayed"]
                default_summary = fetch_verified_summary(shop, action)
                assert "--full-config" in default_summary["not_replayed_because"]
            assert "supervisor-2" not in shop.admin.get_bundle(fixture["paid"]).model_dump_json()

            (tmp_path / "checkpoint").write_text(fixture["checkpoint"], "utf-8")
            output = run_cli(
                stack.home.path, "checkpoint", tmp_path / "checkpoint", "--tenant", shop.tenant
            )
            assert "It extends" in output

            def list_key_matches():
                return [item.action for item in shop.admin.search_actions(key="o-77").actions]

            wait_until(lambda: fixture["paid"] in list_key_matches())
            assert shop.admin.erase("action", fixture["paid"]).actions == 1
            assert fixture["paid"] not in list_key_matches()
            erased_summary = fetch_verified_summary(shop, fixture["paid"], full_config=True)
            assert erased_summary["event"]["params"] == {"amount": None, "order": None}
            assert fetch_verified_summary(shop, pending, full_config=True)["replayed"]

        # The control topics of the release have been copied to PostgreSQL.
        for topic in (topics.DIRECTORY, topics.REVOCATIONS):
            query = f"SELECT value FROM remit_{topic.writers[0]}.control_records"
            stored_values = {row.value for row in execute_sql(stack, query)}
            assert stored_values >= {value for value, _ in fixture["topics"][topic.name]}
        assert list_logged_bugs(stack) == []


def test_a_gateway_session_of_format_1_continues_and_its_calls_stay_retries():
    fixture = load_fixture(ROOT / "tests/fixtures/format-1/session.json.gz")
    with Stack.temporary() as stack, restore_shop(stack, fixture) as shop:
        agent = shop.create_agent("concierge")
        token = stack.home.sign_in("c-104", audience="gateway")
        mandate = agent.open_session("returns", token=token, orders=["o-77", "o-78", "o-79"])
        by_program = agent.act(mandate, "shop.refund", {"order": "o-77", "amount": "10.5"})
        by_model = run_sync(
            remit.Toolbox(agent, mandate).call("shop.refund", {"order": "o-78", "amount": 20})
        )
        assert mandate.task == fixture["task"]
        assert by_program.action == fixture["by_program"]
        assert by_model.action == fixture["by_model"]
        assert by_program.state == "succeeded"
        assert by_model.state == "succeeded"
        assert by_model.repeat is True
        assert shop.backend.effect_count == 0

        shop.admin.revoke("task", mandate.task)
        erased_sessions_query = "SELECT FROM remit_authority.sessions WHERE token IS NULL"
        wait_until(lambda: shop.admin.erase("task", mandate.task).mandates)
        erased_session_count = wait_until(lambda: execute_sql(stack, erased_sessions_query))
        assert erased_session_count == 1
        assert list_logged_bugs(stack) == []
