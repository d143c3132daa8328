"""Changes to the set of metrics, and their history."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_INTEGER = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "metrics",
        sa.Column("name", _NAME, primary_key=True),
        sa.Column("record", sa.Text, nullable=False),
    )
    op.create_table(
        "metric_history",
        sa.Column("period_s", _INTEGER, primary_key=True),
        sa.Column("start", _INTEGER, primary_key=True),
        sa.Column("node", _NAME, primary_key=True),
        sa.Column("means", sa.LargeBinary, nullable=False),
        sqlite_with_rowid=False,
    )
