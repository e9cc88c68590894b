"""The states of circuit breakers, which replicas share."""

from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.execute("""
        CREATE TABLE breakers (
            tenant text,
            system text,
            kind text,
            changed_at timestamptz NOT NULL,
            outage text,
            PRIMARY KEY (tenant, system, kind)
        );
    """)
