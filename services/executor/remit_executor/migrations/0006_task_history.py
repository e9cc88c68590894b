"""Tasks' labels, counters and trusted values."""

from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.execute("""
        CREATE TABLE labels (
            scope text COLLATE "C",
            label text COLLATE "C",
            cleared_at timestamptz,
            PRIMARY KEY (scope, label)
        );
        CREATE TABLE history_entries (
            key text COLLATE "C" PRIMARY KEY,
            total bigint NOT NULL,
            action text NOT NULL,
            expires_at timestamptz NOT NULL
        );
        CREATE INDEX ON history_entries (expires_at);
    """)
