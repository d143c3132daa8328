"""Whether the daemons are as they began after a million tasks in 50,000 jobs."""

import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

import psutil
from harness import Bench, Result, finish

from packhorse import Cluster, JobState, Sweep, TaskSpec

_ROUNDS = 50
_SINGLES, _SWEEPS, _SWEEP_SIZE = 980, 20, 951  # A round: 1,000 jobs with 20,000 tasks.
_SETTLE_S = 6  # Idle connections close.


class Size(NamedTuple):
    megabytes: float
    files: int


def _round(cluster: Cluster) -> None:
    sweep = TaskSpec("/bin/true x *", sweep=Sweep(1, _SWEEP_SIZE))
    jobs = cluster.submit_all([*["/bin/echo output"] * _SINGLES, *[sweep] * _SWEEPS])
    for job in jobs[_SINGLES:]:
        finish(job, _SWEEP_SIZE)


def _sizes(cluster: Cluster) -> dict[str, Size]:
    status = cluster.status()
    time.sleep(_SETTLE_S)
    head, agent = psutil.Process(status.head.pid), psutil.Process(status.nodes[0].pid)
    largest = max(agent.children(), key=lambda process: process.memory_info().rss)
    processes = {"the head": head, "the agent": agent, "the largest runner": largest}
    return {name: Size(p.memory_info().rss / 1e6, p.num_fds()) for name, p in processes.items()}


def soak(bench: Bench) -> Iterator[Result]:
    cluster = bench.cluster
    _round(cluster)  # So that the store's connections and caches are there before.
    before = _sizes(cluster)
    for _ in range(_ROUNDS):
        _round(cluster)
    after = _sizes(cluster)
    if set(counts := cluster.status().job_counts) != {JobState.FINISHED}:
        sys.exit(f"Not every job finished: {counts}")
    for name, then in before.items():
        now = after[name]
        yield Result(
            f"After 1,000,000 tasks in 50,000 jobs: {name}",
            f"{now.megabytes:.0f} MB, {now.files} open files",
            f"{now.megabytes / then.megabytes:.2f} times that after the first 1,000 jobs "
            f"({then.megabytes:.0f} MB, {then.files} files)",
            "1.1 times or less, and no more files",
            now.megabytes <= 1.1 * then.megabytes and now.files <= then.files,
        )
