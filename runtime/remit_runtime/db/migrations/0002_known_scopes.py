"""The scope keys of the people and keys that a service has seen, against which a kill switch is checked."""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.execute("""
        CREATE TABLE known_scopes (key text COLLATE "C" PRIMARY KEY);
        CREATE INDEX ON known_scopes (lower(key));
    """)
