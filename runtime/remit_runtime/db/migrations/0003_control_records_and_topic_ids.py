"""Stores control records, and keeps outbox rows until their readers have handled them."""

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.execute("""
        CREATE TABLE control_records (
            version bigint PRIMARY KEY,
            key text COLLATE "C" NOT NULL,
            event_id text NOT NULL,
            arrived_at timestamptz NOT NULL,
            value text NOT NULL,
            seal text NOT NULL,
            disclosures text NOT NULL,
            is_obsolete boolean NOT NULL DEFAULT false,
            topic_id text COLLATE "C" NOT NULL,
            republish_at timestamptz NOT NULL DEFAULT now()
        );
        CREATE INDEX ON control_records (key) WHERE NOT is_obsolete;
        CREATE INDEX ON control_records (topic_id);

        ALTER TABLE positions ADD topic_id text;

        CREATE TABLE inbox_horizon (event_id uuid NOT NULL);
        INSERT INTO inbox_horizon VALUES ('00000000-0000-0000-0000-000000000000');

        ALTER TABLE fence ADD moved_at timestamptz NOT NULL DEFAULT now();

        ALTER TABLE outbox ALTER due DROP NOT NULL, ADD positions text;
        CREATE INDEX ON outbox (id) WHERE due IS NOT NULL;
    """)
