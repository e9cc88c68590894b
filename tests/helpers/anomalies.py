"""Causes refusals, and waits for anomalies."""

from remit_contracts.types import generate_id
from tests.helpers.actions import create_agent_with_mandate
from tests.helpers.config_edits import combine_edits, set_config_value
from tests.helpers.polling import wait_until

FORBIDDEN_REFUND = {"order": "o-91", "amount": "431.17"}
# Adds the person `watcher`, who has only the power `watch`.
ADD_WATCHER = combine_edits(
    set_config_value("roles/watcher", {"powers": ["watch"]}),
    set_config_value("sign_in/people/watcher", "watcher"),
)


def cause_refusals(shop, count, agent="operations", params=FORBIDDEN_REFUND):
    """Let `agent` request `count` refunds that are refused, and return their outcomes."""
    client, mandate = create_agent_with_mandate(shop, agent=agent)
    return [client.act(mandate, "shop.refund", params, key=generate_id()) for _ in range(count)]


def wait_for_anomaly(shop, count):
    """Return the anomaly that has `count` occurrences, once there is one."""

    def find_anomaly():
        anomalies = shop.admin.list_anomalies(include_acknowledged=True).anomalies
        return next((anomaly for anomaly in anomalies if anomaly.count == count), None)

    return wait_until(find_anomaly)
