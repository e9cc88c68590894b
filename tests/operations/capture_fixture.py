"""Save what a stack of this release stores, as a fixture that every later release must open.

Run `python -m tests.operations.capture_fixture tests/fixtures/format-N` once for each release
that changes a format.
"""

import gzip
import json
import re
import sys
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from remit_contracts import topics
from remit_contracts.keys import SigningKey
from remit_contracts.types import SERVICES
from remit_examples.example_tenant import ExampleTenant
from remit_examples.systems.shop import Shop
from remit_stack.stack import Stack
from tests.helpers.actions import fetch_verified_summary
from tests.helpers.config_edits import combine_edits, set_config_value
from tests.helpers.constants import LARGE_REFUND, SMALL_REFUND
from tests.helpers.kafka import read_topic
from tests.operations import backups

AGENT_KEY = SigningKey(Ed25519PrivateKey.from_private_bytes(bytes(32)))
LONG_LIVED_CONFIG = combine_edits(
    set_config_value("tasks/returns/expires_in", "9999d"),
    set_config_value("tasks/returns/budgets", {"EUR": "250"}),
    set_config_value("approvals/supervisor/expires_in", "9999d"),
    set_config_value("sign_in/people/c-104", "customer"),
    set_config_value("agents/concierge/keys", [AGENT_KEY.id]),
)


def capture_stack():
    """Return the stored data of a paid refund, a pending refund and a revoked agent."""
    with (
        Stack.temporary() as stack,
        ExampleTenant(stack, "shop", Shop(), LONG_LIVED_CONFIG) as shop,
    ):
        shop.keys["concierge"] = AGENT_KEY
        mandate = shop.create_person("c-104").open_task(
            "returns", agent="concierge", orders=["o-77", "o-78", "o-79"]
        )
        paid = shop.create_agent("concierge").act(mandate, "shop.refund", SMALL_REFUND, key="paid")
        pending = shop.create_agent("concierge").act(
            mandate, "shop.refund", LARGE_REFUND | {"order": "o-78"}, key="waiting"
        )
        shop.admin.get_containment_report(shop.admin.revoke("agent", "payments").tombstone, wait=30)
        assert fetch_verified_summary(shop, paid)["replayed"]
        assert fetch_verified_summary(shop, pending)["replayed"]

        control_records = {
            topic.name: read_topic(stack.kafka_admin, topic.name)
            for topic in topics.TOPICS
            if topic.control
        }
        return {
            "config": shop.config,
            "mandate": mandate.token,
            "paid": paid.action,
            "waiting": pending.action,
            "checkpoint": shop.admin.get_log_head().checkpoint,
            "trust": json.loads(stack.home.trust_path.read_text()),
            "database": re.sub(
                r"(?m)^(\\(un)?restrict|SET transaction_timeout).*\n",
                "",
                backups.dump_schemas(stack, SERVICES),
            ),
            "topics": {
                name: [
                    (
                        record.value.decode(),
                        [(key, value.decode()) for key, value in record.headers],
                    )
                    for record in records
                ]
                for name, records in control_records.items()
            },
        }


if __name__ == "__main__":
    (Path(sys.argv[1]) / "stack.json.gz").write_bytes(
        gzip.compress(json.dumps(capture_stack()).encode())
    )
