"""Moves each action's latest step to a narrow table, and stores ids in 16 bytes."""

from alembic import op

revision = "0005"
down_revision = "0004"

# A submission's id is the first half of its digest, which was stored in base64url.
_SUBMISSION_ID = (
    "encode(substr(decode(translate(submission, '-_', '+/') || '=', 'base64'), 1, 16), 'hex')"
)


def upgrade() -> None:
    op.execute(f"""
        -- A batch updates all rows of a page at once, so half of each page is for their updates.
        CREATE TABLE latest_steps (
            id uuid PRIMARY KEY,
            changed_at timestamptz,
            step integer NOT NULL,
            has_kafka_duplicates boolean NOT NULL DEFAULT false,
            state text NOT NULL,
            reason text,
            object text,
            related uuid
        ) WITH (fillfactor = 45);
        INSERT INTO latest_steps
        SELECT id::uuid, changed_at, step,
            EXISTS (SELECT FROM repeats WHERE action = actions.id AND bus_intent IS NOT NULL),
            state, reason, object, related::uuid
        FROM actions;

        ALTER TABLE actions
            DROP step, DROP state, DROP reason, DROP object, DROP related, DROP changed_at,
            RESET (fillfactor),
            ALTER id TYPE uuid USING id::uuid,
            ALTER submission TYPE uuid USING {_SUBMISSION_ID}::uuid,
            ALTER mandates TYPE uuid[] USING mandates::uuid[],
            ALTER operation TYPE uuid USING operation::uuid,
            ALTER write_task TYPE uuid USING write_task::uuid;
        -- PostgreSQL's own compression would take longer than all else that a large result needs.
        ALTER TABLE results ALTER action TYPE uuid USING action::uuid,
            ALTER result SET STORAGE EXTERNAL;
        -- The other rows hold the id of a call.
        UPDATE repeats SET submission = {_SUBMISSION_ID} WHERE length(submission) = 43;
    """)
