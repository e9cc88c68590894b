"""Acknowledging anomalies, and counting refusals."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

from remit_contracts.events.governance import AnomalyAcknowledged
from tests.helpers.actions import create_agent_with_mandate, expect_refusal
from tests.helpers.anomalies import ADD_WATCHER, cause_refusals, wait_for_anomaly
from tests.helpers.config_edits import combine_edits, set_config_value
from tests.helpers.constants import LARGE_REFUND, SMALL_REFUND
from tests.helpers.polling import wait_until
from tests.helpers.processes import run_cli

LOW_THRESHOLD = set_config_value("soc/repeated_denials/threshold", 3)


def export_acknowledgments(shop, path):
    """Return the payload of each acknowledgment in the tenant's evidence."""
    with path.open("wb") as stream:
        shop.admin.export(stream, datetime.now(UTC) - timedelta(hours=1))
    events = [json.loads(json.loads(line)["event"]) for line in path.read_text().splitlines()[1:]]
    return [event["data"] for event in events if event["type"] == AnomalyAcknowledged.TYPE]


def test_an_anomaly_keeps_its_count_and_opens_again_if_it_continues(create_tenant, tmp_path):
    shop = create_tenant(LOW_THRESHOLD)
    cause_refusals(shop, 7)
    anomaly = wait_for_anomaly(shop, count=7)
    (finding,) = shop.admin.get_soc_feed(0, stream="anomalies").events
    assert (finding["finding_info"]["uid"], finding["count"]) == (anomaly.id, 3)

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(shop.admin.acknowledge_anomaly, [anomaly.id] * 4, [7] * 4))
    assert all(result == results[0] for result in results)
    assert results[0].acknowledgment.by.id == "admin"
    assert shop.admin.list_anomalies().open_count == 0

    cause_refusals(shop, 2)
    assert not wait_for_anomaly(shop, count=9).is_open
    cause_refusals(shop, 1)
    assert wait_for_anomaly(shop, count=10).is_open
    # A repetition of the earlier request does not cover the later occurrences.
    assert shop.admin.acknowledge_anomaly(anomaly.id, 7).is_open
    with expect_refusal("malformed"):
        shop.admin.acknowledge_anomaly(anomaly.id, 11)

    output = run_cli(shop.stack.home.path, "anomalies", "--tenant", shop.tenant)
    assert "Open again, 3 more since acknowledged" in output
    assert "1 open anomaly." in output
    output = run_cli(shop.stack.home.path, "acknowledge", anomaly.id[-8:], "--tenant", shop.tenant)
    assert "Acknowledged by admin" in output

    def get_recorded_counts():
        records = export_acknowledgments(shop, tmp_path / "export.jsonl")
        return [(record["by"]["id"], record["count"]) for record in records]

    wait_until(lambda: get_recorded_counts() == [("admin", 7), ("admin", 10)])
    assert len(shop.admin.get_soc_feed(0, stream="anomalies").events) == 1


def test_anomalies_are_paged_and_need_the_powers_in_their_own_tenant(create_tenant):
    shop = create_tenant(combine_edits(LOW_THRESHOLD, ADD_WATCHER))
    cause_refusals(shop, 3)
    older = wait_for_anomaly(shop, count=3)
    cause_refusals(shop, 4, agent="concierge")
    newer = wait_for_anomaly(shop, count=4)
    watcher = shop.create_person("watcher")
    first_page = watcher.list_anomalies(limit=1)
    second_page = watcher.list_anomalies(limit=1, after=first_page.next)
    assert (first_page.anomalies, first_page.open_count) == ([newer], 2)
    assert (second_page.anomalies, second_page.next) == ([older], None)

    supervisor = shop.create_person("supervisor-1")
    period = (older.found_at - timedelta(hours=1), older.found_at + timedelta(hours=1))
    for call in (
        supervisor.list_anomalies,
        lambda: supervisor.list_denials(*period),
        lambda: watcher.acknowledge_anomaly(older.id),
    ):
        with expect_refusal("forbidden"):
            call()
    other_admin = create_tenant().admin
    assert other_admin.list_anomalies(include_acknowledged=True).anomalies == []
    assert other_admin.list_denials(*period).events == []
    with expect_refusal("not_found"):
        other_admin.acknowledge_anomaly(older.id)


def test_cancelled_work_is_not_counted_as_refusals_but_a_later_attempt_is(shop):
    agent, mandate = create_agent_with_mandate(shop)
    pending = agent.act(mandate, "shop.refund", LARGE_REFUND)
    shop.admin.revoke("agent", "operations")
    attempt = agent.act(mandate, "shop.refund", SMALL_REFUND)
    wait_until(lambda: len(shop.admin.get_soc_feed(0, stream="denials").events) == 2)

    series = shop.admin.get_denials()
    assert series.cancelled == 1
    assert {code: sum(counts) for code, counts in series.by_code.items()} == {"revoked": 1}
    (refusal,) = shop.admin.list_denials(series.since, datetime.now(UTC)).events
    assert refusal["api"]["request"]["uid"] == attempt.action
    events = shop.admin.get_soc_feed(0, stream="denials").events
    assert {event["api"]["request"]["uid"]: event.get("unmapped") for event in events} == {
        pending.action: {"cancelled": True},
        attempt.action: None,
    }
    assert wait_for_anomaly(shop, count=1).rule == "activity_after_revocation"
