"""The names that `packhorse` exports."""

from packhorse.client.cluster import Cluster
from packhorse.client.handles import Job, Task
from packhorse.formats.files import load_job, load_task
from packhorse.formats.job_writer import to_xml
from packhorse.model.errors import (
    Forbidden,
    InvalidInput,
    NotFound,
    PackhorseError,
    Unavailable,
    WrongState,
)
from packhorse.model.specs import JobSpec, TaskSpec
from packhorse.model.states import GroupOp, JobState, TaskState, TaskType, Unit
from packhorse.model.values import Resources, Sweep
from packhorse.model.views import (
    ClusterInfo,
    Event,
    HeadInfo,
    JobEvent,
    JobInfo,
    NodeInfo,
    OutputChunk,
    TaskChange,
    TaskCounts,
    TaskInfo,
)

__all__ = [
    "Cluster",
    "ClusterInfo",
    "Event",
    "Forbidden",
    "GroupOp",
    "HeadInfo",
    "InvalidInput",
    "Job",
    "JobEvent",
    "JobInfo",
    "JobSpec",
    "JobState",
    "NodeInfo",
    "NotFound",
    "OutputChunk",
    "PackhorseError",
    "Resources",
    "Sweep",
    "Task",
    "TaskChange",
    "TaskCounts",
    "TaskInfo",
    "TaskSpec",
    "TaskState",
    "TaskType",
    "Unavailable",
    "Unit",
    "WrongState",
    "load_job",
    "load_task",
    "to_xml",
]
