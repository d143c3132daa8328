"""Registered services, and the sessions that have not been closed."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    for table in ("services", "sessions"):
        op.create_table(
            table,
            sa.Column("name", _NAME, primary_key=True),
            sa.Column("record", sa.Text, nullable=False),
        )
