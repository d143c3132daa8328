"""A process that ends the debugger's job if the client is killed.

Nodes would notice too, but only after the minutes that let a head restart, and not while the job
waits in the queue.
"""

import subprocess
import sys
from contextlib import suppress

from packhorse.client.cluster import Cluster
from packhorse.client.handles import Job
from packhorse.debug.standby import stand_by
from packhorse.model.errors import PackhorseError, WrongState

_ENDS_ITSELF_WITHIN_S = 20
_ENDS_WITHIN_S = 120


class Guard:
    def __init__(self, scheduler: str, job_id: int) -> None:
        self._process = stand_by(__name__, scheduler, str(job_id), output=subprocess.DEVNULL)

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
