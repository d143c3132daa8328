"""`packhorse-stacks SECONDS`: prints a line of JSON for each process of the task that it runs in.

It runs in a stream, as a child of the task's runner, so it shares the task's cores and memory.
"""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from packhorse.debug.stacks import family, readers
from packhorse.debug.stacks.records import Process
from packhorse.protocol.streams import STREAM_VARIABLE

_MOST_AT_ONCE = 4  # Each gdb takes 80 MB, and more with large symbols.


def _look_at(found: psutil.Process, rank: int | None, timeout_s: float) -> Process | None:
    """None if it has ended meanwhile. The client fills in its task and node."""
    with suppress(psutil.NoSuchProcess):
        stopped = found.status() == psutil.STATUS_STOPPED
        name = os.fsencode(found.name()).decode(errors="replace")
        process = Process("", "", found.pid, name, rank, stopped)
        readers.read(process, timeout_s)
        if process.threads or found.status() != psutil.STATUS_ZOMBIE:
            return process
    return None


def main() -> None:
    if len(sys.argv) != 2 or STREAM_VARIABLE not in os.environ:
        sys.exit("This is the part of `hpc job stacks` that runs on nodes.")
    for number in (signal.SIGINT, signal.SIGPIPE):  # The task is canceled, or the client gone.
        signal.signal(number, signal.SIG_DFL)
    # If the task's memory runs out, the kernel should take us or our tools, and not a rank.
    Path("/proc/self/oom_score_adj").write_text("1000")
    timeout_s = float(sys.argv[1])
    with ThreadPoolExecutor(min(_MOST_AT_ONCE, len(os.sched_getaffinity(0)))) as pool:
        looks = [pool.submit(_look_at, *each, timeout_s) for each in family.workers(os.getppid())]
        for look in as_completed(looks):
            # Even an empty line tells the client that we are getting on.
            line = msgspec.json.encode(process) if (process := look.result()) else b""
            sys.stdout.buffer.write(line + b"\n")
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
