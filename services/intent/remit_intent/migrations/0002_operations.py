"""Adds what tells a retry from a new request when an intent has no key, and the system's error text."""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.execute("""
        ALTER TABLE actions
            ADD operation text COLLATE "C",
            ADD generation integer,
            ADD write_task text COLLATE "C",
            ADD changed_at timestamptz,
            ADD awaits_delivery boolean NOT NULL DEFAULT false;
        CREATE UNIQUE INDEX ON actions (operation, generation) WHERE operation IS NOT NULL;
        CREATE INDEX ON actions (write_task) WHERE write_task IS NOT NULL;

        ALTER TABLE results ALTER result DROP NOT NULL, ADD system_message text;
    """)
