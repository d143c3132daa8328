"""What metrics cost an agent, the head and the store."""

import sqlite3
import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
from harness import HPC, Bench, Result, cpu_percent, finish, free_port, medians, run, timed
from many_nodes import light_agents

from packhorse import Sweep, TaskSpec

_HEAT_MAP = ("HPCCpuUsage", "HPCPhysicalMem", "HPCNetwork")


def _collect(bench: Bench, is_on: bool) -> None:
    bench.cluster.set_parameters({"CollectCounters": is_on})


def _cpu_with_and_without(bench: Bench, pid: int) -> tuple[float, float]:
    """Over a whole minute, so that the history is written once."""
    percents = []
    for is_on in (False, True):
        _collect(bench, is_on)
        time.sleep(3)
        percents.append(cpu_percent([psutil.Process(pid)], 60 if is_on else 30))
    return percents[1], percents[0]


def sampling(bench: Bench) -> Iterator[Result]:
    ours, without = _cpu_with_and_without(bench, bench.cluster.status().nodes[0].pid)
    yield Result(
        "An idle agent that samples the built-in metrics",
        f"{ours:.2f}% CPU",
        f"{without:.2f}% CPU with CollectCounters off",
        "under 0.5%",
        ours < 0.5,
    )
    task = TaskSpec("/bin/true x *", sweep=Sweep(1, 10_000))

    def sweep(is_on: bool) -> None:
        _collect(bench, is_on)
        finish(bench.cluster.submit(task), 10_000)

    ours, without = medians(15, lambda: sweep(True), lambda: sweep(False))
    yield Result(
        "Sweep of 10,000 `/bin/true x *` while metrics are collected",
        f"{10_000 / ours:,.0f} a second",
        f"{without / ours:.2f} times that without ({10_000 / without:,.0f} a second)",
        "0.95 times or more",
        without / ours >= 0.95,
    )


def thousand_sampled(bench: Bench) -> Iterator[Result]:
    cluster = bench.cluster
    run(bench, HPC, "up", "--listen", f"127.0.0.1:{free_port()}")
    with light_agents(bench, 1000):
        ours, without = _cpu_with_and_without(bench, cluster.status().head.pid)
        if None in cluster.metrics.grid("HPCCpuUsage").values["HPCCpuUsage"]:
            raise SystemExit("Not every node reports.")
        yield Result(
            "1,000 nodes reporting metrics: the head",
            f"{ours:.1f}% CPU",
            f"{ours / without:.1f} times that with CollectCounters off ({without:.1f}% CPU)",
            "under 25%",
            ours < 25,
        )
        yield _jobs_beside_writing(bench)
        with light_agents(bench, 1000, first=1000):
            time.sleep(3)
            ours, theirs = medians(31, lambda: cluster.metrics.grid(_HEAT_MAP), cluster.nodes)
    yield Result(
        "Three metrics of 2,000 nodes, by `metrics.grid`",
        f"{ours * 1000:.1f} ms",
        f"{ours / theirs:.2f} times `nodes()` ({theirs * 1000:.0f} ms)",
        "",
        None,
    )
    yield from _a_day_of_history(bench)


def _jobs_beside_writing(bench: Bench) -> Result:
    def longest_s(from_second: float) -> float:
        time.sleep((from_second - time.time()) % 60)
        times, until = [], time.monotonic() + 2
        while time.monotonic() < until:
            times.append(timed(lambda: bench.cluster.submit("/bin/true").cancel()))
        return max(times)

    bench.cluster.manage.offline("*")  # Light agents run nothing.
    ours, theirs = longest_s(59.8), longest_s(5)
    return Result(
        "1,000 nodes: the longest submit and cancel while a minute's history is written",
        f"{ours * 1000:.0f} ms",
        f"{ours / theirs:.1f} times that at another time ({theirs * 1000:.0f} ms)",
        "",
        None,
    )


def _a_day_of_history(bench: Bench) -> Iterator[Result]:
    """The first 1,000 nodes' rows of one minute are copied to each minute of the day before."""
    run(bench, HPC, "down")
    store = Path(bench.env["PACKHORSE_HOME"], "store.sqlite")
    before = store.stat().st_size
    with closing(sqlite3.connect(store)) as db, db:
        minutes = "FROM metric_history WHERE period_s = 60"
        first, last = db.execute(f"SELECT min(start), max(start) {minutes}").fetchone()
        copy = f"SELECT period_s, ?, node, means {minutes} AND start = ? AND length(node) < 9"
        starts = range(first - 86_400, first, 60)
        rows = db.executemany(
            f"INSERT INTO metric_history {copy}", [(start, last - 60) for start in starts]
        ).rowcount
    size = store.stat().st_size - before
    yield Result(
        "A day of history by the minute for 1,000 nodes, in SQLite",
        f"{size / 1e6:.0f} MB",
        f"{size / rows:.0f} bytes for each node and minute",
        "",
        None,
    )
    run(bench, HPC, "up")
    start = datetime.now(UTC) - timedelta(days=1)
    times = [
        timed(lambda n=n: bench.cluster.metrics.history(_HEAT_MAP, f"light{n}", start=start))
        for n in range(0, 1000, 100)
    ]
    what = "From that, three metrics of one node for the day"
    yield Result(what, f"{statistics.median(times) * 1000:.0f} ms", "", "", None)
