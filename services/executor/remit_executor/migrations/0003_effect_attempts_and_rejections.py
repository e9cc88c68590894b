"""Records which attempts account for a claim's effect, and the requests that approvers rejected."""

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.execute("""
        ALTER TABLE claims ADD effect_attempts integer[];

        CREATE TABLE rejections (
            task text COLLATE "C",
            fingerprint text,
            action text NOT NULL,
            expires_at timestamptz NOT NULL,
            PRIMARY KEY (task, fingerprint)
        );
    """)
