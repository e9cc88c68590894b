"""People's Slack accounts, the messages that were sent to them, and the clicks already handled."""

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.execute("""
        CREATE TABLE slack_links (
            tenant text NOT NULL,
            person_key text NOT NULL,
            team_id text NOT NULL,
            user_id text NOT NULL,
            user_name text NOT NULL,
            groups text[] NOT NULL,
            signed_in_at timestamptz NOT NULL,
            is_sign_in_requested boolean NOT NULL DEFAULT false,
            linked_at timestamptz NOT NULL,
            PRIMARY KEY (tenant, person_key)
        );
        CREATE UNIQUE INDEX slack_links_user_idx ON slack_links (tenant, team_id, user_id);
        CREATE INDEX ON slack_links (signed_in_at);

        CREATE TABLE slack_link_codes (
            tenant text NOT NULL,
            person_key text NOT NULL,
            team_id text NOT NULL,
            code text NOT NULL,
            confirmation_code text NOT NULL,
            user_id text,
            user_name text,
            expires_at timestamptz NOT NULL,
            PRIMARY KEY (tenant, person_key)
        );
        CREATE UNIQUE INDEX slack_link_codes_code_idx ON slack_link_codes (code);
        CREATE INDEX ON slack_link_codes (expires_at);

        CREATE TABLE slack_messages (
            action_id text COLLATE "C" NOT NULL,
            user_id text NOT NULL,
            person_key text NOT NULL,
            channel_id text,
            message_ts text,
            title text,
            content_digest text,
            notified_at timestamptz,
            decision text,
            decided_at timestamptz,
            outcome text,
            leased_until timestamptz,
            expires_at timestamptz NOT NULL,
            PRIMARY KEY (action_id, user_id)
        );
        CREATE INDEX ON slack_messages (expires_at);

        CREATE TABLE slack_interactions (
            digest text COLLATE "C" PRIMARY KEY,
            received_at timestamptz NOT NULL
        );
        CREATE INDEX ON slack_interactions (received_at);
    """)
