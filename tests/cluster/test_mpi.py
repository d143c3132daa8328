"""A plain `mpiexec` over three machines, with MPICH and with Open MPI."""

import os
import shlex
from pathlib import Path

import mpis
import pytest
from lab import USERS
from support import ROOT, kill, lines, until

from packhorse import JobState

EXAMPLES = ROOT / "examples" / "mpi"


@pytest.fixture(params=mpis.NAMES)
def mpi(request, head):
    return mpis.with_ranks(request.param)


def start(alice, mpi, arguments=""):
    job = alice.submit(f"--numnodes 3 {mpi.launcher} ./ranks {arguments}")
    until(lambda: len(lines("started")) == 6 or job.info().state.ended)
    assert len(lines("started")) == 6, job.output()
    return job


def left(nodes):
    return [p for node in nodes.values() for word in ("ranks", "rsh") for p in node.running(word)]


def test_ranks_fill_the_tasks_cores_as_its_owner_and_outlive_the_head(head, alice, nodes, mpi):
    job = start(alice, mpi)
    assert sorted(lines("started")) == [f"{n} {n} {USERS['alice']}" for n in nodes for _ in "12"]
    for process in head.running("packhorse.api.daemon"):
        kill(process.pid)
    Path("go").touch()
    until(lambda: "summed" in os.listdir())
    head.run("hpc up")
    assert job.wait(60).state is JobState.FINISHED, job.output()
    assert mpis.printed(job) == "sum 15 of 6\n"
    assert len(lines("started")) == 6
    assert left(nodes) == []


def test_cancel_ends_every_rank(alice, nodes, mpi):
    job = start(alice, mpi)
    alice.run(f"job cancel {job.id}")
    assert job.wait(60).state is JobState.CANCELED
    assert "Traceback" not in job.output()
    assert left(nodes) == []


@pytest.mark.parametrize("death", ["kill 5", "exit 5", "exit 0"])
def test_a_rank_that_dies_ends_every_rank(alice, nodes, mpi, death):
    job = start(alice, mpi, death)
    Path("go").touch()
    assert job.wait(40).state is JobState.FAILED
    assert "sum" not in job.output()
    assert left(nodes) == []


def test_the_task_runs_again_when_one_of_its_nodes_dies(head, alice, nodes, mpi):
    head.api.set_parameters({"HeartbeatInterval": 1, "InactivityCount": 3})
    job = start(alice, mpi)
    last = nodes[list(job.task(1).info().allocation)[-1]]
    last.kill()
    until(lambda: not left(nodes))
    Path("go").touch()
    last.run("hpc up")
    assert job.wait(60).state is JobState.FINISHED, job.output()
    assert (job.task(1).info().attempt, len(lines("started"))) == (1, 12)


def test_the_examples(alice, mpi):
    mpi.build(EXAMPLES / "pi.c")
    python = f"{mpi.launcher} python -m mpi4py {shlex.quote(str(EXAMPLES / 'pi.py'))}"
    for cores, line, tail in (
        (2, f"{mpi.launcher} ./pi", ""),
        (5, f"{mpi.launcher} ./pi", ""),
        (6, f"--env MPI4PY_LIBMPI={mpi.library} {python}", " on n1, n2, n3"),
    ):
        output = mpis.printed(alice.finish(f"--numcores {cores} {line}"))
        assert output == f"pi = 3.14159265 from {cores} ranks{tail}\n"


def test_a_launcher_reaches_the_tasks_nodes_and_no_others(alice, bob):
    Path("data").write_bytes(bytes(range(256)) * 2000)
    script = """
        packhorse-rsh n2 'hostname; id -un; echo $COLOUR' < /dev/null
        packhorse-rsh n2 cat < data | cmp - data
        packhorse-rsh n2 exit 9; echo $?
        packhorse-rsh n3 hostname; echo $?
    """
    flags = "--numnodes 2 --requirednodes n1,n2 --env COLOUR=red"
    *output, refusal, code = alice.finish(f"{flags} {shlex.quote(script)}").output().splitlines()
    assert output == ["n2", "alice", "red", "9"]
    assert ("n3 is not running a part of this task" in refusal, code) == (True, "255")
