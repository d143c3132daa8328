"""Benchmarks of a cluster with many nodes."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from harness import HPC, Bench, Result, cpu_percent, free_port, medians, run, timed

_GIVE_UP_AFTER_S = 300


def _await_connected(bench: Bench, count: int, is_lost: Callable[[], object] = bool) -> None:
    give_up_at = time.monotonic() + _GIVE_UP_AFTER_S
    while sum(bool(node.pid) for node in bench.cluster.nodes()) < count:
        if is_lost() or time.monotonic() > give_up_at:
            sys.exit(f"Not all of the {count:,} nodes connected.")
        time.sleep(0.25)


@contextmanager
def light_agents(bench: Bench, count: int, first: int = 0) -> Iterator[None]:
    script, home = Path(__file__).with_name("light_agents.py"), bench.env["PACKHORSE_HOME"]
    with subprocess.Popen([sys.executable, script, home, str(first), str(count)]) as many:
        try:
            _await_connected(bench, first + count + 1, many.poll)
            yield
        finally:
            many.kill()


def thousand_nodes(bench: Bench) -> Iterator[Result]:
    count = 1000
    run(bench, HPC, "up", "--listen", f"127.0.0.1:{free_port()}")

    def head() -> psutil.Process:
        return psutil.Process(bench.cluster.status().head.pid)

    def restart(nodes: int) -> float:
        killed = head()
        killed.kill()
        killed.wait()
        time.sleep(15)  # So that the agents have slowed down to their longest wait.
        return timed(lambda: (run(bench, HPC, "up"), _await_connected(bench, nodes)))

    alone_mb, alone_percent = head().memory_info().rss / 1e6, cpu_percent([head()], 30)
    alone_s = restart(1)
    with light_agents(bench, count):
        percent = cpu_percent([head()], 60)
        size_mb = head().memory_info().rss / 1e6
        back_s = restart(count + 1)
        size_mb = max(size_mb, head().memory_info().rss / 1e6)
    for what, ours, alone, unit, most in (
        ("the head's memory", size_mb, alone_mb, " MB", 400),
        ("the idle head", percent, alone_percent, "% CPU", 15),
        ("from `hpc up` after `kill -9` until all are back", back_s, alone_s, " s", 30),
    ):
        yield Result(
            f"1,000 agents over TLS: {what}",
            f"{ours:.3g}{unit}",
            f"{ours / alone:.1f} times that with one node ({alone:.3g}{unit})",
            f"under {most}{unit}",
            ours < most,
        )


def clusrun(bench: Bench) -> Iterator[Result]:
    run(bench, HPC, "down")
    run(bench, HPC, "up", "--nodes", "16")
    ours, theirs = medians(
        31, lambda: run(bench, HPC, "clusrun", "true"), lambda: run(bench, HPC, "job", "list")
    )
    yield Result(
        "`clusrun true` on 16 nodes",
        f"{ours * 1000:.0f} ms",
        f"{ours / theirs:.1f} times `hpc job list` ({theirs * 1000:.0f} ms)",
        "3 times or less",
        ours <= 3 * theirs,
    )
