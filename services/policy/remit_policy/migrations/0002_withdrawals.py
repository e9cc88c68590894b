"""Remembers who approved each action that went to the executor, so that they can withdraw."""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.execute("""
        CREATE TABLE approved (
            id text COLLATE "C" PRIMARY KEY,
            tenant text NOT NULL,
            task text NOT NULL,
            fingerprint text NOT NULL,
            approvers text[] NOT NULL,
            expires_at timestamptz NOT NULL,
            is_withdrawn boolean NOT NULL DEFAULT false,
            is_stopped boolean
        );
        CREATE INDEX ON approved (expires_at);

        INSERT INTO known_scopes
        SELECT DISTINCT regexp_replace(scope, '/approver/', '/subject/') FROM scope_sets, unnest(keys) scope
        WHERE split_part(scope, '/', 2) = 'approver';
    """)
