"""Indexes actions by their short ids, their business keys and their approvers.

The keys and approvers of existing actions are in the log, so the service indexes those while it
runs. Until then their `key_digests` is null.
"""

from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.execute("""
        ALTER TABLE actions ADD key_digests bigint[];
        -- Each search reads the whole pending list, and the recorder waits while it is merged.
        CREATE INDEX ON actions USING gin (key_digests) WITH (gin_pending_list_limit = 256)
        WHERE key_digests <> '{}';
        CREATE INDEX actions_unindexed_idx ON actions (tenant, at) WHERE key_digests IS NULL;
        CREATE INDEX actions_short_id_idx ON actions (right(id, 8));
        CREATE INDEX mandates_short_task_idx ON mandates (right(task, 8)) WHERE root;
        CREATE INDEX ON mandates (tenant, subject, at, task) WHERE root;

        CREATE TABLE approvers (
            action_id text COLLATE "C",
            approver text COLLATE "C",
            tenant text COLLATE "C" NOT NULL,
            answered_at timestamptz NOT NULL,
            PRIMARY KEY (action_id, approver)
        );
        CREATE INDEX ON approvers (tenant, approver, answered_at, action_id);
        ANALYZE actions, mandates;
    """)
