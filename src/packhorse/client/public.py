"""The names that `packhorse` exports."""

from packhorse.client.cluster import Cluster
from packhorse.client.handles import Job, Task
from packhorse.client.management import Management
from packhorse.client.node_command import NodeCommand, NodeOutput, NodeResult
from packhorse.formats.files import load_job, load_job_template, load_nodes, load_task, to_xml
from packhorse.model.errors import (
    Forbidden,
    InvalidInput,
    NotFound,
    NotSignedIn,
    PackhorseError,
    Unavailable,
    WrongState,
)
from packhorse.model.explanation import Explanation, JobAhead, RuledOut
from packhorse.model.job_templates import (
    JobTemplate,
    TemplateItem,
    TemplatePermission,
    TemplateRight,
)
from packhorse.model.nodes import (
    CoreInfo,
    CoreState,
    GroupInfo,
    ImportResult,
    LogEntry,
    NodeHealth,
    NodeInfo,
    NodeRole,
    NodeSpec,
    NodeState,
    NodeTemplate,
)
from packhorse.model.specs import JobSpec, TaskSpec
from packhorse.model.states import GroupOp, JobState, JobType, TaskState, TaskType, Unit
from packhorse.model.users import NewToken, TokenInfo, TokenKind, UserInfo, UserRole
from packhorse.model.values import Resources, Sweep
from packhorse.model.views import (
    ClusterInfo,
    Event,
    HeadInfo,
    JobEvent,
    JobInfo,
    OutputChunk,
    TaskChange,
    TaskCounts,
    TaskInfo,
)

__all__ = [
    "Cluster",
    "ClusterInfo",
    "CoreInfo",
    "CoreState",
    "Event",
    "Explanation",
    "Forbidden",
    "GroupInfo",
    "GroupOp",
    "HeadInfo",
    "ImportResult",
    "InvalidInput",
    "Job",
    "JobAhead",
    "JobEvent",
    "JobInfo",
    "JobSpec",
    "JobState",
    "JobTemplate",
    "JobType",
    "LogEntry",
    "Management",
    "NewToken",
    "NodeCommand",
    "NodeHealth",
    "NodeInfo",
    "NodeOutput",
    "NodeResult",
    "NodeRole",
    "NodeSpec",
    "NodeState",
    "NodeTemplate",
    "NotFound",
    "NotSignedIn",
    "OutputChunk",
    "PackhorseError",
    "Resources",
    "RuledOut",
    "Sweep",
    "Task",
    "TaskChange",
    "TaskCounts",
    "TaskInfo",
    "TaskSpec",
    "TaskState",
    "TaskType",
    "TemplateItem",
    "TemplatePermission",
    "TemplateRight",
    "TokenInfo",
    "TokenKind",
    "Unavailable",
    "Unit",
    "UserInfo",
    "UserRole",
    "WrongState",
    "load_job",
    "load_job_template",
    "load_nodes",
    "load_task",
    "to_xml",
]
