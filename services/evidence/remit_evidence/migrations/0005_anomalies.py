"""Stores each anomaly's count and acknowledgment, and the attempts made after a revocation."""

from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.execute("""
        CREATE TABLE anomalies (
            tenant text COLLATE "C",
            id text COLLATE "C",
            rule text NOT NULL,
            agent text,
            action_id text,
            is_quarantining boolean NOT NULL,
            threshold bigint NOT NULL,
            total bigint NOT NULL,
            found_at timestamptz NOT NULL,
            last_seen_at timestamptz NOT NULL,
            acknowledged_total bigint NOT NULL DEFAULT 0,
            acknowledged_at timestamptz,
            acknowledged_by text,
            is_open boolean NOT NULL
                GENERATED ALWAYS AS (total - acknowledged_total >= threshold) STORED,
            PRIMARY KEY (tenant, id)
        );
        CREATE INDEX anomalies_newest_idx ON anomalies (tenant, found_at, id);
        CREATE INDEX anomalies_open_idx ON anomalies (tenant, found_at, id) WHERE is_open;

        INSERT INTO anomalies (
            tenant, id, rule, agent, action_id, is_quarantining,
            threshold, total, found_at, last_seen_at
        )
        SELECT tenant, finding #>> '{finding_info,uid}', finding #>> '{finding_info,analytic,name}',
            finding #>> '{evidences,0,actor,app_name}', finding #>> '{evidences,0,api,request,uid}',
            strpos(finding ->> 'message', 'is being quarantined') > 0,
            (finding ->> 'count')::bigint, (finding ->> 'count')::bigint, at, at
        FROM (SELECT tenant, at, event::jsonb AS finding FROM feed WHERE stream = 'anomalies') found;

        ALTER TABLE tallies ADD anomaly_id text;
        CREATE TABLE blocked_attempts (action_id text COLLATE "C" PRIMARY KEY);
    """)
