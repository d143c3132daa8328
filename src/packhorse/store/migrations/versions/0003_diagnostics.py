"""Diagnostic tests, their schedules, their runs and the reports of those."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_INTEGER = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    for table in ("tests", "test_schedules"):
        op.create_table(
            table,
            sa.Column("name", _NAME, primary_key=True),
            sa.Column("record", sa.Text, nullable=False),
        )
    op.create_table(
        "test_runs",
        sa.Column("id", _INTEGER, primary_key=True, autoincrement=False),
        sa.Column("end_time", sa.Double),
        sa.Column("record", sa.Text, nullable=False),
    )
    op.create_table(
        "test_files",
        sa.Column("run_id", _INTEGER, primary_key=True),
        sa.Column("name", _NAME, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
