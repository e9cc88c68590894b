"""Adds the members of changed SCIM groups whose new state has not been published yet."""

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.execute("""
        CREATE TABLE scim_pending (
            group_id text,
            user_id text,
            tenant text NOT NULL,
            issuer text NOT NULL,
            subject_attribute text NOT NULL,
            provisioner text NOT NULL,
            PRIMARY KEY (group_id, user_id)
        );
    """)
