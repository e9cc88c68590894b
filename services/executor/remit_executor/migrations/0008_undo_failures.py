"""The reason for which a compensating action did not succeed."""

from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.execute("ALTER TABLE claims ADD COLUMN failure_reason text")
