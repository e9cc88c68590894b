"""Rotating the services' signing keys, as planned and after a compromise."""

import itertools
import json
from datetime import datetime

import pytest

from remit_contracts import topics
from remit_contracts.keys import Trust
from remit_contracts.types import SERVICES, get_current_time
from remit_examples.example_tenant import ExampleTenant
from remit_rules.bundle_summary import verify_and_summarize_bundle
from remit_rules.bundle_verification import VerificationError
from remit_stack.stack import Stack
from tests.helpers.actions import (
    fetch_verified_summary,
    get_state_and_code,
    open_custom_task,
    submit_custom_action,
)
from tests.helpers.config_edits import add_custom_tool
from tests.helpers.kafka import delete_topics, read_topic
from tests.helpers.mock_server import MockHttpServer
from tests.helpers.polling import wait_until
from tests.helpers.processes import restart_process, run_cli, run_setup


def get_signing_key_ids(bundle):
    """Return the ids of the keys that sealed the bundle's entries."""
    return {entry.seal.split(".")[1] for entry in bundle.entries}


def test_every_key_is_rotated_under_load_and_old_evidence_still_verifies(create_tenant, stack):
    tenant = create_tenant(add_custom_tool({}), backend=MockHttpServer())
    idempotency_keys = map(str, itertools.count())
    agent = tenant.create_agent("operations")
    mandate = open_custom_task(tenant)
    agent.retry_timeout_s = 0
    first = agent.act(mandate, "do", {}, key=next(idempotency_keys))
    original_processes = stack.get_processes()
    old_bundle = tenant.admin.get_bundle(first)
    old_key_ids = set(tenant.admin.get_trust().by_id)
    for name in SERVICES:
        rotation = run_cli(stack.home.path, "rotate", name, "--notice", 3, "--json")
        new_key_starts_at = datetime.fromisoformat(rotation["begins"])
        outcome = agent.act(mandate, "do", {}, key=next(idempotency_keys))
        assert outcome.state == "succeeded"
    while (get_current_time() - new_key_starts_at).total_seconds() < 2:
        outcome = agent.act(mandate, "do", {}, key=next(idempotency_keys))
        assert outcome.state == "succeeded"
    tenant.apply(add_custom_tool({"description": "Applied under the new key."}))
    new_bundle = tenant.admin.get_bundle(submit_custom_action(tenant, key=next(idempotency_keys)))
    assert get_signing_key_ids(new_bundle).isdisjoint(old_key_ids)
    assert verify_and_summarize_bundle(new_bundle, tenant.admin.get_trust())["replayed"]
    assert verify_and_summarize_bundle(old_bundle, tenant.admin.get_trust())["replayed"]
    assert fetch_verified_summary(tenant, first)["replayed"]
    assert stack.get_processes() == original_processes

    submission_count = int(next(idempotency_keys))
    assert len(tenant.backend.requests) == submission_count


def test_a_compromised_key_proves_nothing_from_its_date_and_its_tokens_end():
    with (
        Stack.temporary() as stack,
        ExampleTenant(stack, "shop", MockHttpServer(), add_custom_tool({})) as tenant,
    ):
        home = stack.home.path
        agent = tenant.create_agent("operations")
        bundle_before_compromise = tenant.admin.get_bundle(
            submit_custom_action(tenant, key="before")
        )
        since = get_current_time()
        mandate = open_custom_task(tenant)
        bundle_after_compromise = tenant.admin.get_bundle(agent.act(mandate, "do", {}, key="after"))
        # The notice period must outlast the start of the next command, even on a busy machine.
        run_cli(
            home, "rotate", "authority", "--notice", 10, "--compromised-since", since.isoformat()
        )
        output = run_cli(home, "rotate", "authority", status=1)
        assert "wait until then" in output

        trust = Trust.model_validate(json.loads(stack.home.trust_path.read_text()))
        assert verify_and_summarize_bundle(bundle_before_compromise, trust)["replayed"]

        with pytest.raises(VerificationError, match="compromised since"):
            verify_and_summarize_bundle(bundle_after_compromise, trust)
        wait_until(
            lambda: (
                get_state_and_code(agent.act(mandate, "do", {}, key="after"))
                == ("refused", "token_invalid")
            )
        )
        outcome = submit_custom_action(tenant, key="afresh")
        assert fetch_verified_summary(tenant, outcome)["outcome"]["state"] == "succeeded"

        # A copy of a record gets a new timestamp, by which the compromised key would be refused.
        delete_topics(stack.kafka_admin, [topics.DIRECTORY.name])
        run_setup(stack)
        wait_until(lambda: read_topic(stack.kafka_admin, topics.DIRECTORY.name), timeout_s=90)
        restart_process(stack, "executor")
        assert submit_custom_action(tenant, key="refilled").wait(60).state == "succeeded"
