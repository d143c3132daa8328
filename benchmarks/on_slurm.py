"""A sweep through Packhorse on Slurm, beside a job array on the same Slurm. It takes root."""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness import HPC, Bench, Result, finish, free_port, run, timed

from packhorse import Sweep, TaskSpec

_SANDBOX = str(Path(__file__).parent.parent / "scripts" / "slurm-sandbox")
_ARRAY = 2_000  # One of 10,000 would take five minutes for each round.


def slurm(bench: Bench) -> Iterator[Result]:
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/var/tmp") as directory:
        run(bench, _SANDBOX, "start", directory)
        path = f"{directory}/bin:{bench.env['PATH']}"
        env = {"SLURM_CONF": f"{directory}/slurm.conf", "PATH": path}
        bench = bench._replace(env=bench.env | env)
        try:
            run(bench, HPC, "down")
            run(bench, HPC, "up", "--engine", "slurm", "--listen", f"127.0.0.1:{free_port()}")
            yield from _measure(bench)
        finally:
            run(bench, HPC, "down")
            run(bench, _SANDBOX, "stop", directory)


def _measure(bench: Bench) -> Iterator[Result]:
    def await_empty_queue() -> None:
        while subprocess.check_output(["squeue", "--noheader"], env=bench.env):
            time.sleep(0.25)

    def array() -> None:
        run(bench, "sbatch", "--output=/dev/null", f"--array=1-{_ARRAY}", "--wrap=/bin/true x")
        await_empty_queue()

    def sweep() -> float:
        await_empty_queue()  # So that each round pays for all of its allocations.
        return timed(lambda: finish(bench.cluster.submit(task), count))

    count = 10_000
    task = TaskSpec("/bin/true x *", sweep=Sweep(1, count))
    rounds = [(count / sweep(), _ARRAY / timed(array)) for _ in range(3)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    yield Result(
        "Sweep of 10,000 `/bin/true x *` on Slurm, with the time to allocate",
        f"{ours:,.0f} a second",
        f"{ours / theirs:.0f} times a job array ({theirs:.0f} a second)",
        "25 times or more",
        ours >= 25 * theirs,
    )
