"""Migrations of the evidence service's first tables, in a schema that is never committed."""

import json
from datetime import UTC, datetime
from importlib import import_module

import psycopg
import pytest
import sqlalchemy
from alembic.migration import MigrationContext
from alembic.operations import Operations

from remit_contracts.events.governance import AnomalyFound
from remit_evidence.block_format import Block, DecodedBlock
from remit_evidence.soc.ocsf import build_finding
from remit_evidence.soc.rules import RULES

# Two logs of several blocks each. One entry is larger than a block, and position 500 is missing.
INSERT_LOGS_SQL = """
    INSERT INTO entries
    SELECT tenant, position, 'about-' || mod(position, 300), CASE WHEN position = 7 THEN tenant END,
        repeat('é' || position, 200), 'seal-' || position,
        CASE WHEN position = 100 THEN repeat('v', 300000) WHEN position < 600 THEN tenant END
    FROM unnest(ARRAY['acme', 'other']) tenant, generate_series(0, 899) position
    WHERE position <> 500;
    INSERT INTO actions (id, tenant, at, changed_at, step, steps, state, reading, object)
    VALUES ('about-1', 'acme', now(), now(), 3, 3, 'succeeded', false, 'r-1')
"""


def run_migration(connection, name):
    with Operations.context(MigrationContext.configure(connection)):
        import_module(f"remit_evidence.migrations.{name}").upgrade()


def fetch_rows(connection, query):
    return [tuple(row) for row in connection.exec_driver_sql(query)]


@pytest.fixture
def connection(stack):
    """A connection whose open transaction has a schema with two logs in format 1."""
    engine = sqlalchemy.create_engine(
        "postgresql+psycopg://",
        creator=lambda: psycopg.connect(stack.database_admin),
        poolclass=sqlalchemy.NullPool,
    )
    with engine.connect() as connection:
        connection.exec_driver_sql("CREATE SCHEMA format_1; SET search_path = format_1")
        run_migration(connection, "0001_first_tables")
        run_migration(connection, "0002_alarms_and_late_notes")
        connection.exec_driver_sql(INSERT_LOGS_SQL)
        yield connection


def test_every_entry_keeps_its_position_its_bytes_and_its_lookup_ids(connection):
    query = "SELECT tenant, position, event, seal, disclosures FROM entries ORDER BY 1, 2"
    expected_entries = [
        (tenant, position, event.encode(), seal, (disclosures or "").encode())
        for tenant, position, event, seal, disclosures in fetch_rows(connection, query)
    ]
    query = "SELECT about, tenant, position FROM entries"
    expected_lookups = {("event/acme", "acme", 7), ("event/other", "other", 7)}
    expected_lookups.update(fetch_rows(connection, query))

    run_migration(connection, "0003_compressed_blocks")

    blocks = [
        (tenant, DecodedBlock(Block(*columns)))
        for tenant, *columns in fetch_rows(connection, "SELECT * FROM blocks ORDER BY 1, 2")
    ]
    entries = [
        (tenant, *block.get_entry(position))
        for tenant, block in blocks
        for position in block.positions
    ]
    assert entries == expected_entries
    assert 8 <= len(blocks) <= 16
    query = "SELECT * FROM lookups UNION ALL SELECT id, tenant, unnest(positions) FROM actions"
    assert sorted(fetch_rows(connection, query)) == sorted(expected_lookups)
    assert fetch_rows(connection, "SELECT value_bytes FROM actions") == [(8,)]
    assert fetch_rows(connection, "SELECT * FROM objects") == [("acme", "r-1", 1, "about-1")]


def test_earlier_findings_become_open_anomalies(connection):
    anomalies = [
        AnomalyFound(rule="widening", count=3, agent="bot", action="a" * 32, quarantine=True),
        AnomalyFound(rule="evidence_gap", count=1),
    ]
    for position, anomaly in enumerate(anomalies):
        rule = RULES[anomaly.rule]
        finding = build_finding(f"id-{position}", datetime.now(UTC), "acme", anomaly, rule)
        connection.exec_driver_sql(
            "INSERT INTO feed (tenant, position, stream, event) VALUES (%s, %s, %s, %s)",
            ("acme", position, "anomalies", json.dumps(finding)),
        )

    run_migration(connection, "0005_anomalies")

    query = "SELECT id, rule, agent, action_id, is_quarantining, total, is_open FROM anomalies"
    assert sorted(fetch_rows(connection, query)) == [
        ("id-0", "widening", "bot", "a" * 32, True, 3, True),
        ("id-1", "evidence_gap", None, None, False, 1, True),
    ]
