"""The way in to a cluster."""

import os
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from packhorse.client.connection import Connection, NotRunning
from packhorse.client.handles import Job, Task, as_list, current_origin, read_events
from packhorse.model.errors import InvalidInput
from packhorse.model.requests import NewJob, NewJobs
from packhorse.model.specs import JobSpec, TaskSpec
from packhorse.model.states import JobState
from packhorse.model.values import TaskId
from packhorse.model.views import Caller, ClusterInfo, Event, JobInfo, NodeInfo, Receipt
from packhorse.protocol.home import Home, machine_name

T = TypeVar("T")

_JOBS_PER_PAGE = 1000


class Cluster:
    """A client of one cluster. Threads may share it.

    The cluster is `scheduler`, else the one in CCP_SCHEDULER, else the local one, whose state is
    in `home`. If none was named and the local one is not running, making a job starts it.
    """

    def __init__(
        self, scheduler: str | None = None, *, home: str | os.PathLike[str] | None = None
    ) -> None:
        self._home = Home(home)
        named = scheduler or (None if home else os.environ.get("CCP_SCHEDULER"))
        self._may_start = not named
        self._connection = Connection(_locate(named, self._home) if named else self._home.socket)

    def submit(self, job: JobSpec | TaskSpec | str) -> Job:
        """Queue a job, or a job of one task or command line. It is on disk when this returns."""
        return self._post(NewJob(_as_job(job), submit=True, origin=current_origin()))

    def submit_all(self, jobs: Iterable[JobSpec | TaskSpec | str]) -> list[Job]:
        """Queue all of the jobs or none, up to 10,000. Far quicker than one call for each."""
        if isinstance(jobs, str):
            raise InvalidInput("bad-value", "submit_all takes a list.", "Use submit for one job.")
        request = NewJobs(list(map(_as_job, jobs)), current_origin())
        receipts = self._started(
            lambda: self._connection.call("POST", "/v1/job-batches", list[Receipt], request)
        )
        return [Job(self._connection, receipt.id, receipt.warnings) for receipt in receipts]

    def create(self, job: JobSpec | None = None) -> Job:
        """Make a job that stays Configuring until `Job.submit`."""
        return self._post(NewJob(job or JobSpec(), submit=False))

    def _post(self, request: NewJob) -> Job:
        receipt = self._started(lambda: self._connection.call("POST", "/v1/jobs", Receipt, request))
        return Job(self._connection, receipt.id, receipt.warnings)

    def _started(self, call: Callable[[], T]) -> T:
        try:
            return call()
        except NotRunning:
            if not self._may_start:
                raise
        from packhorse.client.local import LocalCluster  # It is for Linux alone.

        LocalCluster(self._home.root).up()
        return call()

    def job(self, job_id: int) -> Job:
        return Job(self._connection, job_id)

    def task(self, task_id: str) -> Task:
        """By its id: `41.1`, or `41.1.7` for a sub-task."""
        return Task(self._connection, TaskId.parse(task_id))

    def jobs(
        self,
        *,
        states: Iterable[JobState] = (),
        owner: str = "",
        name: str = "",
        project: str = "",
        submitted_since: datetime | None = None,
    ) -> Iterator[JobInfo]:
        """Every job that matches, by id. `name` may end in `*`."""
        since = submitted_since and submitted_since.astimezone().isoformat()
        wanted = {"state": as_list(states), "owner": owner, "name": name, "project": project}
        after = 0
        while True:
            page = self._connection.get(
                "/v1/jobs", list[JobInfo], **wanted, submitted_since=since, after=after
            )
            yield from page
            if len(page) < _JOBS_PER_PAGE:
                return
            after = page[-1].id

    def status(self) -> ClusterInfo:
        return self._connection.get("/v1/cluster", ClusterInfo)

    def nodes(self) -> list[NodeInfo]:
        return self._connection.get("/v1/nodes", list[NodeInfo])

    def whoami(self) -> str:
        """The user that the cluster takes the caller for."""
        return self._started(lambda: self._connection.get("/v1/whoami", Caller)).user

    def parameters(self) -> dict[str, str]:
        return self._connection.get("/v1/cluster/parameters", dict[str, str])

    def set_parameters(self, parameters: Mapping[str, object]) -> None:
        """Set all of them or none, by HPC Pack's names: `{"TaskRetryCount": 5}`."""
        texts = {name: str(value) for name, value in parameters.items()}
        self._connection.send("PATCH", "/v1/cluster/parameters", texts)

    def variables(self) -> dict[str, str]:
        return self._connection.get("/v1/cluster/variables", dict[str, str])

    def set_variables(self, variables: Mapping[str, str]) -> None:
        """Variables for every task. An empty value unsets one."""
        self._connection.send("PATCH", "/v1/cluster/variables", dict(variables))

    @contextmanager
    def events(self, *, tasks: bool = False) -> Iterator[Iterator[Event]]:
        """Each change to a job or node from the moment the block is entered."""
        with self._connection.stream("/v1/events", tasks=tasks) as response:
            yield read_events(response)


def _as_job(work: JobSpec | TaskSpec | str) -> JobSpec:
    if isinstance(work, JobSpec):
        return work
    return JobSpec(tasks=[TaskSpec(work) if isinstance(work, str) else work])


def _locate(scheduler: str, home: Home) -> Path:
    if scheduler.startswith("unix:"):
        return Path(scheduler.removeprefix("unix:"))
    name = scheduler.lower()
    own_names = ("localhost", "127.0.0.1", machine_name(), socket.gethostname().lower())
    if name in own_names or (name.isalnum() and home.spool(name).is_dir()):
        return home.socket
    raise InvalidInput(
        "not-supported",
        f"The scheduler '{scheduler}' is not this machine ({machine_name()}), and this version of "
        "Packhorse reaches no other.",
        "Leave out --scheduler, and unset CCP_SCHEDULER.",
    )
