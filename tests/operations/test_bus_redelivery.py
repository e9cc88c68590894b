"""After a database restore, intents from Kafka and from a backlog are not decided afresh."""

from tests.helpers.bus_intents import (
    BACKLOG_SIZE,
    LARGE_TEXT,
    build_submission,
    count_parked_intents,
    create_sender,
    hold_backlog_lease,
    load_actions,
    publish_submissions,
    wait_for_states,
)
from tests.helpers.config_edits import set_config_value
from tests.helpers.polling import wait_until
from tests.operations import backups


def test_after_a_restore_each_intent_keeps_its_outcome(stack, create_tenant):
    tenant, mandate = create_sender(create_tenant)
    keys = [f"large-{index}" for index in range(BACKLOG_SIZE)]
    with hold_backlog_lease(stack):
        publish_submissions(
            stack, [build_submission(tenant, mandate, key, text=LARGE_TEXT) for key in keys]
        )
        wait_until(lambda: count_parked_intents(tenant) + len(load_actions(tenant)) == BACKLOG_SIZE)
        backup = backups.dump_schemas(stack, ["intent"])
    publish_submissions(stack, [build_submission(tenant, mandate, "invalid", note="a")])
    expected_states = dict.fromkeys(keys, "succeeded") | {"invalid": "refused"}
    assert wait_for_states(tenant, len(expected_states)) == expected_states

    # The refused intent would now be accepted.
    tenant.apply(set_config_value("tools/do/params/note", {"type": "string", "optional": True}))
    backups.restore_schemas(stack, ["intent"], backup)
    with hold_backlog_lease(stack):
        publish_submissions(stack, [build_submission(tenant, mandate, "last")])
    wait_until(lambda: "last" in load_actions(tenant), 90)

    expected_states["last"] = "succeeded"
    assert wait_for_states(tenant, len(expected_states)) == expected_states
    assert len(tenant.backend.requests) == BACKLOG_SIZE + 1
