"""Job templates, and what each user has used of the cluster."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    # Until now, there was no other.
    op.add_column("jobs", sa.Column("template", sa.Text, nullable=False, server_default="default"))
    for table in ("job_templates", "usage"):
        op.create_table(
            table,
            sa.Column("name", _NAME, primary_key=True),
            sa.Column("record", sa.Text, nullable=False),
        )
