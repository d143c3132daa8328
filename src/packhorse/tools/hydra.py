"""Ends an MPICH job whose rank has exited without MPI_Finalize.

MPICH's proxy then kills the ranks of its own node, but tells nobody, so those on other nodes wait
for ever. Its debug output is the one place that shows it, as more `init`s than `finalize`s.
"""

import os
import select
import sys

from packhorse.protocol import kernel

_MPIEXEC_ENDS_WITHIN_S = 3.0  # It does so by itself after a signal or MPI_Abort, and says why.


def is_proxy(line: str) -> bool:
    """With --pmi-port 1, the debug output would not show the calls."""
    unwatched = ("--pmi-port 1", "--debug")
    return "hydra_pmi_proxy" in line and not any(words in line for words in unwatched)


def watched(line: str) -> str:
    """The proxy, printing nothing but a line for each of those calls."""
    calls = "cmd=(init |finalize($|[ ;]))"
    return f"set -o pipefail; {line} --debug | {{ grep -aEo '{calls}' || true; }}"


def end_job_if_broken(node: str, calls: bytes) -> None:
    if calls.count(b"init") <= calls.count(b"finalize") or _outlives_ranks(os.getppid()):
        return
    print(f"A rank on {node} ended without MPI_Finalize, which ends them all.", file=sys.stderr)
    mpiexec = kernel.open_process(os.getppid())
    if os.fork():  # mpiexec waits for us, and for our pipes.
        return
    os.closerange(0, 3)
    if not select.select([mpiexec], [], [], _MPIEXEC_ENDS_WITHIN_S)[0]:
        kernel.kill_process(mpiexec)
    os._exit(0)


def _outlives_ranks(pid: int) -> bool:
    """Whether mpiexec was told to, or is gone and this is another process."""
    with open(f"/proc/{pid}/cmdline", "rb") as file:
        program, *arguments = file.read().split(b"\0")
    is_mpiexec = os.path.basename(program).startswith((b"mpiexec", b"mpirun"))
    return not is_mpiexec or any(word.endswith(b"-disable-auto-cleanup") for word in arguments)
