"""When each tombstone is no longer needed."""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.execute("""
        ALTER TABLE revocations ADD expires_at timestamptz,
            ADD is_expired boolean NOT NULL DEFAULT false;
        CREATE INDEX ON revocations (expires_at) WHERE NOT is_expired;
    """)
