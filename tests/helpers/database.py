"""Query a stack's database as its administrator."""

import json

import psycopg
from psycopg.rows import namedtuple_row

from remit_evidence.block_format import Block, DecodedBlock


def execute_sql(stack, statement, *params):
    """Run `statement` and return its rows, or its row count if it has no result set."""
    with psycopg.connect(
        stack.database_admin, autocommit=True, row_factory=namedtuple_row
    ) as connection:
        cursor = connection.execute(statement, params)
        return cursor.fetchall() if cursor.description else cursor.rowcount


def list_log_entries(stack, tenant):
    """Return every entry of the tenant's evidence log, decompressed and in order."""
    query = """SELECT position, events, disclosures FROM remit_evidence.blocks
        WHERE tenant = %s ORDER BY position"""
    blocks = [DecodedBlock(Block(*row)) for row in execute_sql(stack, query, tenant)]
    return [block.get_entry(position) for block in blocks for position in block.positions]


def list_logged_events(stack, tenant, event_type):
    """Return the data of each event of `event_type` in the tenant's evidence log, in order."""
    events = [json.loads(entry.event) for entry in list_log_entries(stack, tenant)]
    return [event["data"] for event in events if event["type"] == f"remit.{event_type}"]
