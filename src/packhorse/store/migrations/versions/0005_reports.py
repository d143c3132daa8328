"""The history for reports, the views on it, and custom reports."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_TYPES: dict[str, Any] = {
    "int": sa.BigInteger().with_variant(sa.Integer, "sqlite"),
    "float": sa.Double(),
    "text": sa.Text().with_variant(sa.Text(collation="C"), "postgresql"),
    "date": sa.Text().with_variant(sa.Date, "postgresql"),
}
# After a column's type, * marks the key, ? allows NULL and + asks for an index.
_TABLES = {
    "job_attempts": """id:int* job_id:int requeue_id:int name:text state:text type:text owner:text
        project:text template:text priority:text licenses:text canceled_by:text day:date+
        submit_time:float start_time:float end_time:float core_ms:int gpu_ms:int user_cpu_ms:int
        kernel_cpu_ms:int most_cores:int memory_used_kb:int? memory_asked_kb:int? limit_ms:int?
        tasks:int tasks_run:int finished_tasks:int failed_tasks:int canceled_tasks:int
        preemptable:int run_until_canceled:int exclusive:int fail_on_task_failure:int""",
    "tenures": """id:int* job_id:int requeue_id:int node:text share:text first_core:int cores:int
        start_time:float end_time:float?+""",
    "node_periods": """id:int* node:text cores:int is_online:int is_reachable:int start_time:float
        end_time:float?+""",
    "node_events": "id:int* node:text time:float+ event:text",
    "node_days": "day:date* node:text* utilized:float available:float total:float",
    "node_facts": """name:text* id:int processor:text cores:int sockets:int memory_mb:int
        groups:text""",
    "group_facts": "name:text* id:int",
}


def _views(is_sqlite: bool) -> dict[str, str]:
    def moment(column: str) -> str:
        if is_sqlite:
            return f"strftime('%Y-%m-%d %H:%M:%f', {column}, 'unixepoch')"
        return f"CAST(to_timestamp({column}) AT TIME ZONE 'UTC' AS timestamp(3))"

    def ms(seconds: str) -> str:
        return f"CAST(round(({seconds}) * 1000) AS bigint)"

    def figure(column: str) -> str:
        return f"round({column if is_sqlite else f'CAST({column} AS numeric)'}, 3)"

    each_group = (
        'json_each(n."groups")' if is_sqlite else 'json_array_elements_text(n."groups"::json)'
    )
    return {
        "JobHistoryView": f"""
            SELECT id AS JobHistoryID, job_id AS JobID, requeue_id AS RequeueID, name AS Name,
                state AS State, {moment("end_time")} AS EventTime,
                {moment("submit_time")} AS SubmitTime, {moment("start_time")} AS StartTime,
                owner AS Owner, project AS Project, template AS Template,
                CAST('' AS text) AS Service, kernel_cpu_ms AS KernelCpuTime,
                user_cpu_ms AS UserCpuTime, memory_used_kb AS MemoryUsed, 0 AS NumberOfCalls,
                0 AS CallDuration, 0.0 AS CallsPerSecond, core_ms AS RunTime,
                {ms("start_time - submit_time")} AS WaitTime, priority AS Priority, type AS Type,
                preemptable AS Preemptable, tasks AS NumberOfTasks,
                canceled_tasks AS CanceledTasksCount, failed_tasks AS FailedTasksCount,
                finished_tasks AS FinishedTasksCount, licenses AS License,
                run_until_canceled AS RunUntilCanceled, "exclusive" AS IsExclusive,
                fail_on_task_failure AS FailOnTaskFailure, canceled_by AS CanceledBy,
                day AS EventDate, {ms("end_time - start_time")} AS WallTime,
                limit_ms AS RunTimeLimit, gpu_ms AS GpuTime, most_cores AS MostCores,
                memory_asked_kb AS MemoryAsked, tasks_run AS TasksRun
            FROM job_attempts""",
        "AllocationHistoryView": f"""
            WITH RECURSIVE held(id, job_id, requeue_id, node, core, beyond, start_time, end_time)
            AS (
                SELECT id, job_id, requeue_id, node, first_core, first_core + cores, start_time,
                    end_time
                FROM tenures
                UNION ALL
                SELECT id, job_id, requeue_id, node, core + 1, beyond, start_time, end_time
                FROM held WHERE core + 1 < beyond
            )
            SELECT held.id * 1000000 + core AS AllocationHistoryID, job_id AS JobID,
                requeue_id AS RequeueID, node AS NodeName,
                coalesce(n.id, 0) * 1000000 + core AS UniqueCoreID,
                {moment("start_time")} AS StartTime, {moment("end_time")} AS EndTime
            FROM held LEFT JOIN node_facts AS n ON n.name = node""",
        "NodeEventHistoryView": f"""
            SELECT id AS NodeEventHistoryId, node AS NodeName, {moment("time")} AS EventTime,
                event AS Event
            FROM node_events""",
        "DailyNodeStatView": f"""
            SELECT node AS NodeName, day AS Date, {figure("utilized")} AS UtilizedTime,
                {figure("available")} AS CoreAvailableTime, {figure("total")} AS CoreTotalTime
            FROM node_days""",
        "NodeView": """
            SELECT id AS NodeID, name AS NodeName, processor AS Processor, cores AS NumberofCore,
                sockets AS NumberofSocket, memory_mb AS MemorySize
            FROM node_facts""",
        "NodeGroupView": "SELECT id AS GroupID, name AS GroupName FROM group_facts",
        "NodeGroupMembershipView": f"""
            SELECT n.name AS NodeName, g.value AS GroupName
            FROM node_facts AS n, {each_group} AS g""",
    }


def upgrade() -> None:
    for table in ("reports", "spending"):
        record = sa.Column("record", sa.Text, nullable=False)
        op.create_table(table, _column("name", "text*"), record)
    for table, text in _TABLES.items():
        kinds = dict(word.split(":") for word in text.split())
        op.create_table(table, *(_column(*each) for each in kinds.items()))
        for column in (column for column, kind in kinds.items() if "+" in kind):
            op.create_index(f"{table}_by_{column}", table, [column])
    # The names are not quoted, so that any spelling finds them on PostgreSQL too.
    connection = op.get_bind()
    for view, query in _views(connection.dialect.name == "sqlite").items():
        connection.exec_driver_sql(f"CREATE VIEW {view} AS {query}")


def _column(name: str, kind: str) -> sa.Column[Any]:
    options: dict[str, Any] = {
        "primary_key": "*" in kind,
        "nullable": "?" in kind,
        "autoincrement": False,
    }
    return sa.Column(name, _TYPES[kind.rstrip("*?+")], **options)
