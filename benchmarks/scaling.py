"""What ten times the usual input costs, in CPU time of the client and the head together."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path

import psutil
from harness import Bench, Result, finish

from packhorse import Cluster, Job, JobSpec, TaskSpec, load_job, load_nodes

ROUNDS, MOST_RATIO = 3, 15
HELD = {"hold_until": datetime(2999, 1, 1, tzinfo=UTC)}  # So that running them adds no cost.


def _queued(cluster: Cluster, tasks: list[TaskSpec]) -> None:
    _drop(cluster.submit(JobSpec(tasks=tasks, **HELD)))


def _drop(job: Job) -> None:
    job.cancel()
    job.wait()


def _chain(count: int) -> list[TaskSpec]:
    return [TaskSpec("false", name=f"t{n}", depends_on=[f"t{n - 1}"][:n]) for n in range(count)]


def _read(load: Callable[[Path], object], name: str, text: str) -> object:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_text(text)
        return load(Path(folder, name))


def job_file(cluster: Cluster, count: int) -> None:
    tasks = "".join(f'<Task Name="t{n}" CommandLine="run {n}" MinCores="1"/>' for n in range(count))
    _queued(cluster, _read(load_job, "job.xml", f"<Job><Tasks>{tasks}</Tasks></Job>").tasks)


def tasks(cluster: Cluster, count: int) -> None:
    _queued(cluster, [TaskSpec(f"run {n}") for n in range(count)])


def late_tasks(cluster: Cluster, count: int) -> None:
    job = cluster.submit(JobSpec(run_until_canceled=True, **HELD))
    for task in _chain(count):
        job.add(task)
    _drop(job)


def chain(cluster: Cluster, count: int) -> None:
    cluster.submit(JobSpec(tasks=_chain(count), fail_dependent_tasks=True)).wait()


def fan_in(cluster: Cluster, count: int) -> None:
    parts = [TaskSpec("true", name=f"t{n}") for n in range(count)]
    last = TaskSpec("true", depends_on=[part.name for part in parts])
    finish(cluster.submit(JobSpec(tasks=[*parts, last])), count + 1)


def parent_jobs(cluster: Cluster, count: int) -> None:
    jobs = [cluster.submit(JobSpec(tasks=[TaskSpec("true")], **HELD))]
    for _ in range(count - 1):
        jobs.append(cluster.create(JobSpec(tasks=[TaskSpec("true")])))
        jobs[-1].submit(parent_job_ids=[jobs[-2].id])
    jobs[0].modify(hold_until=None)
    finish(jobs[-1])


def batch(cluster: Cluster, count: int) -> None:
    finish(cluster.submit_all(["true"] * count)[-1])


def variables(cluster: Cluster, count: int) -> None:
    finish(cluster.submit(TaskSpec("true", env={f"A{n}": f"{n}" for n in range(count)})))


def output(cluster: Cluster, count: int) -> None:
    finish(job := cluster.submit(f"yes | head -c {count}M"))
    for _ in job.iter_output():
        pass


def node_file(cluster: Cluster, count: int) -> None:
    rows = "".join(f"n{n},{n + 2**41:012x},rack{n // 40}\n" for n in range(count))
    cluster.manage.import_nodes(_read(load_nodes, "nodes.csv", f"Name,MAC,Groups\n{rows}"))
    cluster.manage.remove_nodes([f"n[0-{count - 1}]"], force=True)


INPUTS = [
    (job_file, 1000, "tasks in a job file, read and queued"),
    (tasks, 1000, "tasks through the API, queued"),
    (late_tasks, 40, "tasks added to a queued job one by one, in a chain"),
    (chain, 1000, "tasks in a chain that fails"),
    (fan_in, 100, "tasks that one waits for, run"),
    (parent_jobs, 20, "jobs in a chain, run"),
    (batch, 100, "jobs in a request, run"),
    (variables, 1000, "variables of a task, run"),
    (output, 5, "MiB of output, stored and read"),
    (node_file, 300, "nodes in a file, imported and removed"),
]


def scaling(bench: Bench) -> Iterator[Result]:
    head = psutil.Process(bench.cluster.status().head.pid)

    def cost_s(work: Callable[[Cluster, int], None], count: int, repeats: int) -> float:
        before = time.process_time() + sum(head.cpu_times()[:2])
        for _ in range(repeats):
            work(bench.cluster, count)
        return (time.process_time() + sum(head.cpu_times()[:2]) - before) / repeats

    for work, usual, what in INPUTS:
        # The head's time comes in hundredths of a second, so the small one is repeated.
        rounds = [(cost_s(work, usual, 3), cost_s(work, 10 * usual, 1)) for _ in range(ROUNDS)]
        small, large = (statistics.median(column) for column in zip(*rounds, strict=True))
        yield Result(
            f"{10 * usual:,} {what}",
            f"{large:.2f} s of CPU",
            f"{large / small:.1f} times {usual:,} ({small:.3f} s)",
            f"{MOST_RATIO} times or less",
            large <= MOST_RATIO * small,
        )
