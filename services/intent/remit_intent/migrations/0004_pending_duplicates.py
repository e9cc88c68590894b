"""Marks the duplicate intents from Kafka that are due an outcome."""

from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.execute("""
        ALTER TABLE repeats ADD awaits_outcome boolean NOT NULL DEFAULT false;
        CREATE INDEX repeats_awaits_outcome_idx ON repeats (action) WHERE awaits_outcome;
    """)
