"""Adds the tenants' backlogs of intents from Kafka, and the lease on admitting them."""

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.execute("""
        CREATE TABLE parked_intents (
            tenant text COLLATE "C" NOT NULL,
            id bigint GENERATED ALWAYS AS IDENTITY,
            partition integer NOT NULL,
            record_offset bigint NOT NULL,
            arrived_at timestamptz NOT NULL,
            slot_count integer NOT NULL,
            body text NOT NULL,
            PRIMARY KEY (tenant, id)
        ) WITH (toast_tuple_target = 8160);
        -- A body is base64 and is read once, so compressing it or moving it out of line is wasted.
        ALTER TABLE parked_intents ALTER body SET STORAGE EXTERNAL;
        CREATE INDEX ON parked_intents (arrived_at);

        CREATE TABLE backlog_lease (
            id integer PRIMARY KEY,
            holder text,
            expires_at timestamptz NOT NULL,
            contended_until timestamptz NOT NULL
        );
        INSERT INTO backlog_lease VALUES (1, NULL, now(), now());
    """)
