"""The stored control records: snapshots, expiry, and versions that a restore makes ambiguous."""

import asyncio
import json
from contextlib import asynccontextmanager

from psycopg.conninfo import make_conninfo

from remit_contracts import topics
from remit_contracts.events import encode_event
from remit_contracts.events.control import Scope, TombstoneRecorded
from remit_contracts.identity import Subject
from remit_contracts.keys import SigningKey, get_key_file_path
from remit_contracts.seal import seal_batch
from remit_contracts.types import generate_id, get_current_time
from remit_runtime.control import record_repository
from remit_runtime.db.engine import Database
from remit_stack.provision import get_password
from tests.helpers.actions import create_agent_with_mandate, expect_refusal
from tests.helpers.config_edits import set_config_value
from tests.helpers.constants import SMALL_REFUND
from tests.helpers.database import execute_sql, list_logged_events
from tests.helpers.polling import wait_until
from tests.helpers.processes import restart_process, stop_services, wait_until_ready
from tests.operations import backups


@asynccontextmanager
async def connect_as(stack, service_name):
    password = get_password(stack.home.path, f"postgres-{service_name}")
    url = make_conninfo(stack.database_admin, user=f"remit_{service_name}", password=password)
    database = Database(url)
    try:
        async with database.connect() as connection:
            yield connection
    finally:
        await database.close()


def list_snapshot_keys(stack, topic):
    async def load_keys():
        async with connect_as(stack, "intent") as connection:
            snapshot = await record_repository.load_snapshot(connection, topic)
            versions = [record.version for record in snapshot.records]
            rows = await record_repository.load_records(connection, topic, versions)
        return [row.key for row in rows]

    return asyncio.run(load_keys())


def test_a_snapshot_holds_only_a_tenants_last_configuration(shop, stack):
    for number in range(3):
        shop.apply(set_config_value("roles/owner/description", f"Change {number}."))

    assert list_snapshot_keys(stack, topics.DIRECTORY).count(shop.tenant) == 1


def test_a_tombstone_expires_only_long_after_its_task(shop, stack):
    mandates = [create_agent_with_mandate(shop)[1] for _ in range(2)]
    old, recent = (shop.admin.revoke("task", mandate.task).tombstone for mandate in mandates)
    on_agent = shop.admin.revoke("agent", "research").tombstone
    for tombstone in (old, recent, on_agent):
        assert shop.admin.get_containment_report(tombstone, wait=30).complete
    execute_sql(
        stack,
        "UPDATE remit_revocation.revocations SET expires_at = expires_at - interval '9 days' "
        "WHERE id = ANY(%s)",
        [old, on_agent],
    )

    restart_process(stack, "revocation")
    (expiry,) = wait_until(lambda: list_logged_events(stack, shop.tenant, "tombstones.expired"))

    assert expiry["tombstones"] == [old]
    snapshot_keys = set(list_snapshot_keys(stack, topics.REVOCATIONS))
    assert snapshot_keys & {old, recent, on_agent} == {recent, on_agent}
    assert shop.admin.get_containment_report(old).complete
    with expect_refusal("conflict"):
        shop.admin.compensate(old)

    def list_purged_tombstones():
        query = """SELECT tombstone FROM remit_executor.purges
                   UNION SELECT tombstone FROM remit_executor.scans"""
        return {row.tombstone for row in execute_sql(stack, query)} & {old, recent}

    execute_sql(
        stack,
        "UPDATE remit_executor.purges SET fenced_at = fenced_at - interval '9 days' "
        "WHERE tombstone = ANY(%s)",
        [old, recent],
    )
    restart_process(stack, "executor")
    wait_until(lambda: list_purged_tombstones() == {recent})


def store_unpublished_tombstone(stack, tenant, task, version):
    """Do what a kill switch does while Kafka is down, and return the tombstone's id."""
    recorded = TombstoneRecorded(
        version=version,
        by=Subject(issuer="local", id="admin"),
        tombstone=generate_id(),
        scope=Scope(kind="task", id=task),
    )
    event_id = generate_id()
    value = encode_event(
        recorded,
        id=event_id,
        service="revocation",
        time=get_current_time(),
        tenant=tenant,
        key=recorded.tombstone,
        trace=event_id,
    )
    key = SigningKey.ensure(get_key_file_path(stack.home.path, "revocation"))
    (seal,) = seal_batch([value], key)
    execute_sql(
        stack,
        """INSERT INTO remit_revocation.control_records
               (version, key, event_id, arrived_at, value, seal, disclosures, topic_id)
           VALUES (%s, %s, %s, now(), %s, %s, '', '')""",
        *(version, recorded.tombstone, event_id, value.decode(), seal),
    )
    return recorded.tombstone


def test_a_version_that_a_restored_database_reuses_loses_neither_tombstone(shop, stack):
    agent, first_mandate = create_agent_with_mandate(shop)
    _, second_mandate = create_agent_with_mandate(shop)
    backup = backups.dump_schemas(stack, ["revocation"])
    first = shop.admin.revoke("task", first_mandate.task).tombstone
    query = "SELECT value FROM remit_revocation.control_records WHERE key = %s"
    (row,) = execute_sql(stack, query, first)

    with stop_services(stack, "revocation"):
        backups.restore_schemas(stack, ["revocation"], backup)
        version = json.loads(row.value)["data"]["version"]
        second = store_unpublished_tombstone(stack, shop.tenant, second_mandate.task, version)
    wait_until_ready(stack, "revocation")

    for tombstone, mandate in ((first, first_mandate), (second, second_mandate)):
        assert shop.admin.get_containment_report(tombstone, wait=60).complete
        assert agent.act(mandate, "shop.refund", SMALL_REFUND).state == "revoked"
    assert {first, second} <= set(list_snapshot_keys(stack, topics.REVOCATIONS))
