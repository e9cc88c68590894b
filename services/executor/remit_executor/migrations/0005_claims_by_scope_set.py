"""Makes each claim refer to its set of scope keys."""

from alembic import op

revision = "0005"
down_revision = "0004"

# Day 0, so that each is deleted as soon as nothing refers to it.
_SCOPE_SET_ID = (
    "('0000' || left(encode(sha256(convert_to(scopes::text, 'UTF8')), 'hex'), 28))::uuid"
)


def upgrade() -> None:
    op.execute(f"""
        INSERT INTO scope_sets SELECT {_SCOPE_SET_ID}, scopes FROM claims WHERE scopes IS NOT NULL
        ON CONFLICT DO NOTHING;
        DROP INDEX claims_scopes_idx, claims_started_at_idx;
        -- Half of each page stays free, so that ending a whole batch of claims changes no index.
        ALTER TABLE claims ADD scope_set uuid, SET (fillfactor = 45);
        UPDATE claims SET scope_set = {_SCOPE_SET_ID}, scopes = NULL WHERE scopes IS NOT NULL;
        ALTER TABLE claims DROP scopes;
        CREATE INDEX ON claims (scope_set) WHERE scope_set IS NOT NULL;
    """)
