"""Gives each of the two alarms its own flag, and marks the erased actions that have been given a note since."""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.execute("""
        ALTER TABLE actions DROP troubled, ADD gap_alarmed boolean NOT NULL DEFAULT false, ADD noted_at timestamptz;
        ALTER TABLE actions RENAME alarmed TO stuck_alarmed;
        UPDATE actions SET gap_alarmed = true, stuck_alarmed = false WHERE stuck_alarmed AND state <> 'unknown';
        CREATE INDEX ON actions (tenant)
        WHERE (state = 'unknown' AND NOT stuck_alarmed) OR (steps < step AND NOT gap_alarmed);

        UPDATE actions SET noted_at = now() WHERE erased_by IS NOT NULL
            AND EXISTS (SELECT FROM entries WHERE about = actions.id AND disclosures IS NOT NULL);
    """)
