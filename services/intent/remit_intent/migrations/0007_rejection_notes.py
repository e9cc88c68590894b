"""Stores an approver's note with the action that they rejected."""

from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.execute("ALTER TABLE results ADD rejection_note text")
