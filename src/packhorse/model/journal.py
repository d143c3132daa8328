"""What happens to a lease on its node, in order.

A lease's sub-tasks run one after another, so an entry needs no sub-task number: each Started
concerns the next one, and Output and Ended the one that started last.
"""

from enum import IntEnum

from msgspec import Struct


class Outcome(IntEnum):
    EXITED = 0
    COULD_NOT_START = 1
    TIMED_OUT = 2
    STOPPED = 3  # At the head's request.


class Closure(IntEnum):
    DONE = 0
    SHUT_DOWN = 1  # The agent was told to stop.
    INTERRUPTED = 2  # The agent or the runner died, and the journal is complete.
    LOST = 3  # The node went away, and more may have happened than the journal tells.


class Started(Struct, array_like=True, tag=0, gc=False):
    time: float


class Output(Struct, array_like=True, tag=1, gc=False):
    offset: int
    data: bytes


class Ended(Struct, array_like=True, tag=2, gc=False):
    time: float
    outcome: Outcome
    exit_code: int | None = None
    user_cpu_s: float | None = None
    kernel_cpu_s: float | None = None
    peak_memory_bytes: int | None = None
    output_bytes: int = 0
    output_dropped_bytes: int = 0
    message: str = ""


class GaveBack(Struct, array_like=True, tag=3, gc=False):
    """The sub-tasks that have not started never will under this lease."""


class Closed(Struct, array_like=True, tag=4, gc=False):
    """The last entry. No process of the lease is left, unless the node is LOST."""

    closure: Closure


Entry = Started | Output | Ended | GaveBack | Closed


class Report(Struct, array_like=True):
    """The entries between two byte offsets of a lease's journal."""

    lease: int
    start: int
    end: int
    entries: list[Entry]
