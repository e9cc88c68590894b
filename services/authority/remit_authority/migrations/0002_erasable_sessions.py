"""Makes a gateway session's tokens erasable, and adds signed-out console sessions and the scopes seen so far."""

import jwt
from alembic import op

revision = "0002"
down_revision = "0001"


def _read_mandate_id(token: str) -> str:
    return str(
        jwt.decode(token, options={"verify_signature": False})["lineage"]["chain"][-1]["mandate"]
    )


def upgrade() -> None:
    op.execute("""
        ALTER TABLE sessions ALTER token DROP NOT NULL, ADD mandate text, ADD previous_mandate text, ADD scopes text;
        CREATE INDEX ON sessions (mandate);
        CREATE INDEX ON sessions (previous_mandate);

        CREATE TABLE sign_outs (session text PRIMARY KEY, at timestamptz NOT NULL DEFAULT now());

        INSERT INTO known_scopes SELECT DISTINCT scope FROM mandates, unnest(scopes) scope
        WHERE split_part(scope, '/', 2) IN ('subject', 'key');
    """)
    connection = op.get_bind()
    for session in connection.exec_driver_sql("SELECT id, token, previous FROM sessions").all():
        connection.exec_driver_sql(
            "UPDATE sessions SET mandate = %s, previous_mandate = %s WHERE id = %s",
            (
                _read_mandate_id(session.token),
                session.previous and _read_mandate_id(session.previous),
                session.id,
            ),
        )
