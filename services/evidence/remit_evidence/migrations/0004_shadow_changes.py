"""Indexes the verdicts that shadow policies would have changed."""

from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.execute("""
        CREATE TABLE shadow_changes (
            action_id text COLLATE "C",
            step integer,
            tenant text COLLATE "C" NOT NULL,
            verdict text NOT NULL,
            policies text[] NOT NULL,
            PRIMARY KEY (action_id, step)
        );
        CREATE INDEX ON shadow_changes (tenant);
    """)
