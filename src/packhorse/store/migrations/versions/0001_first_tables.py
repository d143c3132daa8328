"""Jobs, tasks, their runs and output, leases, nodes, users, settings and the log."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_INTEGER = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    for table in ("cluster", "nodes", "groups", "node_templates", "users", "tokens", "allocations"):
        op.create_table(
            table,
            sa.Column("name", _NAME, primary_key=True),
            sa.Column("record", sa.Text, nullable=False),
        )
    op.create_table(
        "notes",
        sa.Column("id", _INTEGER, primary_key=True, autoincrement=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("user", sa.Text, nullable=False),
        sa.Column("node", _NAME, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
    )
    op.create_index("notes_by_time", "notes", ["time"])
    op.create_table(
        "jobs",
        sa.Column("id", _INTEGER, primary_key=True, autoincrement=False),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("submit_time", sa.Double),
        sa.Column("end_time", sa.Double),
        sa.Column("record", sa.Text, nullable=False),
    )
    op.create_index("jobs_by_state", "jobs", ["state", "end_time"])
    op.create_table(
        "tasks",
        sa.Column("job_id", _INTEGER, primary_key=True),
        sa.Column("id", _INTEGER, primary_key=True),
        sa.Column("record", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "runs",
        sa.Column("job_id", _INTEGER, primary_key=True),
        sa.Column("task_id", _INTEGER, primary_key=True),
        sa.Column("instance", _INTEGER, primary_key=True),
        sa.Column("attempt", _INTEGER, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("allocation", sa.Text, nullable=False),
        sa.Column("start_time", sa.Double),
        sa.Column("end_time", sa.Double),
        sa.Column("exit_code", _INTEGER),
        sa.Column("user_cpu_s", sa.Double),
        sa.Column("kernel_cpu_s", sa.Double),
        sa.Column("peak_memory_bytes", _INTEGER),
        sa.Column("output_bytes", _INTEGER, nullable=False),
        sa.Column("output_dropped_bytes", _INTEGER, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("setbacks", sa.Text),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "chunks",
        sa.Column("job_id", _INTEGER, primary_key=True),
        sa.Column("serial", _INTEGER, primary_key=True),
        sa.Column("task_id", _INTEGER, nullable=False),
        sa.Column("instance", _INTEGER, nullable=False),
        sa.Column("attempt", _INTEGER, nullable=False),
        sa.Column("position", _INTEGER, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_index(
        "chunks_by_task", "chunks", ["job_id", "task_id", "instance", "position", "attempt"]
    )
    op.create_table(
        "leases",
        sa.Column("id", _INTEGER, primary_key=True, autoincrement=False),
        sa.Column("record", sa.Text, nullable=False),
    )
