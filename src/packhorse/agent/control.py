"""Messages between the agent and one of its runners, one to a packet."""

from msgspec import Struct, msgpack

from packhorse.protocol.messages import Recall

MAX_PACKET_BYTES = 2**15
# Set for every process that an agent is responsible for, to a value that is that agent's own.
MARK = "PACKHORSE_AGENT"


class Take(Struct, tag=True):
    """Run the lease whose journal comes with this packet."""


class Quit(Struct, tag=True):
    """Stop the task, close every journal and exit."""

    grace_s: float


class Ring(Struct, array_like=True):
    """From the runner: a lease's journal has news."""

    lease: int
    closed: bool


decode_command = msgpack.Decoder(Take | Recall | Quit).decode
decode_ring = msgpack.Decoder(Ring).decode
