"""The tables that every service has."""

from alembic import op

revision = "0001"
down_revision = None

_QUEUE = """
    CREATE TABLE {name} (
        id text COLLATE "C" PRIMARY KEY,
        tenant text NOT NULL,
        lane text COLLATE "C" NOT NULL,
        due timestamptz NOT NULL,
        leased_until timestamptz,
        turn integer NOT NULL,
        failures integer NOT NULL DEFAULT 0,
        tag text COLLATE "C",
        body text NOT NULL
    ) WITH (autovacuum_vacuum_scale_factor = 0.02, fillfactor = 50);
    CREATE INDEX ON {name} (lane, due);
    CREATE INDEX ON {name} (tenant, tag, id) WHERE tag IS NOT NULL;

    -- What is large and seldom changes, so that a lease or a turn rewrites none of it.
    CREATE TABLE {name}_loads (
        id text COLLATE "C" PRIMARY KEY,
        scopes text[] COLLATE "C" NOT NULL,
        disclosures text NOT NULL
    ) WITH (toast_tuple_target = 8160);
    ALTER TABLE {name}_loads ALTER disclosures SET STORAGE EXTERNAL,
        ALTER disclosures SET STATISTICS 0, ALTER scopes SET STATISTICS 0;
    ALTER TABLE {name} ALTER body SET STATISTICS 0;
    CREATE INDEX ON {name}_loads USING gin (scopes);
"""


def upgrade() -> None:
    op.execute(_QUEUE.format(name="work"))
    op.execute(_QUEUE.format(name="letters"))
    op.execute("""
        CREATE TABLE inbox (id uuid PRIMARY KEY);

        CREATE TABLE outbox (
            id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
            at timestamptz NOT NULL DEFAULT now(),
            due timestamptz NOT NULL,
            messages bytea NOT NULL
        ) WITH (autovacuum_vacuum_scale_factor = 0.02);
        ALTER TABLE outbox ALTER messages SET STORAGE EXTERNAL, ALTER messages SET STATISTICS 0;

        CREATE TABLE published (batch uuid PRIMARY KEY, at timestamptz NOT NULL);
        CREATE INDEX ON published (at);

        CREATE TABLE positions (topic text, partition integer, next bigint NOT NULL, PRIMARY KEY (topic, partition))
        WITH (fillfactor = 20);

        CREATE TABLE recalled (
            action text COLLATE "C" PRIMARY KEY,
            at timestamptz NOT NULL DEFAULT now(),
            step integer NOT NULL,
            state text NOT NULL,
            over boolean NOT NULL,
            attempt integer NOT NULL,
            deadline timestamptz,
            began text
        );

        CREATE TABLE set_aside (
            id text PRIMARY KEY,
            at timestamptz NOT NULL DEFAULT now(),
            topic text NOT NULL,
            value bytea NOT NULL,
            seal bytea NOT NULL,
            disclosures bytea NOT NULL
        );

        CREATE TABLE last_version (version bigint NOT NULL);
        INSERT INTO last_version VALUES (0);

        CREATE TABLE fence (directory bigint NOT NULL, revocations bigint NOT NULL);
        INSERT INTO fence VALUES (0, 0);

        -- The read is a statement of its own, so that it sees whatever committed before the lock was granted.
        CREATE FUNCTION enter_fence(OUT directory bigint, OUT revocations bigint, OUT clock timestamptz)
        LANGUAGE plpgsql VOLATILE AS $$
        BEGIN
            PERFORM pg_advisory_xact_lock_shared(hashtext(current_schema()), 0);
            SELECT fence.directory, fence.revocations, clock_timestamp()
            INTO directory, revocations, clock FROM fence;
        END $$;

        CREATE TABLE purges (
            tombstone text PRIMARY KEY,
            fenced_at timestamptz NOT NULL,
            due timestamptz,
            nudges bigint NOT NULL DEFAULT 0,
            report text
        );
        CREATE INDEX ON purges (due) WHERE due IS NOT NULL;

        CREATE TABLE purged (tombstone text, kind text, total bigint NOT NULL, PRIMARY KEY (tombstone, kind));
    """)
