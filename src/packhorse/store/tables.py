"""The schema. A change here needs a migration; a test compares the two.

What queries filter or add up has a column. The rest of a record is JSON in `record`.
"""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

REVISION = "0001"

metadata = MetaData()


def _by_name(table: str) -> Table:
    key = Column("name", Text, primary_key=True)
    return Table(table, metadata, key, Column("record", Text, nullable=False))


cluster = _by_name("cluster")  # The settings and the id counters.
nodes = _by_name("nodes")
# By the fields of model.records.Catalogs.
catalogs = {
    name: _by_name(name) for name in ("groups", "node_templates", "users", "tokens", "allocations")
}

# In the order of the fields of model.records.Note.
notes = Table(
    "notes",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("time", Double, nullable=False),
    Column("user", Text, nullable=False),
    Column("node", Text, nullable=False),
    Column("text", Text, nullable=False),
    Index("notes_by_time", "time"),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("owner", Text, nullable=False),
    Column("name", Text, nullable=False),  # Case-folded, like project: they are for searching.
    Column("project", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("submit_time", Double),
    Column("end_time", Double),
    Column("record", Text, nullable=False),
    Index("jobs_by_state", "state", "end_time"),
)

tasks = Table(
    "tasks",
    metadata,
    Column("job_id", Integer, primary_key=True),
    Column("id", Integer, primary_key=True),
    Column("record", Text, nullable=False),
    sqlite_with_rowid=False,
)

# In the order of the fields of model.records.Run.
runs = Table(
    "runs",
    metadata,
    Column("job_id", Integer, primary_key=True),
    Column("task_id", Integer, primary_key=True),
    Column("instance", Integer, primary_key=True),
    Column("attempt", Integer, nullable=False),
    Column("state", Text, nullable=False),
    Column("allocation", Text, nullable=False),
    Column("start_time", Double),
    Column("end_time", Double),
    Column("exit_code", Integer),
    Column("user_cpu_s", Double),
    Column("kernel_cpu_s", Double),
    Column("peak_memory_bytes", BigInteger),
    Column("output_bytes", BigInteger, nullable=False),
    Column("output_dropped_bytes", BigInteger, nullable=False),
    Column("message", Text, nullable=False),
    Column("setbacks", Text),
    sqlite_with_rowid=False,
)

# In the order of the fields of model.records.Chunk.
chunks = Table(
    "chunks",
    metadata,
    Column("job_id", Integer, primary_key=True),
    Column("serial", BigInteger, primary_key=True),
    Column("task_id", Integer, nullable=False),
    Column("instance", Integer, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("data", LargeBinary, nullable=False),
    Index("chunks_by_task", "job_id", "task_id", "instance", "position", "attempt"),
)

leases = Table(
    "leases",
    metadata,
    Column(
        "id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False
    ),
    Column("record", Text, nullable=False),
)
