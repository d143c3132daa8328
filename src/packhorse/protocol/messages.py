"""The agent link: msgpack over a WebSocket that the agent dials.

The agent sends Hello, then lists of Reports; an empty list is a heartbeat. The head sends lists
of Orders, the first of which is Welcome. Nothing is retransmitted on one connection: after a
reconnect, Hello and Welcome tell each side what the other has missed.
"""

from msgspec import Struct, msgpack

from packhorse.model.journal import Report

VERSION = 1
PATH = "/v1/agent"
MAX_MESSAGE_BYTES = 2**28


class Hello(Struct):
    version: int
    node: str
    pid: int
    sockets: list[int]
    memory_mb: int
    is_head: bool
    epoch: str
    leases: set[int]  # Those that it has a journal for.


class Leaving(Struct):
    """The agent is shutting down. It still reports, but takes no more leases."""


class Welcome(Struct, tag=True):
    """The leases that still stand, with the offset to report from. The agent kills all others."""

    offsets: dict[int, int]


class Pace(Struct, tag=True):
    heartbeat_s: float


class Assign(Struct, tag=True):
    """A lease, with all that is needed to run it."""

    lease: int
    slot: int
    instances: list[int]
    cores: list[int]
    pin: bool
    command: str
    directory: str  # Of submission.
    work_dir: str
    stdin: str
    stdout: str
    stderr: str
    env: dict[str, str]  # An empty value unsets.
    first_index: int
    index_step: int  # 0 if asterisks stay as they are.
    runtime_s: float | None
    grace_s: float
    output_limit_bytes: int
    announce: bool  # Report the start at once, even of a task that may end in a moment.


class Recall(Struct, tag=True):
    """Give back what has not started. Stop what runs if it is in `stops`, which gives its grace."""

    lease: int
    stops: dict[int, float]
    stops_everything: bool


class Confirm(Struct, tag=True):
    """The lease's results are in the store."""

    lease: int


Order = Welcome | Pace | Assign | Recall | Confirm

encode = msgpack.Encoder().encode
decode_hello = msgpack.Decoder(Hello).decode
decode_news = msgpack.Decoder(list[Report] | Leaving).decode
decode_orders = msgpack.Decoder(list[Order]).decode
