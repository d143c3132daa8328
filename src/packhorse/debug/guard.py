"""A process that ends the debugger's job if the client is killed.

Nodes would notice too, but only after the minutes that let a head restart, and not while the job
waits in the queue.
"""

import subprocess
import sys
from contextlib import suppress

from packhorse.client.cluster import Cluster
from packhorse.client.handles import Job
from packhorse.model.errors import PackhorseError, WrongState

_ENDS_ITSELF_WITHIN_S = 20
_ENDS_WITHIN_S = 120
# It loads nothing until it is needed, which leaves the CPU to the ranks that are starting.
_WAIT_THEN_ACT = f"import sys; sys.stdin.read(); from {__name__} import main; main()"


class Guard:
    def __init__(self, scheduler: str, job_id: int) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _WAIT_THEN_ACT, scheduler, str(job_id)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def dismiss(self) -> None:
        self._process.kill()
        self._process.communicate()


def end_job(job: Job, *, ends_itself: bool) -> None:
    if ends_itself:
        with suppress(TimeoutError):
            job.wait(_ENDS_ITSELF_WITHIN_S)
    with suppress(WrongState):
        job.cancel("The debugging session ended.")
    with suppress(TimeoutError):
        job.wait(_ENDS_WITHIN_S)
        job.discard_files()


def main() -> None:
    with suppress(PackhorseError):
        end_job(Cluster(sys.argv[1] or None).job(int(sys.argv[2])), ends_itself=False)
