"""The intent service's migrations keep every key binding, step and parked intent."""

from hashlib import sha256
from importlib import import_module
from importlib.resources import files

import psycopg
import pytest
import sqlalchemy
from alembic.migration import MigrationContext
from alembic.operations import Operations

from remit_contracts.canonical_json import encode_base64url
from remit_contracts.types import generate_id
from remit_intent.backlog.encoding import decode_records

ACTION_ID = "a" * 32
CALL_ID = "c" * 32
# Its base64url has both of the characters that base64 lacks.
FIRST_DIGEST = bytes([0xFB, 0xFF]) * 16
REPEAT_DIGEST = sha256(b"repeat").digest()
PARKED_COUNT = 150
INSERT_OLD_ROWS = f"""
    INSERT INTO actions (id, tenant, submission, fingerprint, mandates, step, state, object)
    VALUES ('{ACTION_ID}', 'shop', '{encode_base64url(FIRST_DIGEST)}', 'f', '{{{CALL_ID}}}',
            4, 'unknown', 'o-1');
    INSERT INTO repeats (submission, action, mandate, agent, bus_intent) VALUES
        ('{encode_base64url(REPEAT_DIGEST)}', '{ACTION_ID}', 'm', 'operations', 'jti'),
        ('{CALL_ID}', '{ACTION_ID}', 'm', 'operations', NULL);
    INSERT INTO parked_intents (tenant, partition, record_offset, arrived_at, slot_count, body)
    SELECT 'shop', 2, number, to_timestamp(1.5), 1, 'é' || number
    FROM generate_series(0, {PARKED_COUNT - 1}) number"""


@pytest.fixture
def connection(stack):
    """A connection to a new schema, in a transaction that is rolled back."""
    engine = sqlalchemy.create_engine(
        "postgresql+psycopg://",
        creator=lambda: psycopg.connect(stack.database_admin),
        poolclass=sqlalchemy.NullPool,
    )
    schema_name = f"test_{generate_id()}"
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE SCHEMA {schema_name}; SET search_path = {schema_name}")
        yield connection


def test_rows_of_revision_0004_are_converted(connection):
    paths = (files("remit_intent") / "migrations").glob("[0-9]*.py")
    with Operations.context(MigrationContext.configure(connection)):
        for path in sorted(paths):
            migration = import_module(f"remit_intent.migrations.{path.stem}")
            migration.upgrade()
            if migration.revision == "0004":
                connection.exec_driver_sql(INSERT_OLD_ROWS)

    run_query = connection.exec_driver_sql
    action = run_query("SELECT * FROM actions JOIN latest_steps USING (id)").one()
    assert (action.id.hex, action.submission.bytes) == (ACTION_ID, FIRST_DIGEST[:16])
    assert (action.fingerprint, action.mandates[0].hex) == ("f", CALL_ID)
    assert (action.step, action.state, action.object) == (4, "unknown", "o-1")
    assert action.has_kafka_duplicates
    submission_ids = set(run_query("SELECT submission FROM repeats").scalars())
    assert submission_ids == {CALL_ID, REPEAT_DIGEST[:16].hex()}
    bodies = run_query("SELECT body FROM parked_batches ORDER BY position").scalars()
    records = [record for body in bodies for record in decode_records(body)]
    assert [(record.offset, record.timestamp, record.value.decode()) for record in records] == [
        (number, 1500, f"é{number}") for number in range(PARKED_COUNT)
    ]
