"""Jobs, tasks, their runs and output, leases, nodes, users, settings and the log."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    for table in ("cluster", "nodes", "groups", "node_templates", "users", "tokens", "allocations"):
        op.create_table(
            table,
            sa.Column("name", sa.Text, primary_key=True),
            sa.Column("record", sa.Text, nullable=False),
        )
    op.create_table(
        "notes",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("user", sa.Text, nullable=False),
        sa.Column("node", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
    )
    op.create_index("notes_by_time", "notes", ["time"])
    op.create_table(
        "jobs",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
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
        sa.Column("job_id", sa.Integer, primary_key=True),
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("record", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "runs",
        sa.Column("job_id", sa.Integer, primary_key=True),
        sa.Column("task_id", sa.Integer, primary_key=True),
        sa.Column("instance", sa.Integer, primary_key=True),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("allocation", sa.Text, nullable=False),
        sa.Column("start_time", sa.Double),
        sa.Column("end_time", sa.Double),
        sa.Column("exit_code", sa.Integer),
        sa.Column("user_cpu_s", sa.Double),
        sa.Column("kernel_cpu_s", sa.Double),
        sa.Column("peak_memory_bytes", sa.BigInteger),
        sa.Column("output_bytes", sa.BigInteger, nullable=False),
        sa.Column("output_dropped_bytes", sa.BigInteger, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("setbacks", sa.Text),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "chunks",
        sa.Column("job_id", sa.Integer, primary_key=True),
        sa.Column("serial", sa.BigInteger, primary_key=True),
        sa.Column("task_id", sa.Integer, nullable=False),
        sa.Column("instance", sa.Integer, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_index(
        "chunks_by_task", "chunks", ["job_id", "task_id", "instance", "position", "attempt"]
    )
    lease_id = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    op.create_table(
        "leases",
        sa.Column("id", lease_id, primary_key=True, autoincrement=False),
        sa.Column("record", sa.Text, nullable=False),
    )
