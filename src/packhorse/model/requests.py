"""The bodies of requests to the REST API."""

from dataclasses import dataclass, field
from typing import Any

from packhorse.model.specs import JobSpec, TaskSpec
from packhorse.model.values import Origin, Strict


@dataclass(slots=True)
class NewJob(Strict):
    job: JobSpec
    submit: bool = True  # If false, the job stays Configuring.
    origin: Origin = field(default_factory=Origin)


@dataclass(slots=True)
class NewJobs(Strict):
    jobs: list[JobSpec]
    origin: Origin = field(default_factory=Origin)


@dataclass(slots=True)
class NewTasks(Strict):
    tasks: list[TaskSpec]
    origin: Origin = field(default_factory=Origin)


@dataclass(slots=True)
class Submission(Strict):
    changes: dict[str, Any] = field(default_factory=dict)  # Fields of JobSpec.
    origin: Origin = field(default_factory=Origin)
