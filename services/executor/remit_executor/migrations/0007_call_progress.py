"""The progress of running MCP calls. Its table is unlogged, so no replica or WAL archive has it."""

from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.execute("""
        CREATE UNLOGGED TABLE call_progress (
            action text COLLATE "C",
            attempt integer,
            progress text NOT NULL,
            expires_at timestamptz NOT NULL,
            PRIMARY KEY (action, attempt)
        );
        CREATE INDEX ON call_progress (expires_at);
    """)
